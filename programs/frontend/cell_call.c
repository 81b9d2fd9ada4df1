#include "programs/frontend/cell_call.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/frontend/body_pipe.h"
#include "programs/frontend/cells.h"
#include "programs/frontend/route.h"

struct call_conn {
    struct cell_calls *calls;
    TAILQ_ENTRY(call_conn) in_cell;
    int socket; /* -1 while it waits its turn, or to hear why the cell has ended */
    struct event *event;
    const struct call_handlers *handlers; /* NULL once its owner has hung up */
    void *owner;
    json_t *described; /* the request, for the log's count of refusals */
    size_t body_size;
    bool is_streaming, is_charged;

    /* A transfer that waits its turn has an `event` that sends it. */
    bool counts_as_transfer, awaits_turn, is_upload_whole;
    struct call_request unsent; /* it owns the arguments */
    int unsent_upload;
};

/*
 * A call waits in its socket, with its body, for as long as the cell is starting or being saved. So
 * one whose client has gone takes that client's place under the tenant's caps.
 */
static void set_charged(struct call_conn *call, bool is_charged)
{
    struct tenant *tenant = call->calls->tenant;
    if (is_charged && !call->is_charged) {
        tenant->http_conns++;
        tenant->frontend->tenant_http_conn_count++;
        tenant->held_bytes += call->body_size;
    } else if (!is_charged && call->is_charged) {
        tenant->http_conns--;
        tenant->frontend->tenant_http_conn_count--;
        tenant->held_bytes -= call->body_size;
    }
    call->is_charged = is_charged;
}

static void close_socket(struct call_conn *call)
{
    if (call->event)
        event_free(call->event);
    call->event = NULL;
    fd_close(&call->socket);
}

static void start_next_transfer(struct cell_calls *calls)
{
    struct call_conn *call;
    TAILQ_FOREACH (call, &calls->open, in_cell) {
        if (call->awaits_turn && calls->transfer_count < MAX_TRANSFERS) {
            call->awaits_turn = false;
            call->counts_as_transfer = true;
            calls->transfer_count++;
            event_active(call->event, EV_TIMEOUT, 0);
        }
    }
}

static void free_call(struct call_conn *call)
{
    close_socket(call);
    set_charged(call, false);
    TAILQ_REMOVE(&call->calls->open, call, in_cell);
    if (call->counts_as_transfer) {
        call->calls->transfer_count--;
        start_next_transfer(call->calls);
    }
    json_decref(call->unsent.args);
    json_decref(call->described);
    free(call);
}

/* `error` is NULL for an answer. */
static void end_call(struct call_conn *call, const struct ipc_msg *last, const json_t *error)
{
    const struct call_conn ended = *call;
    free_call(call);
    if (!ended.handlers)
        return;
    if (ended.is_streaming)
        ended.handlers->on_stream_end(ended.owner, last && last->kind == IPC_MSG_WHOLE);
    else if (error || !last)
        ended.handlers->on_refusal(ended.owner, error);
    else
        ended.handlers->on_answer(ended.owner, &last->body);
}

static void take_refusal(struct call_conn *call, const struct ipc_msg *ipc_msg)
{
    struct tenant *tenant = call->calls->tenant;
    AUTO_JSON *error = ipc_msg_json(ipc_msg);
    refusals_count(tenant->frontend, tenant, json_get_error_code(error), call->described);
    end_call(call, NULL, error);
}

static void take_stream(struct call_conn *call, struct ipc_msg *ipc_msg)
{
    AUTO_JSON *head = ipc_msg_json(ipc_msg);
    call->is_streaming = true;
    if (call->handlers)
        call->handlers->on_stream(call->owner, head, fd_take(&ipc_msg->fds[0]));
}

/* Returns false if there was nothing to hear. It may free the call. */
static bool hear_supervisor(struct call_conn *call)
{
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    int received = call->socket < 0 ? 0 : ipc_msg_receive(call->socket, &ipc_msg);
    if (call->socket < 0 || (received < 0 && errno == EAGAIN))
        return false;
    if (received > 0 && ipc_msg.kind == IPC_MSG_REFUSAL) {
        take_refusal(call, &ipc_msg);
    } else if (received > 0 && ipc_msg.kind == IPC_MSG_STREAM && !call->is_streaming) {
        take_stream(call, &ipc_msg);
    } else if (received > 0) {
        end_call(call, &ipc_msg, NULL);
    } else if (received < 0) {
        AUTO_JSON *error = json_pack("{s:s, s:s}", "code", error_code_name(ERROR_FULL), "message",
                                     "the service has too many open files to take the answer");
        end_call(call, NULL, error);
    } else if (call->is_streaming || !call->handlers) {
        end_call(call, NULL, NULL);
    } else {
        close_socket(call);
    }
    return true;
}

