/* Receives the egress listeners (backends/egress_listener.h), and accepts their traffic. */
#include <errno.h>
#include <unistd.h>

#include "backends/egress_listener.h"
#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"
#include "programs/proxy/connection.h"
#include "runtime/egress/proxy_protocol.h"

enum {
    ARRIVALS_PER_TURN = 16,
    REST_MS = 100,
};

struct egress_listener {
    struct proxy *proxy;
    enum egress_listener_kind kind;
    struct event *event, *rest_timer;
};

static void on_query(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    const struct egress_listener *egress_listener = argument;
    for (int i = 0; i < ARRIVALS_PER_TURN; i++) {
        unsigned char message[MAX_DNS_MESSAGE_SIZE];
        struct sockaddr_in from;
        socklen_t size = sizeof from;
        ssize_t length = recvfrom(fd, message, sizeof message, 0, (struct sockaddr *)&from, &size);
        if (length < 0)
            return;
        size_t reply =
            name_server_answer(&egress_listener->proxy->name_server, message, (size_t)length);
        if (reply)
            sendto(fd, message, reply, 0, (struct sockaddr *)&from, size);
    }
}

static void admit(const struct egress_listener *egress_listener, int fd,
                  const struct sockaddr_in *peer)
{
    struct sockaddr_in own = {0};
    socklen_t size = sizeof own;
    if (getsockname(fd, (struct sockaddr *)&own, &size) < 0 || own.sin_family != AF_INET) {
        socket_reset(fd);
        return;
    }
    uint32_t address = ntohl(own.sin_addr.s_addr);
    uint16_t port = ntohs(own.sin_port);
    if (egress_listener->kind == EGRESS_LISTENER_REDIRECTED) {
        const int unused = 0;
        uint32_t rest = ntohl(peer->sin_addr.s_addr);
        address = (rest << 8 & 0xff000000) | (address & 0x00ffffff);
        port = (uint16_t)rest;
        setsockopt(fd, SOL_SOCKET, SO_DETACH_FILTER, &unused, sizeof unused);
    }
    /* To the rules, port 0 means any. */
    if (port == 0)
        socket_reset(fd);
    else
        connection_accept(egress_listener->proxy, fd, address, port);
}

static void on_rested(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    const struct egress_listener *egress_listener = argument;
    event_add(egress_listener->event, NULL);
}

static void on_connection(evutil_socket_t listener, short what, void *argument)
{
    (void)what;
    const struct egress_listener *egress_listener = argument;
    for (int i = 0; i < ARRIVALS_PER_TURN; i++) {
        struct sockaddr_in peer = {0};
        socklen_t size = sizeof peer;
        int fd = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            admit(egress_listener, fd, &peer);
            continue;
        }
        /* Out of descriptors, say: the listener stays readable, and the loop would spin. */
        if (errno != EAGAIN && errno != ECONNABORTED) {
            event_del(egress_listener->event);
            timer_start(egress_listener->rest_timer, REST_MS);
        }
        return;
    }
}

static void open_egress_listener(struct proxy *proxy, enum egress_listener_kind kind, int fd)
{
    struct egress_listener *egress_listener = arena_alloc(&proxy->arena, sizeof *egress_listener);
    *egress_listener = (struct egress_listener){proxy, kind};
    egress_listener->event =
        event_new(proxy->base, fd, EV_READ | EV_PERSIST,
                  kind == EGRESS_LISTENER_DNS ? on_query : on_connection, egress_listener);
    egress_listener->rest_timer = evtimer_new(proxy->base, on_rested, egress_listener);
    if (kind != EGRESS_LISTENER_DNS)
        socket_tune(fd);
    if (!egress_listener->event || fd_set_nonblocking(fd) < 0 ||
        event_add(egress_listener->event, NULL) < 0)
        abort();
}

static void keep_loopback_channel(struct proxy *proxy, int fd)
{
    proxy->has_loopback = true;
    proxy->loopback = fd;
}

static void on_egress_listener(evutil_socket_t channel, short what, void *argument)
{
    (void)what;
    const struct egress_listener *source = argument;
    char kind = 0;
    int fds[MAX_PASSED_FDS];
    ssize_t length = receive_with_fds(channel, &kind, 1, fds);
    if (length == 0 || (length < 0 && errno != EAGAIN))
        event_del(source->event);
    fd_close(&fds[1]);
    int fd = fds[0];
    if (fd < 0)
        return;
    if (kind == EGRESS_LISTENER_DNS || kind == EGRESS_LISTENER_DIRECT ||
        kind == EGRESS_LISTENER_REDIRECTED)
        open_egress_listener(source->proxy, (enum egress_listener_kind)kind, fd);
    else if (kind == EGRESS_LOOPBACK_CHANNEL && !source->proxy->has_loopback)
        keep_loopback_channel(source->proxy, fd);
    else
        close(fd);
}

int proxy_await_egress_listeners(struct proxy *proxy, struct error *err)
{
    struct egress_listener *source = arena_alloc(&proxy->arena, sizeof *source);
    source->proxy = proxy;
    source->event = event_new(proxy->base, PROXY_EGRESS_LISTENERS_FD, EV_READ | EV_PERSIST,
                              on_egress_listener, source);
    if (!source->event || event_add(source->event, NULL) < 0)
        return error_set(err, "cannot watch the socket for egress listeners");
    return 0;
}
