#include "programs/frontend/port_proxy.h"

#include <errno.h>
#include <event2/buffer.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/frontend/body_pipe.h"
#include "programs/frontend/frontend.h"
#include "runtime/http/websocket.h"

enum {
    MAX_INTERIM_REPLIES = 8,
    MAX_STATUS = 599
};

struct port_proxy {
    struct http_conn *client;
    struct http_conn_list waiting; /* holds just the client */
    struct port_target target;
    struct buffer request;              /* the head for the server */
    char accept[WEBSOCKET_ACCEPT_SIZE]; /* empty unless the client asks for a WebSocket */
    bool is_head;

    struct call_conn *call; /* NULL once it has ended */
    bool awaits_verdict;    /* on how the server's connection ended */
    bool was_closed_cleanly;
    int socket;
    struct event *readable;
    struct buffer input;
    bool is_input_over;

    int interim_count;
    struct http_body framing;
    bool sends_chunks;
};

static void free_proxy(struct port_proxy *proxy)
{
    http_conn_stop_waiting(proxy->client);
    upload_drop(proxy->client);
    if (proxy->readable)
        event_free(proxy->readable);
    fd_close(&proxy->socket);
    if (proxy->call)
        cell_call_hang_up(proxy->call);
    buffer_free(&proxy->request);
    buffer_free(&proxy->input);
    free(proxy);
}

static void on_client_hang_up(void *proxy, struct http_conn *client)
{
    (void)client;
    free_proxy(proxy);
}

/* `why` is never the server's own text. */
static void refuse_reply(struct port_proxy *proxy, const char *why)
{
    struct http_conn *client = proxy->client;
    uint16_t port = proxy->target.port;
    free_proxy(proxy);
    reply_refusal(client, ERROR_BAD_REPLY, "the server at port %u gave no valid HTTP/1.1 reply: %s",
                  port, why);
}

static void read_input(struct port_proxy *proxy)
{
    static char piece[REPLY_PIECE_SIZE];
    ssize_t got = read(proxy->socket, piece, sizeof piece);
    if (got > 0)
        buffer_append(&proxy->input, piece, (size_t)got);
    else if (got == 0 || errno != EAGAIN)
        proxy->is_input_over = true;
}

static struct slice unread_input(const struct port_proxy *proxy)
{
    return (struct slice){buffer_text(&proxy->input), proxy->input.length};
}

/* A stream that is idle then holds no memory. */
static void keep_input(struct port_proxy *proxy, struct slice rest)
{
    struct buffer kept = {0};
    if (rest.length > 0)
        buffer_append(&kept, rest.at, rest.length);
    buffer_free(&proxy->input);
    proxy->input = kept;
}

static void finish_reply(struct port_proxy *proxy, bool is_whole)
{
    if (is_whole && proxy->sends_chunks)
        http_conn_queue_content(proxy->client, slice_of(""), true);
    proxy->client->now.keeps_alive &= is_whole;
    free_proxy(proxy);
}

/* Returns -1 for a bad chunk. */
static int queue_content(struct port_proxy *proxy)
{
    AUTO_BUFFER struct buffer content = {0};
    struct slice rest = unread_input(proxy);
    struct body_piece piece;
    struct problem problem;
    int taken;
    while ((taken = http_body_take(&proxy->framing, &rest, &piece, &problem)) > 0)
        if (piece.content.length > 0)
            buffer_append(&content, piece.content.at, piece.content.length);
    if (content.length > 0)
        http_conn_queue_content(proxy->client, (struct slice){content.data, content.length},
                                proxy->sends_chunks);
    keep_input(proxy, rest);
    return taken;
}

static void queue_more(void *owner)
{
    struct port_proxy *proxy = owner;
    bool ends_by_closing = proxy->framing.stage == BODY_UNTIL_CLOSE;
    read_input(proxy);
    if (queue_content(proxy) < 0)
        finish_reply(proxy, false);
    else if (proxy->framing.stage == BODY_DONE)
        finish_reply(proxy, true);
    else if (!proxy->is_input_over)
        event_add(proxy->readable, NULL);
    else if (!ends_by_closing || !proxy->awaits_verdict)
        finish_reply(proxy, ends_by_closing && proxy->was_closed_cleanly);
}

static bool start_upload(struct port_proxy *proxy)
{
    struct http_conn *client = proxy->client;
    int copy = fcntl(proxy->socket, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) {
        free_proxy(proxy);
        reply_refusal(client, ERROR_STATE_UNAVAILABLE, "the service has too many open files");
        return false;
    }
    upload_to_server(client, copy, &proxy->request);
    buffer_free(&proxy->request);
    return true;
}

static void append_framing(struct port_proxy *proxy, const struct http_head *reply,
                           struct buffer *head)
{
    struct http_exchange *now = &proxy->client->now;
    proxy->framing = http_response_body(reply, proxy->is_head);
    proxy->sends_chunks = !reply->has_length && proxy->framing.stage != BODY_DONE && !now->is_old;
    now->keeps_alive &= now->framing.stage == BODY_DONE;
    if (reply->has_length && reply->status != 204)
        buffer_printf(head, "Content-Length: %" PRIu64 "\r\n", reply->content_length);
    if (proxy->sends_chunks)
        buffer_puts(head, "Transfer-Encoding: chunked\r\n");
    buffer_puts(head, now->keeps_alive ? "\r\n" : "Connection: close\r\n\r\n");
}

