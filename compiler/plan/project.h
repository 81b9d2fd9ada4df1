/*
 * A project in the plan. It is a write grant that no line of the policy names, so everything that
 * holds for such a grant holds for it. The task has no ROOTFS_WORKSPACE then. The folder that would
 * be there is at ROOTFS_COPIES, and holds the files that stand in for some of the user's.
 */
#pragma once

#include "compiler/plan/plan.h"

#define ROOTFS_COPIES "/dev/private"
#define PROJECT_GIT_SETTINGS "gitconfig" /* in that folder */

/* The git folders of a linked worktree or a submodule, which lie outside the project. */
struct project_git {
    const char *common; /* has the objects and the refs, and is granted */
    const char *own;    /* a linked worktree's folder in that; else NULL */
};

/* Where the task sees its workspace, if it has mounts. */
const char *plan_workspace_path(const struct plan *plan);
/* Where it sees the folder on its own disk that is the workspace unless there is a project. */
const char *plan_own_workspace_path(const struct plan *plan);
/* Whether the grant is there for the project, and not for a line of the policy. */
bool grant_is_for_project(const struct grant *grant);

/* Steps of plan_paths: before the grants are merged, and once the denials are applied. */
void plan_grant_project(struct plan *plan, struct diagnostics *diags);
void plan_narrow_project(struct plan *plan, struct diagnostics *diags);
