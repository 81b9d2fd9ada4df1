/* Keeping the live input folder from a task. */
#pragma once

#include "compiler/plan/plan.h"

/*
 * A plan like this one that shows `copy`, a folder of this user's, in place of the input. It shows
 * nothing there if `copy` is NULL or is out of the task's reach. Returns NULL with `diags` filled.
 */
const struct plan *plan_replace_input(const struct plan *plan, const char *copy,
                                      struct diagnostics *diags);
/* Whether a task can be shown a copy that lies in the state folder. */
bool plan_can_show_input_copy(const struct plan *plan);
