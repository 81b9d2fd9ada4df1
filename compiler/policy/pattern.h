/* Patterns for clean relative paths: a shell's within each name, and "**" for any run of names. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/memory.h"

bool pattern_matches(const char *pattern, const char *path);
/* Whether it matches the path, or a folder above it. */
bool pattern_matches_or_holds(const char *pattern, const char *path);
/* True only if every path that `narrow` matches or holds is one that `wide` matches or holds. */
bool pattern_covers_or_holds(const char *wide, const char *narrow);
/* Whether it names one path, with no wildcard. */
static inline bool pattern_is_literal(const char *pattern)
{
    return !strpbrk(pattern, "*?[\\");
}

/* False only if nothing beneath the folder can match. */
bool pattern_reaches_into(const char *pattern, const char *dir);
/* True only if `wide` matches every path that `narrow` does. */
bool pattern_covers(const char *wide, const char *narrow);
/* The pattern with `filling` in place of each run of stars. */
const char *pattern_fill_stars(struct arena *arena, const char *pattern, const char *filling);
