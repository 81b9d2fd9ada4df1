#include "programs/frontend/http_conn.h"

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/frontend/body_pipe.h"
#include "programs/frontend/frontend.h"

enum {
    KEEP_ALIVE_MS = 120 * 1000,
    PROBE_AFTER_SECONDS = 60,
    PROBE_GAP_SECONDS = 15,
    MAX_UNREAD = 128 * 1024
};

static void start_timer(struct http_conn *http_conn, int64_t milliseconds)
{
    const struct timeval delay = as_timeval(milliseconds);
    evtimer_add(http_conn->timer, &delay);
}

int64_t http_conn_timeout_ms(const struct http_conn *http_conn)
{
    return json_get_integer(http_conn->frontend->settings, "client_timeout");
}

void http_conn_set_send_timeout(struct http_conn *http_conn, int64_t milliseconds)
{
    const struct timeval timeout = as_timeval(MAX(milliseconds, http_conn_timeout_ms(http_conn)));
    bufferevent_set_timeouts(http_conn->stream, NULL, &timeout);
}

void http_conn_wait(struct http_conn *http_conn, struct http_conn_list *list, int wait_kind,
                    void (*on_hang_up)(void *owner, struct http_conn *http_conn), void *owner)
{
    struct http_exchange *now = &http_conn->now;
    http_conn_stop_waiting(http_conn);
    now->list = list;
    now->wait_kind = wait_kind;
    now->on_hang_up = on_hang_up;
    now->owner = owner;
    TAILQ_INSERT_TAIL(list, http_conn, now.in_list);
}

void http_conn_stop_waiting(struct http_conn *http_conn)
{
    if (http_conn->now.list)
        TAILQ_REMOVE(http_conn->now.list, http_conn, now.in_list);
    http_conn->now.list = NULL;
}

struct http_conn *http_conn_first_waiting_for(const struct http_conn_list *list, int wait_kind)
{
    struct http_conn *http_conn;
    TAILQ_FOREACH (http_conn, list, now.in_list)
        if (http_conn->now.wait_kind == wait_kind)
            return http_conn;
    return NULL;
}

void http_conn_abandon(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    bool was_waiting = now->list;
    http_conn_stop_waiting(http_conn);
    if (was_waiting && now->on_hang_up)
        now->on_hang_up(now->owner, http_conn);
}

static void forget_exchange(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    http_conn_abandon(http_conn);
    upload_drop(http_conn);
    download_drop(http_conn);
    routes_release(http_conn);
    json_decref(now->parameters);
    buffer_free(&now->body);
    buffer_free(&now->headers);
    fd_close(&now->file);
    arena_free(&now->arena);
    *now = (struct http_exchange){.file = -1};
}

void http_conn_close(struct http_conn *http_conn)
{
    struct frontend *frontend = http_conn->frontend;
    forget_exchange(http_conn);
    TAILQ_REMOVE(&frontend->http_conns, http_conn, in_frontend);
    frontend->http_conn_count--;
    event_free(http_conn->timer);
    bufferevent_free(http_conn->stream);
    free(http_conn);
    frontend_stop_if_drained(frontend);
}

void http_conn_cut(struct http_conn *http_conn, enum error_code code, const char *why)
{
    if (http_conn->stage == HTTP_CONN_REPLYING) {
        http_conn_close(http_conn);
        return;
    }
    http_conn_abandon(http_conn);
    reply_refusal(http_conn, code, "%s", why);
}

/* It parsed before, so it cannot fail. */
void http_conn_parse_head(const struct http_conn *http_conn, struct http_head *out)
{
    http_parse_request(http_conn->now.head, out, &(struct problem){0});
}

struct slice http_conn_peek(struct http_conn *http_conn)
{
    struct evbuffer *input = bufferevent_get_input(http_conn->stream);
    size_t length = evbuffer_get_length(input);
    return (struct slice){(const char *)evbuffer_pullup(input, -1), length};
}

void http_conn_refuse_problem(struct http_conn *http_conn, const struct problem *problem)
{
    http_conn->now.keeps_alive = false;
    if (problem->kind == PROBLEM_HEAD_TOO_LARGE)
        reply_refusal(http_conn, ERROR_HEAD_TOO_LARGE,
                      "a request's head is at most %d bytes and %d fields", MAX_HEAD_SIZE,
                      MAX_FIELDS);
    else
        reply_refusal(http_conn, ERROR_MALFORMED_HTTP, "the request is not valid HTTP/1.1: %s",
                      problem->detail ? problem->detail : "it is ambiguous");
}

