/*
 * A Connect method that is one call to a cell. For a stream, a piece of the cell's pipe is read
 * only when the last has been sent, so a slow client costs no memory. A unary method's answer is
 * gathered whole, and counts against its tenant meanwhile.
 */
#include <errno.h>
#include <event2/buffer.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/frontend/body_pipe.h"
#include "programs/frontend/e2b/connect.h"

enum {
    DEFAULT_KEEPALIVE_SECONDS = 90,
    MAX_KEEPALIVE_SECONDS = 3600,
    /* A synchronous SDK reads a background command's stream only once it waits for it. */
    STALLED_READER_MS = 3600 * 1000,
    MAX_LINE_SIZE = 4 * 1024 * 1024,
    MAX_ANSWER_SIZE = 64 * 1024 * 1024
};

/* It lives in the request's arena. */
struct rpc_relay {
    const struct connect_method *method;
    void *state;
    struct http_conn *http_conn;
    struct http_conn_list waiting;
    struct call_conn *call; /* NULL once it has ended */
    bool is_whole;
    int pipe;
    struct buffer unread;
    struct event *readable, *deadline, *keepalive;
    struct timeval keepalive_gap;
};

static void free_event(struct event **event)
{
    if (*event)
        event_free(*event);
    *event = NULL;
}

static void release_relay(struct rpc_relay *relay)
{
    if (relay->call)
        cell_call_hang_up(relay->call);
    relay->call = NULL;
    free_event(&relay->readable);
    free_event(&relay->deadline);
    free_event(&relay->keepalive);
    fd_close(&relay->pipe);
    buffer_free(&relay->unread);
    http_conn_stop_waiting(relay->http_conn);
}

static void on_client_gone(void *relay, struct http_conn *http_conn)
{
    (void)http_conn;
    release_relay(relay);
}

/* Returns as read(2) does. */
static ssize_t read_piece(struct rpc_relay *relay)
{
    static char piece[REPLY_PIECE_SIZE];
    ssize_t got = read(relay->pipe, piece, sizeof piece);
    if (got > 0)
        buffer_append(&relay->unread, piece, (size_t)got);
    return got;
}

static void send_messages(struct rpc_relay *relay, const struct buffer *messages)
{
    http_conn_queue_content(relay->http_conn, (struct slice){messages->data, messages->length},
                            !relay->http_conn->now.is_old);
    evtimer_add(relay->keepalive, &relay->keepalive_gap);
}

/* The messages end with the outcome. */
static void send_last_messages(struct rpc_relay *relay, const struct buffer *messages)
{
    struct http_conn *http_conn = relay->http_conn;
    send_messages(relay, messages);
    http_conn_queue_content(http_conn, slice_of(""), !http_conn->now.is_old);
    release_relay(relay);
    http_conn_send(http_conn);
}

static void end_stream(struct rpc_relay *relay, json_t *owned_error)
{
    AUTO_BUFFER struct buffer outcome = {0};
    connect_append_outcome(&outcome, owned_error);
    send_last_messages(relay, &outcome);
}

/* A message can be far longer than its line, so lines are left once there is a piece to send. */
static enum connect_step translate_lines(struct rpc_relay *relay, struct buffer *messages)
{
    struct buffer *unread = &relay->unread;
    struct slice rest = {unread->data, unread->length};
    for (const char *end;
         messages->length < REPLY_PIECE_SIZE && (end = memchr(rest.at, '\n', rest.length));) {
        const struct slice line = {rest.at, (size_t)(end - rest.at)};
        if (relay->method->translate_line(relay->state, line, messages) == CONNECT_ENDS)
            return CONNECT_ENDS;
        rest = slice_from(rest, line.length + 1);
    }
    memmove(unread->data, rest.at, rest.length);
    buffer_set_length(unread, rest.length);
    return CONNECT_GOES_ON;
}

static void queue_messages(void *owner)
{
    struct rpc_relay *relay = owner;
    AUTO_BUFFER struct buffer messages = {0};
    bool has_line = memchr(buffer_text(&relay->unread), '\n', relay->unread.length);
    ssize_t got = has_line ? (ssize_t)relay->unread.length : read_piece(relay);
    bool is_at_end = got == 0 || (got < 0 && errno != EAGAIN);
    if (got > 0 && translate_lines(relay, &messages) == CONNECT_ENDS)
        send_last_messages(relay, &messages);
    else if (messages.length > 0)
        send_messages(relay, &messages);
    else if (relay->unread.length > MAX_LINE_SIZE)
        end_stream(relay,
                   json_pack("{s:s, s:s}", "code", "internal", "message", "an event is too large"));
    else if (!is_at_end)
        event_add(relay->readable, NULL);
    else if (got == 0 && relay->is_whole)
        end_stream(relay, NULL);
    else if (got != 0 || !relay->call)
        end_stream(relay, connect_sandbox_ended());
}

static void on_stream_readable(int unused, short what, void *relay)
{
    (void)unused, (void)what;
    http_conn_send(((struct rpc_relay *)relay)->http_conn);
}

static void on_silence(int unused, short what, void *owner)
{
    (void)unused, (void)what;
    struct rpc_relay *relay = owner;
    AUTO_BUFFER struct buffer message = {0};
    size_t begun = connect_begin_message(&message);
    buffer_puts(&message, relay->method->keepalive);
    connect_end_message(&message, begun);
    send_messages(relay, &message);
}

