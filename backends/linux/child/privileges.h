/* The uid and gid maps of the task's user namespace. Failures set errno. */
#pragma once

#include <stdbool.h>

#include "base/privilege/drop.h"
#include "compiler/plan/plan.h"

static inline struct identity identity_inside(const struct plan *plan)
{
    return (struct identity){plan_inner_id(plan), plan_inner_id(plan)};
}

/* Maps one uid and gid. `process` is a pid, or 0 for this one. */
int identity_write_maps(pid_t process, struct identity inner, struct identity outer,
                        bool deny_setgroups);
/* The same for the process whose folder in /proc is open as `dir`. */
int identity_write_maps_at(int dir, struct identity inner, struct identity outer,
                           bool deny_setgroups);
