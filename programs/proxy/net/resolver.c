/*
 * c-ares asks the name servers, since it follows resolv.conf and repeats a truncated answer over
 * TCP. It would open /etc/hosts at each look-up, which a confined proxy cannot, so that file is
 * read here. The supervisor passes in later versions of both files.
 */
#include "programs/proxy/net/resolver.h"

#include <ares.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "runtime/egress/proxy_protocol.h"

/* c-ares caches answers since 1.31, unless this option sets no time. The C library does not. */
#ifndef ARES_OPT_QUERY_CACHE
#define ARES_OPT_QUERY_CACHE 0
#endif

enum {
    MAX_FILE_SIZE = 256 * 1024 * 1024,
    /* Both tries end within LOOKUP_TIMEOUT_MS, so a server that ignores AAAA still gives its A. */
    FIRST_TRY_MS = 3000,
    TRIES = 2,
};

struct resolver_socket {
    SLIST_ENTRY(resolver_socket) link;
    struct event *event;
};

static void set_timer(struct dns_resolver *resolver)
{
    struct timeval wait;
    if (ares_timeout(resolver->channel, NULL, &wait))
        evtimer_add(resolver->timer, &wait);
}

static void on_event(evutil_socket_t fd, short what, void *argument)
{
    struct dns_resolver *resolver = argument;
    ares_process_fd(resolver->channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
                    what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    set_timer(resolver);
}

static void forget_socket(struct dns_resolver *resolver, int fd)
{
    struct resolver_socket *watched;
    SLIST_FOREACH(watched, &resolver->sockets, link)
    {
        if (event_get_fd(watched->event) != fd)
            continue;
        SLIST_REMOVE(&resolver->sockets, watched, resolver_socket, link);
        event_free(watched->event);
        free(watched);
        return;
    }
}

/* If a socket cannot be watched, its queries time out. */
static void watch_socket(void *argument, ares_socket_t fd, int reads, int writes)
{
    struct dns_resolver *resolver = argument;
    forget_socket(resolver, fd);
    short what = (short)((reads ? EV_READ : 0) | (writes ? EV_WRITE : 0));
    struct event *event =
        what ? event_new(resolver->base, fd, (short)(what | EV_PERSIST), on_event, resolver) : NULL;
    if (!event)
        return;
    struct resolver_socket *watched = must_alloc(sizeof *watched);
    watched->event = event;
    SLIST_INSERT_HEAD(&resolver->sockets, watched, link);
    event_add(event, NULL);
}

static int read_hosts_file(struct buffer *hosts, struct error *err)
{
    AUTO_FD int fd = open(HOSTS_FILE, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 || errno != ENOENT)
        return fd_read_named(fd, HOSTS_FILE, MAX_FILE_SIZE, hosts, err);
    buffer_puts(hosts, "127.0.0.1 localhost\n::1 localhost\n");
    return 0;
}

/*
 * With `domains`, those replace the search domains of resolv.conf. The servers do not rotate, since
 * c-ares 1.18 keeps its place among them when it is given fewer.
 */
static int open_channel(struct dns_resolver *resolver, char **domains, int domain_count)
{
    char only_name_servers[] = "b";
    struct ares_options options = {
        .flags = ARES_FLAG_NOALIASES,
        .timeout = FIRST_TRY_MS,
        .tries = TRIES,
        .lookups = only_name_servers,
        .domains = domains,
        .ndomains = domain_count,
        .sock_state_cb = watch_socket,
        .sock_state_cb_data = resolver,
    };
    return ares_init_options(&resolver->channel, &options,
                             ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
                                 ARES_OPT_LOOKUPS | ARES_OPT_SOCK_STATE_CB | ARES_OPT_QUERY_CACHE |
                                 ARES_OPT_NOROTATE | (domains ? ARES_OPT_DOMAINS : 0));
}

/* systemd-resolved writes `search .` for no domain. c-ares 1.18 makes a malformed name of it. */
static int drop_root_domain(struct dns_resolver *resolver)
{
    struct ares_options read = {0};
    int mask, kept = 0, status = ares_save_options(resolver->channel, &read, &mask);
    for (int i = 0; status == ARES_SUCCESS && i < read.ndomains; i++) {
        char *domain = read.domains[i];
        if (text_equal(domain, "."))
            continue;
        read.domains[i] = read.domains[kept];
        read.domains[kept++] = domain;
    }
    if (status == ARES_SUCCESS && kept < read.ndomains) {
        ares_destroy(resolver->channel);
        status = open_channel(resolver, read.domains, kept);
    }
    ares_destroy_options(&read);
    return status;
}

static struct slice take_word(struct slice *line)
{
    *line = slice_trim(*line);
    struct slice word = {line->at, slice_span_until(*line, " \t")};
    *line = slice_from(*line, word.length);
    return word;
}

static struct slice take_line(struct slice *text)
{
    struct slice line = slice_split(text, '\n');
    line.length = slice_span_until(line, "#\r");
    return line;
}

static bool read_address(struct slice word, struct address *out)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_append(&text, word.at, word.length);
    return address_parse(buffer_text(&text), out);
}

static struct buffer list_servers(int file)
{
    AUTO_BUFFER struct buffer text = {0};
    struct buffer servers = {0};
    if (fd_read_all(file, MAX_FILE_SIZE, &text) < 0)
        return servers;
    for (struct slice rest = {text.data, text.length}; rest.length;) {
        struct slice line = take_line(&rest);
        const struct slice keyword = take_word(&line), number = take_word(&line);
        if (slice_is(keyword, "nameserver") && read_address(number, &(struct address){0}))
            buffer_printf(&servers, "%.*s,", (int)number.length, number.at);
    }
    return servers;
}

