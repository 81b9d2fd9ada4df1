/*
 * The sealcell program as a child of the host. Its three streams are memory files, so nothing has
 * to be pumped and no pipe can fill or break. It is never sent a signal by its pid, and its exit
 * status is never needed, so it does not matter who reaps it.
 */
#pragma once

#include <sys/types.h>

#include "programs/libsealcell/call.h"

enum {
    CHILD_LIFELINE = 3 /* where the child finds its end */
};

/* Nothing here changes between start and close, so threads may share it. */
struct program_child {
    pid_t owner;
    int pidfd; /* -1 if it was reaped before one could be opened */
    int lifeline, output, complaints;
};

int child_start(struct program_child *child, const struct program_call *call,
                sealcell_error *error);
int child_exit_fd(const struct program_child *child);
void child_cut_lifeline(const struct program_child *child);
/* Waits for its end, and parses its stdout. */
sealcell_result *child_answer(const struct program_child *child, sealcell_error *error);
/* Cuts the lifeline and waits, except in a fork of the host that started it. */
void child_close(struct program_child *child);

/* Start, answer and close. */
sealcell_result *child_ask(const struct program_call *call, sealcell_error *error);

/* A thread that was cancelled inside the library would leave a child and descriptors behind. */
#define UNCANCELLABLE                                                                              \
    __attribute__((cleanup(cancellation_restore), unused)) int cancellation = cancellation_disable()
int cancellation_disable(void);
void cancellation_restore(const int *state);
