/* The part of a workspace that the host will read, where that is only its artifacts. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

/* Patterns, each with its NUL, and then an empty one. A zeroed selection is of everything. */
struct sync_selection {
    char patterns[2048];
};

/* It is of everything if there are no patterns, or if they do not fit. */
struct sync_selection sync_selection_of(string_list patterns);
/* For struct sync_filter: whether the entry matches, or may hold a match. */
bool sync_selection_wants(const void *selection, const char *path, bool is_folder);
