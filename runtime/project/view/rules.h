/* Applies the policy's workspace rules to a project, in one walk that reads only names. */
#pragma once

#include "runtime/files/path_filter.h"
#include "runtime/project/project.h"

/* Sets the project's `hidden` and `let_in`, adds its covers, and fills `withheld`. */
int project_apply_rules(struct project *project, const struct plan *plan, const char *state_dir,
                        withheld_list *withheld, struct error *err);