static void refuse_large_body(struct http_conn *http_conn)
{
    reply_refusal(http_conn, ERROR_TOO_LARGE, "the request's body is over the cap of %zu bytes",
                  http_conn->now.largest_body);
}

static const char *keep(struct http_conn *http_conn, const struct slice *text)
{
    return text ? arena_strndup(&http_conn->now.arena, text->at, text->length) : NULL;
}

static const char *keep_bearer_token(struct http_conn *http_conn, const struct slice *field)
{
    struct slice token = field ? *field : slice_of("");
    if (!slice_skip(&token, "bearer "))
        return NULL;
    token = slice_trim(token);
    return keep(http_conn, &token);
}

const char *http_conn_field(struct http_conn *http_conn, const char *name)
{
    struct http_head head;
    http_conn_parse_head(http_conn, &head);
    return keep(http_conn, http_field(&head, name));
}

void http_conn_send_continue(struct http_conn *http_conn)
{
    if (http_conn->now.framing.stage != BODY_DONE)
        evbuffer_add_printf(bufferevent_get_output(http_conn->stream),
                            "HTTP/1.1 100 Continue\r\n\r\n");
}

static void serve(struct http_conn *http_conn)
{
    evtimer_del(http_conn->timer);
    http_conn->stage = HTTP_CONN_WAITING;
    routes_serve(http_conn);
}

static void read_head(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    struct http_head head;
    struct problem problem;
    int parsed = http_parse_request(http_conn_peek(http_conn), &head, &problem);
    if (parsed < 0)
        http_conn_refuse_problem(http_conn, &problem);
    if (parsed <= 0)
        return;
    now->head = (struct slice){
        keep(http_conn, &(struct slice){http_conn_peek(http_conn).at, head.length}), head.length};
    now->method = keep(http_conn, &head.method);
    now->target = keep(http_conn, &head.target);
    now->token = keep_bearer_token(http_conn, http_field(&head, "authorization"));
    now->is_old = head.is_old;
    now->keeps_alive = !head.is_old && http_keeps_alive(&head);
    now->framing = http_request_body(&head);
    bool expects_continue = !head.is_old && http_lists(&head, "expect", slice_of("100-continue"));
    evbuffer_drain(bufferevent_get_input(http_conn->stream), head.length);
    http_conn->stage = HTTP_CONN_READING_BODY;
    if (!routes_admit(http_conn))
        return;
    if (head.content_length > now->largest_body) {
        refuse_large_body(http_conn);
    } else if (now->streams_body) {
        upload_prepare(http_conn, expects_continue);
        serve(http_conn);
    } else if (expects_continue) {
        http_conn_send_continue(http_conn);
    }
}

static void read_body(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    const struct slice all = http_conn_peek(http_conn);
    struct slice rest = all;
    struct body_piece piece;
    struct problem problem;
    int taken;
    while ((taken = http_body_take(&now->framing, &rest, &piece, &problem)) > 0) {
        if (piece.content.length > now->largest_body - now->body.length) {
            refuse_large_body(http_conn);
            return;
        }
        if (!routes_hold_body(http_conn, now->body.length + piece.content.length))
            return;
        if (piece.content.length > 0)
            buffer_append(&now->body, piece.content.at, piece.content.length);
    }
    evbuffer_drain(bufferevent_get_input(http_conn->stream), all.length - rest.length);
    if (taken < 0) {
        http_conn_refuse_problem(http_conn, &problem);
    } else if (now->framing.stage == BODY_DONE) {
        serve(http_conn);
    }
}

