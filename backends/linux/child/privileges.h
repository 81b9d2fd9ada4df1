/* The uid and gid maps of the task's user namespace. Failures set errno. */
#pragma once

#include <stdbool.h>

#include "base/privilege/drop.h"
#include "compiler/plan/plan.h"

/* Maps one uid and gid. `process` is a pid, or 0 for this one. */
int identity_write_maps(pid_t process, struct identity inner, struct identity outer,
                        bool deny_setgroups);
