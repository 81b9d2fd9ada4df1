/* Asking an upstream proxy for a tunnel: HTTP's CONNECT, or SOCKS5 (RFC 1928 and RFC 1929). */
#pragma once

#include "programs/proxy/net/queue.h"
#include "programs/proxy/net/upstream_proxy.h"

enum awaited_reply {
    AWAITS_HTTP_HEAD,
    AWAITS_SOCKS_METHOD,
    AWAITS_SOCKS_LOGIN,
    AWAITS_SOCKS_CONNECTION,
};

enum handshake_progress {
    HANDSHAKE_WAITS, /* for more bytes */
    HANDSHAKE_MOVED, /* there is more to send */
    HANDSHAKE_DONE,  /* what is left in `in` belongs to the tunnel */
    HANDSHAKE_FAILED,
};

/* Set the first two. */
struct upstream_handshake {
    const struct upstream_proxy *proxy;
    struct endpoint to;
    enum awaited_reply awaited;
    const char *failure; /* static text */
};

void upstream_handshake_start(struct upstream_handshake *handshake, struct queue *out);
enum handshake_progress upstream_handshake_step(struct upstream_handshake *handshake,
                                                struct queue *in, struct queue *out);
