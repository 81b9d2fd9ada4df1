/* A command starts in a session of its own, with new pipes or a terminal, and no blocked signal. */
#pragma once

#include "runtime/cell/protocol/executor.h"

struct command_streams {
    int ours[3];  /* they do not block. A terminal's master is the first two. */
    int terminal; /* its own end, which we hold so that the master never reports a hang-up; or -1 */
    int foreground; /* the pipe to the helper that signals the terminal's job; or -1 */
};

#define COMMAND_STREAMS_NONE ((struct command_streams){{-1, -1, -1}, -1, -1})

/* Returns its pid; or -1 and a FAILED reply, and then leaves nothing open. */
pid_t launch_command(const struct executor_job *job, struct command_streams *streams,
                     struct reply *failure);
void launch_resize(const struct command_streams *streams, const struct executor_job *job);
/* Writes to its stdin, and returns as write(2) does. */
ssize_t launch_write_input(const struct command_streams *streams, const struct buffer *input);
/* Signals the command's session. `pid` may have been reaped. */
void launch_signal(pid_t pid, int signal);
/* Call it once, before any command. Sets errno. */
int launch_prepare(void);
