/* Measuring and removing trees that a task has filled. Neither follows a link or enters a mount. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct tree_size {
    uint64_t bytes, files;
    bool is_partial;
};

/* Adds up a tree that may be changing, as far as it can be read. Stops past `max_files`. */
void tree_measure(int dir, uint64_t max_files, struct tree_size *size);
/* The same for several trees. As on a tmpfs, a hard link counts as a file, but takes no bytes. */
struct tree_size tree_measure_usage(const int *dirs, size_t count, uint64_t max_files);

/*
 * Removes a tree of any depth, whatever its modes, with a few descriptors. A missing tree is no
 * error. After a failure it still removes what it can, unless a folder was moved under it.
 */
int tree_remove(const char *path, struct error *err);
int tree_remove_at(int parent, const char *name, struct error *err);
