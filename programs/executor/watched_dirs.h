/*
 * The folders that inotify watches. All of a cell's watches share one inotify instance, since the
 * kernel gives a user only 128 by default. Failures return -1 and set errno.
 */
#pragma once

#include "programs/executor/workspace.h"

/* One watch's folders. A zeroed set is empty, and must be cleared before it is freed. */
struct watched_dirs {
    struct watched_dir {
        int wd;
        char *path; /* from the watch's own folder, whose path is empty */
    } * items;      /* in the order of `wd` */
    size_t count;
    struct watched_dirs *next_in_use;
};

int watched_dirs_inotify(void); /* it does not block; -1 while no folder is watched */
/* Returns 1, or 0 if the set has that folder at that path already. */
int watched_dirs_add(struct watched_dirs *dirs, const struct workspace_root *root, int dir,
                     const char *path);
const char *watched_dirs_find(const struct watched_dirs *dirs, int wd); /* its path, or NULL */
void watched_dirs_forget(struct watched_dirs *dirs, int wd); /* which the kernel has dropped */
/* Removes a folder and all beneath it. The empty path clears the set. */
void watched_dirs_remove(struct watched_dirs *dirs, const char *tree);
