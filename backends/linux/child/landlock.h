/* Applying a plan's Landlock rules. Safe between clone and exec. */
#pragma once

#include "base/privilege/landlock.h"
#include "compiler/plan/plan.h"

/* Cannot be undone. `workspace` and `tmp` are those directories' paths as the task sees them. */
int landlock_enforce(const struct plan *plan, const char *workspace, const char *tmp,
                     const string_list *cgroup_paths, struct error *err);
