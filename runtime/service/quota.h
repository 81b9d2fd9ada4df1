/* The quotas that a worker keeps, because they need the disk. The frontend keeps the rest. */
#pragma once

#include "runtime/service/worker.h"

uint64_t quota_of(const struct worker *worker, const char *name);
/* Whether a task may use that workspace. NULL, for none, passes. */
int quota_check_workspace(const struct worker *worker, const char *name, struct error *err);
