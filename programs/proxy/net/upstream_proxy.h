/* The proxies that the host itself must go through, as its environment names them. */
#pragma once

#include "compiler/network/endpoint.h"

struct upstream_proxy {
    struct endpoint endpoint;  /* its port is 0 where there is none */
    const char *authorization; /* for HTTP: a whole header line, or "" */
    bool is_socks;
    bool takes_addresses;        /* socks5://, for which the host resolves names */
    struct slice user, password; /* for SOCKS: at most 255 bytes each */
};

struct upstream_proxies {
    struct upstream_proxy for_tunnels, for_http;
    const char *exceptions; /* NO_PROXY */
    struct unresolved_name {
        char host[HOST_SIZE];
        uint64_t until_ms;
    } unresolved[64];
    size_t next_unresolved;
};

int upstream_proxy_load(struct upstream_proxies *upstream_proxies, struct arena *arena,
                        struct error *err);
/* NULL to connect directly, as always for this host's loopback, which is not the proxy's. */
const struct upstream_proxy *upstream_proxy_for(const struct upstream_proxies *upstream_proxies,
                                                const struct endpoint *to, bool is_plain_http);
/* Behind such a proxy, outside names often do not resolve, and finding that out is slow. */
void upstream_proxy_note_unresolved(struct upstream_proxies *upstream_proxies, const char *host);
bool upstream_proxy_knows_unresolved(const struct upstream_proxies *upstream_proxies,
                                     const char *host);
