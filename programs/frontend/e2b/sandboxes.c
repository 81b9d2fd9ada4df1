/*
 * A sandbox's life. Each request takes a few steps, between which it waits for a cell or a worker.
 * If the cell is paused, resumed or ended meanwhile, the request is served again from its start.
 */
#include "programs/frontend/e2b/sandboxes.h"

#include "base/text.h"

/* `cell` is NULL if the sandbox is paused. */
typedef void sandbox_step(struct http_conn *http_conn, struct cell_handle *cell,
                          const json_t *description);

struct sandbox_lookup {
    sandbox_step *next_step;
};

static void refuse_unknown(struct http_conn *http_conn)
{
    reply_refusal(http_conn, ERROR_CELL_ENDED, "the sandbox was not found");
}

static void go_on_with(struct http_conn *http_conn, struct cell_handle *cell,
                       const json_t *description)
{
    const struct sandbox_lookup *lookup = http_conn->now.route_state;
    if (e2b_is_sandbox(description))
        lookup->next_step(http_conn, cell, description);
    else
        refuse_unknown(http_conn);
}

static void on_looked_up(struct http_conn *http_conn, json_t *answer, const json_t *error)
{
    if (cells_find(http_conn))
        routes_serve(http_conn);
    else if (error && json_get_error_code(error) != ERROR_NOT_FOUND)
        reply_with_error(http_conn, error);
    else
        go_on_with(http_conn, NULL, answer);
}

/* Finds the request's sandbox, once that is running or paused; or refuses the request. */
static void look_up(struct http_conn *http_conn, sandbox_step *next_step)
{
    struct sandbox_lookup *lookup = arena_alloc(&http_conn->now.arena, sizeof *lookup);
    struct cell_handle *cell = cells_find(http_conn);
    lookup->next_step = next_step;
    http_conn->now.route_state = lookup;
    if (!cell) {
        fetch_start(http_conn, (struct fetch_order){"cell_paused", .next_step = on_looked_up});
    } else if (cells_defer_if_ending(cell, http_conn)) {
        return;
    } else if (!cells_is_open(cell)) {
        cells_wait_until_open(cell, http_conn, false, routes_serve);
    } else {
        AUTO_JSON *description = cells_describe(cell);
        go_on_with(http_conn, cell, description);
    }
}

static void reply_with_access(struct http_conn *http_conn, int status)
{
    AUTO_JSON *description = cells_describe(cells_find(http_conn));
    reply_json(http_conn, status, e2b_describe_access(http_conn, description));
}

static void reply_started(struct http_conn *http_conn)
{
    reply_with_access(http_conn, 201);
}

