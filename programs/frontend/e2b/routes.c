/* E2B's routes. Its own specification describes them, and docs/reference/e2b.md has what differs.
 */
#include "base/text.h"
#include "programs/frontend/e2b/files.h"
#include "programs/frontend/e2b/process.h"
#include "programs/frontend/e2b/sandboxes.h"

static void refuse_unsupported(struct http_conn *http_conn)
{
    struct slice target = slice_of(http_conn->now.target);
    const struct slice path = slice_split(&target, '?');
    reply_refusal(http_conn, ERROR_UNSUPPORTED, "sealcell does not support %s %.*s",
                  http_conn->now.method, (int)(path.length < 200 ? path.length : 200), path.at);
}

static void report_sandbox_health(struct http_conn *http_conn)
{
    if (e2b_find_running(http_conn))
        reply_empty(http_conn);
}

static const struct route routes[] = {
    {"POST", "/sandboxes", e2b_create, .takes_body = true},
    {"POST", "/v2/sandboxes", e2b_create, .takes_body = true},
    {"GET", "/sandboxes", e2b_list_running, {"metadata"}},
    {"GET",
     "/v2/sandboxes",
     e2b_list,
     {"metadata", "state", "order", "startedAfter", "template", "nextToken", "limit"}},
    {"GET", "/sandboxes/metrics", refuse_unsupported, {"sandbox_ids"}},
    {"GET", "/sandboxes/:", e2b_info},
    {"DELETE", "/sandboxes/:", e2b_kill},
    {"POST", "/sandboxes/:/connect", e2b_connect, .takes_body = true},
    {"POST", "/v2/sandboxes/:/connect", e2b_connect, .takes_body = true},
    {"POST", "/sandboxes/:/timeout", e2b_set_timeout, .takes_body = true},
    {"POST", "/sandboxes/:/pause", e2b_pause, .takes_body = true},
    {"POST", "/sandboxes/:/resume", e2b_resume, .takes_body = true},
    {"POST", "/sandboxes/:/fork", e2b_fork, .takes_body = true},

    {"GET", "/health", report_sandbox_health, .audience = SANDBOX_CLIENTS},

    {"POST", "/process.Process/Start", process_start, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/process.Process/Connect", process_connect, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/process.Process/List", process_list, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/process.Process/Update", process_update, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/process.Process/SendSignal", process_send_signal, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/process.Process/SendInput", process_send_input, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/process.Process/StreamInput", process_stream_input, .streams_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/process.Process/CloseStdin", process_close_stdin, .takes_body = true,
     .audience = SANDBOX_CLIENTS},

    {"GET",
     "/files",
     e2b_download,
     {FILE_URL_PARAMETERS},
     .audience = SANDBOX_CLIENTS,
     .queues_transfers = true,
     .is_signed_with = e2b_file_url_is_signed},
    {"POST",
     "/files",
     e2b_upload,
     {FILE_URL_PARAMETERS},
     .audience = SANDBOX_CLIENTS,
     .streams_body = true,
     .queues_transfers = true,
     .is_signed_with = e2b_file_url_is_signed},
    {"POST", "/filesystem.Filesystem/Stat", filesystem_stat, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/filesystem.Filesystem/ListDir", filesystem_list_dir, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/filesystem.Filesystem/MakeDir", filesystem_make_dir, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/filesystem.Filesystem/Move", filesystem_move, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/filesystem.Filesystem/Remove", filesystem_remove, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/filesystem.Filesystem/WatchDir", filesystem_watch_dir, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/filesystem.Filesystem/CreateWatcher", filesystem_create_watcher, .takes_body = true,
     .audience = SANDBOX_CLIENTS},
    {"POST", "/filesystem.Filesystem/GetWatcherEvents", filesystem_get_watcher_events,
     .takes_body = true, .audience = SANDBOX_CLIENTS},
    {"POST", "/filesystem.Filesystem/RemoveWatcher", filesystem_remove_watcher, .takes_body = true,
     .audience = SANDBOX_CLIENTS},

    /* It takes all that is left, so it must come last. */
    {"ANY", "*", refuse_unsupported, .audience = ANYONE, .streams_body = true, .is_proxied = true},
};

/* A gateway may add X-API-Key to every request. A sandbox has a /metrics of its own. */
static bool claims(struct http_conn *http_conn, struct slice path)
{
    struct slice rest = path;
    if (slice_skip(&rest, "/v1/"))
        return false;
    const char *api_key = http_conn_field(http_conn, "x-api-key");
    bool is_for_monitors = slice_equals(path, "/metrics") || slice_equals(path, "/healthz") ||
                           slice_equals(path, "/livez");
    bool is_ours = (api_key && !is_for_monitors) || http_conn_field(http_conn, "e2b-sandbox-id");
    for (size_t i = 0; i + 1 < COUNT_OF(routes); i++)
        is_ours |= route_has_path(&routes[i], path);
    if (api_key && is_ours)
        http_conn->now.token = e2b_token_in_key(http_conn->frontend, api_key);
    return is_ours;
}

const struct api e2b_api = {
    .routes = routes,
    .route_count = COUNT_OF(routes),
    .token_hint = "send a tenant's token as X-API-Key; the SDKs take it from E2B_API_KEY",
    .claims = claims,
    .find_tenant = e2b_identify_sandbox_client,
    .defers = e2b_wake,
    .reply_with_error = e2b_reply_with_error,
};
