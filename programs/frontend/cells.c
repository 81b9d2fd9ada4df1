/* /v1/cells. A cell does one thing at a time, so the rest wait here in the order that they came. */
#include <stdlib.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/frontend/frontend.h"

struct cell_handle {
    struct tenant *tenant;
    TAILQ_ENTRY(cell_handle) in_tenant;
    struct submission submission;
    struct worker_conn *worker_conn;
    json_t *description;  /* NULL until it is open */
    json_t *last_request; /* for a refusal that comes after its client has gone */
    json_t *unsaved;      /* the error, if it ended with changes that are in no checkpoint */
    bool is_busy, is_closing, closes_when_idle, has_ended;
    struct http_conn_list opener, served, waiting, closers; /* wait_kind is the message to send */
};

static struct cell_handle *find_cell(const struct http_conn *http_conn)
{
    struct cell_handle *cell;
    TAILQ_FOREACH (cell, &http_conn->now.tenant->cells, in_tenant)
        if (text_equal(cell->submission.id, http_conn->now.name))
            return cell;
    return NULL;
}

static void close_cell(struct cell_handle *cell, const char *why)
{
    if (!cell->is_closing &&
        ipc_msg_send(cell->worker_conn->socket, IPC_MSG_CLOSE, why, strlen(why), NULL) < 0)
        worker_conn_cancel(cell->worker_conn);
    cell->is_closing = true;
}

static void on_served_hang_up(void *owner, struct http_conn *http_conn)
{
    const struct cell_handle *cell = owner;
    if (http_conn->now.wait_kind == IPC_MSG_EXEC)
        ipc_msg_send(cell->worker_conn->socket, IPC_MSG_INTERRUPT, NULL, 0, NULL);
}

/* Any of the tenant's tokens may use the cell, so each request names its own caller. */
static int send_caller(struct cell_handle *cell, const struct http_conn *http_conn)
{
    json_decref(cell->last_request);
    cell->last_request = routes_describe_request(http_conn);
    return ipc_msg_send_json(cell->worker_conn->socket, IPC_MSG_CALLER,
                             json_incref(json_object_get(cell->last_request, "caller")), NULL);
}

static void serve_next(struct cell_handle *cell)
{
    while (cell->description && !cell->is_busy && !cell->is_closing) {
        struct http_conn *http_conn = TAILQ_FIRST(&cell->waiting);
        if (!http_conn) {
            if (cell->closes_when_idle)
                close_cell(cell, CLOSE_FOR_DRAIN);
            return;
        }
        if (cell->tenant->held_bytes > MAX_HELD_BYTES) {
            reply_refusal(http_conn, ERROR_FULL,
                          "the tenant's unread answers are at the cap of %d MiB",
                          MAX_HELD_BYTES >> 20);
            continue;
        }
        const struct http_exchange *now = &http_conn->now;
        AUTO_BUFFER struct buffer body = {0};
        if (now->path)
            buffer_append(&body, now->path,
                          strlen(now->path) + (now->wait_kind == IPC_MSG_WRITE_FILE));
        if (now->wait_kind == IPC_MSG_WRITE_FILE || now->wait_kind == IPC_MSG_EXEC)
            buffer_append(&body, buffer_text(&now->body), now->body.length);
        cell->is_busy = send_caller(cell, http_conn) == 0 &&
                        ipc_msg_send(cell->worker_conn->socket, (enum ipc_msg_kind)now->wait_kind,
                                     body.data, body.length, NULL) == 0;
        if (cell->is_busy)
            http_conn_wait(http_conn, &cell->served, now->wait_kind, on_served_hang_up, cell);
        else
            reply_refusal(http_conn, ERROR_CELL_ENDED, "cell '%s' cannot be reached",
                          cell->submission.id);
    }
}

static void turn_away(struct cell_handle *cell, struct http_conn_list *list)
{
    const char *unsaved = json_get_string(cell->unsaved, "message");
    for (struct http_conn *http_conn; (http_conn = TAILQ_FIRST(list));)
        reply_refusal(
            http_conn, ERROR_CELL_ENDED, "%.600s%scell '%s' has ended; GET /v1/cells/%s says why",
            unsaved ? unsaved : "", unsaved ? "; " : "", cell->submission.id, cell->submission.id);
}

static void mark_ended(struct cell_handle *cell)
{
    cell->tenant->open_cells -= !cell->has_ended;
    cell->has_ended = cell->is_closing = true;
}

