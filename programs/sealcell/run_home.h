/* The --home flag of `run`. */
#pragma once

#include "programs/sealcell/cli/command.h"
#include "runtime/request/request.h"

/* Checks the folder against the rest of the request, and makes it if need be. */
int run_home_apply_flag(const struct invocation *invocation, const struct request *request,
                        struct error *err);
/* The home is a grant like any other, so the snapshot shows it and ceilings bind it. */
void run_home_add_lines(const struct invocation *invocation, string_list *with);
/* The policy, told which of its grants is the home. */
const struct policy *run_home_choose(const struct invocation *invocation,
                                     const struct policy *policy);
