/* Replies that a worker must fetch from the spool, the log or the workspaces. */
#include <stdlib.h>

#include "base/text.h"
#include "programs/frontend/frontend.h"

struct pending_fetch {
    struct tenant *tenant;
    struct worker_conn *worker_conn;
    struct http_conn_list http_conns; /* its one client, unless that has hung up */
    const char *name;
};

static const char *type_of(const struct pending_fetch *fetch)
{
    if (text_equal(fetch->name, "export_workspace"))
        return "application/x-tar";
    bool is_bytes = text_starts_with(fetch->name, "std") || text_equal(fetch->name, "artifact") ||
                    text_equal(fetch->name, "read_workspace_file");
    return is_bytes ? BYTES_TYPE : JSON_TYPE;
}

/* The log comes first: a retry that was withdrawn must not hide a task that ran. */
static void pass_on_refusal(const struct pending_fetch *fetch, struct http_conn *http_conn,
                            json_t *error)
{
    json_t *earlier = json_object_get(fetch->tenant->refusals, http_conn->now.name);
    enum error_code code = json_get_error_code(error);
    refusals_count_request(http_conn, code);
    if (code == ERROR_WITHDRAWN ||
        (earlier && text_equal(fetch->name, "result") && code == ERROR_NOT_FOUND))
        reply_json(http_conn, 200,
                   json_pack("{s:s, s:s, s:O}", "task_id", http_conn->now.name, "state", "refused",
                             "error", earlier ? earlier : error));
    else
        reply_with_error(http_conn, error);
}

static void on_ipc_msg(void *owner, struct ipc_msg *ipc_msg)
{
    struct pending_fetch *fetch = owner;
    struct http_conn *http_conn = TAILQ_FIRST(&fetch->http_conns);
    AUTO_JSON *error = ipc_msg && ipc_msg->kind == IPC_MSG_REFUSAL ? ipc_msg_json(ipc_msg) : NULL;
    if (http_conn && error)
        pass_on_refusal(fetch, http_conn, error);
    else if (http_conn && ipc_msg)
        reply_file(http_conn, type_of(fetch), ipc_msg->fds[0]);
    else if (http_conn)
        reply_refusal(http_conn, ERROR_BACKEND_UNAVAILABLE, "the worker died");
    fetch->tenant->fetches--;
    worker_conn_close(fetch->worker_conn);
    free(fetch);
}

void fetch_send(struct http_conn *http_conn, const char *name)
{
    if (http_conn->now.tenant->fetches >= MAX_FETCHES)
        reply_refusal(http_conn, ERROR_FULL, "the tenant is fetching %d things at once",
                      MAX_FETCHES);
    else
        fetch_send_owed(http_conn, name);
}

void fetch_send_owed(struct http_conn *http_conn, const char *name)
{
    struct http_exchange *now = &http_conn->now;
    struct pending_fetch *fetch = must_alloc(sizeof *fetch);
    *fetch = (struct pending_fetch){now->tenant, .name = name};
    TAILQ_INIT(&fetch->http_conns);
    fetch->worker_conn = worker_conn_spawn(now->tenant, ROLE_FETCH, NULL, NULL, on_ipc_msg, fetch);
    if (!fetch->worker_conn) {
        free(fetch);
        reply_refusal(http_conn, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
        return;
    }
    now->tenant->fetches++;
    AUTO_JSON *assignment = json_pack(
        "{s:s, s:s*, s:O*, s:o, s:o}", "errand", name, "name", now->name, "parameters",
        now->parameters, "path", json_text(now->path), "caller", routes_describe_caller(http_conn));
    worker_conn_assign(fetch->worker_conn, assignment, &(struct buffer){0});
    http_conn_wait(http_conn, &fetch->http_conns, 0, NULL, NULL);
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
