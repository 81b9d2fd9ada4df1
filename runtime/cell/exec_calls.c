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

/* Returns 1 if there is more to come, 0 at the end, or -1 if it has refused the call. */
static int encode_some(struct cell_call *call, struct buffer *text)
{
    struct result_call *state = call->state;
    struct error err;
    while (text->length <= MAX_INLINE_IPC_MSG_SIZE) {
        int more = stream_encoder_next(&state->encoder, text);
        if (more < 0) {
            error_errno(&err, "cannot read the command's output back from the state folder");
            error_classify(&err, ERROR_STATE_UNAVAILABLE);
            call_refuse(call, &err);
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

static int begin_exec(struct cell_call *call, struct error *err)
{
    struct result_call *state = call->state;
    struct cell_exec *exec = exec_create(call, err);
    if (!exec)
        return -1;
    call_drop_body(call);
    state->follower.awaits_result = true;
    exec_follow(exec, &state->follower, call, answer_if_ended);
    return 0;
}

static void release(struct cell_call *call)
{
    exec_unfollow(&((struct result_call *)call->state)->follower);
}

static void interrupt(struct cell_call *call)
{
    exec_cancel(((struct result_call *)call->state)->follower.exec);
}

const struct call_kind exec_call = {"exec", sizeof(struct result_call), begin_exec, release,
                                    .on_interrupt = interrupt};