void e2b_create(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    struct submission submission;
    struct error err;
    if (e2b_translate_creation(http_conn, &err) < 0) {
        reply_refusal_of(http_conn, &err);
        return;
    }
    if (!submission_read(http_conn, true, &submission))
        return;
    if (cells_may_open(http_conn, 1)) {
        now->name = arena_strdup(&now->arena, submission.id);
        struct cell_handle *cell =
            cells_start(now->tenant, ROLE_CELL, &submission, &now->body, NULL, NULL);
        if (cell)
            cells_wait_until_open(cell, http_conn, true, reply_started);
        else
            reply_refusal(http_conn, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
    }
    submission_free(&submission);
}

static void reply_with_info(struct http_conn *http_conn, struct cell_handle *cell,
                            const json_t *description)
{
    (void)cell;
    reply_json(http_conn, 200, e2b_describe_in_full(http_conn, description));
}

void e2b_info(struct http_conn *http_conn)
{
    look_up(http_conn, reply_with_info);
}

static void reply_killed(struct http_conn *http_conn, json_t *answer, const json_t *error)
{
    enum error_code code = json_get_error_code(error);
    if (cells_find(http_conn))
        routes_serve(http_conn);
    else if (answer || code == ERROR_NOT_FOUND)
        reply_empty(http_conn);
    else
        reply_with_error(http_conn, error);
}

static void remove_if_paused(struct http_conn *http_conn)
{
    fetch_start(http_conn, (struct fetch_order){"cell_discard", .next_step = reply_killed});
}

static void kill_sandbox(struct http_conn *http_conn, struct cell_handle *cell,
                         const json_t *description)
{
    (void)description;
    if (cell)
        cells_close_then(cell, http_conn, remove_if_paused);
    else
        remove_if_paused(http_conn);
}

void e2b_kill(struct http_conn *http_conn)
{
    look_up(http_conn, kill_sandbox);
}

static void extend(struct http_conn *http_conn, struct cell_handle *cell, int64_t seconds,
                   bool is_exact, void (*next_step)(struct http_conn *, struct cell_handle *))
{
    AUTO_JSON *args = json_pack("{s:b}", "up_to_wall", !is_exact && seconds <= E2B_DEFAULT_TIMEOUT);
    AUTO_BUFFER struct buffer body = {0};
    buffer_printf(&body, "{\"seconds\": %jd, \"may_shorten\": %s}", (intmax_t)seconds,
                  is_exact ? "true" : "false");
    if (tenant_may_begin(http_conn))
        cell_call_then(cell, http_conn, (struct call_request){"extend", args, .body = &body},
                       next_step);
}

static void reply_extended(struct http_conn *http_conn, struct cell_handle *cell)
{
    (void)cell;
    reply_empty(http_conn);
}

static void set_timeout(struct http_conn *http_conn, struct cell_handle *cell,
                        const json_t *description)
{
    struct error err;
    int64_t timeout;
    AUTO_JSON *body = e2b_read_body(http_conn, (const char *const[]){"timeout", NULL}, &err);
    (void)description;
    if (!body || e2b_read_timeout(http_conn, body, NULL, &timeout, &err) < 0)
        reply_refusal_of(http_conn, &err);
    else if (!cell)
        refuse_unknown(http_conn);
    else
        extend(http_conn, cell, timeout, true, reply_extended);
}

void e2b_set_timeout(struct http_conn *http_conn)
{
    look_up(http_conn, set_timeout);
}

struct sandbox_resumption {
    int64_t timeout; /* 0 for the one that it last started with */
    bool auto_pause;
};

/* A native resume turns `auto_pause` on unless it is named. */
static void start_again(struct http_conn *http_conn, struct sandbox_resumption asked,
                        route_handler *next_step)
{
    AUTO_JSON *changes = json_pack("{s:b}", "auto_pause", asked.auto_pause);
    AUTO_BUFFER struct buffer text = {0};
    if (asked.timeout)
        json_object_set_new(changes, "limits",
                            json_pack("{s:I}", "wall_time_seconds", (json_int_t)asked.timeout));
    json_append_canonical(&text, changes);
    struct cell_handle *cell = cells_start_paused(http_conn, &text);
    if (cell)
        cells_wait_until_open(cell, http_conn, false, next_step);
}

/* The policy's wall is for all of a cell's sandboxes together, and a resume gets what is left. */
static int check_time_left(const json_t *policy, const json_t *description, int64_t timeout,
                           struct error *err)
{
    int64_t wall_ms = json_get_integer(json_object_get(policy, "limits"), "wall_ms");
    int64_t left_ms =
        wall_ms - json_get_integer(json_object_get(description, "used"), "wall_time_ms");
    if (wall_ms && timeout > E2B_DEFAULT_TIMEOUT && timeout * 1000 > left_ms)
        return error_coded(err, ERROR_WIDENS_POLICY,
                           "timeout: the policy's wall leaves the sandbox %jd more seconds at most",
                           (intmax_t)(left_ms > 0 ? left_ms / 1000 : 0));
    return 0;
}

static int read_resumption(struct http_conn *http_conn, const json_t *description,
                           const char *const *fields, struct sandbox_resumption *out,
                           struct error *err)
{
    const json_t *policy = e2b_policy_of(http_conn->now.tenant, description);
    AUTO_JSON *body = e2b_read_body(http_conn, fields, err);
    out->auto_pause = json_is_true(json_object_get(description, "auto_pause"));
    if (!body || e2b_read_timeout(http_conn, body, policy, &out->timeout, err) < 0 ||
        e2b_read_flag(body, "autoPause", &out->auto_pause, err) < 0)
        return -1;
    return check_time_left(policy, description, out->timeout, err);
}

static void reply_connected(struct http_conn *http_conn, struct cell_handle *cell)
{
    (void)cell;
    reply_with_access(http_conn, 200);
}

static void connect_to(struct http_conn *http_conn, struct cell_handle *cell,
                       const json_t *description)
{
    static const char *const fields[] = {"timeout", "memory", NULL};
    struct sandbox_resumption asked;
    struct error err;
    if (read_resumption(http_conn, description, fields, &asked, &err) < 0)
        reply_refusal_of(http_conn, &err);
    else if (cell)
        extend(http_conn, cell, asked.timeout, false, reply_connected);
    else
        start_again(http_conn, asked, reply_started);
}

void e2b_connect(struct http_conn *http_conn)
{
    look_up(http_conn, connect_to);
}

static void resume(struct http_conn *http_conn, struct cell_handle *cell, const json_t *description)
{
    static const char *const fields[] = {"timeout", "memory", "autoPause", NULL};
    struct sandbox_resumption asked;
    struct error err;
    if (read_resumption(http_conn, description, fields, &asked, &err) < 0)
        reply_refusal_of(http_conn, &err);
    else if (cell)
        e2b_reply_error(http_conn, E2B_ALREADY_EXISTS, "the sandbox is running already");
    else
        start_again(http_conn, asked, reply_started);
}

void e2b_resume(struct http_conn *http_conn)
{
    look_up(http_conn, resume);
}

static void reply_once_paused(struct http_conn *http_conn, struct cell_handle *cell)
{
    cells_wait_until_ended(cell, http_conn, reply_empty);
}

static void pause_sandbox(struct http_conn *http_conn, struct cell_handle *cell,
                          const json_t *description)
{
    struct error err;
    AUTO_JSON *body = e2b_read_body(http_conn, (const char *const[]){"memory", NULL}, &err);
    (void)description;
    if (!body || e2b_check_memory(http_conn, body, "memory", &err) < 0)
        reply_refusal_of(http_conn, &err);
    else if (cell)
        cell_call_then(cell, http_conn, (struct call_request){"pause"}, reply_once_paused);
    else
        e2b_reply_error(http_conn, E2B_ALREADY_EXISTS, "the sandbox is paused already");
}

void e2b_pause(struct http_conn *http_conn)
{
    look_up(http_conn, pause_sandbox);
}

static void reply_with_forks(struct http_conn *http_conn, json_t *forks)
{
    json_t *results = json_array();
    for (size_t i = 0; i < json_array_size(forks); i++) {
        const json_t *fork = json_array_get(forks, i), *error = json_object_get(fork, "error");
        json_array_append_new(
            results, error ? json_pack("{s:{s:i, s:o}}", "error", "code", 500, "message",
                                       json_sprintf("the fork %s stays paused: %s",
                                                    json_get_string(fork, "cell_id"),
                                                    json_get_string(error, "message")))
                           : json_pack("{s:o}", "sandbox", e2b_describe_access(http_conn, fork)));
    }
    reply_json(http_conn, 201, results);
}

/* Makes the request one for POST /v1/cells/ID/fork. */
static int translate_fork(struct http_conn *http_conn, const json_t *description, struct error *err)
{
    struct http_exchange *now = &http_conn->now;
    AUTO_JSON *body =
        e2b_read_body(http_conn, (const char *const[]){"timeout", "count", NULL}, err);
    const json_t *count = json_object_get(body, "count");
    json_int_t number = count ? json_integer_value(count) : 1;
    int64_t timeout;
    if (!body || e2b_read_timeout(http_conn, body, e2b_policy_of(now->tenant, description),
                                  &timeout, err) < 0)
        return -1;
    if (number < 1 || number > MAX_FORKS)
        return error_set(err, "count: must be 1 to %d", MAX_FORKS);
    buffer_free(&now->body);
    buffer_printf(&now->body, "{\"limits\": {\"wall_time_seconds\": %jd}}", (intmax_t)timeout);
    return json_object_set_new(now->parameters, "count", json_sprintf("%d", (int)number));
}

static void fork_sandbox(struct http_conn *http_conn, struct cell_handle *cell,
                         const json_t *description)
{
    bool is_translated = json_object_get(http_conn->now.parameters, "count");
    struct error err;
    (void)cell;
    if (!is_translated && translate_fork(http_conn, description, &err) < 0)
        reply_refusal_of(http_conn, &err);
    else
        cells_fork_then(http_conn, reply_with_forks);
}

void e2b_fork(struct http_conn *http_conn)
{
    look_up(http_conn, fork_sandbox);
}

static void resume_if_automatic(struct http_conn *http_conn, struct cell_handle *cell,
                                const json_t *description)
{
    const struct sandbox_resumption as_before = {
        .auto_pause = json_is_true(json_object_get(description, "auto_pause"))};
    (void)cell;
    if (json_is_true(json_object_get(description, "auto_resume")) &&
        !e2b_relies_on_signature(http_conn))
        start_again(http_conn, as_before, routes_serve);
    else
        refuse_unknown(http_conn);
}

bool e2b_wake(struct http_conn *http_conn)
{
    if (!http_conn->now.is_for_one_sandbox)
        return false;
    struct cell_handle *cell = cells_find(http_conn);
    if (cell && cells_defer_if_ending(cell, http_conn))
        return true;
    if (cell && cells_is_open(cell))
        return false;
    look_up(http_conn, resume_if_automatic);
    return true;
}
