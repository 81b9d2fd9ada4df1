/* Patterns for clean relative paths: a shell's within each name, and "**" for any run of names. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

bool pattern_matches(const char *pattern, const char *path);
/* False only if nothing beneath the folder can match. */
bool pattern_reaches_into(const char *pattern, const char *dir);
/* True only if `wide` matches every path that `narrow` does. */
bool pattern_covers(const char *wide, const char *narrow);
/* The pattern with `filling` in place of each run of stars. */
const char *pattern_fill_stars(struct arena *arena, const char *pattern, const char *filling);