static bool switch_to_websocket(struct port_proxy *proxy, struct buffer *head)
{
    struct http_conn *client = proxy->client;
    upload_drop(client);
    client->now.keeps_alive = false;
    client->now.framing = proxy->framing = (struct http_body){BODY_UNTIL_CLOSE};
    upload_prepare(client, false);
    buffer_puts(head, "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    return start_upload(proxy);
}

static void begin_reply(struct port_proxy *proxy, const struct http_head *reply)
{
    struct http_conn *client = proxy->client;
    AUTO_BUFFER struct buffer head = {0};
    port_head_append_reply(reply, &proxy->target, &head);
    if (reply->status != 101)
        append_framing(proxy, reply, &head);
    else if (!switch_to_websocket(proxy, &head))
        return;
    http_conn_queue_content(client, (struct slice){head.data, head.length}, false);
    keep_input(proxy, slice_from(unread_input(proxy), reply->length));
    client->now.queue_more = queue_more;
    http_conn_send(client);
}

/* Skips interim replies. Returns as http_parse_response does. */
static int parse_final_head(struct port_proxy *proxy, struct http_head *reply,
                            struct problem *problem)
{
    int parsed;
    while ((parsed = http_parse_response(unread_input(proxy), reply, problem)) > 0) {
        if (reply->status > MAX_STATUS)
            return problem_set(problem, PROBLEM_BAD_REPLY, "a bad status");
        if (reply->status == 101 && !websocket_is_accepted(reply, proxy->accept))
            return problem_set(problem, PROBLEM_BAD_REPLY, "a 101 that accepts no WebSocket");
        if (reply->status >= 200 || reply->status == 101)
            break;
        if (++proxy->interim_count > MAX_INTERIM_REPLIES)
            return problem_set(problem, PROBLEM_BAD_REPLY, "too many interim replies");
        keep_input(proxy, slice_from(unread_input(proxy), reply->length));
    }
    return parsed;
}

static void on_server_readable(int unused, short what, void *context)
{
    (void)unused, (void)what;
    struct port_proxy *proxy = context;
    struct http_head reply;
    struct problem problem;
    if (proxy->client->stage == HTTP_CONN_REPLYING) {
        http_conn_send(proxy->client);
        return;
    }
    read_input(proxy);
    int parsed = parse_final_head(proxy, &reply, &problem);
    if (parsed > 0)
        begin_reply(proxy, &reply);
    else if (parsed < 0)
        refuse_reply(proxy, problem.detail ? problem.detail : "its head is too large");
    else if (proxy->is_input_over)
        refuse_reply(proxy, "the connection ended first");
    else
        event_add(proxy->readable, NULL);
}

static void on_connected(void *owner, const json_t *head, int socket)
{
    (void)head;
    struct port_proxy *proxy = owner;
    fd_set_nonblocking(socket);
    proxy->socket = socket;
    proxy->awaits_verdict = true;
    proxy->readable =
        event_new(proxy->client->frontend->base, socket, EV_READ, on_server_readable, proxy);
    event_add(proxy->readable, NULL);
    start_upload(proxy);
}

/* What the server sent is still in the socket. */
static void on_disconnected(void *owner, bool is_clean)
{
    struct port_proxy *proxy = owner;
    proxy->call = NULL;
    proxy->awaits_verdict = false;
    proxy->was_closed_cleanly = is_clean;
    if (proxy->client->stage == HTTP_CONN_REPLYING)
        http_conn_send(proxy->client);
}

static void on_call_refused(void *owner, const json_t *error)
{
    struct port_proxy *proxy = owner;
    struct http_conn *client = proxy->client;
    proxy->call = NULL;
    free_proxy(proxy);
    reply_with_error(client, error);
}

static void on_unexpected_answer(void *owner, const struct buffer *answer)
{
    (void)answer;
    struct port_proxy *proxy = owner;
    proxy->call = NULL;
    refuse_reply(proxy, "the cell gave no connection");
}

static const struct call_handlers port_call_handlers = {on_unexpected_answer, on_call_refused,
                                                        on_connected, on_disconnected};

static struct port_proxy *new_proxy(struct http_conn *client, const struct http_head *request,
                                    struct port_target target)
{
    struct port_proxy *proxy = must_alloc(sizeof *proxy);
    *proxy = (struct port_proxy){.client = client,
                                 .target = target,
                                 .is_head = slice_equals(request->method, "HEAD"),
                                 .socket = -1};
    if (!request->is_old && websocket_is_requested(request))
        websocket_expect(request, proxy->accept);
    port_head_append_request(request, &target, proxy->accept[0], &proxy->request);
    TAILQ_INIT(&proxy->waiting);
    http_conn_wait(client, &proxy->waiting, 0, on_client_hang_up, proxy);
    return proxy;
}

void port_proxy_start(struct http_conn *client, struct cell_handle *cell,
                      const struct http_head *request, struct port_target target)
{
    struct port_proxy *proxy = new_proxy(client, request, target);
    AUTO_JSON *args = json_pack("{s:i}", "port", target.port);
    struct error err;
    proxy->call = cell_call_start(cell, client, (struct call_request){.name = "port", .args = args},
                                  -1, &port_call_handlers, proxy, &err);
    if (proxy->call)
        return;
    free_proxy(proxy);
    reply_refusal_of(client, &err);
}
