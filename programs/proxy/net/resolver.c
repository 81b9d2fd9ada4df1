#include "programs/proxy/net/resolver.h"

#include <event2/dns.h>
#include <stdlib.h>

int resolver_open(struct dns_resolver *resolver, struct event_base *base, struct error *err)
{
    *resolver = (struct dns_resolver){evdns_base_new(base, 0)};
    if (!resolver->dns)
        return error_set(err, "cannot create a resolver");
    /* Without these files it behaves as the C library does, so their absence is no error. */
    evdns_base_resolv_conf_parse(resolver->dns, DNS_OPTION_NAMESERVERS | DNS_OPTION_MISC,
                                 "/etc/resolv.conf");
    evdns_base_load_hosts(resolver->dns, "/etc/hosts");
    /*
     * libevent probes a silent server with a name of its own; this is its longest delay. No query
     * may wait behind others, or a flood could make a name seem not to resolve.
     */
    if (evdns_base_set_option(resolver->dns, "initial-probe-timeout:", "3600") < 0 ||
        evdns_base_set_option(resolver->dns, "max-inflight:", "4096") < 0 ||
        evdns_base_set_option(resolver->dns, "randomize-case:", "0") < 0)
        return error_set(err, "cannot configure the resolver");
    return 0;
}

static void on_answer(int status, struct evutil_addrinfo *answers, void *argument)
{
    struct dns_lookup *lookup = argument;
    struct address_list *found = &lookup->found;
    for (const struct evutil_addrinfo *answer = answers;
         status == 0 && answer && found->count < MAX_ADDRESSES; answer = answer->ai_next)
        found->count += address_from_socket(answer->ai_addr, &found->items[found->count]);
    if (answers)
        evutil_freeaddrinfo(answers);
    lookup->is_done = true;
    lookup->resolver->lookups_under_way--;
    if (lookup->is_abandoned)
        free(lookup);
    else if (lookup->waker)
        lookup->waker->wake(lookup->waker->owner);
}

struct dns_lookup *lookup_start(struct dns_resolver *resolver, const char *host,
                                const struct waker *waker)
{
    struct dns_lookup *lookup = must_alloc(sizeof *lookup);
    lookup->resolver = resolver;
    lookup->found.count = address_parse(host, &lookup->found.items[0]);
    lookup->is_over_cap = !lookup->found.count && resolver->lookups_under_way >= MAX_LOOKUPS;
    lookup->is_done = lookup->found.count || lookup->is_over_cap;
    if (lookup->is_done)
        return lookup;
    const struct evutil_addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_protocol = IPPROTO_TCP};
    resolver->lookups_under_way++;
    evdns_getaddrinfo(resolver->dns, host, NULL, &hints, on_answer, lookup);
    lookup->waker = waker;
    return lookup;
}

void lookup_release(struct dns_lookup *lookup)
{
    if (lookup && !lookup->is_done)
        lookup->is_abandoned = true;
    else
        free(lookup);
}
