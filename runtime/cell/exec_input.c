/* A command's stdin. It waits in the cell's store, and goes to the executor as credit allows. */
#include <sys/param.h>

#include "runtime/cell/exec.h"

void exec_close_input(struct cell_exec *exec)
{
    exec->live->input_is_closed = true;
    stored_stream_free(&exec->cell->execs->store, &exec->live->input);
}

/* A command must not take part of its input for all of it. */
static void fail_input(struct cell_exec *exec)
{
    struct error *err = &exec->cell->task->outcome.error;
    error_errno(err, "cannot read a command's input back from the state folder");
    error_classify(err, ERROR_STREAM_LOST);
    cell_end(exec->cell, REASON_CRASHED);
}

void exec_send_input(struct cell_exec *exec)
{
    static char piece[MAX_DATA_SIZE];
    struct live_exec *live = exec->live;
    struct stream_store *store = &exec->cell->execs->store;
    if (live->input_is_closed)
        return;
    while (live->job.credit > 0 && live->input_sent < live->input.end) {
        ssize_t got = stored_stream_read(store, &live->input, live->input_sent, piece,
                                         MIN(sizeof piece, live->job.credit));
        if (got < 0) {
            fail_input(exec);
            return;
        }
        job_send_data(&live->job, piece, (size_t)got);
        live->input_sent += (uint64_t)got;
    }
    stored_stream_drop(store, &live->input, live->input_sent);
    if (live->input_is_complete && live->input_sent == live->input.end) {
        job_send(&live->job, (struct executor_job){JOB_DATA_END});
        exec_close_input(exec);
    }
}
