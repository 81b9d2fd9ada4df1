/*
 * What other worktrees of a repository did in its git folder during a step. Their own files there
 * are read-only to the task, so a change to one is not the task's, and undo must leave it.
 */
#pragma once

#include "runtime/checkpoint/manifest.h"
#include "runtime/project/history/store.h"

/* The files and the branch of each such worktree, sorted by path_compare. */
string_list worktrees_list_others_work(struct project_store *store, const struct manifest *before,
                                       const struct manifest *after);
