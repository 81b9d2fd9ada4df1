/* Sorted lists of structs whose first member is a path. */
#pragma once

#include "base/memory.h"

#define PATH_LIST_SORT(list) path_list_sort((list).items, (list).count, sizeof *(list).items)
/* The item for the path itself or else its nearest ancestor, or NULL. */
#define PATH_LIST_COVERING(list, path)                                                             \
    path_list_covering((list).items, (list).count, sizeof *(list).items, path)
/* An item for the path itself or for one beneath it, or NULL. */
#define PATH_LIST_BENEATH(list, path)                                                              \
    path_list_beneath((list).items, (list).count, sizeof *(list).items, path)

void path_list_sort(void *items, size_t count, size_t size);
const void *path_list_covering(const void *items, size_t count, size_t size, const char *path);
const void *path_list_beneath(const void *items, size_t count, size_t size, const char *path);

/* $HOME without doubled or final slashes, or NULL where it is not an absolute path. */
const char *caller_home(struct arena *arena);
/* A policy's path with any leading "~" replaced, or NULL where there is no home. */
const char *expand_home(struct arena *arena, const char *path);
