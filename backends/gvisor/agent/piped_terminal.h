/*
 * Stands in for a terminal that is only the task's stdin, as in a pipeline. The caller's terminal
 * does the echo and the line editing then, and gVisor's cannot leave those to another. So stdin is
 * a pipe, and the tracer answers the requests on it that get and set a terminal's modes.
 */
#pragma once

#include <stdbool.h>

#include "backends/backend.h"
#include "backends/gvisor/agent/traced_call.h"

struct piped_terminal {
    bool exists;
    dev_t device;
    ino_t inode;
    struct termios modes;
    struct winsize size; /* as it was at the start */
    int changes;         /* a socket that gets `modes` after each change */
};

/* If the spec asks for one, sets `listener` to the other end of `changes`. Returns 0 or -1. */
int piped_terminal_open(struct piped_terminal *terminal, const struct sandbox_spec *spec,
                        int *listener);
/* For TCGETS, TCSETS, TCSETSW or TIOCGWINSZ: -1 if it is about another file, else an errno or 0. */
int piped_terminal_answer(struct piped_terminal *terminal, pid_t thread,
                          const struct traced_call *call);
