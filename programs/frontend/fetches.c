/* Replies that a worker must fetch from the spool, the log or the workspaces. */
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "programs/frontend/frontend.h"

struct pending_fetch {
    struct tenant *tenant;
    struct worker_conn *worker_conn;
    struct http_conn_list http_conns; /* its one client, unless that has hung up */
    const char *name;
    fetch_callback *on_end; /* if it is set, the fetch replies to nobody */
    void *owner;
    fetch_step *next_step;
};

static const char *type_of(const struct pending_fetch *fetch)
{
    if (text_equal(fetch->name, "export_workspace") || text_equal(fetch->name, "cell_export"))
        return TAR_TYPE;
    if (text_equal(fetch->name, "audit_export"))
        return JSON_LINES_TYPE;
    bool is_bytes = text_starts_with(fetch->name, "std") || text_equal(fetch->name, "artifact") ||
                    text_equal(fetch->name, "read_workspace_file");
    return is_bytes ? BYTES_TYPE : JSON_TYPE;
}

/* Such a reply is a copy of stored files, which takes disk space that no quota counts. */
static bool makes_copy(const char *name)
{
    return text_equal(name, "export_workspace") || text_equal(name, "cell_export") ||
           text_equal(name, "read_workspace_file") || text_equal(name, "diff_workspace");
}

void fetch_release_copy(struct tenant *tenant)
{
    tenant->copies--;
    while (tenant->copies < MAX_COPIES && !TAILQ_EMPTY(&tenant->awaiting_copies)) {
        struct http_conn *next = TAILQ_FIRST(&tenant->awaiting_copies);
        http_conn_stop_waiting(next);
        routes_serve(next);
    }
}

static bool asks_for_result(const struct pending_fetch *fetch)
{
    return text_equal(fetch->name, "result") || text_equal(fetch->name, "cell_status") ||
           text_equal(fetch->name, "cell_remove");
}

/* The log comes first: a retry that was withdrawn must not hide a task that ran. */
static void pass_on_refusal(const struct pending_fetch *fetch, struct http_conn *http_conn,
                            json_t *error)
{
    json_t *earlier = json_object_get(fetch->tenant->refusals, http_conn->now.name);
    enum error_code code = json_get_error_code(error);
    refusals_count_request(http_conn, code);
    if (code == ERROR_WITHDRAWN || (earlier && asks_for_result(fetch) && code == ERROR_NOT_FOUND))
        reply_json(http_conn, 200,
                   json_pack("{s:s, s:s, s:O}", "task_id", http_conn->now.name, "state", "refused",
                             "error", earlier ? earlier : error));
    else
        reply_with_error(http_conn, error);
}

static json_t *read_answer(const struct ipc_msg *ipc_msg)
{
    AUTO_BUFFER struct buffer text = {0};
    char piece[REPLY_PIECE_SIZE];
    if (ipc_msg->fds[0] < 0)
        return ipc_msg_json(ipc_msg);
    for (ssize_t got; (got = pread(ipc_msg->fds[0], piece, sizeof piece, (off_t)text.length)) > 0;)
        buffer_append(&text, piece, (size_t)got);
    return json_loadb(buffer_text(&text), text.length, JSON_ALLOW_NUL, NULL);
}

static void call_back(const struct pending_fetch *fetch, const struct ipc_msg *ipc_msg)
{
    AUTO_JSON *body = ipc_msg ? read_answer(ipc_msg) : NULL;
    bool is_answer = body && ipc_msg->kind == IPC_MSG_ANSWER;
    if (!body)
        body = json_pack("{s:s, s:s}", "code", error_code_name(ERROR_BACKEND_UNAVAILABLE),
                         "message", "the worker died");
    json_t *answer = is_answer ? body : NULL;
    const json_t *error = is_answer ? NULL : body;
    struct http_conn *http_conn = TAILQ_FIRST(&fetch->http_conns);
    if (fetch->on_end) {
        fetch->on_end(fetch->owner, answer, error);
        return;
    }
    http_conn_stop_waiting(http_conn);
    fetch->next_step(http_conn, answer, error);
}

static void on_ipc_msg(void *owner, struct ipc_msg *ipc_msg)
{
    struct pending_fetch *fetch = owner;
    struct http_conn *http_conn = TAILQ_FIRST(&fetch->http_conns);
    AUTO_JSON *error = ipc_msg && ipc_msg->kind == IPC_MSG_REFUSAL ? ipc_msg_json(ipc_msg) : NULL;
    if (fetch->on_end || (http_conn && fetch->next_step))
        call_back(fetch, ipc_msg);
    else if (http_conn && error)
        pass_on_refusal(fetch, http_conn, error);
    else if (http_conn && ipc_msg)
        reply_file(http_conn, type_of(fetch), ipc_msg->fds[0]);
    else if (http_conn)
        reply_refusal(http_conn, ERROR_BACKEND_UNAVAILABLE, "the worker died");
    fetch->tenant->fetches--;
    if (makes_copy(fetch->name) && http_conn)
        http_conn->now.holds_copy = true;
    else if (makes_copy(fetch->name))
        fetch_release_copy(fetch->tenant);
    worker_conn_close(fetch->worker_conn);
    free(fetch);
}

