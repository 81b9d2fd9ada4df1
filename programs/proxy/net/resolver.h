/* Looking names up on the host's behalf: its /etc/hosts, then its name servers. */
#pragma once

#include "programs/proxy/net/caps.h"
#include "programs/proxy/net/peer.h"

struct dns_resolver {
    struct evdns_base *dns;
    size_t lookups_under_way;
};

struct address_list {
    struct address items[MAX_ADDRESSES];
    size_t count;
};

struct dns_lookup {
    bool is_done;
    bool is_over_cap;          /* it was never made */
    struct address_list found; /* empty if it failed */
    struct dns_resolver *resolver;
    const struct waker *waker;
    bool is_abandoned;
};

/* Reads the host's files, so it comes before confinement. */
int resolver_open(struct dns_resolver *resolver, struct event_base *base, struct error *err);
/* `host` may be an address. The waker is called only if the look-up is not done on return. */
struct dns_lookup *lookup_start(struct dns_resolver *resolver, const char *host,
                                const struct waker *waker);
/* Done or not. Takes NULL. */
void lookup_release(struct dns_lookup *lookup);
