/* /v1/cells: opening, describing and closing them. cell_call.h has the calls to an open one. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "programs/frontend/cells.h"

struct cell_handle {
    struct tenant *tenant;
    TAILQ_ENTRY(cell_handle) in_tenant;
    struct submission submission;
    struct worker_conn *worker_conn;
    struct cell_calls calls;
    json_t *description; /* NULL until it is open */
    json_t *unsaved;     /* the error, if it ended with changes that are in no checkpoint */
    bool is_closing, is_draining, has_ended, was_paused;
    cell_start_callback *on_start; /* NULL once it has run */
    void *owner;
    struct http_conn_list openers; /* each one's wait_kind is the status to reply with */
    struct http_conn_list after_end;
    uint64_t started_at;
};

struct cell_handle *cells_find_named(const struct tenant *tenant, const char *id)
{
    struct cell_handle *cell;
    TAILQ_FOREACH (cell, &tenant->cells, in_tenant)
        if (text_equal(cell->submission.id, id))
            return cell;
    return NULL;
}

struct cell_handle *cells_find(const struct http_conn *http_conn)
{
    return cells_find_named(http_conn->now.tenant, http_conn->now.name);
}

struct cell_handle *cells_next(const struct tenant *tenant, const struct cell_handle *previous)
{
    return previous ? TAILQ_NEXT(previous, in_tenant) : TAILQ_FIRST(&tenant->cells);
}

const char *cells_id(const struct cell_handle *cell)
{
    return cell->submission.id;
}

bool cells_is_open(const struct cell_handle *cell)
{
    return cell->description && !cell->has_ended;
}

/* The request goes on with the step that it named, or else from its start. */
static void continue_request(struct http_conn *http_conn)
{
    route_handler *next_step = http_conn->now.next_step;
    http_conn->now.next_step = NULL;
    http_conn_stop_waiting(http_conn);
    (next_step ? next_step : routes_serve)(http_conn);
}

