/* Who is calling, and for what. docs/openapi.yaml describes the same routes. */
#include <string.h>

#include "base/digest.h"
#include "base/text.h"
#include "programs/frontend/route.h"
#include "runtime/request/caller.h"
#include "runtime/state/journal.h"

static const struct route routes[] = {
    {"POST", "/v1/tasks", tasks_submit, {"policy", "workspace", "wait"}, true},
    {"GET", "/v1/tasks", tasks_list, {"label"}},
    {"GET", "/v1/tasks/:", tasks_status, {"wait"}},
    {"POST", "/v1/tasks/:/cancel", tasks_cancel},
    {"GET", "/v1/tasks/:/stdout", tasks_stdout, {"offset"}},
    {"GET", "/v1/tasks/:/stderr", tasks_stderr, {"offset"}},
    {"GET", "/v1/tasks/:/artifacts/*", tasks_artifact},
    {"GET", "/v1/tasks/:/receipt", tasks_receipt},
    {"POST", "/v1/cells", cells_open, {"policy", "workspace"}, true},
    {"GET", "/v1/cells", cells_list, {"label"}},
    {"GET", "/v1/cells/:", cells_status},
    {"DELETE", "/v1/cells/:", cells_close},
    {"POST", "/v1/cells/:/exec", cells_exec, {"wait"}, true},
    {"GET", "/v1/cells/:/execs", execs_list, {"label"}},
    {"GET", "/v1/cells/:/execs/@", execs_status, {"wait"}},
    {"GET", "/v1/cells/:/execs/@/stdout", execs_stdout, {"offset"}},
    {"GET", "/v1/cells/:/execs/@/stderr", execs_stderr, {"offset"}},
    {"POST", "/v1/cells/:/execs/@/stdin", execs_stdin, {"close"}, true},
    {"POST", "/v1/cells/:/execs/@/signal", execs_signal, .takes_body = true},
    {"POST", "/v1/cells/:/execs/@/resize", execs_resize, .takes_body = true},
    {"POST", "/v1/cells/:/checkpoint", cells_checkpoint},
    {"POST", "/v1/cells/:/pause", cells_pause},
    {"POST", "/v1/cells/:/resume", cells_resume, {"policy"}, true},
    {"POST", "/v1/cells/:/fork", cells_fork, {"count", "paused", "policy"}, true},
    {"GET", "/v1/cells/:/export", cells_export, {"folder"}},
    {"POST", "/v1/cells/:/extend", cells_extend, .takes_body = true},
    {"GET", "/v1/cells/:/files", cells_list_files, {"path", "depth", "details"}},
    {"GET", "/v1/cells/:/files/*", cells_read_file},
    {"PUT", "/v1/cells/:/files/*", cells_write_file, {"mode"}, .streams_body = true},
    {"DELETE", "/v1/cells/:/files/*", cells_delete_file, {"recursive"}},
    {"GET", "/v1/cells/:/stat", cells_stat_file, {"path", "follow", "details"}},
    {"GET", "/v1/cells/:/watch", cells_watch_dir, {"path", "recursive", "details"}},
    {"POST", "/v1/cells/:/mkdir", cells_make_dir, {"path"}},
    {"POST", "/v1/cells/:/move", cells_move_file, {"path", "to"}},
    {"GET", "/v1/cells/:/archive", cells_pack_dir, {"path"}},
    {"PUT", "/v1/cells/:/archive", cells_unpack_dir, {"path"}, .streams_body = true},
    {"ANY", "/v1/cells/:/ports/*", cells_port, .streams_body = true, .is_proxied = true},
    {"GET", "/v1/workspaces", workspaces_list},
    {"DELETE", "/v1/workspaces/:", workspaces_remove},
    {"GET", "/v1/workspaces/:/checkpoints", workspaces_checkpoints},
    {"GET", "/v1/workspaces/:/diff", workspaces_diff, {"from", "to", "include_ignored"}},
    {"GET", "/v1/workspaces/:/export", workspaces_export, {"checkpoint"}},
    {"GET", "/v1/workspaces/:/files/*", workspaces_read_file, {"checkpoint"}},
    {"POST", "/v1/workspaces/:/restore", workspaces_restore, {"checkpoint"}},
    {"POST", "/v1/workspaces/:/prune", workspaces_prune, {"keep", "older_than"}},
    {"GET", "/v1/audit/export", audit_export},
    {"GET", "/v1/audit/tasks", audit_tasks, {"limit", "before"}},
    {"GET", "/v1/usage", report_usage},
    {"GET", "/metrics", report_metrics, .audience = MONITORS},
    {"GET", "/healthz", report_health, .audience = ANYONE},
    {"GET", "/livez", report_liveness, .audience = ANYONE},
};

