/*
 * The heads that pass between a client and a server in a cell. That server is hostile, and its
 * replies come from the API's own origin, to a client that sends its token there.
 *
 * Each head is written anew from its parsed fields, and framing is never copied, so that the next
 * hop cannot read a message differently than we did.
 */
#pragma once

#include "base/memory.h"
#include "runtime/http/head.h"

struct port_target {
    /* The path that comes before a port's number: "/v1/cells/ID/ports/". It is NULL where the port
     * has a host name, and so an origin, of its own. */
    const char *base;
    uint16_t port;
    struct slice rest; /* of the request's target, after the number; it is not decoded */
    /* The rest is for a host name of its own. */
    string_list withheld_secrets; /* a field that holds one is dropped */
    bool may_redirect_outside;    /* the client sends no token that it could take elsewhere */
};

/* Takes a port's number, in its one spelling, off the start of `rest`. */
bool port_take_number(struct slice *rest, uint16_t *out);

bool port_head_holds_secret(struct slice text, const struct port_target *target);
/* Fails for a request that must not reach the task. */
int port_head_check_request(const struct http_head *request, const struct port_target *target,
                            struct error *err);
void port_head_append_request(const struct http_head *request, const struct port_target *target,
                              bool is_websocket, struct buffer *out);
/* The caller adds the fields for framing and for the connection, and the empty line. */
void port_head_append_reply(const struct http_head *reply, const struct port_target *target,
                            struct buffer *out);

/*
 * Appends the API's path for a URL that the server named. It always lies under one of the cell's
 * ports. Returns false, and appends nothing, if the URL leads elsewhere.
 */
bool port_location_append(struct slice url, const struct port_target *target, struct buffer *out);