static void on_readable(struct bufferevent *stream, void *context)
{
    struct http_conn *http_conn = context;
    struct evbuffer *input = bufferevent_get_input(stream);
    if (http_conn->stage == HTTP_CONN_IDLE && evbuffer_get_length(input) > 0) {
        if (!http_conn->is_on_clock)
            start_timer(http_conn, http_conn_timeout_ms(http_conn));
        http_conn->is_on_clock = true;
        read_head(http_conn);
    }
    if (http_conn->stage == HTTP_CONN_READING_BODY)
        read_body(http_conn);
    if (http_conn->now.upload)
        upload_continue(http_conn);
    if (http_conn->now.upload)
        return;
    /* libevent would call again at once for as long as the input stayed full. */
    if (http_conn->stage >= HTTP_CONN_WAITING && evbuffer_get_length(input) >= MAX_UNREAD)
        http_conn->now.keeps_alive = false;
    if (http_conn->stage >= HTTP_CONN_WAITING && !http_conn->now.keeps_alive)
        evbuffer_drain(input, evbuffer_get_length(input));
}

static void finish_exchange(struct http_conn *http_conn)
{
    bool keeps_alive = http_conn->now.keeps_alive;
    forget_exchange(http_conn);
    http_conn->stage = keeps_alive ? HTTP_CONN_IDLE : HTTP_CONN_LINGERING;
    http_conn->is_on_clock = false;
    http_conn_set_send_timeout(http_conn, 0);
    start_timer(http_conn, keeps_alive ? KEEP_ALIVE_MS : http_conn_timeout_ms(http_conn));
    /* The longest idle is the first to make room for a new one. */
    TAILQ_REMOVE(&http_conn->frontend->http_conns, http_conn, in_frontend);
    TAILQ_INSERT_TAIL(&http_conn->frontend->http_conns, http_conn, in_frontend);
    if (!keeps_alive)
        tls_end_output(http_conn->stream);
    on_readable(http_conn->stream, http_conn);
    frontend_stop_if_drained(http_conn->frontend);
}

void http_conn_add_content(struct evbuffer *output, struct slice content, bool is_chunked)
{
    if (is_chunked)
        evbuffer_add_printf(output, "%zx\r\n", content.length);
    evbuffer_add(output, content.at, content.length);
    if (is_chunked)
        evbuffer_add(output, "\r\n", 2);
}

void http_conn_queue_content(struct http_conn *http_conn, struct slice content, bool is_chunked)
{
    http_conn_add_content(bufferevent_get_output(http_conn->stream), content, is_chunked);
}

/* A piece at a time, so that a slow reader costs no memory. Returns false if the file failed. */
static bool queue_piece(struct http_conn *http_conn)
{
    static char piece[REPLY_PIECE_SIZE];
    struct http_exchange *now = &http_conn->now;
    if (now->list && now->queue_more) {
        now->queue_more(now->owner);
        return true;
    }
    if (now->download) {
        download_queue_piece(http_conn);
        return true;
    }
    off_t wanted = now->is_streamed ? REPLY_PIECE_SIZE
                                    : MIN(REPLY_PIECE_SIZE, MAX(now->file_size - now->sent, 0));
    ssize_t got = now->file < 0 ? 0 : pread(now->file, piece, (size_t)wanted, now->sent);
    bool is_chunked = now->is_streamed && !now->is_old;
    if (got < 0 || (got == 0 && now->file_may_grow))
        return got == 0;
    http_conn_queue_content(http_conn, (struct slice){piece, (size_t)got}, is_chunked);
    now->sent += got;
    if (got == 0) {
        fd_close(&now->file);
        now->is_streamed = false;
    }
    return true;
}

static bool has_more_to_come(const struct http_exchange *now)
{
    return now->file_may_grow || now->download || (now->list && now->queue_more);
}

static void on_drained(struct bufferevent *stream, void *context)
{
    struct http_conn *http_conn = context;
    struct evbuffer *output = bufferevent_get_output(stream);
    if (http_conn->stage != HTTP_CONN_REPLYING || evbuffer_get_length(output) > 0)
        return;
    if (!queue_piece(http_conn))
        http_conn_close(http_conn);
    else if (evbuffer_get_length(output) == 0 && !has_more_to_come(&http_conn->now))
        finish_exchange(http_conn);
}

