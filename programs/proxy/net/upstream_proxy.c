#include "programs/proxy/net/upstream_proxy.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "programs/proxy/net/caps.h"

/* The first of the variables that is set and not empty. */
static const char *first_set(const char *const *variables)
{
    for (; *variables; variables++) {
        const char *value = getenv(*variables);
        if (value && *value)
            return *variables;
    }
    return NULL;
}

static const char *authorization_line(struct arena *arena, struct slice user_info)
{
    bool has_password = slice_contains(user_info, ":");
    char *plain =
        arena_printf(arena, "%.*s%s", (int)user_info.length, user_info.at, has_password ? "" : ":");
    size_t length = percent_decode(plain, strlen(plain));
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    return arena_printf(arena, "Proxy-Authorization: Basic %s\r\n",
                        sodium_bin2base64(arena_alloc(arena, size), size, (unsigned char *)plain,
                                          length, sodium_base64_VARIANT_ORIGINAL));
}

static struct slice decoded(struct arena *arena, struct slice text)
{
    char *copy = arena_strndup(arena, text.at, text.length);
    return (struct slice){copy, percent_decode(copy, text.length)};
}

static int load_proxy(struct upstream_proxy *proxy, const char *variable, struct arena *arena,
                      struct error *err)
{
    const char *value = variable ? getenv(variable) : NULL;
    if (!value)
        return 0;
    struct slice url = slice_trim(slice_of(value));
    proxy->takes_addresses = slice_skip(&url, "socks5://");
    proxy->is_socks =
        proxy->takes_addresses || slice_skip(&url, "socks5h://") || slice_skip(&url, "socks://");
    if (!proxy->is_socks && !slice_skip(&url, "http://") && slice_contains(url, "://"))
        return error_set(err,
                         "%s names a kind of proxy that cannot be used; only http://, socks5:// "
                         "and socks5h:// can",
                         variable);
    const char *at_sign = memrchr(url.at, '@', url.length);
    proxy->authorization = "";
    if (at_sign) {
        struct slice user_info = {url.at, (size_t)(at_sign - url.at)};
        url = slice_from(url, user_info.length + 1);
        proxy->authorization = authorization_line(arena, user_info);
        proxy->user = decoded(arena, slice_split(&user_info, ':'));
        proxy->password = decoded(arena, user_info);
    }
    if (proxy->is_socks && (proxy->user.length > UINT8_MAX || proxy->password.length > UINT8_MAX))
        return error_set(err, "%s has a user or password of more than 255 bytes, SOCKS's limit",
                         variable);
    if (!endpoint_parse(slice_split(&url, '/'), proxy->is_socks ? 1080 : 80, &proxy->endpoint))
        return error_set(err, "%s is not of the form scheme://[user:password@]host[:port]",
                         variable);
    return 0;
}

int upstream_proxy_load(struct upstream_proxies *upstream_proxies, struct arena *arena,
                        struct error *err)
{
    static const char *const for_tunnels[] = {"https_proxy", "HTTPS_PROXY", "all_proxy",
                                              "ALL_PROXY", NULL};
    static const char *const for_http[] = {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY",
                                           NULL};
    static const char *const exceptions[] = {"no_proxy", "NO_PROXY", NULL};
    const char *variable = first_set(exceptions);
    upstream_proxies->exceptions = variable ? getenv(variable) : "";
    if (load_proxy(&upstream_proxies->for_tunnels, first_set(for_tunnels), arena, err) < 0)
        return -1;
    return load_proxy(&upstream_proxies->for_http, first_set(for_http), arena, err);
}

static bool range_covers(struct slice entry, const struct address *address)
{
    AUTO_BUFFER struct buffer text = {0};
    struct address_range range;
    buffer_append(&text, entry.at, entry.length);
    return address_range_parse(buffer_text(&text), &range) && address_range_holds(&range, address);
}

static bool exception_covers(struct slice entry, const struct endpoint *to)
{
    struct address address;
    bool is_address = address_parse(to->host, &address);
    if (slice_equals(entry, "*") || (is_address && range_covers(entry, &address)))
        return true;
    slice_skip(&entry, "*");
    slice_skip(&entry, ".");
    struct endpoint named;
    if (!endpoint_parse(entry, to->port, &named) || named.port != to->port)
        return false;
    size_t length = strlen(to->host), suffix = strlen(named.host);
    return length >= suffix && text_equal(to->host + length - suffix, named.host) &&
           (length == suffix || (!is_address && to->host[length - suffix - 1] == '.'));
}

static bool list_covers(const char *list, const struct endpoint *to)
{
    for (struct slice rest = slice_of(list); rest.length;) {
        struct slice entry = {rest.at, slice_span_until(rest, ", \t")};
        if (entry.length && exception_covers(entry, to))
            return true;
        rest = slice_from(rest, entry.length ? entry.length : 1);
    }
    return false;
}

const struct upstream_proxy *upstream_proxy_for(const struct upstream_proxies *upstream_proxies,
                                                const struct endpoint *to, bool is_plain_http)
{
    const struct upstream_proxy *proxy =
        is_plain_http ? &upstream_proxies->for_http : &upstream_proxies->for_tunnels;
    if (!proxy->endpoint.port || list_covers("localhost,127.0.0.0/8,::1", to) ||
        list_covers(upstream_proxies->exceptions, to))
        return NULL;
    return proxy;
}

void upstream_proxy_note_unresolved(struct upstream_proxies *upstream_proxies, const char *host)
{
    if (upstream_proxy_knows_unresolved(upstream_proxies, host))
        return;
    struct unresolved_name *entry =
        &upstream_proxies->unresolved[upstream_proxies->next_unresolved++ %
                                      COUNT_OF(upstream_proxies->unresolved)];
    memcpy(entry->host, host, strlen(host) + 1);
    entry->until_ms = clock_now_ms() + UNRESOLVED_MEMORY_MS;
}

bool upstream_proxy_knows_unresolved(const struct upstream_proxies *upstream_proxies,
                                     const char *host)
{
    for (size_t i = 0; i < COUNT_OF(upstream_proxies->unresolved); i++)
        if (text_equal(upstream_proxies->unresolved[i].host, host) &&
            clock_now_ms() < upstream_proxies->unresolved[i].until_ms)
            return true;
    return false;
}