static void on_readable(int socket, short what, void *call)
{
    (void)socket, (void)what;
    hear_supervisor(call);
}

/* The other calls that add records count as tasks. */
static bool is_a_change(const char *name)
{
    static const char *const changes[] = {"exec_input", "exec_signal", "write",  "unpack",
                                          "mkdir",      "move",        "delete", "checkpoint"};
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        if (text_equal(changes[i], name))
            return true;
    return false;
}

static bool is_a_transfer(const char *name)
{
    return text_equal(name, "read") || text_equal(name, "write") || text_equal(name, "pack") ||
           text_equal(name, "unpack");
}

static int send_call(struct call_conn *call, struct call_request request, int upload,
                     struct error *err)
{
    request.caller = json_object_get(call->described, "caller");
    call->socket = call_send(call->calls->socket, &request, upload);
    if (call->socket < 0 && errno != EPIPE && errno != ECONNRESET) {
        error_errno(err, "the cell cannot take another call now");
        return error_classify(err, ERROR_FULL);
    }
    if (call->socket >= 0) {
        call->event = event_new(call->calls->tenant->frontend->base, call->socket,
                                EV_READ | EV_PERSIST, on_readable, call);
        event_add(call->event, NULL);
    }
    return 0;
}

static void on_turn(int unused, short what, void *context)
{
    (void)unused, (void)what;
    struct call_conn *call = context;
    struct tenant *tenant = call->calls->tenant;
    struct error err;
    close_socket(call);
    if (send_call(call, call->unsent, call->unsent_upload, &err) < 0) {
        AUTO_JSON *error = json_from_error(&err);
        refusals_count(tenant->frontend, tenant, err.code, call->described);
        end_call(call, NULL, error);
    } else if (call->is_upload_whole) {
        cell_call_end_upload(call);
    }
}

struct call_conn *cell_call_start(struct cell_handle *cell, const struct http_conn *client,
                                  struct call_request request, int upload,
                                  const struct call_handlers *handlers, void *owner,
                                  struct error *err)
{
    struct cell_calls *calls = cells_calls_of(cell);
    bool must_wait = client->now.route->queues_transfers && calls->transfer_count >= MAX_TRANSFERS;
    if (is_a_change(request.name) && tenant_count_change(calls->tenant, err) < 0)
        return NULL;
    struct call_conn *call = must_alloc(sizeof *call);
    *call = (struct call_conn){calls,
                               .socket = -1,
                               .handlers = handlers,
                               .owner = owner,
                               .described = routes_describe_request(client),
                               .body_size = request.body ? request.body->length : 0};
    TAILQ_INSERT_TAIL(&calls->open, call, in_cell);
    if (must_wait) {
        call->awaits_turn = true;
        call->unsent = (struct call_request){request.name, json_incref(request.args)};
        call->unsent_upload = upload;
        call->event = evtimer_new(client->frontend->base, on_turn, call);
        return call;
    }
    if (send_call(call, request, upload, err) < 0) {
        free_call(call);
        return NULL;
    }
    call->counts_as_transfer = is_a_transfer(request.name);
    calls->transfer_count += call->counts_as_transfer;
    return call;
}

void cell_call_end_upload(struct call_conn *call)
{
    call->is_upload_whole = true;
    if (call->socket >= 0)
        ipc_msg_send(call->socket, IPC_MSG_WHOLE, NULL, 0, NULL);
}

/* It stays until the supervisor has seen that, since a refusal must be counted all the same. */
void cell_call_hang_up(struct call_conn *call)
{
    call->handlers = NULL;
    if (call->socket < 0 || shutdown(call->socket, SHUT_WR) < 0)
        free_call(call);
    else
        set_charged(call, !call->is_streaming);
}

/* An answer may have come just ahead of the worker's end. */
void cell_calls_end_all(struct cell_calls *calls, const json_t *error)
{
    for (struct call_conn *call; (call = TAILQ_FIRST(&calls->open));)
        if (!hear_supervisor(call))
            end_call(call, NULL, error);
}

/* A call whose answer is the reply to one request. It lives in that request's arena. */
struct relayed_call {
    struct forwarded_call options;
    struct http_conn *http_conn;
    struct http_conn_list waiting;
    struct call_conn *call; /* it lasts as long as the connection waits */
};

static int status_of(const struct relayed_call *relayed)
{
    return relayed->options.status ? relayed->options.status : 200;
}

/* Returns the reply's type. */
static const char *prepare_reply(const struct relayed_call *relayed, const json_t *head)
{
    if (relayed->options.before_reply)
        relayed->options.before_reply(relayed->http_conn, head);
    return relayed->options.type ? relayed->options.type : JSON_TYPE;
}

