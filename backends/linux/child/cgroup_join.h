/* Entering a task's cgroups, which the supervisor has made, and killing their members. */
#pragma once

#include <sys/types.h>

#include "compiler/plan/plan.h"

struct cgroup {
    struct {
        int dir;
        int join; /* a process enters by writing "0" here */
        int version;
    } groups[CGROUP_ROLE_COUNT + 1];
    size_t count;
    int by_role[CGROUP_ROLE_COUNT]; /* a folder from `groups`, or -1 */
    int version_by_role[CGROUP_ROLE_COUNT];
    const char *path_by_role[CGROUP_ROLE_COUNT];
    int unified;     /* the v2 folder, or -1 */
    int kill_switch; /* cgroup.kill, or else pids.max; -1 where there is neither */
    const char *kill_word;
};

/*
 * Forks with these clone flags, into the groups unless `cgroup` is NULL. The child must call
 * cgroup_finish_joining with the same `joining`. `pidfd` may be NULL. Sets errno.
 */
struct cgroup_joining {
    bool in_unified;
};
pid_t cgroup_fork(const struct cgroup *cgroup, uint64_t flags, struct cgroup_joining *joining,
                  int *pidfd);
int cgroup_finish_joining(const struct cgroup *cgroup, struct cgroup_joining joining);
/* Kills every member where the kernel can, and otherwise stops them from forking. */
void cgroup_pull_kill_switch(const struct cgroup *cgroup);
