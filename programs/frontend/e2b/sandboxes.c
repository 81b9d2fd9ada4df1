/* A sandbox's life. Each request is a few steps, between which it waits for a cell or a worker. */
#include "programs/frontend/e2b/sandboxes.h"

#include "base/text.h"

static void refuse_unknown(struct http_conn *http_conn)
{
    reply_refusal(http_conn, ERROR_NOT_FOUND, "the sandbox %s was not found", http_conn->now.name);
}

static void reply_created(struct http_conn *http_conn)
{
    AUTO_JSON *cell = cells_describe(cells_find(http_conn));
    reply_json(http_conn, 201, e2b_describe_access(http_conn, cell));
}

void e2b_create(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    struct submission submission;
    struct error err;
    if (e2b_translate_creation(http_conn, &err) < 0) {
        e2b_refuse(http_conn, &err);
        return;
    }
    if (!submission_read(http_conn, true, &submission))
        return;
    if (cells_may_open(http_conn, 1)) {
        now->name = arena_strdup(&now->arena, submission.id);
        struct cell_handle *cell =
            cells_start(now->tenant, ROLE_CELL, &submission, &now->body, NULL, NULL);
        if (cell)
            cells_wait_until_open(cell, http_conn, true, reply_created);
        else
            reply_refusal(http_conn, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
    }
    submission_free(&submission);
}

static void reply_killed(struct http_conn *http_conn, json_t *answer, const json_t *error)
{
    if (answer)
        reply_empty(http_conn);
    else
        reply_with_error(http_conn, error);
}

static void remove_if_paused(struct http_conn *http_conn)
{
    fetch_start(http_conn, (struct fetch_order){"cell_remove", .next_step = reply_killed});
}

void e2b_kill(struct http_conn *http_conn)
{
    struct cell_handle *cell = cells_find(http_conn);
    if (cell)
        cells_close_then(cell, http_conn, remove_if_paused);
    else
        refuse_unknown(http_conn);
}
