/*
 * The task's terminal where it is only its stdin, as in a pipeline. The caller's terminal then does
 * the echo and the line editing (runtime/streams/terminal.h), so it must hear of each change of
 * modes. The guest's is in EXTPROC mode, and its master in packet mode reports those changes.
 *
 * The mux cannot reopen a stream, so after one Ctrl-D every read gets the end of input.
 */
#pragma once

#include <limits.h>
#include <poll.h>

#include "backends/guest/mux/mux.h"

enum {
    SHARED_TERMINAL_POLLS = 2
};

struct shared_terminal {
    int master; /* without a slave, it is a socket of modes: see `lacks_extproc` in kernel.h */
    int slave;
    int keys, screen; /* our ends of the pipes of STREAM_INPUT and STREAM_TERMINAL */
    char typed[PIPE_BUF];
    size_t typed_length;
    bool screen_is_full, is_ending;
};

#define SHARED_TERMINAL_NONE ((struct shared_terminal){-1, -1, -1, -1})

/* Takes `master`, and attaches those two streams. Returns -1 and sets errno. */
int shared_terminal_open(struct shared_terminal *terminal, int master, struct mux *mux);
/* Returns when to call shared_terminal_move, at the latest. */
uint64_t shared_terminal_want(const struct shared_terminal *terminal, const struct mux *mux,
                              struct pollfd entries[SHARED_TERMINAL_POLLS]);
void shared_terminal_move(struct shared_terminal *terminal,
                          const struct pollfd entries[SHARED_TERMINAL_POLLS], struct mux *mux);
/* Once the task is dead: ends STREAM_TERMINAL after what it wrote, with or without a terminal. */
void shared_terminal_end(struct shared_terminal *terminal, struct mux *mux);
