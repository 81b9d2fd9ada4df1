/*
 * Runs the queued calls in a cell, one at a time. A cell is opened only when a call needs one, so a
 * client that starts a server just to probe it takes no workspace and leaves no record.
 */
#pragma once

#include "runtime/mcp/calls.h"
#include "runtime/mcp/cell_call.h"
#include "runtime/mcp/supervisor.h"

struct call_runner {
    struct mcp_settings settings;
    struct arena arena;
    struct call_queue queue;

    struct supervisor supervisor;
    struct gathered_call call;
    json_t *ready;  /* NULL unless the cell is up */
    bool uses_bash; /* until a cell turns out to have none */
    bool is_cell_used, is_closing;
    bool ended_idle; /* its supervisor said CLOSE: it never took calls[0], even if that was sent */
    struct buffer loss; /* what the next call must be told instead of being run */

    struct error *err;
    bool has_failed;       /* no cell may follow; `err` says why */
    bool last_cell_failed; /* `err` says why; the next call tries another */
};

/* Opens a cell if a call needs one, and sends it the first call if it is free. */
void runner_advance(struct call_runner *runner);
/* For when the supervisor's socket is readable. */
void runner_hear_cell(struct call_runner *runner);
/* For when gathered_call_wants is readable. */
void runner_hear_call(struct call_runner *runner);
void runner_cancel(struct call_runner *runner, const json_t *id);
/* Cancels every call, and asks the cell to end. Go on hearing it until its socket is -1. */
void runner_close(struct call_runner *runner);
/* Cancels any cell that is left, and removes any private workspace. Fails if anything has. */
int runner_finish(struct call_runner *runner);
