/*
 * A sandbox's ports, by the host name PORT-ID.DOMAIN.
 *
 * An id is no secret: it is in logs and receipts. So the domain of a sandbox with public ports
 * starts with a label that only its tenant is told, and any other sandbox needs its traffic token.
 *
 * Each port is its own origin. So unlike a native port, its pages get no `sandbox` policy, its
 * cookies keep their Path, and its server gets Authorization. The server may redirect to other
 * hosts, unless the request carried a sandbox token. A request with a tenant's token is refused,
 * and fields that hold a sandbox token are dropped.
 */
#include <string.h>

#include "base/text.h"
#include "programs/frontend/e2b/sandboxes.h"
#include "programs/frontend/port_proxy.h"

#define TRAFFIC_FIELD "e2b-traffic-access-token"
#define ID_PREFIX "c-"

enum {
    ENVD_PORT = 49983,
    ID_DIGITS = 16
};

struct port_host {
    uint16_t port;
    struct slice id, label;
};

/* Only ids of our own making count, so that a service named 8080-app.example.org is not taken. */
static bool read_host(struct http_conn *http_conn, struct port_host *out)
{
    const char *host = http_conn_field(http_conn, "host");
    struct slice rest = slice_of(host ? host : "");
    struct slice first = slice_split(&rest, '.'), port = slice_split(&first, '-');
    out->id = first;
    out->label = slice_split(&rest, '.');
    return port_take_number(&port, &out->port) && port.length == 0 &&
           slice_skip(&first, ID_PREFIX) && first.length == ID_DIGITS &&
           strspn(first.at, "0123456789abcdef") == ID_DIGITS;
}

static bool claims(struct http_conn *http_conn, struct slice path)
{
    struct port_host host;
    (void)path;
    return read_host(http_conn, &host) && host.port != ENVD_PORT;
}

/* The sandbox's own server may want these fields, so they are passed on unless they are ours. */
static bool carries_tenants_token(struct http_conn *http_conn)
{
    const struct frontend *frontend = http_conn->frontend;
    const char *bearer = http_conn->now.token, *key = http_conn_field(http_conn, "x-api-key");
    return (bearer && routes_know_token(frontend, e2b_token_in_key(frontend, bearer))) ||
           (key && routes_know_token(frontend, e2b_token_in_key(frontend, key)));
}

static struct tenant *find_tenant(struct http_conn *http_conn)
{
    struct arena *arena = &http_conn->now.arena;
    const char *token = http_conn_field(http_conn, TRAFFIC_FIELD);
    struct port_host host;
    read_host(http_conn, &host);
    if (carries_tenants_token(http_conn)) {
        reply_refusal(http_conn, ERROR_INVALID_REQUEST,
                      "the request has a tenant's token, which the sandbox would get");
        return NULL;
    }
    const char *id = arena_strndup(arena, host.id.at, host.id.length);
    struct tenant *tenant =
        token ? e2b_find_holder(http_conn, id, E2B_TRAFFIC_TOKEN, token)
              : e2b_find_holder(http_conn, id, E2B_HOST_LABEL,
                                arena_strndup(arena, host.label.at, host.label.length));
    if (!tenant)
        reply_refusal(http_conn, ERROR_UNAUTHORIZED,
                      "use the host name that the SDK gives, and for a sandbox with no public "
                      "traffic send its token as " TRAFFIC_FIELD);
    return tenant;
}

static void serve_port(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    struct cell_handle *cell = cells_find(http_conn);
    AUTO_JSON *description = cells_describe(cell);
    bool has_token = http_conn_field(http_conn, TRAFFIC_FIELD);
    struct http_head request;
    struct port_host host;
    struct error err;
    http_conn_parse_head(http_conn, &request);
    read_host(http_conn, &host);
    struct port_target target = {.port = host.port,
                                 .rest = slice_of(now->target),
                                 .withheld_secrets = e2b_list_tokens(http_conn)};
    target.may_redirect_outside = !port_head_holds_secret(now->head, &target);
    if (!has_token && !json_is_true(json_object_get(description, "public_ports")))
        reply_refusal(http_conn, ERROR_UNAUTHORIZED, "the sandbox's ports are no longer public");
    else if (*now->target != '/' || port_head_holds_secret(target.rest, &target))
        reply_refusal(http_conn, ERROR_INVALID_REQUEST,
                      "the target must be a path, and must not hold a token of the sandbox's");
    else if (port_head_check_request(&request, &target, &err) < 0)
        reply_refusal_of(http_conn, &err);
    else if (frontend_takes_work(http_conn))
        port_proxy_start(http_conn, cell, &request, target);
}

static const struct route any_request = {
    "ANY", "*", serve_port, .audience = SANDBOX_CLIENTS, .streams_body = true, .is_proxied = true};

const struct api e2b_ports_api = {
    .routes = &any_request,
    .route_count = 1,
    .token_hint = "a request to a port must have a path",
    .claims = claims,
    .find_tenant = find_tenant,
    .defers = e2b_wake,
    .reply_with_error = e2b_reply_with_error,
};
