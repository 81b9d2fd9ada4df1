/* The --publish flag of `run`. */
#pragma once

#include "programs/sealcell/cli/command.h"
#include "runtime/request/request.h"

/* Fills the request's `published`. Call it once `forgoes_network` is known. */
int run_publish_apply_flags(const struct invocation *invocation, struct request *request,
                            struct error *err);
/* Adds a `listen` line for each port. A value that is malformed adds none. */
void run_publish_add_lines(const struct invocation *invocation, string_list *with);
