#include "programs/proxy/net/upstream_handshake.h"

#include <string.h>

#include "runtime/http/head.h"

#define WANTS_LOGIN "it wants a valid user and password"
#define NOT_SOCKS "its answer is not SOCKS5"

enum {
    SOCKS_VERSION = 5,
    SOCKS_LOGIN_VERSION = 1,
    SOCKS_METHOD_NONE = 0,
    SOCKS_METHOD_LOGIN = 2,
    SOCKS_CONNECT = 1,
    SOCKS_IPV4 = 1,
    SOCKS_NAME = 3,
    SOCKS_IPV6 = 4,
};

#define ADD_BYTES(queue, ...)                                                                      \
    add_bytes(queue, (const unsigned char[]){__VA_ARGS__},                                         \
              sizeof(const unsigned char[]){__VA_ARGS__})

static void add_bytes(struct queue *out, const unsigned char *bytes, size_t length)
{
    queue_add(out, (struct slice){(const char *)bytes, length});
}

static void add_with_length(struct queue *out, struct slice text)
{
    ADD_BYTES(out, (unsigned char)text.length);
    queue_add(out, text);
}

static enum handshake_progress fail(struct upstream_handshake *handshake, const char *why)
{
    handshake->failure = why;
    return HANDSHAKE_FAILED;
}

void upstream_handshake_start(struct upstream_handshake *handshake, struct queue *out)
{
    const struct upstream_proxy *proxy = handshake->proxy;
    handshake->awaited = proxy->is_socks ? AWAITS_SOCKS_METHOD : AWAITS_HTTP_HEAD;
    if (proxy->is_socks && proxy->user.length) {
        ADD_BYTES(out, SOCKS_VERSION, 2, SOCKS_METHOD_NONE, SOCKS_METHOD_LOGIN);
    } else if (proxy->is_socks) {
        ADD_BYTES(out, SOCKS_VERSION, 1, SOCKS_METHOD_NONE);
    } else {
        char name[ENDPOINT_TEXT_SIZE];
        AUTO_BUFFER struct buffer request = {0};
        endpoint_format(&handshake->to, name);
        buffer_printf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", name, name,
                      proxy->authorization);
        queue_puts(out, request.data);
    }
}

static enum handshake_progress hear_http(struct upstream_handshake *handshake, struct queue *in)
{
    struct http_head head;
    struct problem ignored;
    int parsed = http_parse_response(queue_view(in), &head, &ignored);
    if (parsed <= 0)
        return parsed ? fail(handshake, "its answer is not HTTP") : HANDSHAKE_WAITS;
    if (head.status / 100 != 2)
        return fail(handshake, head.status == 407   ? WANTS_LOGIN
                               : head.status >= 500 ? "it could not reach the server"
                                                    : "it refused");
    queue_drop(in, head.length);
    return HANDSHAKE_DONE;
}

static enum handshake_progress ask_for_connection(struct upstream_handshake *handshake,
                                                  struct queue *out)
{
    const struct endpoint *to = &handshake->to;
    struct address address;
    ADD_BYTES(out, SOCKS_VERSION, SOCKS_CONNECT, 0);
    if (address_parse(to->host, &address)) {
        ADD_BYTES(out, address.family == AF_INET ? SOCKS_IPV4 : SOCKS_IPV6);
        add_bytes(out, address.bytes, address_bits(&address) / 8);
    } else {
        ADD_BYTES(out, SOCKS_NAME);
        add_with_length(out, slice_of(to->host));
    }
    ADD_BYTES(out, (unsigned char)(to->port >> 8), (unsigned char)to->port);
    handshake->awaited = AWAITS_SOCKS_CONNECTION;
    return HANDSHAKE_MOVED;
}

static enum handshake_progress hear_method(struct upstream_handshake *handshake, unsigned method,
                                           struct queue *out)
{
    const struct upstream_proxy *proxy = handshake->proxy;
    if (method == SOCKS_METHOD_NONE)
        return ask_for_connection(handshake, out);
    if (method != SOCKS_METHOD_LOGIN || !proxy->user.length)
        return fail(handshake, proxy->user.length ? "it takes no user and password" : WANTS_LOGIN);
    ADD_BYTES(out, SOCKS_LOGIN_VERSION);
    add_with_length(out, proxy->user);
    add_with_length(out, proxy->password);
    handshake->awaited = AWAITS_SOCKS_LOGIN;
    return HANDSHAKE_MOVED;
}

static const char *socks_failure(unsigned code)
{
    static const char *const meanings[] = {
        [2] = "its rules do not allow the server",
        [3] = "it could not reach the server's network",
        [4] = "it could not find or reach the server",
        [5] = "the server refused the connection",
        [6] = "the server did not answer in time",
        [8] = "it does not take that kind of address",
    };
    return code < COUNT_OF(meanings) && meanings[code] ? meanings[code] : "it failed";
}

/* The reply ends with the address and port that the proxy bound, which are of no use here. */
static enum handshake_progress hear_connection(struct upstream_handshake *handshake,
                                               const unsigned char *reply, struct queue *in)
{
    if (reply[1])
        return fail(handshake, socks_failure(reply[1]));
    if (in->length < 5)
        return HANDSHAKE_WAITS;
    size_t address_size = reply[3] == SOCKS_IPV4   ? 4
                          : reply[3] == SOCKS_IPV6 ? 16
                          : reply[3] == SOCKS_NAME ? 1 + (size_t)reply[4]
                                                   : 0;
    if (!address_size)
        return fail(handshake, NOT_SOCKS);
    if (in->length < 4 + address_size + 2)
        return HANDSHAKE_WAITS;
    queue_drop(in, 4 + address_size + 2);
    return HANDSHAKE_DONE;
}

enum handshake_progress upstream_handshake_step(struct upstream_handshake *handshake,
                                                struct queue *in, struct queue *out)
{
    if (handshake->awaited == AWAITS_HTTP_HEAD)
        return hear_http(handshake, in);
    if (in->length < 2)
        return HANDSHAKE_WAITS;
    const unsigned char *reply = (const unsigned char *)queue_view(in).at;
    if (handshake->awaited != AWAITS_SOCKS_LOGIN && reply[0] != SOCKS_VERSION)
        return fail(handshake, NOT_SOCKS);
    if (handshake->awaited == AWAITS_SOCKS_CONNECTION)
        return hear_connection(handshake, reply, in);
    unsigned code = reply[1];
    queue_drop(in, 2);
    if (handshake->awaited == AWAITS_SOCKS_METHOD)
        return hear_method(handshake, code, out);
    return code ? fail(handshake, WANTS_LOGIN) : ask_for_connection(handshake, out);
}
