/*
 * Finding a cell's files. A path may lead anywhere, and the kernel holds the executor to the task's
 * rights. The exception is /proc, where the executor would find its own memory and pipes.
 *
 * Failures return -1 and set errno, as `struct reply` describes it.
 */
#pragma once

#include <sys/stat.h>

#include "runtime/cell/protocol/executor.h"

struct workspace_root {
    int dir;
};

enum locate_flag {
    LOCATE_LAST_LINK = 1, /* a link at the last name is followed too */
    LOCATE_MISSING = 2,   /* folders on the way need not exist yet */
    LOCATE_HOME = 4       /* "~" stands for the home */
};

struct location {
    struct arena arena;
    int dir;
    /* What the path names in `dir`. With LOCATE_MISSING, it may start with missing folders. */
    const char *name;

    unsigned flags;
    bool has_missing_dirs;
};

#define AUTO_LOCATION __attribute__((cleanup(location_free)))
void location_free(struct location *location); /* errno is kept */

int workspace_open(struct workspace_root *root); /* the current folder */
/* `location` must be freed even after a failure. */
int locate(struct location *location, const struct workspace_root *root, const char *path,
           unsigned flags);
int location_make_dirs(const struct location *location); /* those that are missing */

/*
 * For the syscalls that take only a path: `dir` is the current folder between these two. The second
 * keeps errno.
 */
int visit_dir(int dir);
void visit_end(const struct workspace_root *root);

/* These follow no link, and never block. */
int open_dir_at(int dir, const char *name); /* for listing */
int open_regular_at(int dir, const char *name, struct stat *status);
int stat_regular_at(int dir, const char *name, struct stat *status);
int describe_at(struct arena *arena, int dir, const char *name, struct dir_entry *out);

struct dir_entry entry_from_status(const char *name, const struct stat *status);
int fail_with(int errnum);
