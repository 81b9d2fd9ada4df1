/*
 * The call that follows all of a command, as lines of JSON:
 *
 *   {"started":PID}
 *   {"stdout":BASE64}, {"stderr":BASE64} or {"terminal":BASE64}, in the order that they came
 *   {"ended":{reason, exit_code, signal, hint, error, is_cut}}, or {"failed":MESSAGE}
 *
 * A command that fails to start has only the last. With `start`, the call submits the request in
 * its body, so that it misses none of the output. Otherwise it gets what is printed from now on.
 */
#include <nettle/base64.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/cell/exec.h"

enum {
    MAX_MARKS = 512,
    EVENT_DATA_SIZE = 24 * 1024,
    EVENT_BATCH_SIZE = 32 * 1024 /* with one more event, it still fits in a pipe */
};

/* Where both streams had got to at some moment. */
struct output_mark {
    uint64_t ends[2];
};

struct events_call {
    struct exec_follower follower;
    bool is_streaming, has_terminal;
    /* A ring of what is still to send. Once it is full, the newest output loses its order. */
    struct output_mark marks[MAX_MARKS];
    size_t first_mark, mark_count;
    bool last_was_stderr;
};

static struct output_mark *mark_at(struct events_call *state, size_t index)
{
    return &state->marks[(state->first_mark + index) % MAX_MARKS];
}

/* It runs after each piece of output. A mark's stdout is sent before its stderr. */
static void mark_output(struct events_call *state)
{
    const struct stored_stream *output = state->follower.exec->output;
    const uint64_t *known =
        state->mark_count ? mark_at(state, state->mark_count - 1)->ends : state->follower.offsets;
    bool has_stdout = output[0].end > known[0], has_stderr = output[1].end > known[1];
    if (!has_stdout && !has_stderr)
        return;
    if (state->mark_count == 0 ||
        (has_stdout && state->last_was_stderr && state->mark_count < MAX_MARKS))
        state->mark_count++;
    *mark_at(state, state->mark_count - 1) = (struct output_mark){{output[0].end, output[1].end}};
    state->last_was_stderr = has_stderr;
}

/* Appends the next piece of the oldest mark. Returns -1 with errno. */
static int append_output(struct events_call *state, struct buffer *lines)
{
    static char piece[EVENT_DATA_SIZE];
    const struct cell_exec *exec = state->follower.exec;
    const uint64_t *ends = mark_at(state, 0)->ends;
    uint64_t *offsets = state->follower.offsets;
    size_t stream = offsets[0] == ends[0];
    ssize_t got =
        stored_stream_read(&exec->cell->execs->store, &exec->output[stream], offsets[stream], piece,
                           MIN(sizeof piece, ends[stream] - offsets[stream]));
    if (got <= 0)
        return -1;
    size_t length = BASE64_ENCODE_RAW_LENGTH((size_t)got);
    buffer_printf(lines, "{\"%s\":\"",
                  state->has_terminal ? "terminal"
                  : stream            ? "stderr"
                                      : "stdout");
    base64_encode_raw(buffer_reserve(lines, length), (size_t)got, (const uint8_t *)piece);
    buffer_set_length(lines, lines->length + length);
    buffer_puts(lines, "\"}\n");
    offsets[stream] += (uint64_t)got;
    if (offsets[0] == ends[0] && offsets[1] == ends[1]) {
        state->first_mark = (state->first_mark + 1) % MAX_MARKS;
        state->mark_count--;
    }
    return 0;
}

static void append_end(const struct cell_exec *exec, struct buffer *lines)
{
    static const char *const of_result[] = {"reason", "exit_code", "signal", "hint", "error"};
    AUTO_JSON *result = json_loads(exec->result, JSON_ALLOW_NUL, NULL);
    int64_t printed = json_get_integer(json_object_get(result, "usage"), "output_bytes");
    json_t *end =
        json_pack("{s:b}", "is_cut", (uint64_t)printed > exec->output[0].end + exec->output[1].end);
    for (size_t i = 0; i < COUNT_OF(of_result); i++)
        json_object_set(end, of_result[i], json_object_get(result, of_result[i]));
    AUTO_JSON *event = json_pack("{s:o}", "ended", end);
    json_append_canonical(lines, event);
    buffer_putc(lines, '\n');
}