/* The worker has gone, so its result is in the spool, or else in the log. */
static void remove_cell(struct cell_handle *cell)
{
    struct frontend *frontend = cell->tenant->frontend;
    if (cell->description && !cell->has_ended)
        tenant_count_result(cell->tenant, "cells", NULL);
    mark_ended(cell);
    turn_away(cell, &cell->opener);
    turn_away(cell, &cell->served);
    turn_away(cell, &cell->waiting);
    for (struct http_conn *http_conn; (http_conn = TAILQ_FIRST(&cell->closers));)
        fetch_send(http_conn, "result");
    TAILQ_REMOVE(&cell->tenant->cells, cell, in_tenant);
    worker_conn_close(cell->worker_conn);
    submission_free(&cell->submission);
    json_decref(cell->description);
    json_decref(cell->last_request);
    json_decref(cell->unsaved);
    free(cell);
    frontend_stop_if_drained(frontend);
}

static json_t *describe(const struct cell_handle *cell)
{
    json_t *status = cell->description ? json_copy(cell->description) : json_object();
    json_object_update_new(status, json_pack("{s:s, s:s}", "cell_id", cell->submission.id, "state",
                                             cell->description ? "running" : "preparing"));
    return status;
}

static void on_ready(struct cell_handle *cell, const struct ipc_msg *ipc_msg)
{
    struct http_conn *http_conn = TAILQ_FIRST(&cell->opener);
    cell->description = ipc_msg_json(ipc_msg);
    if (http_conn) {
        buffer_printf(&http_conn->now.headers, "Location: /v1/cells/%s\r\n", cell->submission.id);
        reply_json(http_conn, 201, describe(cell));
    }
}

static void on_answer(struct cell_handle *cell, const struct ipc_msg *ipc_msg)
{
    struct http_conn *http_conn = TAILQ_FIRST(cell->description ? &cell->served : &cell->opener);
    AUTO_JSON *error = ipc_msg->kind == IPC_MSG_REFUSAL ? ipc_msg_json(ipc_msg) : NULL;
    cell->is_busy = false;
    if (error)
        refusals_count(cell->tenant->frontend, cell->tenant, json_get_error_code(error),
                       cell->last_request ? cell->last_request : cell->submission.described);
    if (!http_conn)
        return;
    counter_add(cell->tenant->usage, "commands",
                !error && http_conn->now.wait_kind == IPC_MSG_EXEC);
    http_conn->now.reserved += ipc_msg->body.length;
    cell->tenant->held_bytes += ipc_msg->body.length;
    if (error)
        reply_with_error(http_conn, error);
    else
        reply_bytes(http_conn, 200,
                    http_conn->now.wait_kind == IPC_MSG_READ_FILE ? BYTES_TYPE : JSON_TYPE,
                    &ipc_msg->body);
}

static void on_result(struct cell_handle *cell, const struct ipc_msg *ipc_msg)
{
    AUTO_JSON *summary = ipc_msg_json(ipc_msg);
    const json_t *error = json_object_get(summary, "error");
    tenant_count_result(cell->tenant, "cells", summary);
    mark_ended(cell);
    if (!cell->unsaved && json_is_true(json_object_get(summary, "unsaved")))
        cell->unsaved = json_deep_copy(error);
    if (error && !TAILQ_EMPTY(&cell->opener))
        reply_with_error(TAILQ_FIRST(&cell->opener), error);
}

static void on_ipc_msg(void *owner, struct ipc_msg *ipc_msg)
{
    struct cell_handle *cell = owner;
    if (!ipc_msg) {
        remove_cell(cell);
        return;
    }
    if (ipc_msg->kind == IPC_MSG_READY)
        on_ready(cell, ipc_msg);
    else if (ipc_msg->kind == IPC_MSG_RESULT)
        on_result(cell, ipc_msg);
    else
        on_answer(cell, ipc_msg);
    serve_next(cell);
}

static void on_opener_hang_up(void *owner, struct http_conn *http_conn)
{
    (void)http_conn;
    worker_conn_cancel(((struct cell_handle *)owner)->worker_conn);
}

