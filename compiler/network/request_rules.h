/*
 * Judging an HTTP request by a policy's network rules. Nothing here opens a socket.
 *
 * Rules add up: a request may go to an address if no denial covers it, and one rule allows both the
 * request and the address.
 */
#pragma once

#include "compiler/network/endpoint.h"

/* In a rule and in the facts, the method of a GET that opens a WebSocket. */
#define WEBSOCKET_METHOD "WEBSOCKET"
/* The method on the request's line, which is the one that a credential's scope names. */
struct slice request_method_as_sent(struct slice method);

/* What the rules look at in a request. */
struct request_facts {
    const struct endpoint *to;
    struct slice method, path, query; /* as the client sent them */
    bool is_plain_http, is_upgrade, has_body;
    bool has_override_field; /* a header that could change its method or path */
    bool is_unresolved;      /* only an upstream proxy can place its host, so "*" does not apply */
};

/*
 * Whether a method rule decides what may be sent there. The proxy must then read every request, and
 * pass on nothing else.
 */
bool network_judges_requests(const network_rule_list *rules, const struct endpoint *to);
/*
 * Whether a policy's "*" covers it, and no rule that names it. A method rule counts only if it
 * decides what may be sent there.
 */
bool network_allows_only_as_any(const network_rule_list *rules, const char *host, uint16_t port);
/* Why no method rule can match the request, as static text; or NULL. */
const char *request_fault(const struct request_facts *request);
/* The rule that lets the request go to that address, or NULL. A NULL address stands for any. */
const struct network_rule *network_rule_for_request(const network_rule_list *rules,
                                                    const struct request_facts *request,
                                                    const struct address *address);
/* Appends the narrowest line that would allow it. False, appending nothing, where no line could. */
bool network_append_request_line(struct buffer *out, const network_rule_list *rules,
                                 const struct request_facts *request,
                                 const struct address *address);
/* The same for a connection, where `address` is refused. A method rule's host keeps its method. */
bool network_append_connection_line(struct buffer *out, const network_rule_list *rules,
                                    const struct endpoint *to, const struct address *address);
/* The same for all TCP to a host that has only method rules. */
bool network_append_tunnel_line(struct buffer *out, const network_rule_list *rules,
                                const struct endpoint *to);
