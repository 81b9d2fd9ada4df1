/* `run --lifeline`: cancelling by a descriptor, which needs no pid and works when its holder dies.
 */
#pragma once

#include "programs/sealcell/cli/command.h"

/* Does nothing without the flag. Call it first: a cancel then waits until the task can record it.
 */
int run_lifeline_watch(const struct invocation *invocation, struct error *err);
