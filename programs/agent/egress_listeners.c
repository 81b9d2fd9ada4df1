#include "programs/agent/egress_listeners.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "backends/egress_listener.h"
#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"
#include "base/memory.h"

enum {
    ARRIVALS_PER_TURN = 16
};

static int watch(const struct guest_listeners *egress_listeners, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    return fd_set_nonblocking(fd) < 0
               ? -1
               : epoll_ctl(egress_listeners->events, EPOLL_CTL_ADD, fd, &event);
}

int egress_listeners_open(struct guest_listeners *egress_listeners, int source, struct error *err)
{
    *egress_listeners = (struct guest_listeners){epoll_create1(EPOLL_CLOEXEC), source, -1, -1};
    if (egress_listeners->events < 0 || watch(egress_listeners, source) < 0)
        return error_errno(err, "cannot watch for the task's egress listeners");
    return 0;
}

static int take_egress_listener(struct guest_listeners *egress_listeners, struct error *err)
{
    char kind;
    int fds[MAX_PASSED_FDS];
    ssize_t got = receive_with_fds(egress_listeners->source, &kind, sizeof kind, fds);
    if (got == 0)
        return epoll_ctl(egress_listeners->events, EPOLL_CTL_DEL, egress_listeners->source, NULL);
    if (got < 0 && errno == EAGAIN)
        return 0;
    if (got > 0 && kind == EGRESS_LOOPBACK_CHANNEL) {
        egress_listeners->loopback = fds[0];
        return 0;
    }
    if (got < 0 || watch(egress_listeners, fds[0]) < 0)
        return error_errno(err, "cannot take one of the task's egress listeners");
    if (kind == EGRESS_LISTENER_DNS)
        egress_listeners->names = fds[0];
    return 0;
}

static void pass_queries(struct guest_listeners *egress_listeners, struct mux *mux)
{
    for (int i = 0; i < ARRIVALS_PER_TURN; i++) {
        char query[DATAGRAM_CAP];
        struct sockaddr_in asker;
        socklen_t size = sizeof asker;
        ssize_t got = recvfrom(egress_listeners->names, query, sizeof query, 0,
                               (struct sockaddr *)&asker, &size);
        if (got <= 0)
            return;
        egress_listeners->askers[egress_listeners->query_count % MAX_REMEMBERED_QUERIES] = asker;
        mux_send(mux, &(struct mux_frame){FRAME_DATAGRAM, egress_listeners->query_count++, query,
                                          (size_t)got});
    }
}

void egress_listeners_answer(const struct guest_listeners *egress_listeners,
                             const struct mux_frame *answer)
{
    const struct sockaddr_in *asker =
        &egress_listeners->askers[answer->number % MAX_REMEMBERED_QUERIES];
    if (egress_listeners->query_count - answer->number <= MAX_REMEMBERED_QUERIES)
        sendto(egress_listeners->names, answer->payload, answer->length, 0,
               (const struct sockaddr *)asker, sizeof *asker);
}

static void pass_connections(int listener, struct mux *mux)
{
    for (int i = 0; i < ARRIVALS_PER_TURN; i++) {
        struct sockaddr_in dialled = {0};
        socklen_t size = sizeof dialled;
        AUTO_FD int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0 || getsockname(fd, (struct sockaddr *)&dialled, &size) < 0 ||
            dialled.sin_port == 0)
            return;
        char words[2 * sizeof(uint32_t)];
        frame_write_word(ntohl(dialled.sin_addr.s_addr), words);
        frame_write_word(ntohs(dialled.sin_port), words + sizeof(uint32_t));
        mux_send(mux, &(struct mux_frame){FRAME_OPEN, mux->next_connection, words, sizeof words});
        mux_add_connection(mux, fd_take(&fd));
    }
}

int egress_listeners_move(struct guest_listeners *egress_listeners, struct mux *mux,
                          struct error *err)
{
    struct epoll_event ready[ARRIVALS_PER_TURN];
    int count = epoll_wait(egress_listeners->events, ready, COUNT_OF(ready), 0);
    for (int i = 0; i < count; i++) {
        if (ready[i].data.fd == egress_listeners->names)
            pass_queries(egress_listeners, mux);
        else if (ready[i].data.fd != egress_listeners->source)
            pass_connections(ready[i].data.fd, mux);
        else if (take_egress_listener(egress_listeners, err) < 0)
            return -1;
    }
    return 0;
}
