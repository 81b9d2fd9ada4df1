/* A command's stdin. It waits in the cell's store, and goes to the executor as credit allows. */
#include <string.h>
#include <sys/param.h>
#include <sys/ttydefaults.h>

#include "runtime/cell/exec.h"

enum {
    MIN_PLAINLY_DIGESTED_INPUT = 64
};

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

struct input_call {
    struct exec_follower follower;
    struct record_wait record;
    uint64_t number, size;
    uint64_t end;      /* of its bytes in the input, once they are queued */
    uint64_t reserved; /* of the store, while it waits for its record */
    bool closes, is_queued;
    char salt[SALT_SIZE]; /* empty if its digest is a plain one */
};

/*
 * What is typed, or is short, is often a password, and a digest would let whoever reads the log
 * confirm a guess. So its digest is salted, and only the client gets the salt.
 */
static json_t *describe_input(struct cell_call *call, struct input_call *state)
{
    const struct cell_exec *exec = state->follower.exec;
    char sha256[SHA256_HEX_SIZE];
    struct digest digest;
    if (exec->live->request.terminal.rows || state->size < MIN_PLAINLY_DIGESTED_INPUT ||
        exec->live->plan.policy->digest_command.set)
        random_hex(state->salt, sizeof state->salt);
    digest_begin(&digest);
    digest_add(&digest, state->salt, strlen(state->salt));
    digest_add(&digest, call->body, call->body_length);
    digest_end(&digest, sha256);
    return json_pack("{s:I, s:I, s:I, s:s, s:o*}", "exec", (json_int_t)exec->number, "input",
                     (json_int_t)state->number, "size", (json_int_t)state->size,
                     *state->salt ? "salted_sha256" : "sha256", sha256, "closes",
                     state->closes ? json_true() : NULL);
}

static void record_failed_input(struct cell_call *call, const char *why)
{
    const struct input_call *state = call->state;
    exec_record_keys(state->follower.exec);
    record_later(call->cell, "exec_input_failed",
                 json_pack("{s:I, s:I, s:o}", "exec", (json_int_t)state->follower.exec->number,
                           "input", (json_int_t)state->number, "message", json_message(why)),
                 NULL);
}

static int refuse_closed(const struct cell_exec *exec, struct error *err)
{
    return error_coded(err, ERROR_INPUT_CLOSED, "the stdin of command '%s' is closed", exec->id);
}

static void end_reservation(struct cell_call *call)
{
    struct input_call *state = call->state;
    call->cell->execs->store.used -= state->reserved;
    state->reserved = 0;
}

/* The answer waits until the executor has the bytes, so a client cannot run far ahead. */
static void answer_once_sent(struct cell_call *call)
{
    const struct input_call *state = call->state;
    const struct cell_exec *exec = state->follower.exec;
    struct error err;
    if (!state->is_queued)
        return;
    if (exec->live && exec->live->input_sent >= state->end) {
        call_answer_json(call, json_pack("{s:I, s:I, s:s*}", "input", (json_int_t)state->number,
                                         "size", (json_int_t)state->size, "salt",
                                         *state->salt ? state->salt : NULL));
    } else if (!exec->live || exec->live->input_is_closed) {
        refuse_closed(exec, &err);
        error_remedy(&err, "it did not take all of this input");
        record_failed_input(call, err.message);
        call_refuse(call, &err);
    }
}

/* A terminal has no end. Its reader sees one when Ctrl-D is typed at the start of a line. */
static void queue_input(struct cell_call *call)
{
    struct input_call *state = call->state;
    struct cell_exec *exec = state->follower.exec;
    struct live_exec *live = exec->live;
    struct stream_store *store = &call->cell->execs->store;
    stored_stream_append(store, &live->input, call->body, call->body_length);
    if (state->closes && live->request.terminal.rows)
        stored_stream_append(store, &live->input, &(char){CEOF}, 1);
    else
        live->input_is_complete = state->closes;
    call_drop_body(call);
    state->end = live->input.end;
    state->is_queued = true;
    exec_send_input(exec);
    answer_once_sent(call);
}

static bool takes_input(const struct cell_exec *exec)
{
    return exec->live && !exec->live->input_is_complete && !exec->live->input_is_closed;
}

static void on_input_recorded(void *owner, const struct error *failure, bool stands)
{
    struct cell_call *call = owner;
    const struct cell_exec *exec = ((struct input_call *)call->state)->follower.exec;
    struct error closed;
    end_reservation(call);
    if (!failure && takes_input(exec)) {
        queue_input(call);
        return;
    }
    refuse_closed(exec, &closed);
    if (stands)
        record_failed_input(call, failure ? failure->message : closed.message);
    call_refuse(call, failure ? failure : &closed);
}

static bool has_input_waiting_for_log(const struct cell_exec *exec)
{
    const struct exec_follower *follower;
    TAILQ_FOREACH (follower, &exec->followers, in_exec)
        if (follower->on_change == answer_once_sent &&
            ((const struct input_call *)follower->call->state)->record.cell)
            return true;
    return false;
}

static void pass_key(struct cell_call *call)
{
    struct input_call *state = call->state;
    const struct key_run *run = exec_note_key(state->follower.exec, call);
    state->number = run->number;
    memcpy(state->salt, run->salt, sizeof state->salt);
    queue_input(call);
}

static int begin_input(struct cell_call *call, struct error *err)
{
    struct input_call *state = call->state;
    struct cell_exec *exec = running_exec_of_call(call, err);
    if (!exec)
        return -1;
    if (!takes_input(exec)) {
        refuse_closed(exec, err);
        return exec->live->request.keeps_stdin
                   ? -1
                   : error_remedy(err, "to send it input, start it with \"keep_stdin\": true");
    }
    if (record_check_room(call->cell, err) < 0)
        return -1;
    if (!execs_make_room(call->cell, call->body_length))
        return exec_refuse_input_size(call->cell, call->body_length, err);
    exec_follow(exec, &state->follower, call, answer_once_sent);
    state->closes = json_is_true(json_object_get(call->args, "close"));
    state->size = call->body_length;
    if (!state->closes && exec_is_key(exec->live, call) && !has_input_waiting_for_log(exec)) {
        pass_key(call);
        return 0;
    }
    exec_record_keys(exec);
    state->number = exec->live->input_count++;
    state->reserved = state->size;
    call->cell->execs->store.used += state->reserved;
    record_first(call->cell, &state->record, "exec_input", describe_input(call, state),
                 call->caller, on_input_recorded, call);
    return 0;
}

static void release_input(struct cell_call *call)
{
    struct input_call *state = call->state;
    end_reservation(call);
    if (record_abandon(&state->record))
        record_failed_input(call, call->cell->has_stopped ? "the cell ended first"
                                                          : "its client hung up first");
    exec_release_follower(call);
}

const struct call_kind exec_input_call = {"exec_input", sizeof(struct input_call), begin_input,
                                          release_input};
