/* One end of a connection: a non-blocking socket, perhaps with TLS, and a queue each way. */
#pragma once

#include <event2/event.h>
#include <openssl/ssl.h>

#include "compiler/network/destination.h"
#include "programs/proxy/net/queue.h"

/* Called from the event loop when there may be something to do. */
struct waker {
    struct event_base *base;
    void (*wake)(void *owner);
    void *owner;
};

/* A zeroed peer is closed. */
struct peer {
    struct event *event; /* NULL while closed */
    const struct waker *waker;
    int fd;
    SSL *tls;
    struct queue in, out;
    size_t read_size;
    uint64_t sent, received; /* the owner may take these and zero them */
    int error;               /* the errno behind `aborted` */
    const char *tls_error;   /* OpenSSL's static text, if that is why it aborted */
    bool may_read, may_write;
    bool is_connecting, is_handshaking;
    bool ended;        /* nothing more will be added to `in` */
    bool aborted;      /* it ended with a reset or an error */
    bool truncated;    /* its TLS ended without close_notify */
    bool write_failed; /* `out` is discarded from now on */
    bool wants_end;    /* set by the owner: half-close once `out` is empty */
    bool omits_notify; /* set by the owner: and do so without close_notify */
    bool end_sent;
};

/* Owns `fd`, even on failure. */
int peer_open(struct peer *peer, int fd, const struct waker *waker);
/* Starts to connect. Any failure shows as `aborted`. */
void peer_connect(struct peer *peer, const struct address *address, uint16_t port,
                  const struct waker *waker);
/* Owns `tls`, which may be NULL. Whatever is in `in` becomes the start of the handshake. */
void peer_start_tls(struct peer *peer, SSL *tls);
/* Each does what it can without blocking, and says whether anything changed. */
bool peer_read(struct peer *peer);
bool peer_write(struct peer *peer);
void peer_close(struct peer *peer);
void peer_reset(struct peer *peer);

void socket_reset(int fd);
/* No delay for small writes, and probes that find a vanished peer. Accepted sockets inherit it. */
void socket_tune(int fd);
void timer_start(struct event *timer, unsigned milliseconds);
