/*
 * Keeps a task from filling the file system of its project or of its kept home.
 *
 * Those are the user's own folders, so no size can be put on them, and adding up their files is
 * too slow to keep pace with a writer. Instead the free space is sampled, more often as it nears a
 * reserve, and the task must end once it is below that. The reserve is at most half of what was
 * free at the start, so a task can still run on a disk that is nearly full, and can clean it up.
 */
#pragma once

#include "compiler/plan/plan.h"

enum {
    MAX_WATCHED_FOLDERS = 3 /* the project, its git folder and the home */
};

struct watched_space {
    const char *path;
    int dir;
    uint64_t reserved_bytes, reserved_files; /* 0 where the policy has no such limit */
};

struct space_watch {
    struct watched_space folders[MAX_WATCHED_FOLDERS];
    size_t count;
    uint64_t due; /* when to call space_watch_sample; NO_DEADLINE if nothing is watched */
    bool is_lowered;
};

/* Call space_watch_free even if it fails. */
int space_watch_begin(struct space_watch *watch, const struct plan *plan, struct error *err);
/* NULL, or a sentence that says which reserve was passed. It does nothing before `due`. */
const char *space_watch_sample(struct space_watch *watch, struct arena *arena);
/* For the grace period: each reserve becomes half of what is left of it. */
void space_watch_lower(struct space_watch *watch);
/* A zeroed one is fine. */
void space_watch_free(struct space_watch *watch);
