/* The path patterns of method rules and credentials, for comparing them. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

#define URL_FILLING_COUNT ((size_t)4)

/* What to put in place of a pattern's stars, in search of a path that another does not match. */
extern const char *const url_fillings[URL_FILLING_COUNT];

/* As the proxy reads it. One that it refuses stays as written. */
const char *url_pattern_normalised(struct arena *arena, const char *path);
/* Whether `wide` is certain to match all that `narrow` does. Both are normalised. */
bool url_pattern_covers(const char *wide, const char *narrow);