static bool start(struct http_conn *http_conn, struct fetch_order order)
{
    struct http_exchange *now = &http_conn->now;
    struct pending_fetch *fetch = must_alloc(sizeof *fetch);
    *fetch = (struct pending_fetch){now->tenant, .name = order.name, order.on_end, order.owner,
                                    order.next_step};
    TAILQ_INIT(&fetch->http_conns);
    fetch->worker_conn = worker_conn_spawn(now->tenant, ROLE_FETCH, NULL, NULL, on_ipc_msg, fetch);
    if (!fetch->worker_conn) {
        free(fetch);
        reply_refusal(http_conn, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
        return false;
    }
    now->tenant->fetches++;
    now->tenant->copies += makes_copy(order.name);
    AUTO_JSON *assignment = json_pack(
        "{s:s, s:s*, s:O*, s:o, s:o}", "errand", order.name, "name", now->name, "parameters",
        now->parameters, "path", json_text(now->path), "caller", routes_describe_caller(http_conn));
    json_object_update(assignment, order.extra);
    worker_conn_assign(fetch->worker_conn, assignment,
                       order.request ? order.request : &(struct buffer){0});
    if (!order.on_end)
        http_conn_wait(http_conn, &fetch->http_conns, 0, NULL, NULL);
    return true;
}

bool fetch_start(struct http_conn *http_conn, struct fetch_order order)
{
    if (http_conn->now.is_owed_answer || http_conn->now.tenant->fetches < MAX_FETCHES)
        return start(http_conn, order);
    reply_refusal(http_conn, ERROR_FULL, "the tenant is fetching %d things at once", MAX_FETCHES);
    return false;
}

void fetch_send(struct http_conn *http_conn, const char *name)
{
    struct tenant *tenant = http_conn->now.tenant;
    if (makes_copy(name) && tenant->copies >= MAX_COPIES)
        http_conn_wait(http_conn, &tenant->awaiting_copies, 0, NULL, NULL);
    else
        fetch_start(http_conn, (struct fetch_order){name});
}

void fetch_send_owed(struct http_conn *http_conn, const char *name)
{
    start(http_conn, (struct fetch_order){name});
}

void audit_export(struct http_conn *http_conn)
{
    struct tenant *tenant = http_conn->now.tenant;
    const struct http_conn *each;
    int exports = 0;
    TAILQ_FOREACH (each, &tenant->frontend->http_conns, in_frontend)
        exports += each->now.tenant == tenant && each->now.route == http_conn->now.route;
    if (exports > MAX_AUDIT_EXPORTS)
        reply_refusal(http_conn, ERROR_FULL, "the tenant is fetching %d exports at once",
                      MAX_AUDIT_EXPORTS);
    else if (tenant_within_rate(http_conn, &tenant->export_rate, AUDIT_EXPORTS_A_MINUTE, "exports"))
        fetch_send(http_conn, "audit_export");
}

void audit_tasks(struct http_conn *http_conn)
{
    if (tenant_within_rate(http_conn, &http_conn->now.tenant->history_rate, AUDIT_PAGES_A_MINUTE,
                           "pages of past tasks"))
        fetch_send(http_conn, "audit_tasks");
}

void workspaces_list(struct http_conn *http_conn)
{
    fetch_send(http_conn, "workspaces");
}

void workspaces_remove(struct http_conn *http_conn)
{
    fetch_send(http_conn, "remove_workspace");
}

void workspaces_checkpoints(struct http_conn *http_conn)
{
    fetch_send(http_conn, "list_checkpoints");
}

void workspaces_diff(struct http_conn *http_conn)
{
    fetch_send(http_conn, "diff_workspace");
}

void workspaces_export(struct http_conn *http_conn)
{
    fetch_send(http_conn, "export_workspace");
}

void workspaces_read_file(struct http_conn *http_conn)
{
    fetch_send(http_conn, "read_workspace_file");
}

void workspaces_restore(struct http_conn *http_conn)
{
    fetch_send(http_conn, "restore_workspace");
}

void workspaces_prune(struct http_conn *http_conn)
{
    fetch_send(http_conn, "prune_workspace");
}
