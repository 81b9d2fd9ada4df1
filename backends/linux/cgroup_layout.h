/* Where this process may make cgroups, on a v1, hybrid or v2 host. */
#pragma once

#include "compiler/plan/plan.h"

struct v1_controller {
    const char *name;
    const char *callers_group; /* a folder; NULL where the controller is not mounted as v1 */
};

struct cgroup_layout {
    struct arena *arena;
    /* The folder to make the task's group in, or NULL. Roles may share one. */
    const char *parents[CGROUP_ROLE_COUNT];
    const char *unified; /* the v2 parent, with or without controllers, or NULL */
    const char *leaf;    /* where this process moved to, to free its group; may be NULL */
    struct v1_controller v1[CGROUP_ROLE_COUNT + 1]; /* by role, and then cpuset */
    const char *callers_unified;                    /* this process's v2 group, or NULL */
};

/*
 * Groups go beneath the caller's own, or beneath $SEALCELL_CGROUP_PARENT. A role that is not to be
 * had is reported in `target`; only a named parent that cannot be used is an error.
 */
int cgroup_layout_find(struct arena *arena, struct cgroup_layout *layout,
                       struct plan_target *target, struct error *err);
/* Exports the parent group in the environment, for children that could not find it themselves. */
int cgroup_layout_export_parent(const struct cgroup_layout *layout, struct error *err);
/* Puts the caller's group back as it was, once the task's group is gone. */
void cgroup_layout_leave(struct cgroup_layout *layout);
/* Takes back the controllers that were passed down, unless another subgroup needs them. */
bool cgroup_layout_restore(struct arena *arena, const char *group, unsigned own_subgroups);
