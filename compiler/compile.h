/* The compiler's entry: resolve a policy, check its ceilings, plan it, and check them again. */
#pragma once

#include "compiler/plan/plan.h"

/*
 * Loads a built-in profile by name, or a file, then lays the `with` texts over it.
 * Returns NULL if there was any error; every error is in `diags`. `with` may be NULL.
 */
const struct policy *policy_load(struct arena *arena, const char *name_or_path,
                                 const string_list *with, struct diagnostics *diags);

/* Returns NULL if some rule cannot be enforced on the target; each such rule is in `diags`. */
const struct plan *plan_build(struct arena *arena, const struct policy *policy,
                              const struct limit limits[LIMIT_COUNT],
                              const struct plan_target *target, struct diagnostics *diags);
