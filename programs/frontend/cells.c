/* /v1/cells: opening, describing and closing them. cell_call.h has the calls to an open one. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "programs/frontend/cell_call.h"
#include "programs/frontend/frontend.h"

struct cell_handle {
    struct tenant *tenant;
    TAILQ_ENTRY(cell_handle) in_tenant;
    struct submission submission;
    struct worker_conn *worker_conn;
    struct cell_calls calls;
    json_t *description; /* NULL until it is open */
    json_t *unsaved;     /* the error, if it ended with changes that are in no checkpoint */
    bool is_closing, is_draining, has_ended;
    struct http_conn_list opener, closers;
};

static struct cell_handle *find_cell(const struct http_conn *http_conn)
{
    struct cell_handle *cell;
    TAILQ_FOREACH (cell, &http_conn->now.tenant->cells, in_tenant)
        if (text_equal(cell->submission.id, http_conn->now.name))
            return cell;
    return NULL;
}

struct cell_handle *cells_find_open(struct http_conn *http_conn)
{
    struct cell_handle *cell = find_cell(http_conn);
    if (!cell)
        reply_refusal(http_conn, ERROR_NOT_FOUND, "no cell '%s' is open", http_conn->now.name);
    return cell;
}

struct cell_calls *cells_calls_of(struct cell_handle *cell)
{
    return &cell->calls;
}

static void send_close(struct cell_handle *cell, const char *why)
{
    if (!cell->is_closing &&
        ipc_msg_send(cell->worker_conn->socket, IPC_MSG_CLOSE, why, strlen(why), NULL) < 0)
        worker_conn_cancel(cell->worker_conn);
}

static void turn_away(struct cell_handle *cell)
{
    const char *unsaved = json_get_string(cell->unsaved, "message");
    struct error err;
    error_coded(&err, ERROR_CELL_ENDED, "%.600s%scell '%s' has ended; GET /v1/cells/%s says why",
                unsaved ? unsaved : "", unsaved ? "; " : "", cell->submission.id,
                cell->submission.id);
    AUTO_JSON *error = json_from_error(&err);
    if (!TAILQ_EMPTY(&cell->opener))
        reply_with_error(TAILQ_FIRST(&cell->opener), error);
    cell_calls_end_all(&cell->calls, error);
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
    turn_away(cell);
    for (struct http_conn *http_conn; (http_conn = TAILQ_FIRST(&cell->closers));)
        fetch_send(http_conn, "result");
    TAILQ_REMOVE(&cell->tenant->cells, cell, in_tenant);
    worker_conn_close(cell->worker_conn);
    submission_free(&cell->submission);
    json_decref(cell->description);
    json_decref(cell->unsaved);
    free(cell);
    frontend_stop_if_drained(frontend);
}

static json_t *describe(const struct cell_handle *cell)
{
    json_t *status = cell->description ? json_copy(cell->description) : json_object();
    json_object_update_new(status, json_pack("{s:s, s:s}", "cell_id", cell->submission.id, "state",
                                             cell->description ? "running" : "preparing"));
    json_object_set(status, "labels", json_object_get(cell->submission.assignment, "labels"));
    return status;
}

static void on_ready(struct cell_handle *cell, const struct ipc_msg *ipc_msg)
{
    struct http_conn *http_conn = TAILQ_FIRST(&cell->opener);
    json_decref(cell->description);
    cell->description = ipc_msg_json(ipc_msg);
    if (http_conn) {
        buffer_printf(&http_conn->now.headers, "Location: /v1/cells/%s\r\n", cell->submission.id);
        reply_json(http_conn, 201, describe(cell));
    }
}

static void on_refusal(struct cell_handle *cell, const struct ipc_msg *ipc_msg)
{
    AUTO_JSON *error = ipc_msg_json(ipc_msg);
    refusals_count(cell->tenant->frontend, cell->tenant, json_get_error_code(error),
                   cell->submission.described);
    if (!TAILQ_EMPTY(&cell->opener))
        reply_with_error(TAILQ_FIRST(&cell->opener), error);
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
    if (ipc_msg->kind == IPC_MSG_READY && ipc_msg->body.length > 0) /* a spare's is empty */
        on_ready(cell, ipc_msg);
    else if (ipc_msg->kind == IPC_MSG_RESULT)
        on_result(cell, ipc_msg);
    else if (ipc_msg->kind == IPC_MSG_EXEC_ENDED)
        counter_add(cell->tenant->usage, "commands", 1);
    else if (ipc_msg->kind == IPC_MSG_REFUSAL)
        on_refusal(cell, ipc_msg);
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
    cell->worker_conn = pool_take_for_cell(tenant, submission, on_ipc_msg, cell);
    if (!cell->worker_conn) {
        free(cell);
        reply_refusal(http_conn, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
        return;
    }
    *submission = (struct submission){0};
    cell->calls = (struct cell_calls){tenant, cell->worker_conn->socket};
    TAILQ_INIT(&cell->calls.open);
    TAILQ_INIT(&cell->opener);
    TAILQ_INIT(&cell->closers);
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
        if (!cell->has_ended && submission_matches(&cell->submission, http_conn))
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
    send_close(cell, "");
    cell->is_closing = true;
}

void cells_checkpoint(struct http_conn *http_conn)
{
    cell_call_forward(http_conn, (struct forwarded_call){"checkpoint"});
}

void cells_extend(struct http_conn *http_conn)
{
    if (cells_find_open(http_conn) && tenant_may_begin(http_conn))
        cell_call_forward(http_conn, (struct forwarded_call){"extend", .sends_body = true});
}

void cells_drain(struct tenant *tenant, bool cancels)
{
    struct cell_handle *cell;
    TAILQ_FOREACH (cell, &tenant->cells, in_tenant) {
        if (cancels)
            worker_conn_cancel(cell->worker_conn);
        else if (!cell->is_draining)
            send_close(cell, CLOSE_FOR_DRAIN);
        cell->is_draining = true;
    }
}
