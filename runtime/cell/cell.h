/* A cell: one long task whose command, the executor, runs other commands. See
 * docs/reference/cells.md. */
#pragma once

#include "runtime/ipc/ipc_msg.h"
#include "runtime/task/task.h"

typedef void cell_ended_fn(const struct task *task, void *context);
/* For `ended`: whether the cell was at work when it ended. */
bool cell_was_busy(const struct task *task);

/* The first step of cell_run. It makes no cell. Call compiled_leave after a failure too. */
int cell_compile(struct arena *arena, const struct policy *given, const char *backend_name,
                 struct request *request, struct compiled *out, struct error *err);

/*
 * Makes the calling process the cell's supervisor. It sends READY, serves calls until the cell
 * ends, tears it down, calls `ended` and returns 0. A cell that fails to start gets no READY. If it
 * ends during a command, that gets no answer, and its output so far is the result's.
 *
 * If the cell is refused before anything is made, this sends one REFUSAL and returns -1.
 */
int cell_run(int socket, struct arena *arena, const struct policy *policy, const char *backend_name,
             struct request *request, cell_ended_fn *ended, void *context);
/*
 * The same in a spare that cell_compile planned, but the caller reports the end or the refusal.
 * Returns 1 once the cell has ended, 0 if the request does not fit the spare, or -1.
 */
int cell_run_in_spare(int socket, struct task *spare, const struct request *request,
                      struct error *err);
