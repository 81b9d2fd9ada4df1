/* One command: it starts in a session of its own, with new pipes and no blocked signal. */
#pragma once

#include "runtime/cell/protocol/executor.h"

/* Returns its pid and our ends of its streams, which do not block; or -1 and a FAILED reply. */
pid_t launch_command(struct arena *arena, const struct executor_job *job, int ours[3],
                     struct reply *failure);
/* Signals the command's session. `pid` may have been reaped. */
void launch_signal(pid_t pid, int signal);
/* Call it once, before any command. Sets errno. */
int launch_prepare(void);
