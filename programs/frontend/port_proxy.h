/*
 * A reverse proxy to a server in a cell.
 *
 * Each request gets a connection of its own from the cell's supervisor. Only that request is
 * written to it, and only one reply is read from it. So whatever the server does, it can neither
 * see the client's next request nor answer it.
 */
#pragma once

#include "programs/frontend/cell_call.h"
#include "programs/frontend/port_head.h"

/* For a route that has `streams_body`. `target` must last as long as the client's exchange. */
void port_proxy_start(struct http_conn *client, struct cell_handle *cell,
                      const struct http_head *request, struct port_target target);
