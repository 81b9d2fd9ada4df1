/* Looking names up as the host does: its /etc/hosts, then its name servers and search domains. */
#pragma once

#include <sys/queue.h>

#include "programs/proxy/net/caps.h"
#include "programs/proxy/net/peer.h"

struct dns_resolver {
    struct event_base *base;
    struct ares_channeldata *channel;
    struct event *timer;
    SLIST_HEAD(, resolver_socket) sockets;
    struct buffer hosts;   /* the text of /etc/hosts */
    struct buffer servers; /* the addresses in /etc/resolv.conf, each followed by a comma */
    size_t lookups_under_way;
};

struct dns_lookup {
    bool is_done;
    bool is_over_cap;      /* it was never made */
    struct address *found; /* all of them, the preferred first */
    size_t found_count;
    char full_name[HOST_SIZE]; /* with the search domain under which it was found; or empty */
    const char *failure;       /* static text: why none was found */
    struct dns_resolver *resolver;
    const struct waker *waker;
    bool is_abandoned;
};

/* Reads the host's files, so it comes before confinement. */
int resolver_open(struct dns_resolver *resolver, struct event_base *base, struct error *err);
/* These two take a later version of a file. One that is of no use changes nothing. */
void resolver_read_hosts(struct dns_resolver *resolver, int file);
/* The search domains stay, so that a rule's short name keeps its meaning. */
int resolver_read_name_servers(struct dns_resolver *resolver, int file);
/* `host` may be an address. The waker is called only if the look-up is not done on return. */
struct dns_lookup *lookup_start(struct dns_resolver *resolver, const char *host,
                                const struct waker *waker);
/* Done or not. Takes NULL. */
void lookup_release(struct dns_lookup *lookup);