static void spawn_worker(struct http_conn *http_conn, struct submission *submission)
{
    struct tenant *tenant = http_conn->now.tenant;
    struct cell_handle *cell = must_alloc(sizeof *cell);
    *cell = (struct cell_handle){tenant, .submission = *submission};
    cell->worker_conn =
        worker_conn_spawn(tenant, ROLE_CELL, submission->policy, NULL, on_ipc_msg, cell);
    if (!cell->worker_conn) {
        free(cell);
        reply_refusal(http_conn, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
        return;
    }
    *submission = (struct submission){0};
    struct http_conn_list *lists[] = {&cell->opener, &cell->served, &cell->waiting, &cell->closers};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        TAILQ_INIT(lists[i]);
    TAILQ_INSERT_TAIL(&tenant->cells, cell, in_tenant);
    tenant->open_cells++;
    worker_conn_assign(cell->worker_conn, cell->submission.assignment, &http_conn->now.body);
    http_conn_wait(http_conn, &cell->opener, IPC_MSG_READY, on_opener_hang_up, cell);
}

void cells_open(struct http_conn *http_conn)
{
    struct tenant *tenant = http_conn->now.tenant;
    struct submission submission;
    if (!submission_read(http_conn, true, &submission))
        return;
    if (tenant->open_cells >= tenant_quota(tenant, "cells"))
        reply_refusal(http_conn, ERROR_FULL, "the tenant has its quota of %jd cells",
                      (intmax_t)tenant_quota(tenant, "cells"));
    else if (tenant_may_begin(http_conn))
        spawn_worker(http_conn, &submission);
    submission_free(&submission);
}

void cells_list(struct http_conn *http_conn)
{
    json_t *cells = json_array();
    const struct cell_handle *cell;
    TAILQ_FOREACH (cell, &http_conn->now.tenant->cells, in_tenant)
        if (!cell->has_ended)
            json_array_append_new(cells, describe(cell));
    reply_json(http_conn, 200, json_pack("{s:o}", "cells", cells));
}

void cells_status(struct http_conn *http_conn)
{
    struct cell_handle *cell = find_cell(http_conn);
    if (!cell)
        fetch_send(http_conn, "result");
    else if (cell->has_ended)
        http_conn_wait(http_conn, &cell->closers, IPC_MSG_CLOSE, NULL, NULL);
    else
        reply_json(http_conn, 200, describe(cell));
}

void cells_close(struct http_conn *http_conn)
{
    struct cell_handle *cell = find_cell(http_conn);
    if (!cell) {
        fetch_send(http_conn, "result");
        return;
    }
    http_conn_wait(http_conn, &cell->closers, IPC_MSG_CLOSE, NULL, NULL);
    close_cell(cell, "");
}

static void ask(struct http_conn *http_conn, enum ipc_msg_kind kind)
{
    struct cell_handle *cell = find_cell(http_conn);
    if (!cell) {
        reply_refusal(http_conn, ERROR_NOT_FOUND, "no cell '%s' is open", http_conn->now.name);
        return;
    }
    size_t count = 0;
    const struct http_conn *other;
    TAILQ_FOREACH (other, &cell->waiting, now.in_list)
        count++;
    if (count >= MAX_WAITING_IN_CELL) {
        reply_refusal(http_conn, ERROR_FULL, "%d requests are waiting for the cell",
                      MAX_WAITING_IN_CELL);
    } else if (kind != IPC_MSG_EXEC || tenant_may_begin(http_conn)) {
        http_conn_wait(http_conn, &cell->waiting, (int)kind, NULL, NULL);
        serve_next(cell);
    }
}

void cells_exec(struct http_conn *http_conn)
{
    if (submission_is_within_caps(http_conn))
        ask(http_conn, IPC_MSG_EXEC);
}

void cells_checkpoint(struct http_conn *http_conn)
{
    ask(http_conn, IPC_MSG_CHECKPOINT);
}

void cells_read_file(struct http_conn *http_conn)
{
    ask(http_conn, IPC_MSG_READ_FILE);
}

void cells_write_file(struct http_conn *http_conn)
{
    ask(http_conn, IPC_MSG_WRITE_FILE);
}

void cells_list_files(struct http_conn *http_conn)
{
    http_conn->now.path = json_get_string(http_conn->now.parameters, "path");
    ask(http_conn, IPC_MSG_LIST_FILES);
}

void cells_drain(struct tenant *tenant, bool cancels)
{
    struct cell_handle *cell;
    TAILQ_FOREACH (cell, &tenant->cells, in_tenant) {
        cell->closes_when_idle = true;
        if (cancels)
            worker_conn_cancel(cell->worker_conn);
        else
            serve_next(cell);
    }
}