struct cell_handle *cells_find_open(struct http_conn *http_conn)
{
    struct cell_handle *cell = cells_find(http_conn);
    if (!cell)
        fetch_send(http_conn, "cell_refusal");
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

static void fail_start(struct cell_handle *cell, const json_t *error)
{
    cell_start_callback *on_start = cell->on_start;
    cell->on_start = NULL;
    if (on_start)
        on_start(cell->owner, cell->submission.id, NULL, error);
    while (!TAILQ_EMPTY(&cell->openers))
        reply_with_error(TAILQ_FIRST(&cell->openers), error);
}

static void turn_away(struct cell_handle *cell)
{
    const char *unsaved = json_get_string(cell->unsaved, "message");
    const char *id = cell->submission.id;
    struct error err;
    if (cell->was_paused)
        error_coded(&err, ERROR_CELL_PAUSED,
                    "cell '%s' was paused; POST /v1/cells/%s/resume starts it again", id, id);
    else
        error_coded(&err, ERROR_CELL_ENDED, "cell '%s' has ended; GET /v1/cells/%s says why", id,
                    id);
    if (unsaved) {
        const struct error ended = err;
        error_coded(&err, ended.code, "%.600s; %.400s", unsaved, ended.message);
    }
    AUTO_JSON *error = json_from_error(&err);
    fail_start(cell, error);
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
    TAILQ_REMOVE(&cell->tenant->cells, cell, in_tenant);
    while (!TAILQ_EMPTY(&cell->after_end))
        continue_request(TAILQ_FIRST(&cell->after_end));
    worker_conn_close(cell->worker_conn);
    submission_free(&cell->submission);
    json_decref(cell->description);
    json_decref(cell->unsaved);
    free(cell);
    frontend_stop_if_drained(frontend);
}

json_t *cells_describe(const struct cell_handle *cell)
{
    json_t *status = cell->description ? json_copy(cell->description) : json_object();
    json_object_update_new(status, json_pack("{s:s, s:s}", "cell_id", cell->submission.id, "state",
                                             cell->description ? "running" : "preparing"));
    json_object_set(status, "labels", json_object_get(cell->submission.assignment, "labels"));
    return status;
}

/* Only its worker knew the labels of a cell that was paused. */
static void on_ready(struct cell_handle *cell, const struct ipc_msg *ipc_msg)
{
    cell_start_callback *on_start = cell->on_start;
    if (!cell->description)
        histogram_add(&cell->tenant->latencies[LATENCY_CELL_OPEN],
                      clock_now_ms() - cell->started_at);
    json_decref(cell->description);
    cell->description = ipc_msg_json(ipc_msg);
    cell->on_start = NULL;
    json_object_set(cell->submission.assignment, "labels",
                    json_object_get(cell->description, "labels"));
    AUTO_JSON *status = cells_describe(cell);
    if (on_start)
        on_start(cell->owner, cell->submission.id, status, NULL);
    for (struct http_conn *http_conn; (http_conn = TAILQ_FIRST(&cell->openers));) {
        if (http_conn->now.next_step) {
            continue_request(http_conn);
            continue;
        }
        buffer_printf(&http_conn->now.headers, "Location: /v1/cells/%s\r\n", cell->submission.id);
        reply_json(http_conn, http_conn->now.wait_kind, json_incref(status));
    }
}

static void on_refusal(struct cell_handle *cell, const struct ipc_msg *ipc_msg)
{
    AUTO_JSON *error = ipc_msg_json(ipc_msg);
    refusals_count(cell->tenant->frontend, cell->tenant, json_get_error_code(error),
                   cell->submission.described);
    mark_ended(cell);
    fail_start(cell, error);
}

static void on_result(struct cell_handle *cell, const struct ipc_msg *ipc_msg)
{
    AUTO_JSON *summary = ipc_msg_json(ipc_msg);
    const json_t *error = json_object_get(summary, "error");
    tenant_count_result(cell->tenant, "cells", summary);
    mark_ended(cell);
    if (!cell->unsaved && json_is_true(json_object_get(summary, "unsaved")))
        cell->unsaved = json_deep_copy(error);
    cell->was_paused = text_equal(json_get_string(summary, "reason"), "paused");
    if (error)
        fail_start(cell, error);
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

struct cell_handle *cells_start(struct tenant *tenant, const char *role,
                                struct submission *submission, const struct buffer *request,
                                cell_start_callback *on_start, void *owner)
{
    struct cell_handle *cell = must_alloc(sizeof *cell);
    *cell = (struct cell_handle){tenant, .submission = *submission, .on_start = on_start, owner,
                                 .started_at = clock_now_ms()};
    cell->worker_conn = text_equal(role, ROLE_CELL)
                            ? pool_take_for_cell(tenant, submission, on_ipc_msg, cell)
                            : worker_conn_spawn(tenant, role, NULL, NULL, on_ipc_msg, cell);
    if (!cell->worker_conn) {
        free(cell);
        return NULL;
    }
    *submission = (struct submission){0};
    cell->calls = (struct cell_calls){tenant, cell->worker_conn->socket};
    TAILQ_INIT(&cell->calls.open);
    TAILQ_INIT(&cell->openers);
    TAILQ_INIT(&cell->after_end);
    TAILQ_INSERT_TAIL(&tenant->cells, cell, in_tenant);
    tenant->open_cells++;
    worker_conn_assign(cell->worker_conn, cell->submission.assignment, request);
    return cell;
}

void cells_reply_when_open(struct cell_handle *cell, struct http_conn *http_conn)
{
    if (cell->description)
        reply_json(http_conn, 200, cells_describe(cell));
    else
        http_conn_wait(http_conn, &cell->openers, 200, NULL, NULL);
}

void cells_wait_until_open(struct cell_handle *cell, struct http_conn *http_conn, bool owns_it,
                           route_handler *next_step)
{
    http_conn->now.next_step = next_step;
    if (cell->description)
        continue_request(http_conn);
    else
        http_conn_wait(http_conn, &cell->openers, 0, owns_it ? on_opener_hang_up : NULL, cell);
}

void cells_wait_until_ended(struct cell_handle *cell, struct http_conn *http_conn,
                            route_handler *next_step)
{
    http_conn->now.next_step = next_step;
    cells_serve_after_end(cell, http_conn);
}

void cells_close_then(struct cell_handle *cell, struct http_conn *http_conn,
                      route_handler *next_step)
{
    send_close(cell, "");
    cells_wait_until_ended(cell, http_conn, next_step);
}

void cells_serve_after_end(struct cell_handle *cell, struct http_conn *http_conn)
{
    cell->is_closing = http_conn->now.is_owed_answer = true;
    http_conn_wait(http_conn, &cell->after_end, 0, NULL, NULL);
}

bool cells_defer_if_ending(struct cell_handle *cell, struct http_conn *http_conn)
{
    if (cell->is_closing)
        cells_serve_after_end(cell, http_conn);
    return cell->is_closing;
}

int cells_check_room(const struct tenant *tenant, int64_t count, struct error *err)
{
    intmax_t quota = tenant_quota(tenant, "cells");
    if (tenant->open_cells + count <= quota)
        return 0;
    if (count == 1)
        return error_coded(err, ERROR_FULL, "the tenant has its quota of %jd cells", quota);
    return error_coded(err, ERROR_FULL, "%jd more cells would pass the tenant's quota of %jd",
                       (intmax_t)count, quota);
}

bool cells_may_open(struct http_conn *http_conn, int64_t count)
{
    struct error err;
    if (cells_check_room(http_conn->now.tenant, count, &err) < 0) {
        reply_refusal_of(http_conn, &err);
        return false;
    }
    while (count > 0 && tenant_may_begin(http_conn))
        count--;
    return count == 0;
}

void cells_open(struct http_conn *http_conn)
{
    struct submission submission;
    if (!submission_read(http_conn, true, &submission))
        return;
    if (cells_may_open(http_conn, 1)) {
        struct cell_handle *cell = cells_start(http_conn->now.tenant, ROLE_CELL, &submission,
                                               &http_conn->now.body, NULL, NULL);
        if (cell)
            http_conn_wait(http_conn, &cell->openers, 201, on_opener_hang_up, cell);
        else
            reply_refusal(http_conn, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
    }
    submission_free(&submission);
}

/* A worker adds the paused ones. Of a cell that is being resumed, only it knows the labels. */
void cells_list_then(struct http_conn *http_conn, fetch_step *next_step)
{
    AUTO_JSON *known = json_pack("{s:[], s:{}, s:O*}", "cells", "open", "filters",
                                 json_object_get(http_conn->now.parameters, "label"));
    AUTO_BUFFER struct buffer text = {0};
    const struct cell_handle *cell;
    TAILQ_FOREACH (cell, &http_conn->now.tenant->cells, in_tenant) {
        if (cell->has_ended || !submission_matches(&cell->submission, http_conn))
            continue;
        json_array_append_new(json_object_get(known, "cells"), cells_describe(cell));
        json_object_set_new(json_object_get(known, "open"), cell->submission.id, json_true());
    }
    json_append_canonical(&text, known);
    fetch_start(http_conn,
                (struct fetch_order){"cell_list", .request = &text, .next_step = next_step});
}

void cells_list(struct http_conn *http_conn)
{
    cells_list_then(http_conn, NULL);
}

void cells_status(struct http_conn *http_conn)
{
    struct cell_handle *cell = cells_find(http_conn);
    if (!cell)
        fetch_send(http_conn, "cell_status");
    else if (cell->has_ended)
        cells_serve_after_end(cell, http_conn);
    else
        reply_json(http_conn, 200, cells_describe(cell));
}

/* The cell may be paused before it hears, so the request is served again after its end. */
void cells_close(struct http_conn *http_conn)
{
    struct cell_handle *cell = cells_find(http_conn);
    if (cell)
        cells_close_then(cell, http_conn, NULL);
    else
        fetch_send(http_conn, "cell_remove");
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