void resolver_read_hosts(struct dns_resolver *resolver, int file)
{
    struct buffer hosts = {0};
    bool is_read = fd_read_all(file, MAX_FILE_SIZE, &hosts) == 0;
    buffer_free(is_read ? &resolver->hosts : &hosts);
    if (is_read)
        resolver->hosts = hosts;
}

/* A new channel is no way to do this: c-ares 1.18 seeds its query ids from /dev/urandom. */
int resolver_read_name_servers(struct dns_resolver *resolver, int file)
{
    AUTO_BUFFER struct buffer servers = list_servers(file);
    if (servers.length == 0 || text_equal(servers.data, buffer_text(&resolver->servers)))
        return 0;
    buffer_set_length(&resolver->servers, 0);
    buffer_puts(&resolver->servers, servers.data);
    /* It takes new servers only while idle, and a woken connection may begin another look-up. */
    do
        ares_cancel(resolver->channel);
    while (resolver->lookups_under_way > 0);
    return ares_set_servers_csv(resolver->channel, servers.data) == ARES_SUCCESS ? 0 : -1;
}

int resolver_open(struct dns_resolver *resolver, struct event_base *base, struct error *err)
{
    *resolver = (struct dns_resolver){base, .timer = evtimer_new(base, on_event, resolver)};
    AUTO_FD int servers = open(NAME_SERVERS_FILE, O_RDONLY | O_CLOEXEC);
    resolver->servers = list_servers(servers);
    int status = resolver->timer ? open_channel(resolver, NULL, 0) : ARES_ENOMEM;
    if (status == ARES_SUCCESS)
        status = drop_root_domain(resolver);
    if (status != ARES_SUCCESS)
        return error_set(err, "cannot create a resolver from /etc/resolv.conf: %s",
                         ares_strerror(status));
    return read_hosts_file(&resolver->hosts, err);
}

static void add_found(struct dns_lookup *lookup, const struct address *address)
{
    lookup->found = must_resize(lookup->found, lookup->found_count + 1, sizeof *address);
    lookup->found[lookup->found_count++] = *address;
}

static bool lists_name(struct slice names, const char *host)
{
    while (names.length)
        if (slice_is(take_word(&names), host))
            return true;
    return false;
}

static void find_in_hosts_file(struct dns_lookup *lookup, const char *host)
{
    const struct buffer *hosts = &lookup->resolver->hosts;
    for (struct slice rest = {hosts->data, hosts->length}; rest.length;) {
        struct slice line = take_line(&rest);
        const struct slice number = take_word(&line);
        struct address address;
        if (lists_name(line, host) && read_address(number, &address))
            add_found(lookup, &address);
    }
}

static const char *describe_failure(int status)
{
    switch (status) {
    case ARES_ENOTFOUND:
        return "the host's name server knows no such name";
    case ARES_SUCCESS:
    case ARES_ENODATA:
        return "the name has no address";
    case ARES_ETIMEOUT:
        return "the host's name server did not answer";
    case ARES_ECANCELLED:
        return "the host's name servers changed during the look-up";
    case ARES_ECONNREFUSED:
    case ARES_ESERVFAIL:
    case ARES_EREFUSED:
        return "the host's name server is down, or failed the query";
    default:
        return ares_strerror(status);
    }
}

static void take_answer(struct dns_lookup *lookup, const struct ares_addrinfo *answer)
{
    struct address address;
    for (const struct ares_addrinfo_node *node = answer->nodes; node; node = node->ai_next)
        if (address_from_socket(node->ai_addr, &address))
            add_found(lookup, &address);
    const char *asked =
        answer->cnames && answer->cnames->alias ? answer->cnames->alias : answer->name;
    if (asked && !host_normalise(asked, strlen(asked), lookup->full_name))
        lookup->full_name[0] = '\0';
}

static void on_answer(void *argument, int status, int timeouts, struct ares_addrinfo *answer)
{
    (void)timeouts;
    struct dns_lookup *lookup = argument;
    if (answer) {
        take_answer(lookup, answer);
        ares_freeaddrinfo(answer);
    }
    lookup->failure = describe_failure(status);
    lookup->is_done = true;
    lookup->resolver->lookups_under_way--;
    if (lookup->is_abandoned)
        lookup_release(lookup);
    else if (lookup->waker)
        lookup->waker->wake(lookup->waker->owner);
}

struct dns_lookup *lookup_start(struct dns_resolver *resolver, const char *host,
                                const struct waker *waker)
{
    struct dns_lookup *lookup = must_alloc(sizeof *lookup);
    *lookup = (struct dns_lookup){.resolver = resolver, .failure = describe_failure(ARES_ETIMEOUT)};
    struct address literal;
    if (address_parse(host, &literal))
        add_found(lookup, &literal);
    else
        find_in_hosts_file(lookup, host);
    lookup->is_over_cap = !lookup->found_count && resolver->lookups_under_way >= MAX_LOOKUPS;
    lookup->is_done = lookup->found_count || lookup->is_over_cap;
    if (lookup->is_done)
        return lookup;
    const struct ares_addrinfo_hints hints = {.ai_socktype = SOCK_STREAM};
    resolver->lookups_under_way++;
    ares_getaddrinfo(resolver->channel, host, NULL, &hints, on_answer, lookup);
    set_timer(resolver);
    lookup->waker = waker;
    return lookup;
}

void lookup_release(struct dns_lookup *lookup)
{
    if (lookup && !lookup->is_done) {
        lookup->is_abandoned = true;
    } else if (lookup) {
        free(lookup->found);
        free(lookup);
    }
}
