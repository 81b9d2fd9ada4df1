/*
 * A private copy of an input folder, in the state folder, that does not change while it is held.
 * It is the task's /input, and for root the lower layer of its workspace.
 *
 * Copies are cached, so that the next task on the folder copies only what has changed. A task holds
 * a shared flock on its copy, and changing or deleting one takes an exclusive flock. So tasks share
 * a copy that is current, and a task that finds one out of date and in use makes another.
 */
#pragma once

#include "runtime/files/input_walk.h"

#define SNAPSHOT_TREE "tree"

struct input_snapshot {
    const char *tree; /* its path; NULL if there is no snapshot */
    int lock;         /* on the folder that holds the tree and its index */
    struct input_totals totals;
    hard_link_list hard_links;
    withheld_list withheld;
    uint64_t disk_bytes;
    bool is_single_use; /* the caller may set this for a folder that will not be seen again */
};

/*
 * Leaves `out->tree` at NULL after any trouble, such as a full disk. The caller then copies the
 * folder itself, and reports whatever is wrong with it.
 */
void input_snapshot_take(struct arena *arena, const char *state_dir, const char *dir,
                         struct input_rules rules, int interrupt, struct input_snapshot *out);
/* No task may be using it any more. A zeroed one is fine. */
void input_snapshot_release(struct input_snapshot *snapshot);
/* Deletes the copies not in use that have expired, are over the caps, or were left half made. */
void input_snapshots_trim(const char *state_dir);
void input_snapshots_clear(const char *state_dir); /* every copy that is not in use */
