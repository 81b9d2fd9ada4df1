/*
 * StreamInput, whose request is a stream of any length. Each message is one call to the cell, and
 * the next is not read until that has been answered, so they stay in order and little is held.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/frontend/body_pipe.h"
#include "programs/frontend/e2b/process.h"

/* It lives in the request's arena. */
struct streamed_input {
    struct http_conn *http_conn;
    struct http_conn_list waiting;
    int pipe;
    struct event *readable, *deadline;
    struct buffer unread;
    size_t taken; /* of `unread` */
    bool is_whole;
    json_t *target;         /* the arguments that name the process; NULL before the start */
    struct call_conn *call; /* or NULL */
};

static void release_stream(struct streamed_input *stream)
{
    if (stream->call)
        cell_call_hang_up(stream->call);
    event_free(stream->readable);
    event_free(stream->deadline);
    fd_close(&stream->pipe);
    buffer_free(&stream->unread);
    json_decref(stream->target);
    http_conn_stop_waiting(stream->http_conn);
}

static void on_client_gone(void *stream, struct http_conn *http_conn)
{
    (void)http_conn;
    release_stream(stream);
}

static void refuse(struct streamed_input *stream, const struct error *err)
{
    release_stream(stream);
    reply_refusal_of(stream->http_conn, err);
}

static void go_on(struct streamed_input *stream)
{
    event_active(stream->readable, EV_READ, 0);
}

static void on_answer(void *owner, const struct buffer *answer)
{
    (void)answer;
    struct streamed_input *stream = owner;
    stream->call = NULL;
    go_on(stream);
}

static void on_refusal(void *owner, const json_t *error)
{
    struct streamed_input *stream = owner;
    stream->call = NULL;
    release_stream(stream);
    process_reply_to_refusal(NULL, stream->http_conn, error);
}

/* A long answer describes a process that was found, and that is all we need to know. */
static void on_long_answer(void *owner, const json_t *head, int pipe)
{
    (void)head;
    struct streamed_input *stream = owner;
    close(pipe);
    cell_call_hang_up(stream->call);
    on_answer(stream, NULL);
}

static void call_cell(struct streamed_input *stream, const char *name, const struct buffer *body)
{
    static const struct call_handlers handlers = {on_answer, on_refusal, on_long_answer};
    struct http_conn *http_conn = stream->http_conn;
    struct cell_handle *cell = cells_find(http_conn);
    struct error err;
    if (!cell) {
        release_stream(stream);
        e2b_reply_error(http_conn, E2B_UNAVAILABLE, "the sandbox has ended");
        return;
    }
    stream->call =
        cell_call_start(cell, http_conn, (struct call_request){name, stream->target, .body = body},
                        -1, &handlers, stream, &err);
    if (!stream->call)
        refuse(stream, &err);
}

static int take_start(struct streamed_input *stream, const json_t *start, struct error *err)
{
    json_decref(stream->target);
    if (!(stream->target = process_read_selector(start, err)))
        return -1;
    call_cell(stream, "exec_running", NULL);
    return 0;
}

static int take_data(struct streamed_input *stream, const json_t *data, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    if (!stream->target)
        return error_set(err, "the stream must begin with a start that names the process");
    if (process_read_input(data, &bytes, err) < 0)
        return -1;
    call_cell(stream, "exec_input", &bytes);
    return 0;
}

static int take_event(struct streamed_input *stream, struct slice text, struct error *err)
{
    AUTO_JSON *message = connect_parse_message(text, err);
    if (!message || connect_check_fields(
                        message, (const char *[]){"start", "data", "keepalive", NULL}, err) < 0)
        return -1;
    const json_t *start = connect_field(message, "start"), *data = connect_field(message, "data");
    if (!!start + !!data + !!connect_field(message, "keepalive") != 1)
        return error_set(err, "a message must have one of start, data and keepalive");
    if (start || data)
        return start ? take_start(stream, start, err) : take_data(stream, data, err);
    /* A timer lets other connections run first, which an active event would not. */
    event_add(stream->readable, &(struct timeval){0});
    return 0;
}

static int finish(struct streamed_input *stream, struct error *err)
{
    AUTO_BUFFER struct buffer reply = {0};
    if (stream->unread.length > 0)
        return error_set(err, "the body ends before its last message does");
    connect_append_message(&reply, json_object());
    connect_append_outcome(&reply, NULL);
    release_stream(stream);
    reply_bytes(stream->http_conn, 200, E2B_STREAM_TYPE, &reply);
    return 0;
}

/* A pipe's end counts only once the body is known to be whole; on_whole comes here again. */
static int read_more(struct streamed_input *stream, struct error *err)
{
    struct buffer *unread = &stream->unread;
    if (stream->taken > 0) {
        struct buffer rest = {0};
        buffer_append(&rest, unread->data + stream->taken, unread->length - stream->taken);
        buffer_free(unread);
        *unread = rest;
        stream->taken = 0;
    }
    ssize_t got = read(stream->pipe, buffer_reserve(unread, REPLY_PIECE_SIZE), REPLY_PIECE_SIZE);
    buffer_set_length(unread, unread->length + (got > 0 ? (size_t)got : 0));
    if (got == 0)
        return stream->is_whole ? finish(stream, err) : 0;
    if (got < 0 && errno != EAGAIN)
        return error_errno(err, "cannot read the body");
    event_add(stream->readable, got > 0 ? &(struct timeval){0} : NULL);
    return routes_hold(stream->http_conn, unread->length, err);
}

static void advance(int unused, short what, void *owner)
{
    (void)unused, (void)what;
    struct streamed_input *stream = owner;
    struct slice rest = slice_from(
        (struct slice){buffer_text(&stream->unread), stream->unread.length}, stream->taken);
    struct slice message;
    struct error err;
    if (stream->call)
        return;
    int taken = connect_take_message(&rest, &message, &err);
    stream->taken = stream->unread.length - rest.length;
    if (taken < 0 || (taken ? take_event(stream, message, &err) : read_more(stream, &err)) < 0)
        refuse(stream, &err);
}

static void on_whole(void *owner, struct http_conn *http_conn)
{
    (void)http_conn;
    struct streamed_input *stream = owner;
    stream->is_whole = true;
    go_on(stream);
}

static void on_deadline(int unused, short what, void *owner)
{
    (void)unused, (void)what;
    struct streamed_input *stream = owner;
    release_stream(stream);
    connect_refuse_late(stream->http_conn);
}

void process_stream_input(struct http_conn *http_conn)
{
    struct event_base *base = http_conn->frontend->base;
    int ends[2];
    if (!connect_check_head(http_conn, CONNECT_STREAMING) || !e2b_find_running(http_conn))
        return;
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) {
        reply_refusal(http_conn, ERROR_FULL, "the service has too many open files");
        return;
    }
    struct streamed_input *stream = arena_alloc(&http_conn->now.arena, sizeof *stream);
    *stream = (struct streamed_input){
        http_conn, .pipe = ends[0], .readable = event_new(base, ends[0], EV_READ, advance, stream),
        .deadline = connect_start_deadline(http_conn, on_deadline, stream)};
    TAILQ_INIT(&stream->waiting);
    event_add(stream->readable, NULL);
    http_conn_wait(http_conn, &stream->waiting, 0, on_client_gone, stream);
    upload_to_pipe(http_conn, ends[1], (struct upload_options){on_whole, .may_idle = true});
}
