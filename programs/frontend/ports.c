/* /v1/cells/ID/ports/PORT/... */
#include <string.h>

#include "programs/frontend/frontend.h"
#include "programs/frontend/port_proxy.h"

#define BEFORE_PORT "/ports/"

enum {
    /* A WebSocket never ends by itself, and would keep its cell from closing as an idle one does.
     */
    PORT_DRAIN_MS = 2000
};

static int read_port_target(struct http_exchange *now, struct port_target *out, struct error *err)
{
    /* A cell may be named "ports", so the search starts after its name. */
    const char *name = now->target + strlen("/v1/cells/");
    out->base = arena_printf(&now->arena, "/v1/cells/%s" BEFORE_PORT, now->name);
    out->rest = slice_of(strchr(name, '/') + strlen(BEFORE_PORT));
    if (!port_take_number(&out->rest, &out->port))
        return error_coded(err, ERROR_INVALID_REQUEST, "a port is a number from 1 to 65535");
    return 0;
}

void cells_port(struct http_conn *http_conn)
{
    struct http_head request;
    struct port_target target = {0};
    struct error err;
    http_conn_parse_head(http_conn, &request);
    if (read_port_target(&http_conn->now, &target, &err) < 0 ||
        port_head_check_request(&request, &target, &err) < 0) {
        reply_refusal_of(http_conn, &err);
        return;
    }
    if (!frontend_takes_work(http_conn))
        return;
    struct cell_handle *cell = cells_find_open(http_conn);
    if (cell)
        port_proxy_start(http_conn, cell, &request, target);
}

static void cut_ports(int unused, short what, void *context)
{
    (void)unused, (void)what;
    struct frontend *frontend = context;
    for (struct http_conn *each = TAILQ_FIRST(&frontend->http_conns), *next; each; each = next) {
        next = TAILQ_NEXT(each, in_frontend);
        if (each->now.is_proxied && each->now.list)
            http_conn_cut(each, ERROR_DRAINING, "the service is stopping");
    }
}

void ports_drain(struct frontend *frontend)
{
    const struct timeval delay = as_timeval(PORT_DRAIN_MS);
    event_base_once(frontend->base, -1, EV_TIMEOUT, cut_ports, frontend, &delay);
}
