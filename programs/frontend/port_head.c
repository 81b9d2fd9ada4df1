#include "programs/frontend/port_head.h"

#include <inttypes.h>
#include <string.h>

/* Without allow-same-origin, a page has an origin of its own, and none of the API's storage. */
#define PAGE_SANDBOX "sandbox allow-scripts allow-forms allow-modals allow-popups allow-downloads"
#define OWN_PREFIX "sealcell-"

enum {
    MIN_SOUGHT_TOKEN_LENGTH = 16 /* a shorter one could be part of any field by chance */
};

/* In these lists, a name that ends in a hyphen stands for all that start with it. */
static const char *const framing_fields[] = {"content-length", "transfer-encoding", "te", "trailer",
                                             NULL};

static const char *const withheld_request_fields[] = {
    "host", "expect", "proxy", "forwarded", "x-forwarded-", "x-real-ip", OWN_PREFIX, NULL};

static const char *const withheld_reply_fields[] = {
    "location", "content-location", /* which are added anew */
    /* Other ways to redirect a client, or a proxy in front of the service. */
    "refresh", "uri", "x-accel-", "x-sendfile", "x-lighttpd-", "x-reproxy-", "proxy-",
    /* These would hold for the API's whole origin. */
    "alt-svc", "strict-transport-security", "public-key-pins", "expect-ct", "clear-site-data",
    "service-worker-allowed", "nel", "report-to", "accept-ch", "set-login", "set-cookie2",
    /* Two tenants may have cells with one id, so a cache must not keep a reply by its URL. */
    "cache-control", "cdn-cache-control", "cloudflare-cdn-cache-control", "surrogate-control",
    "expires", OWN_PREFIX, NULL};

static bool is_listed(struct slice name, const char *const *list)
{
    for (; *list; list++) {
        size_t length = strlen(*list);
        bool is_prefix = (*list)[length - 1] == '-' && name.length > length;
        if (http_name_reads_as((struct slice){name.at, is_prefix ? length : name.length}, *list))
            return true;
    }
    return false;
}

static bool is_passed_on(const struct http_head *head, struct slice name,
                         const char *const *withheld)
{
    return !is_listed(name, framing_fields) && !is_listed(name, withheld) &&
           !http_is_for_one_hop(head, name, false);
}

static void append_field(struct slice name, struct slice value, struct buffer *out)
{
    buffer_printf(out, "%.*s: %.*s\r\n", (int)name.length, name.at, (int)value.length, value.at);
}

static bool holds(struct slice text, struct slice token)
{
    return memmem(text.at, text.length, token.at, token.length);
}

bool port_head_holds_secret(struct slice text, const struct port_target *target)
{
    LIST_EACH (secret, target->withheld_secrets)
        if (holds(text, slice_of(*secret)))
            return true;
    return false;
}

int port_head_check_request(const struct http_head *request, const struct port_target *target,
                            struct error *err)
{
    /* A proxy in front of the service would take a 200 for the start of a tunnel. */
    if (slice_is(request->method, "CONNECT"))
        return error_coded(err, ERROR_INVALID_REQUEST, "a port takes any method but CONNECT");
    const struct slice *authorization = http_field(request, "authorization");
    struct slice token = authorization ? *authorization : slice_of("");
    if (!target->base || !slice_skip(&token, "bearer ") ||
        (token = slice_trim(token)).length < MIN_SOUGHT_TOKEN_LENGTH)
        return 0;
    bool is_repeated = holds(request->target, token);
    for (size_t i = 0; i < request->field_count; i++)
        is_repeated |= !slice_is(request->fields[i].name, "authorization") &&
                       holds(request->fields[i].value, token);
    if (is_repeated)
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "the request has the token in its URL or in another field, which the "
                           "task would get; send it only as Authorization");
    return 0;
}

/* Servers refuse a WebSocket or a form whose Origin is not their Host, and we change the Host. */
static bool is_the_apis_origin(const struct http_head *request, struct slice origin)
{
    const struct slice *host = http_field(request, "host");
    return host && (slice_skip(&origin, "http://") || slice_skip(&origin, "https://")) &&
           slice_same(origin, *host);
}

/* On the API's origin, Authorization is for the API. */
static bool is_for_the_service(const struct http_field *field, const struct port_target *target)
{
    if (target->base)
        return http_name_reads_as(field->name, "authorization");
    return is_listed(field->name, (const char *const[]){"e2b-", NULL}) ||
           port_head_holds_secret(field->value, target);
}