static void forward_answer(void *owner, const struct buffer *answer)
{
    struct relayed_call *relayed = owner;
    if (relayed->options.before_answer)
        relayed->options.before_answer(relayed->http_conn, answer);
    reply_bytes(relayed->http_conn, status_of(relayed), prepare_reply(relayed, NULL), answer);
}

static void forward_refusal(void *owner, const json_t *error)
{
    const struct relayed_call *relayed = owner;
    if (relayed->options.reply_to_refusal)
        relayed->options.reply_to_refusal(relayed->http_conn, error);
    else
        reply_with_error(relayed->http_conn, error);
}

static void forward_stream(void *owner, const json_t *head, int pipe)
{
    struct relayed_call *relayed = owner;
    const json_t *length = json_object_get(head, "length");
    reply_from_pipe(relayed->http_conn, status_of(relayed), prepare_reply(relayed, head), pipe,
                    length ? json_integer_value(length) : UNKNOWN_LENGTH);
}

static void forward_stream_end(void *owner, bool is_whole)
{
    reply_pipe_ended(((struct relayed_call *)owner)->http_conn, is_whole);
}

static void on_client_gone(void *owner, struct http_conn *http_conn)
{
    (void)http_conn;
    cell_call_hang_up(((struct relayed_call *)owner)->call);
}

static void on_upload_whole(void *owner, struct http_conn *http_conn)
{
    (void)http_conn;
    cell_call_end_upload(((struct relayed_call *)owner)->call);
}

void cell_call_forward(struct http_conn *http_conn, struct forwarded_call forwarded)
{
    static const struct call_handlers handlers = {forward_answer, forward_refusal, forward_stream,
                                                  forward_stream_end};
    struct http_exchange *now = &http_conn->now;
    AUTO_JSON *args = forwarded.args;
    struct cell_handle *cell = cells_find_open(http_conn);
    struct error err;
    int ends[2] = {-1, -1};
    if (!cell)
        return;
    if (forwarded.streams_body && pipe2(ends, O_CLOEXEC) < 0) {
        reply_refusal(http_conn, ERROR_FULL, "the service has too many open files");
        return;
    }
    AUTO_FD int theirs = ends[0];
    AUTO_FD int ours = ends[1];
    struct relayed_call *relayed = arena_alloc(&now->arena, sizeof *relayed);
    *relayed = (struct relayed_call){forwarded, http_conn};
    TAILQ_INIT(&relayed->waiting);
    const struct call_request request = {forwarded.name, args,
                                         .body = forwarded.sends_body ? &now->body : NULL};
    relayed->call = cell_call_start(cell, http_conn, request, theirs, &handlers, relayed, &err);
    if (!relayed->call) {
        reply_refusal_of(http_conn, &err);
        return;
    }
    buffer_free(&now->body);
    http_conn_wait(http_conn, &relayed->waiting, 0, on_client_gone, relayed);
    if (forwarded.streams_body)
        upload_to_pipe(http_conn, fd_take(&ours),
                       (struct upload_options){on_upload_whole, forwarded.body_may_idle});
}

bool cell_call_met_end(const json_t *error)
{
    enum error_code code = json_get_error_code(error);
    return code == ERROR_CELL_ENDED || code == ERROR_CELL_PAUSED;
}

/* It lives in the request's arena. */
struct call_step {
    struct http_conn *http_conn;
    struct cell_handle *cell;
    void (*next_step)(struct http_conn *http_conn, struct cell_handle *cell);
    struct call_conn *call;
    struct http_conn_list waiting;
};

static void on_step_answered(void *owner, const struct buffer *answer)
{
    const struct call_step *step = owner;
    (void)answer;
    http_conn_stop_waiting(step->http_conn);
    step->next_step(step->http_conn, step->cell);
}

static void on_step_refused(void *owner, const json_t *error)
{
    const struct call_step *step = owner;
    if (cell_call_met_end(error))
        cells_serve_after_end(step->cell, step->http_conn);
    else
        reply_with_error(step->http_conn, error);
}

static void on_step_abandoned(void *owner, struct http_conn *http_conn)
{
    (void)http_conn;
    cell_call_hang_up(((struct call_step *)owner)->call);
}

void cell_call_then(struct cell_handle *cell, struct http_conn *http_conn,
                    struct call_request request,
                    void (*next_step)(struct http_conn *http_conn, struct cell_handle *cell))
{
    static const struct call_handlers handlers = {on_step_answered, on_step_refused};
    struct call_step *step = arena_alloc(&http_conn->now.arena, sizeof *step);
    struct error err;
    *step = (struct call_step){http_conn, cell, next_step};
    TAILQ_INIT(&step->waiting);
    step->call = cell_call_start(cell, http_conn, request, -1, &handlers, step, &err);
    if (step->call)
        http_conn_wait(http_conn, &step->waiting, 0, on_step_abandoned, step);
    else
        reply_refusal_of(http_conn, &err);
}
