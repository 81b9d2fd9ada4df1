/*
 * Pausing, resuming and forking. The frontend knows only the cells that have a sandbox. What is
 * asked of any other goes to a worker, which finds it among the kept ones or does not.
 */
#include <stdlib.h>

#include "base/text.h"
#include "programs/frontend/cells.h"

/* A request for forks. Once they are being made, it outlives a client that hangs up. */
struct fork_request {
    struct tenant *tenant;
    struct http_conn_list client;
    struct cell_handle *parent; /* while its files are being saved */
    struct call_conn *call;
    int64_t count;
    bool stays_paused;
    json_t *saved;     /* what the parent's supervisor saved; NULL if the parent is paused */
    json_t *described; /* by routes_describe_request */
    json_t *forks;
    size_t starting;
    void (*reply)(struct http_conn *http_conn, json_t *forks); /* NULL for the native answer */
};

static void describe_once_paused(struct http_conn *http_conn, struct cell_handle *cell)
{
    cells_serve_after_end(cell, http_conn);
}

void cells_pause(struct http_conn *http_conn)
{
    struct cell_handle *cell = cells_find(http_conn);
    if (!cell)
        fetch_send(http_conn, "cell_paused");
    else if (!cells_defer_if_ending(cell, http_conn))
        cell_call_then(cell, http_conn, (struct call_request){"pause"}, describe_once_paused);
}

/* `policy` may be NULL. */
static struct submission resumption(const char *id, const char *policy, json_t *described)
{
    json_t *assignment = json_pack("{s:s, s:s*, s:O}", "task_id", id, "policy", policy, "caller",
                                   json_object_get(described, "caller"));
    return (struct submission){assignment, json_incref(described),
                               json_get_string(assignment, "task_id")};
}

