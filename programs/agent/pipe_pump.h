/*
 * A thread that stands between one of the task's pipes and the mux.
 *
 * Linux holds a pipe's lock while a read or write faults in the caller's memory, and while a splice
 * reads or writes a file. If that file is on the share, the lock is held until the I/O process has
 * carried a FUSE request and its reply. So that process must not use such a pipe itself.
 *
 * A splice locks both of its pipes, so the pump passes the pages through a third, which only it
 * uses. No byte is copied.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/ipc/background.h"

struct pipe_pump {
    bool is_started;
    int from, to; /* the thread closes both when either has ended */
    int middle[2];
    int mux_side;           /* whichever of `from` and `to` is not the task's pipe */
    int stop_waiting;       /* an eventfd: see pipe_pump_end_when_dry */
    uint64_t moved;         /* into `to`; atomic */
    pthread_mutex_t moving; /* held while `moved` may be behind */
    struct background thread;
};

/*
 * Takes `task_pipe`, and returns the end of a pipe to use in its place, or -1 with errno. `pump`
 * must last until its thread ends. SIGPIPE must be blocked or ignored.
 */
int pipe_pump_start(struct pipe_pump *pump, int task_pipe, bool is_input);
/* Ends an output once it has nothing to read, even if another process holds it open. */
void pipe_pump_end_when_dry(const struct pipe_pump *pump);

/* For the input, where `task_end` is a copy of the end that the task reads. This never waits. */
bool pipe_pump_was_read_up_to(const struct pipe_pump *pump, int task_end, uint64_t total);
/* Returns how many bytes the task has read, or -1. It takes the lock, so the task must be dead. */
int64_t pipe_pump_count_read(struct pipe_pump *pump, int task_end);
