/* Before the task: finds what the host obeys in a project, and decides how each is covered. */
#pragma once

#include "backends/backend.h"
#include "runtime/project/guard/scan.h"

/* Fills the tree's `named` and `known`, watches every folder, and adds to `covers` in `arena`. */
int survey_project(struct guarded_tree *tree, struct tree_watch *watch, struct new_secrets *secrets,
                   const struct plan *plan, struct arena *arena, cover_list *covers,
                   struct error *err);
