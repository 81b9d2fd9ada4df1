/* Following a path as the kernel would for a task, through the plan's mounts. */
#pragma once

#include "compiler/plan/plan.h"

enum obstruction {
    WALK_ARRIVED,
    WALK_NOT_SEARCHABLE, /* a folder's mode, or a mask */
    WALK_NOT_A_DIR,
    WALK_LOOPS,
    WALK_LOST,      /* ".." out of a folder that the task does not have */
    WALK_PROC_LINK, /* where it leads depends on the process */
};

struct lookup {
    const char *path;             /* in the task's root, with no link in it */
    const struct mount_op *mount; /* NULL without a rootfs, or outside its mounts */
    bool exists;
    bool has_status;    /* it is the host's; the task's own files have none yet */
    struct stat status; /* if it is missing, that of the nearest folder */
    const char *link;
    enum obstruction obstruction;
};

/* Takes an absolute path. If something obstructs it, the result describes that instead. */
struct lookup query_walk(struct arena *arena, const struct plan *plan, const char *path);
/* Whether the file's mode lets the task's user in. `wanted` holds S_IROTH, S_IWOTH or S_IXOTH. */
bool lookup_mode_allows(const struct plan *plan, const struct lookup *lookup, mode_t wanted);
