/* Serialises each message afresh, so that the next hop parses it exactly as the proxy did. */
#pragma once

#include "programs/proxy/judge.h"

struct forwarding {
    const struct endpoint *to;
    const char
        *upstream_proxy_authorization; /* not NULL: write the whole URL, for an upstream proxy */
    const struct outgoing_fields *fields;
    bool is_upgrade, keeps_alive;
};

/* "NAME: VALUE" and CRLF. */
void http_append_field(struct queue *out, struct slice name, struct slice value);
void http_forward_request(const struct http_head *request, const struct request_target *target,
                          const struct forwarding *how, struct queue *out);
void http_forward_response(const struct http_head *response, bool keeps_alive, bool client_is_old,
                           struct queue *out);
void http_forward_content(struct slice content, bool is_chunked, struct queue *out);
