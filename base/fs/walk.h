/*
 * A depth-first walk of a directory tree, by descriptor.
 *
 * A walk is a cursor that always stands on one entry, at first the root. walk_enter descends into
 * that entry, walk_next moves through its members, and walk_leave returns to it. The walk enters
 * nothing by itself: the caller opens each directory, and so decides about links, mounts, depth
 * and directories that cannot be read. Failures return -1 and set errno.
 */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/buffer.h"

enum walk_mode {
    /* In the file system's order, without keeping names. Holds a descriptor for each level. */
    WALK_UNSORTED,
    /* Names in byte order, so paths in that of path_compare. Holds a descriptor for each level. */
    WALK_SORTED,
    /*
     * In no particular order. Holds one descriptor at any depth, and returns through "..". So a
     * directory that is entered must be searchable, and walk_leave can fail.
     */
    WALK_ANY_DEPTH,
};

struct walk {
    /* The current entry. `name` lasts until the walk moves on to a sibling or leaves the parent. */
    int dir; /* the directory that holds it */
    const char *name;
    struct buffer path; /* from the root, whose own path is empty */
    size_t depth;       /* 0 for the root, 1 for its members */
    unsigned char type; /* a DT_ constant; may be DT_UNKNOWN */

    /* The caller may lower this. Reading more names than that, over the whole walk, is E2BIG. */
    uint64_t max_entries;

    /* Private. */
    enum walk_mode mode;
    uint64_t entries;
    struct walk_level *levels;
    struct walk_name *queued;
    size_t level_capacity, queued_count, queued_capacity;
};

/* Frees a walk, at any depth, when it leaves its scope. A zeroed one is fine. errno is kept. */
#define AUTO_WALK __attribute__((cleanup(walk_free)))
void walk_free(struct walk *walk);

/* The root is the entry `name` of `dir`, which the caller keeps open. "." is `dir` itself. */
void walk_begin(struct walk *walk, enum walk_mode mode, int dir, const char *name);

/*
 * Descends into the current entry, which the caller has opened for reading as `fd`. The walk takes
 * over `fd`, which may be the -1 of a failed open. After a failure it has not moved.
 */
int walk_enter(struct walk *walk, int fd);
/*
 * Moves to the next member of the directory last entered. Returns 1, 0 if there are no more, or -1.
 * The walk can go on after a failure, without the names that could not be read.
 */
int walk_next(struct walk *walk);
/*
 * Returns to the directory last entered, which becomes the current entry again. Only WALK_ANY_DEPTH
 * can fail, with ESTALE if the directory was moved; the walk can then only be freed.
 */
int walk_leave(struct walk *walk);
/* walk_next, but it leaves each finished directory, and returns 0 only when back at the root. */
int walk_next_in_tree(struct walk *walk);

/* The status of the current entry itself, even if it is a link. */
int walk_stat(const struct walk *walk, struct stat *status);
/* Opens the current entry for walk_enter. It may be neither a link nor a mount point (EXDEV). */
int walk_open_dir(const struct walk *walk);