static const struct api native_api = {routes, COUNT_OF(routes),
                                      "send a tenant's token as 'Authorization: Bearer TOKEN'"};

enum {
    MAX_IGNORED_BODY_SIZE = 1024 /* many clients send {} with every POST */
};

/* NULL if it would hold a NUL. */
static const char *decode(struct arena *arena, struct slice text, bool is_query)
{
    char *copy = arena_strndup(arena, text.at, text.length);
    for (char *plus = copy; is_query && (plus = strchr(plus, '+'));)
        *plus = ' ';
    size_t length = percent_decode(copy, text.length);
    copy[length] = '\0';
    return strlen(copy) == length ? copy : NULL;
}

struct path_parts {
    struct slice name, exec_id, rest;
};

static bool matches(const char *pattern, struct slice path, struct path_parts *parts)
{
    *parts = (struct path_parts){0};
    for (; *pattern; pattern++) {
        struct slice *part = *pattern == ':'   ? &parts->name
                             : *pattern == '@' ? &parts->exec_id
                             : *pattern == '*' ? &parts->rest
                                               : NULL;
        size_t taken = *pattern == '*' ? path.length
                       : part          ? slice_span_until(path, "/")
                                       : path.length > 0 && *path.at == *pattern;
        if (taken == 0)
            return false;
        if (part)
            *part = (struct slice){path.at, taken};
        path = slice_from(path, taken);
    }
    return path.length == 0;
}

bool route_has_path(const struct route *route, struct slice path)
{
    return matches(route->pattern, path, &(struct path_parts){0});
}

static const struct api *find_api(struct http_conn *http_conn, struct slice path)
{
    static const struct api *const others[] = {&e2b_ports_api, &e2b_api};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i]->claims(http_conn, path))
            return others[i];
    return &native_api;
}

/* Sets `allowed` to the methods of the routes that have this path. */
static const struct route *find_route(const struct http_conn *http_conn, struct slice path,
                                      struct buffer *allowed)
{
    const struct api *api = http_conn->now.api;
    for (const struct route *route = api->routes; route < api->routes + api->route_count; route++) {
        if (!route_has_path(route, path))
            continue;
        if (route->is_proxied || text_equal(route->method, http_conn->now.method))
            return route;
        buffer_printf(allowed, "%s%s", allowed->length ? ", " : "", route->method);
    }
    return NULL;
}

/* Only hashes are compared, so the time that it takes tells nothing of a token. */
static const json_t *find_token(const struct http_conn *http_conn, char hash[SHA256_HEX_SIZE])
{
    const char *token = http_conn->now.token;
    if (!token)
        return NULL;
    sha256_hex(token, strlen(token), hash);
    return json_object_get(http_conn->frontend->tokens, hash);
}

static json_t *name_route(const struct route *route)
{
    AUTO_BUFFER struct buffer name = {0};
    buffer_printf(&name, "%s ", route->method);
    for (const char *at = route->pattern; *at; at++) {
        if (strchr(":@*", *at))
            buffer_puts(&name, *at == ':' ? "{id}" : *at == '@' ? "{exec}" : "{path}");
        else
            buffer_putc(&name, *at);
    }
    return json_string(name.data);
}