static int64_t keepalive_gap_ms(struct http_conn *http_conn)
{
    const char *text = http_conn_field(http_conn, "keepalive-ping-interval");
    uint64_t seconds = 0;
    if (!text || !slice_to_number(slice_of(text), &seconds) || seconds == 0 ||
        seconds > MAX_KEEPALIVE_SECONDS)
        seconds = DEFAULT_KEEPALIVE_SECONDS;
    return (int64_t)seconds * 1000;
}

static void begin_stream(struct rpc_relay *relay)
{
    struct http_conn *http_conn = relay->http_conn;
    struct event_base *base = http_conn->frontend->base;
    relay->readable = event_new(base, relay->pipe, EV_READ, on_stream_readable, relay);
    relay->keepalive = evtimer_new(base, on_silence, relay);
    relay->keepalive_gap = as_timeval(keepalive_gap_ms(http_conn));
    evtimer_add(relay->keepalive, &relay->keepalive_gap);
    http_conn_set_send_timeout(http_conn, STALLED_READER_MS);
    http_conn->now.queue_more = queue_messages;
    reply_begin(http_conn, 200, E2B_STREAM_TYPE, UNKNOWN_LENGTH);
    http_conn_send(http_conn);
}

static void reply_with_answer(struct rpc_relay *relay, const struct buffer *text)
{
    AUTO_JSON *answer = json_loadb(buffer_text(text), text->length, JSON_ALLOW_NUL, NULL);
    const struct connect_method *method = relay->method;
    release_relay(relay);
    if (!answer) {
        e2b_reply_error(relay->http_conn, E2B_UNAVAILABLE, "the sandbox ended as it answered");
        return;
    }
    json_t *reply =
        method->translate_answer ? method->translate_answer(relay->state, answer) : json_object();
    if (reply)
        reply_json(relay->http_conn, 200, reply);
}

static int check_answer_size(struct rpc_relay *relay, struct error *err)
{
    if (relay->unread.length > MAX_ANSWER_SIZE)
        return error_coded(err, ERROR_TOO_LARGE, "the answer is over the cap of %d MiB",
                           MAX_ANSWER_SIZE >> 20);
    return routes_hold(relay->http_conn, relay->unread.length, err);
}

/* An answer that was cut is not JSON, so the call's verdict is not needed. */
static void gather_answer(int unused, short what, void *owner)
{
    (void)unused, (void)what;
    struct rpc_relay *relay = owner;
    struct error err;
    ssize_t got = read_piece(relay);
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        reply_with_answer(relay, &relay->unread);
    } else if (check_answer_size(relay, &err) < 0) {
        release_relay(relay);
        reply_refusal_of(relay->http_conn, &err);
    }
}

static void on_answer(void *owner, const struct buffer *answer)
{
    struct rpc_relay *relay = owner;
    relay->call = NULL;
    reply_with_answer(relay, answer);
}

static void on_refusal(void *owner, const json_t *error)
{
    struct rpc_relay *relay = owner;
    relay->call = NULL;
    release_relay(relay);
    if (relay->method->reply_to_refusal)
        relay->method->reply_to_refusal(relay->state, relay->http_conn, error);
    else
        reply_with_error(relay->http_conn, error);
}

static void on_stream(void *owner, const json_t *head, int pipe)
{
    (void)head;
    struct rpc_relay *relay = owner;
    relay->pipe = pipe;
    fd_set_nonblocking(pipe);
    if (relay->method->translate_line) {
        begin_stream(relay);
        return;
    }
    relay->readable = event_new(relay->http_conn->frontend->base, pipe, EV_READ | EV_PERSIST,
                                gather_answer, relay);
    event_add(relay->readable, NULL);
}

static void on_stream_end(void *owner, bool is_whole)
{
    struct rpc_relay *relay = owner;
    relay->call = NULL;
    relay->is_whole = is_whole;
    if (!is_whole)
        http_conn_set_send_timeout(relay->http_conn, 0);
    if (relay->method->translate_line)
        http_conn_send(relay->http_conn);
}

static void on_deadline(int unused, short what, void *owner)
{
    (void)unused, (void)what;
    struct rpc_relay *relay = owner;
    if (relay->http_conn->stage == HTTP_CONN_REPLYING) {
        end_stream(relay, connect_deadline_passed());
    } else {
        release_relay(relay);
        connect_refuse_late(relay->http_conn);
    }
}

void connect_relay(struct http_conn *http_conn, const struct connect_method *method, json_t *args,
                   const struct buffer *body, void *state)
{
    static const struct call_handlers handlers = {on_answer, on_refusal, on_stream, on_stream_end};
    AUTO_JSON *owned_args = args;
    struct cell_handle *cell = e2b_find_running(http_conn);
    struct error err;
    if (!cell)
        return;
    struct rpc_relay *relay = arena_alloc(&http_conn->now.arena, sizeof *relay);
    *relay = (struct rpc_relay){method, state, http_conn, .pipe = -1};
    TAILQ_INIT(&relay->waiting);
    const struct call_request request = {method->call, args, .body = body};
    relay->call = cell_call_start(cell, http_conn, request, -1, &handlers, relay, &err);
    if (!relay->call) {
        reply_refusal_of(http_conn, &err);
        return;
    }
    buffer_free(&http_conn->now.body);
    routes_hold(http_conn, 0, &err);
    http_conn_wait(http_conn, &relay->waiting, 0, on_client_gone, relay);
    relay->deadline = connect_start_deadline(http_conn, on_deadline, relay);
}
