/* Applying a plan's Landlock rules. Safe between clone and exec. */
#pragma once

#include "compiler/plan/plan.h"

int landlock_abi(void); /* 0 where the kernel has none */
/* Confines this process for good. The two paths are the task's own places, as it sees them. */
int landlock_enforce(const struct plan *plan, const char *workspace, const char *tmp,
                     struct error *err);
/* For a helper: leaves it one folder to write, and one to read unless -1. Sets errno. */
int landlock_keep_to(int writable, int readable);