struct cell_handle *cells_start_paused(struct http_conn *http_conn, const struct buffer *changes)
{
    const struct http_exchange *now = &http_conn->now;
    if (!cells_may_open(http_conn, 1))
        return NULL;
    AUTO_JSON *described = routes_describe_request(http_conn);
    struct submission submission =
        resumption(now->name, json_get_string(now->parameters, "policy"), described);
    struct cell_handle *cell =
        cells_start(now->tenant, ROLE_RESUME, &submission, changes, NULL, NULL);
    submission_free(&submission);
    if (!cell)
        reply_refusal(http_conn, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
    return cell;
}

void cells_resume(struct http_conn *http_conn)
{
    struct cell_handle *cell = cells_find(http_conn);
    if (cell && cells_defer_if_ending(cell, http_conn))
        return;
    if (!cell && submission_is_within_caps(http_conn))
        cell = cells_start_paused(http_conn, &http_conn->now.body);
    if (cell)
        cells_reply_when_open(cell, http_conn);
}

static void free_fork_request(struct fork_request *request)
{
    json_decref(request->saved);
    json_decref(request->described);
    json_decref(request->forks);
    free(request);
}

static void refuse_fork(struct fork_request *request, const json_t *error)
{
    if (!TAILQ_EMPTY(&request->client))
        reply_with_error(TAILQ_FIRST(&request->client), error);
    free_fork_request(request);
}

static void answer_fork_if_done(struct fork_request *request)
{
    if (request->starting > 0)
        return;
    struct http_conn *client = TAILQ_FIRST(&request->client);
    if (client && request->reply)
        request->reply(client, request->forks);
    else if (client)
        reply_json(client, 201,
                   json_pack("{s:O, s:O*}", "cells", request->forks, "saved", request->saved));
    free_fork_request(request);
}

/* A fork that cannot start stays paused, so its files are not lost. */
static void on_fork_started(void *owner, const char *id, json_t *description, const json_t *error)
{
    struct fork_request *request = owner;
    for (size_t i = 0; i < json_array_size(request->forks); i++) {
        json_t *fork = json_array_get(request->forks, i);
        if (!text_equal(json_get_string(fork, "cell_id"), id))
            continue;
        if (description)
            json_array_set(request->forks, i, description);
        else
            json_object_set_new(fork, "error", json_deep_copy(error));
    }
    request->starting--;
    answer_fork_if_done(request);
}

static int start_fork(struct fork_request *request, const char *id, struct error *err)
{
    if (request->tenant->frontend->is_draining)
        return error_coded(err, ERROR_DRAINING, "the service is stopping");
    if (cells_check_room(request->tenant, 1, err) < 0)
        return -1;
    struct submission submission = resumption(id, NULL, request->described);
    json_object_set_new(submission.assignment, "starts_fork", json_true());
    bool is_starting = cells_start(request->tenant, ROLE_RESUME, &submission, &(struct buffer){0},
                                   on_fork_started, request);
    submission_free(&submission);
    request->starting += is_starting;
    return is_starting ? 0
                       : error_coded(err, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
}

/* A pause prunes the checkpoint that was saved for the fork, and a resume takes the cell's lock. */
static bool has_parent_moved_on(const struct fork_request *request, const struct http_conn *client,
                                const json_t *error)
{
    enum error_code code = json_get_error_code(error);
    return request->saved ? code == ERROR_NO_CHECKPOINT
                          : code == ERROR_CELL_RUNNING && cells_find(client);
}

static void on_forks_made(void *owner, json_t *answer, const json_t *error)
{
    struct fork_request *request = owner;
    struct http_conn *client = TAILQ_FIRST(&request->client);
    if (error && client && has_parent_moved_on(request, client, error)) {
        http_conn_stop_waiting(client);
        free_fork_request(request);
        routes_serve(client);
        return;
    }
    if (error) {
        refusals_count(request->tenant->frontend, request->tenant, json_get_error_code(error),
                       request->described);
        refuse_fork(request, error);
        return;
    }
    request->forks = json_incref(answer);
    for (size_t i = 0; i < json_array_size(answer) && !request->stays_paused; i++) {
        json_t *fork = json_array_get(answer, i);
        struct error err;
        if (start_fork(request, json_get_string(fork, "cell_id"), &err) < 0)
            json_object_set_new(fork, "error", json_from_error(&err));
    }
    answer_fork_if_done(request);
}

static void make_forks(struct fork_request *request, struct http_conn *http_conn)
{
    AUTO_JSON *extra =
        json_pack("{s:I, s:O*}", "count", (json_int_t)request->count, "saved", request->saved);
    const struct fetch_order order = {"cell_fork", extra, &http_conn->now.body, on_forks_made,
                                      request};
    if (fetch_start(http_conn, order))
        http_conn_wait(http_conn, &request->client, 0, NULL, NULL);
    else
        free_fork_request(request);
}

static void on_parent_saved(void *owner, const struct buffer *answer)
{
    struct fork_request *request = owner;
    request->saved = json_loadb(buffer_text(answer), answer->length, 0, NULL);
    make_forks(request, TAILQ_FIRST(&request->client));
}

static void on_save_refused(void *owner, const json_t *error)
{
    struct fork_request *request = owner;
    if (!cell_call_met_end(error)) {
        refuse_fork(request, error);
        return;
    }
    cells_serve_after_end(request->parent, TAILQ_FIRST(&request->client));
    free_fork_request(request);
}

static void on_forker_gone(void *owner, struct http_conn *http_conn)
{
    struct fork_request *request = owner;
    (void)http_conn;
    cell_call_hang_up(request->call);
    free_fork_request(request);
}

static void save_parent(struct fork_request *request, struct http_conn *http_conn)
{
    static const struct call_handlers handlers = {on_parent_saved, on_save_refused};
    AUTO_JSON *args = json_pack("{s:I}", "count", (json_int_t)request->count);
    struct error err;
    request->call = cell_call_start(request->parent, http_conn, (struct call_request){"fork", args},
                                    -1, &handlers, request, &err);
    if (request->call) {
        http_conn_wait(http_conn, &request->client, 0, on_forker_gone, request);
        return;
    }
    reply_refusal_of(http_conn, &err);
    free_fork_request(request);
}

/* Returns false if it has replied. */
static bool read_fork_query(struct http_conn *http_conn, struct fork_request *out)
{
    const char *count = json_get_string(http_conn->now.parameters, "count");
    const char *paused = json_get_string(http_conn->now.parameters, "paused");
    uint64_t number = 1;
    if ((count && !slice_to_number(slice_of(count), &number)) || number < 1 || number > MAX_FORKS) {
        reply_refusal(http_conn, ERROR_INVALID_REQUEST, "the query: count: must be 1 to %d",
                      MAX_FORKS);
        return false;
    }
    if (paused && !text_equal(paused, "true") && !text_equal(paused, "false")) {
        reply_refusal(http_conn, ERROR_INVALID_REQUEST, "the query: paused: must be true or false");
        return false;
    }
    out->count = (int64_t)number;
    out->stays_paused = text_equal(paused, "true");
    return true;
}

void cells_fork_then(struct http_conn *http_conn, void (*reply)(struct http_conn *, json_t *forks))
{
    struct fork_request asked = {http_conn->now.tenant, .parent = cells_find(http_conn),
                                 .reply = reply};
    if ((asked.parent && cells_defer_if_ending(asked.parent, http_conn)) ||
        !read_fork_query(http_conn, &asked) || !submission_is_within_caps(http_conn) ||
        !(asked.stays_paused ? tenant_may_begin(http_conn)
                             : cells_may_open(http_conn, asked.count)))
        return;
    struct fork_request *request = must_alloc(sizeof *request);
    *request = asked;
    TAILQ_INIT(&request->client);
    request->described = routes_describe_request(http_conn);
    (request->parent ? save_parent : make_forks)(request, http_conn);
}

void cells_fork(struct http_conn *http_conn)
{
    cells_fork_then(http_conn, NULL);
}

void cells_export(struct http_conn *http_conn)
{
    struct cell_handle *cell = cells_find(http_conn);
    if (!cell)
        fetch_send(http_conn, "cell_export");
    else if (!cells_defer_if_ending(cell, http_conn))
        reply_refusal(http_conn, ERROR_CELL_RUNNING,
                      "cell '%s' is running, and only a paused one can be exported",
                      http_conn->now.name);
}
