/* Where a command starts: in the workspace, or in its image's WorkingDir. */
#pragma once

#include "compiler/plan/plan.h"
#include "runtime/request/request.h"

/* Each gives a path that is absolute, or else relative to the workspace. */
const char *working_dir_of_task(const struct plan *plan, const struct request *request);
/* `cell` is the request that opened the command's cell. */
const char *working_dir_of_command(const struct plan *plan, const struct request *cell,
                                   const struct request *command);