/* A token that was never ours is not named, since it may be a password that is easy to guess. */
json_t *routes_describe_caller(const struct http_conn *http_conn)
{
    const struct http_peer *peer = &http_conn->peer;
    json_t *shown = peer->is_local ? json_pack("{s:I}", "uid", (json_int_t)peer->credentials.uid)
                                   : json_pack("{s:s}", "address", peer->address);
    /* It is 0 for a process outside our PID namespace. */
    if (peer->credentials.pid > 0)
        json_object_set_new(shown, "pid", json_integer(peer->credentials.pid));
    char hash[SHA256_HEX_SIZE];
    bool is_ours = find_token(http_conn, hash) || http_conn->now.is_for_one_sandbox;
    json_t *token = is_ours ? json_stringn(hash, TOKEN_FINGERPRINT_DIGITS) : NULL;
    return json_pack("{s:o*, s:o}", "token", token, "peer", shown);
}

bool routes_know_token(const struct frontend *frontend, const char *text)
{
    char hash[SHA256_HEX_SIZE];
    sha256_hex(text, strlen(text), hash);
    return json_object_get(frontend->tokens, hash);
}

/* Of the client's own text, a record keeps only well-formed names that are not tokens. */
static const char *recordable(const struct frontend *frontend, const char *name)
{
    if (!name || request_check_task_id(name, &(struct error){0}) < 0)
        return NULL;
    return routes_know_token(frontend, name) ? NULL : name;
}

json_t *routes_describe_request(const struct http_conn *http_conn)
{
    const struct http_exchange *now = &http_conn->now;
    const struct frontend *frontend = http_conn->frontend;
    const char *task_id =
        now->name && !strstr(now->route->pattern, "/workspaces") ? now->name : now->task_id;
    return json_pack("{s:o*, s:s*, s:s*, s:o}", "route", now->route ? name_route(now->route) : NULL,
                     "task_id", recordable(frontend, task_id), "policy",
                     recordable(frontend, json_get_string(now->parameters, "policy")), "caller",
                     routes_describe_caller(http_conn));
}

/* One is always left over, in which a health check can be answered, or a refusal given. */
static bool has_room_for(const struct tenant *tenant)
{
    size_t all = frontend_max_http_conns(tenant->frontend);
    size_t kept = tenant->http_conns > 0 ? all / RESERVED_PART : 0;
    return (size_t)tenant->http_conns < all / 2 &&
           tenant->frontend->tenant_http_conn_count + kept + 1 < all;
}

static struct tenant *find_tenant(struct http_conn *http_conn, const json_t *holder)
{
    struct tenant *tenant = tenant_find(
        http_conn->frontend, http_conn->is_owner ? DEFAULT_TENANT : json_string_value(holder));
    if (!tenant)
        reply_refusal(http_conn, ERROR_UNAUTHORIZED, "%s",
                      http_conn->peer.is_local &&
                              json_object_get(http_conn->frontend->settings, "owner")
                          ? "this service is for the user who started it"
                          : http_conn->now.api->token_hint);
    return tenant;
}

static bool identify(struct http_conn *http_conn, enum audience audience)
{
    char hash[SHA256_HEX_SIZE];
    const json_t *holder = find_token(http_conn, hash);
    if (audience == ANYONE || (audience == MONITORS && json_is_true(holder)))
        return true;
    struct tenant *tenant = audience == SANDBOX_CLIENTS ? http_conn->now.api->find_tenant(http_conn)
                                                        : find_tenant(http_conn, holder);
    if (!tenant)
        return false;
    http_conn->now.is_for_one_sandbox = audience == SANDBOX_CLIENTS;
    if (!has_room_for(tenant)) {
        reply_refusal(http_conn, ERROR_FULL,
                      "the tenant has its part of the service's connections in use");
        return false;
    }
    http_conn->frontend->tenant_http_conn_count++;
    http_conn->now.tenant = tenant;
    tenant->http_conns++;
    return true;
}

