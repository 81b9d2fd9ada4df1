/* The `readonly` paths of a plan. */
#pragma once

#include "compiler/plan/plan.h"

/* Whether a `readonly` rule names this very path, and the task may read it. */
bool plan_is_readonly_path(const struct plan *plan, const char *path);
