/* The calls that start a command, and that wait for its result. */
#include <string.h>

#include "runtime/cell/exec.h"
#include "runtime/streams/stream_encoder.h"

/* A result may be eight times as long as the output, so it is encoded as its caller reads it. */
struct result_call {
    struct exec_follower follower;
    bool is_answering;
    size_t stream;
    struct stream_encoder encoder;
};

static ssize_t read_output(const void *source, size_t offset, char *out, size_t size)
{
    const struct result_call *state = source;
    const struct cell_exec *exec = state->follower.exec;
    const struct stored_stream *stream = &exec->output[state->stream];
    return stored_stream_read(&exec->cell->execs->store, stream, stream->start + offset, out, size);
}

static void begin_member(struct result_call *state, size_t stream, struct buffer *text)
{
    state->stream = stream;
    state->encoder = (struct stream_encoder){stream ? "stderr" : "stdout", read_output, state};
    buffer_putc(text, ',');
}

void exec_refuse_unreadable(struct cell_call *call)
{
    struct error err;
    error_errno(&err, "cannot read the command's output back from the state folder");
    error_classify(&err, ERROR_STATE_UNAVAILABLE);
    call_refuse(call, &err);
}

/* Returns 1 if there is more to come, 0 at the end, or -1 if it has refused the call. */
static int encode_some(struct cell_call *call, struct buffer *text)
{
    struct result_call *state = call->state;
    while (text->length <= MAX_INLINE_IPC_MSG_SIZE) {
        int more = stream_encoder_next(&state->encoder, text);
        if (more < 0) {
            exec_refuse_unreadable(call);
            return -1;
        }
        if (more == 0 && state->stream == 1) {
            buffer_puts(text, "}\n");
            return 0;
        }
        if (more == 0)
            begin_member(state, 1, text);
    }
    return 1;
}

static void send_more(struct cell_call *call)
{
    AUTO_BUFFER struct buffer text = {0};
    int more = encode_some(call, &text);
    call_write(call, text.data, text.length);
    if (more == 0)
        call_end_stream(call);
}

static void answer_if_ended(struct cell_call *call)
{
    struct result_call *state = call->state;
    const char *result = state->follower.exec->result;
    AUTO_BUFFER struct buffer text = {0};
    if (!result || state->is_answering)
        return;
    state->is_answering = true;
    /* The output goes in place of the last brace. */
    buffer_append(&text, result, strlen(result) - 1);
    begin_member(state, 0, &text);
    int more = encode_some(call, &text);
    if (more == 0)
        call_answer(call, text.data, text.length);
    else if (call_begin_stream(call, NULL, send_more))
        call_write(call, text.data, text.length);
}

static void answer_if_started(struct cell_call *call)
{
    struct result_call *state = call->state;
    if (state->follower.exec->stage < EXEC_RUNNING || state->is_answering)
        return;
    state->is_answering = true;
    json_t *status = exec_describe(state->follower.exec);
    /* The caller sent them itself, and without them the answer is never long. */
    json_object_del(status, "labels");
    call_answer_json(call, status);
}

static void await(struct cell_call *call, struct cell_exec *exec, call_callback *answer)
{
    struct result_call *state = call->state;
    state->follower.awaits_result = answer == answer_if_ended;
    exec_follow(exec, &state->follower, call, answer);
    answer(call);
}

static int begin_exec(struct cell_call *call, struct error *err)
{
    bool detaches = json_is_true(json_object_get(call->args, "detach"));
    struct cell_exec *exec = exec_submit(call, (struct exec_options){detaches}, err);
    if (!exec)
        return -1;
    call_drop_body(call);
    await(call, exec, detaches ? answer_if_started : answer_if_ended);
    return 0;
}

static int begin_status(struct cell_call *call, struct error *err)
{
    struct cell_exec *exec = exec_of_call(call, err);
    if (!exec)
        return -1;
    if (exec->live && !json_is_true(json_object_get(call->args, "wait")))
        call_answer_json(call, exec_describe(exec));
    else
        await(call, exec, answer_if_ended);
    return 0;
}

static void interrupt(struct cell_call *call)
{
    exec_cancel(((struct result_call *)call->state)->follower.exec);
}

/* A result that has begun goes on. The sender of a command that is cut short gets a refusal. */
static void keep_answering(struct cell_call *call)
{
    (void)call;
}

const struct call_kind exec_call = {"exec",
                                    sizeof(struct result_call),
                                    begin_exec,
                                    exec_release_follower,
                                    .on_interrupt = interrupt,
                                    .on_cell_end = keep_answering};
const struct call_kind exec_status_call = {"exec_status", sizeof(struct result_call), begin_status,
                                           exec_release_follower, .on_cell_end = answer_if_ended};
