/* All that one task's proxy knows. It lasts as long as the process. */
#pragma once

#include <sys/queue.h>

#include "programs/proxy/credentials/credential.h"
#include "programs/proxy/credentials/tls.h"
#include "programs/proxy/name_server.h"
#include "programs/proxy/net/resolver.h"
#include "programs/proxy/net/upstream_proxy.h"
#include "programs/proxy/tape_io.h"

struct proxy {
    struct arena arena;
    struct event_base *base;
    network_rule_list rules;
    LIST(network_rule_list) ceilings; /* for what only a look-up can show */
    struct evidence evidence;
    struct names names;
    struct name_server name_server;
    struct dns_resolver resolver;
    struct upstream_proxies upstream_proxies;
    struct credential_set credential_set;
    struct tls tls;
    struct tape_io tape_io;
    bool has_loopback; /* the task has one of its own, and this is its channel */
    int loopback;
    TAILQ_HEAD(, connection) connections;
    size_t connection_count, max_connections;
    size_t stream_count, wide_window_count; /* of HTTP/2 */
};

/* Reads the supervisor's set-up and the host's files, and adds any trust stores to `ready`. */
int proxy_set_up(struct proxy *proxy, json_t *ready, struct error *err);
/* Reads a refreshed secret of this length from the control socket. */
int proxy_replace_secret(struct proxy *proxy, size_t credential, size_t length, struct error *err);
/* Gives up, for good, all but the network. Sets `max_connections`. */
int proxy_confine(struct proxy *proxy, struct error *err);
/* Serves each egress listener that arrives, once the event loop runs. */
int proxy_await_egress_listeners(struct proxy *proxy, struct error *err);