/* A refusal would only cut the stream, which a caller takes for the cell's end. */
static void end_as_unreadable(struct cell_call *call)
{
    static const char line[] =
        "{\"failed\":\"cannot read the command's output back from the state folder\"}\n";
    call_write(call, line, strlen(line));
    call_end_stream(call);
}

static void send_events(struct cell_call *call)
{
    struct events_call *state = call->state;
    struct cell_exec *exec = state->follower.exec;
    AUTO_BUFFER struct buffer lines = {0};
    if (call_backlog(call) > 0 || call->is_complete)
        return;
    while (state->mark_count > 0 && lines.length < EVENT_BATCH_SIZE) {
        if (append_output(state, &lines) < 0) {
            end_as_unreadable(call);
            return;
        }
    }
    bool is_over = exec->result && state->mark_count == 0;
    if (is_over && !exec->was_cut)
        append_end(exec, &lines);
    call_write(call, lines.data, lines.length);
    exec_roll_output(exec);
    if (is_over)
        (exec->was_cut ? call_cut_stream : call_end_stream)(call);
}

static bool begin_streaming(struct cell_call *call)
{
    struct events_call *state = call->state;
    const struct cell_exec *exec = state->follower.exec;
    AUTO_BUFFER struct buffer line = {0};
    state->is_streaming = true;
    state->has_terminal = exec->live && exec->live->request.terminal.rows;
    if (!call_begin_stream(call, NULL, send_events))
        return false;
    if (exec->pid > 0)
        buffer_printf(&line, "{\"started\":%d}\n", exec->pid);
    call_write(call, line.data, line.length);
    return true;
}

static void on_change(struct cell_call *call)
{
    struct events_call *state = call->state;
    if (state->follower.exec->stage < EXEC_RUNNING ||
        (!state->is_streaming && !begin_streaming(call)))
        return;
    mark_output(state);
    send_events(call);
}

static struct cell_exec *submit_followed(struct cell_call *call, struct error *err)
{
    const char *cwd = json_get_string(call->args, "cwd");
    int64_t timeout_ms = json_get_integer(call->args, "timeout_ms");
    if (cwd && strlen(cwd) >= PATH_MAX) {
        error_coded(err, ERROR_INVALID_REQUEST, "cwd: a path is at most %d bytes", PATH_MAX - 1);
        return NULL;
    }
    uint64_t bounded_ms = MIN((uint64_t)MAX(timeout_ms, 0), JSON_MAX_INTEGER);
    struct cell_exec *exec = exec_submit(call, (struct exec_options){true, cwd, bounded_ms}, err);
    call_drop_body(call);
    return exec;
}

static int begin_events(struct cell_call *call, struct error *err)
{
    struct exec_follower *follower = call->state;
    bool starts = json_is_true(json_object_get(call->args, "start"));
    if (execs_check_readers(call->cell, err) < 0)
        return -1;
    struct cell_exec *exec = starts ? submit_followed(call, err) : exec_of_call(call, err);
    if (!exec)
        return -1;
    for (size_t i = 0; i < COUNT_OF(exec->output); i++) {
        follower->reads[i] = true;
        follower->offsets[i] = exec->output[i].end;
    }
    exec_follow(exec, follower, call, on_change);
    on_change(call);
    return 0;
}

static void on_cell_end(struct cell_call *call)
{
    if (((struct events_call *)call->state)->is_streaming)
        send_events(call);
}

const struct call_kind exec_events_call = {"exec_events", sizeof(struct events_call), begin_events,
                                           exec_release_follower, .on_cell_end = on_cell_end};
