#include "runtime/publish/bridge.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/fs/fd.h"

enum {
    PIECE_SIZE = 64 * 1024,
    PIECES_PER_TURN = 4
};

static void turn_on(int fd, int option)
{
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, option, &on, sizeof on);
}

void bridge_open(struct bridge *bridge, int client, int task)
{
    *bridge = (struct bridge){{[SIDE_CLIENT] = {client}, [SIDE_TASK] = {task}}};
    turn_on(client, TCP_NODELAY);
    turn_on(task, TCP_NODELAY);
}

void bridge_want(const struct bridge *bridge, struct pollfd entries[SIDE_COUNT])
{
    for (int side = 0; side < SIDE_COUNT; side++) {
        const struct bridge_end *end = &bridge->ends[side], *other = &bridge->ends[!side];
        short events = (short)((end->has_ended || end->is_blocked ? 0 : POLLIN) |
                               (other->is_blocked || other->was_reset ? POLLOUT : 0));
        entries[side] = (struct pollfd){events ? end->fd : -1, events};
    }
}

static bool must_wait(void)
{
    return errno == EAGAIN || errno == EINTR;
}

/* A reset drops unsent bytes. With TCP_NOTSENT_LOWAT, `to` polls as writable once it has none. */
static void end_flow(struct bridge_end *from, const struct bridge_end *to, bool is_reset)
{
    from->has_ended = true;
    from->was_reset |= is_reset;
    if (from->was_reset)
        turn_on(to->fd, TCP_NOTSENT_LOWAT);
    else
        shutdown(to->fd, SHUT_WR);
}

/* Returns false, with errno, if `to` can no longer be written to. */
static bool pass_on(struct bridge_end *from, const struct bridge_end *to, uint64_t *total)
{
    static char piece[PIECE_SIZE];
    from->is_blocked = false;
    for (int i = 0; i < PIECES_PER_TURN && !from->has_ended; i++) {
        ssize_t got = recv(from->fd, piece, sizeof piece, MSG_PEEK | MSG_DONTWAIT);
        if (got < 0 && must_wait())
            break;
        if (got <= 0) {
            end_flow(from, to, got < 0);
            break;
        }
        ssize_t sent = send(to->fd, piece, (size_t)got, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 && !must_wait())
            return false;
        if (sent > 0) {
            *total += (uint64_t)sent;
            if (recv(from->fd, piece, (size_t)sent, MSG_TRUNC | MSG_DONTWAIT) != sent)
                end_flow(from, to, true);
        }
        from->is_blocked = sent < got && !from->has_ended;
        if (from->is_blocked || got < PIECE_SIZE)
            break;
    }
    return true;
}

static bool reset_both(struct bridge *bridge)
{
    fd_reset(&bridge->ends[SIDE_CLIENT].fd);
    fd_reset(&bridge->ends[SIDE_TASK].fd);
    return false;
}

bool bridge_move(struct bridge *bridge, const struct pollfd entries[SIDE_COUNT],
                 uint64_t bytes[SIDE_COUNT])
{
    for (int side = 0; side < SIDE_COUNT; side++) {
        struct bridge_end *from = &bridge->ends[side], *to = &bridge->ends[!side];
        bool may_write = (entries[!side].events & POLLOUT) && (entries[!side].revents & ~POLLIN);
        if (from->was_reset && may_write)
            return reset_both(bridge);
        bool may_move = from->is_blocked ? may_write : entries[side].revents & ~POLLOUT;
        if (!may_move || pass_on(from, to, &bytes[side]))
            continue;
        /* A server may answer and close before it has read the whole request. */
        to->was_reset |= errno != EPIPE;
        pass_on(to, from, &bytes[!side]);
        return reset_both(bridge);
    }
    const struct bridge_end *client = &bridge->ends[SIDE_CLIENT], *task = &bridge->ends[SIDE_TASK];
    if (!client->has_ended || !task->has_ended || client->was_reset || task->was_reset)
        return true;
    bridge_cut(bridge);
    return false;
}

void bridge_cut(struct bridge *bridge)
{
    struct bridge_end *task = &bridge->ends[SIDE_TASK];
    if (!task->has_ended || task->was_reset)
        reset_both(bridge);
    fd_close(&bridge->ends[SIDE_CLIENT].fd);
    fd_close(&task->fd);
}
