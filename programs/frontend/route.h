/* A row in a table of routes. routes.c has the native API's table, and e2b/routes.c has E2B's. */
#pragma once

#include "programs/frontend/frontend.h"

enum audience {
    TENANTS,
    MONITORS, /* tenants, and whoever has the token for the metrics */
    ANYONE,
    SANDBOX_CLIENTS /* whoever has a secret of one E2B sandbox */
};

/* In a pattern, ":" stands for a name, "@" for a command's id, and "*" for a path. */
struct route {
    const char *method, *pattern;
    route_handler *serve;
    const char *parameters[8];
    bool takes_body;
    enum audience audience;
    bool streams_body;     /* of any size; see body_pipe.h */
    bool is_proxied;       /* it takes any method, and its path and query are for another server */
    bool queues_transfers; /* past MAX_TRANSFERS, its calls wait and are not refused */
    /*
     * For SANDBOX_CLIENTS; may be NULL. A request with no access token is tried against the token
     * of each running sandbox. `now.parameters` is set. It must not reply.
     */
    bool (*is_signed_with)(const struct http_conn *http_conn, const char *access_token);
};

struct api {
    const struct route *routes;
    size_t route_count;
    const char *token_hint; /* for a client that sent no tenant's token */
    /* Whether the request is for this API. It may then replace `now.token`. */
    bool (*claims)(struct http_conn *http_conn, struct slice path);
    /* For SANDBOX_CLIENTS. Sets `now.name`, or else replies and returns NULL. */
    struct tenant *(*find_tenant)(struct http_conn *http_conn);
    /* May be NULL. Returns true if it has replied, or will have the request served later. */
    bool (*defers)(struct http_conn *http_conn);
    /* `status` is what the native API would give. */
    void (*reply_with_error)(struct http_conn *http_conn, int status, const json_t *error);
};

extern const struct api e2b_api, e2b_ports_api;

bool route_has_path(const struct route *route, struct slice path);