/* Only `label` may be repeated, and its value is an array. */
static int add_parameter(json_t *parameters, const char *name, json_t *owned_value)
{
    if (!text_equal(name, "label"))
        return json_object_set_new(parameters, name, owned_value);
    if (!json_object_get(parameters, name))
        json_object_set_new(parameters, name, json_array());
    return json_array_append_new(json_object_get(parameters, name), owned_value);
}

static int read_parameters(struct http_conn *http_conn, struct slice query, struct error *err)
{
    struct http_exchange *now = &http_conn->now;
    now->parameters = json_object();
    while (query.length > 0) {
        struct slice value = slice_split(&query, '&');
        const char *name = decode(&now->arena, slice_split(&value, '='), true);
        const char *text = decode(&now->arena, value, true);
        if (name && json_get_string(now->parameters, name))
            return error_set(err, "'%.40s' is given twice", name);
        if (!name || !text || add_parameter(now->parameters, name, json_string(text)) < 0)
            return error_set(err, "it is not UTF-8 text");
    }
    const char *wait = json_get_string(now->parameters, "wait");
    const char *offset = json_get_string(now->parameters, "offset");
    uint64_t skipped = 0;
    if (json_check_fields(now->parameters, now->route->parameters, err) < 0)
        return -1;
    if (wait && !text_equal(wait, "true") && !text_equal(wait, "false"))
        return error_set(err, "wait: must be true or false");
    if (offset && !slice_to_number(slice_of(offset), &skipped))
        return error_set(err, "offset: must be a number of bytes");
    now->sent = (off_t)skipped;
    return 0;
}

static bool read_name(struct arena *arena, struct slice part, const char **out)
{
    if (!part.at)
        return true;
    *out = decode(arena, part, false);
    return *out && request_check_task_id(*out, &(struct error){0}) == 0;
}

static int read_target(struct http_conn *http_conn, struct slice path, struct slice query,
                       struct error *err)
{
    struct http_exchange *now = &http_conn->now;
    struct path_parts parts;
    matches(now->route->pattern, path, &parts);
    if (!read_name(&now->arena, parts.name, &now->name) ||
        !read_name(&now->arena, parts.exec_id, &now->exec_id))
        return error_coded(err, ERROR_NOT_FOUND, "nothing can have that name");
    now->is_proxied = now->route->is_proxied;
    if (now->is_proxied)
        return 0;
    if (parts.rest.at && !(now->path = decode(&now->arena, parts.rest, false)))
        return error_set(err, "a path cannot hold a NUL character");
    return read_parameters(http_conn, query, err) < 0 ? error_context(err, "the query") : 0;
}

int routes_hold(struct http_conn *http_conn, size_t size, struct error *err)
{
    struct http_exchange *now = &http_conn->now;
    size_t held = now->tenant->held_bytes - now->reserved + size;
    if (size > now->reserved && held > MAX_HELD_BYTES)
        return error_coded(err, ERROR_FULL,
                           "the tenant's waiting requests are at the cap of %d MiB",
                           MAX_HELD_BYTES >> 20);
    now->tenant->held_bytes = held;
    now->reserved = size;
    return 0;
}

bool routes_hold_body(struct http_conn *http_conn, size_t size)
{
    struct error err;
    if (!http_conn->now.route->takes_body || size <= http_conn->now.reserved ||
        routes_hold(http_conn, size, &err) == 0)
        return true;
    reply_refusal_of(http_conn, &err);
    return false;
}

