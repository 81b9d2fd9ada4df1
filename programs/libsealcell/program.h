/* Finding the sealcell program, and starting it with none of the host's signal state. */
#pragma once

#include <sys/types.h>

#include "programs/libsealcell/call.h"

/* fds[n] becomes descriptor n, and no other is kept. Each is at least `count`. Returns a pid. */
pid_t program_spawn(const struct program_call *call, const int *fds, int count,
                    sealcell_error *error);
