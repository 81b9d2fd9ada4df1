/* Paths as text. The comparisons expect no ".", ".." or doubled or final slash. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/memory.h"

const char *path_join(struct arena *arena, const char *dir, const char *name);
/* Joined to the current folder, unless it is absolute already. */
const char *path_from_here(struct arena *arena, const char *path);
const char *path_parent(struct arena *arena, const char *path);
const char *path_basename(const char *path);
bool path_is_dot_or_dot_dot(const char *name);
/* True where `path` is `tree` or lies beneath it. */
bool path_is_within(const char *path, const char *tree);
/* Orders paths so that a tree's members follow it directly. */
int path_compare(const char *left, const char *right);
/* Drops "." and empty parts of a relative path; NULL if it is absolute or has "..". */
const char *path_clean_relative(struct arena *arena, const char *path);

/* mkdir -p. Returns -1 and sets errno. */
int path_make_dirs(int dir, const char *path, mode_t mode);