void http_conn_send(struct http_conn *http_conn)
{
    evtimer_del(http_conn->timer);
    http_conn->stage = HTTP_CONN_REPLYING;
    if (!http_conn->now.list)
        upload_drop(http_conn);
    struct evbuffer *output = bufferevent_get_output(http_conn->stream);
    if (evbuffer_get_length(output) < REPLY_PIECE_SIZE)
        queue_piece(http_conn);
    if (evbuffer_get_length(output) == 0)
        bufferevent_trigger(http_conn->stream, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

static void on_event(struct bufferevent *stream, short what, void *http_conn)
{
    (void)stream;
    if (what != BEV_EVENT_CONNECTED)
        http_conn_close(http_conn);
}

static void on_timeout(int unused, short what, void *context)
{
    (void)unused, (void)what;
    struct http_conn *http_conn = context;
    bool has_begun = http_conn->stage == HTTP_CONN_READING_BODY ||
                     (http_conn->stage == HTTP_CONN_IDLE && http_conn_peek(http_conn).length > 0);
    http_conn->now.keeps_alive = false;
    if (has_begun)
        reply_refusal(http_conn, ERROR_SLOW_CLIENT, "a request must arrive whole within %g s",
                      (double)http_conn_timeout_ms(http_conn) / 1000);
    else
        http_conn_close(http_conn);
}

/*
 * Any connection without a tenant's request may be closed, so anonymous clients cannot fill the
 * service.
 */
static bool make_room(struct frontend *frontend)
{
    struct http_conn *http_conn;
    if (frontend->http_conn_count < frontend_max_http_conns(frontend))
        return true;
    TAILQ_FOREACH (http_conn, &frontend->http_conns, in_frontend) {
        if (!http_conn->now.tenant) {
            http_conn_close(http_conn);
            return true;
        }
    }
    return false;
}

static bool identify_peer(int socket, const struct sockaddr *address, struct http_peer *out)
{
    *out = (struct http_peer){.is_local = address->sa_family == AF_UNIX};
    socklen_t size = sizeof out->credentials;
    if (out->is_local)
        return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &out->credentials, &size) == 0;
    const void *whole = address;
    const void *host = address->sa_family == AF_INET
                           ? (const void *)&((const struct sockaddr_in *)whole)->sin_addr
                           : &((const struct sockaddr_in6 *)whole)->sin6_addr;
    return inet_ntop(address->sa_family, host, out->address, sizeof out->address);
}

static bool peer_is_owner(const struct frontend *frontend, const struct http_peer *peer)
{
    const json_t *owner = json_object_get(frontend->settings, "owner");
    return owner && peer->is_local &&
           (peer->credentials.uid == 0 || peer->credentials.uid == json_integer_value(owner));
}

/* A silent stream keeps its cell open, so a client that has vanished must be noticed. */
static void tune_tcp(int socket)
{
    const int yes = 1, idle = PROBE_AFTER_SECONDS, gap = PROBE_GAP_SECONDS;
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &yes, sizeof yes);
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof idle);
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &gap, sizeof gap);
}

void http_conn_accept(struct frontend *frontend, int socket, const struct sockaddr *address)
{
    struct bufferevent *stream = NULL;
    struct http_peer peer;
    if (identify_peer(socket, address, &peer) && make_room(frontend))
        stream = peer.is_local || !frontend->tls
                     ? bufferevent_socket_new(frontend->base, socket, BEV_OPT_CLOSE_ON_FREE)
                     : tls_accept(frontend, socket);
    if (!stream) {
        close(socket);
        return;
    }
    if (!peer.is_local)
        tune_tcp(socket);
    struct http_conn *http_conn = must_alloc(sizeof *http_conn);
    *http_conn = (struct http_conn){frontend,
                                    .stream = stream,
                                    .timer = evtimer_new(frontend->base, on_timeout, http_conn),
                                    .peer = peer,
                                    .is_owner = peer_is_owner(frontend, &peer),
                                    .is_on_clock = true,
                                    .now.file = -1};
    TAILQ_INSERT_TAIL(&frontend->http_conns, http_conn, in_frontend);
    frontend->http_conn_count++;
    start_timer(http_conn, http_conn_timeout_ms(http_conn));
    http_conn_set_send_timeout(http_conn, 0);
    bufferevent_setwatermark(stream, EV_READ, 0, MAX_UNREAD);
    bufferevent_set_max_single_write(stream, MAX_UNREAD);
    bufferevent_setcb(stream, on_readable, on_drained, on_event, http_conn);
    bufferevent_enable(stream, EV_READ | EV_WRITE);
}