static bool reserve_body(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    now->streams_body = now->route->streams_body;
    if (now->streams_body) {
        now->largest_body = INT64_MAX;
        return true;
    }
    now->largest_body = now->route->takes_body ? MAX_BODY_SIZE : MAX_IGNORED_BODY_SIZE;
    /* A chunked body is counted as it comes. */
    uint64_t wanted = now->framing.is_chunked ? 0 : now->framing.remaining;
    return wanted > now->largest_body || routes_hold_body(http_conn, (size_t)wanted);
}

bool routes_admit(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    AUTO_BUFFER struct buffer allowed = {0};
    struct slice query = slice_of(now->target);
    struct slice path = slice_split(&query, '?');
    struct error err;
    now->api = find_api(http_conn, path);
    now->route = find_route(http_conn, path, &allowed);
    /* A signature is in the query, so such a route reads that first. */
    bool reads_first = now->route && now->route->is_signed_with;
    bool is_malformed = reads_first && read_target(http_conn, path, query, &err) < 0;
    if (!is_malformed && !identify(http_conn, now->route ? now->route->audience : TENANTS))
        return false;
    if (!now->route && allowed.length > 0) {
        buffer_printf(&now->headers, "Allow: %s\r\n", allowed.data);
        reply_refusal(http_conn, ERROR_WRONG_METHOD, "this route takes %s", allowed.data);
    } else if (!now->route) {
        reply_refusal(http_conn, ERROR_NOT_FOUND,
                      "there is no such route; a task goes to POST /v1/tasks");
    } else if (is_malformed || (!reads_first && read_target(http_conn, path, query, &err) < 0)) {
        reply_refusal_of(http_conn, &err);
    } else {
        return reserve_body(http_conn);
    }
    return false;
}

#define TOKEN_WITHDRAWN "the token has been withdrawn"

static bool has_lost_its_token(const struct http_conn *http_conn)
{
    const struct tenant *tenant = http_conn->now.tenant;
    char hash[SHA256_HEX_SIZE];
    const char *issuer = http_conn->now.issuer;
    if (!tenant)
        return false;
    if (issuer)
        return !text_equal(json_get_string(http_conn->frontend->tokens, issuer), tenant->name);
    if (http_conn->now.is_for_one_sandbox)
        return !tenant->is_configured;
    return !http_conn->is_owner &&
           !text_equal(json_string_value(find_token(http_conn, hash)), tenant->name);
}

/* Such a request outlasts its token, since a hang-up could end the task or command. */
static bool only_awaits_result(const struct http_exchange *now)
{
    if (now->is_proxied || now->upload || now->download || now->is_streamed || now->queue_more ||
        now->is_for_one_sandbox)
        return false;
    return !text_equal(now->method, "GET") || json_object_get(now->parameters, "wait");
}

void routes_cut_withdrawn_streams(struct frontend *frontend)
{
    for (struct http_conn *each = TAILQ_FIRST(&frontend->http_conns), *next; each; each = next) {
        next = TAILQ_NEXT(each, in_frontend);
        if (has_lost_its_token(each) && !only_awaits_result(&each->now))
            http_conn_cut(each, ERROR_UNAUTHORIZED, TOKEN_WITHDRAWN);
    }
}

void routes_serve(struct http_conn *http_conn)
{
    /* A reload may have come while the body did. */
    if (has_lost_its_token(http_conn))
        reply_refusal(http_conn, ERROR_UNAUTHORIZED, TOKEN_WITHDRAWN);
    else if (!http_conn->now.api->defers || !http_conn->now.api->defers(http_conn))
        http_conn->now.route->serve(http_conn);
}

void routes_release(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    if (now->status)
        counter_add(now->tenant ? now->tenant->statuses : http_conn->frontend->statuses,
                    arena_printf(&now->arena, "%d", now->status), 1);
    if (!now->tenant)
        return;
    now->tenant->http_conns--;
    http_conn->frontend->tenant_http_conn_count--;
    now->tenant->held_bytes -= now->reserved;
    if (now->holds_copy)
        fetch_release_copy(now->tenant);
}
