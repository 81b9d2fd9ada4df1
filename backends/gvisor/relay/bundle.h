/* The OCI configuration under which runsc starts the agent in the task's root. */
#pragma once

#include "compiler/plan/plan.h"

/* `plan` is the guest's half. Returns a new object, or NULL where a path is not UTF-8. */
json_t *runsc_configuration(struct arena *arena, const struct plan *plan);
/* Whether the configuration repeats each of the jail's mounts that lies in a writable folder. */
bool runsc_knows_every_removable_mount(const json_t *configuration);