void port_head_append_request(const struct http_head *request, const struct port_target *target,
                              bool is_websocket, struct buffer *out)
{
    struct slice rest = target->rest;
    slice_skip(&rest, "/");
    buffer_printf(out, "%.*s /%.*s HTTP/1.1\r\nHost: localhost:%u\r\n", (int)request->method.length,
                  request->method.at, (int)rest.length, rest.at, target->port);
    if (target->base)
        buffer_printf(out, "X-Forwarded-Prefix: %s%u\r\n", target->base, target->port);
    for (size_t i = 0; i < request->field_count; i++) {
        const struct http_field *field = &request->fields[i];
        if (slice_is(field->name, OWN_PREFIX "port-authorization"))
            append_field(slice_of("Authorization"), field->value, out);
        else if (slice_is(field->name, "origin") && is_the_apis_origin(request, field->value))
            buffer_printf(out, "Origin: http://localhost:%u\r\n", target->port);
        else if (is_passed_on(request, field->name, withheld_request_fields) &&
                 !is_for_the_service(field, target))
            append_field(field->name, field->value, out);
    }
    if (request->is_chunked)
        buffer_puts(out, "Transfer-Encoding: chunked\r\n");
    else if (request->has_length)
        buffer_printf(out, "Content-Length: %" PRIu64 "\r\n", request->content_length);
    buffer_puts(out, is_websocket ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                                  : "Connection: close\r\n\r\n");
}

/* Only the first such field counts, since each can grow to the size of the request's target. */
static void append_location(const struct http_head *reply, const char *name,
                            const struct port_target *target, struct buffer *out)
{
    AUTO_BUFFER struct buffer path = {0};
    const struct slice *url = http_field(reply, name);
    if (url && port_location_append(*url, target, &path))
        buffer_printf(out, "%s: %s\r\n", name, path.data);
    else if (url)
        buffer_printf(out, "%s%s: %.*s\r\n",
                      target->may_redirect_outside ? "" : "Sealcell-Outside-", name,
                      (int)url->length, url->at);
}

/* A client sends the cookie back only to this port, and it cannot replace one of the origin's. */
static void append_cookie(struct slice cookie, const struct port_target *target, struct buffer *out)
{
    const struct slice pair = slice_split(&cookie, ';');
    struct slice path = slice_of("");
    buffer_printf(out, "Set-Cookie: %.*s", (int)pair.length, pair.at);
    while (cookie.length > 0) {
        const struct slice attribute = slice_trim(slice_split(&cookie, ';'));
        struct slice value = attribute, name = slice_trim(slice_split(&value, '='));
        if (slice_is(name, "path"))
            path = slice_trim(value);
        else if (attribute.length > 0 && !slice_is(name, "domain"))
            buffer_printf(out, "; %.*s", (int)attribute.length, attribute.at);
    }
    if (!target->base) {
        buffer_printf(out, "%s%.*s\r\n", path.length ? "; Path=" : "", (int)path.length, path.at);
        return;
    }
    buffer_puts(out, "; Path=");
    if (path.length < 2 || path.at[0] != '/' || !port_location_append(path, target, out))
        buffer_printf(out, "%s%u", target->base, target->port);
    buffer_puts(out, "\r\n");
}

void port_head_append_reply(const struct http_head *reply, const struct port_target *target,
                            struct buffer *out)
{
    struct slice phrase = reply->first_line;
    slice_split(&phrase, ' ');
    slice_split(&phrase, ' ');
    buffer_printf(out, "HTTP/1.1 %d %.*s\r\nSealcell-Port: %u\r\nCache-Control: no-store\r\n",
                  reply->status, (int)phrase.length, phrase.at, target->port);
    if (target->base)
        buffer_puts(out, "Content-Security-Policy: " PAGE_SANDBOX "\r\n");
    else /* The host name may be a secret, which a browser would send with each outside link. */
        buffer_puts(out, "Referrer-Policy: same-origin\r\n");
    append_location(reply, "Location", target, out);
    append_location(reply, "Content-Location", target, out);
    for (size_t i = 0; i < reply->field_count; i++) {
        const struct http_field *field = &reply->fields[i];
        if (slice_is(field->name, "set-cookie"))
            append_cookie(field->value, target, out);
        /* nginx holds server-sent events back without this one. */
        else if (slice_is(field->name, "x-accel-buffering") ||
                 is_passed_on(reply, field->name, withheld_reply_fields))
            append_field(field->name, field->value, out);
    }
}
