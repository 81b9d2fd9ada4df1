#include "base/ipc/loopback.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"

/* A reply is one of these, or an errno. */
enum {
    REPLY_CONNECTED = 0,
    REPLY_UNCONNECTED = -1 /* an IPv4 socket, then an IPv6 one if the kernel has that */
};

struct loopback_target loopback_localhost(uint16_t port)
{
    return (struct loopback_target){INADDR_LOOPBACK, port, .tries_ipv6 = true};
}

static int new_socket(int family)
{
    return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

void loopback_dial_cancel(struct loopback_dial *dial)
{
    fd_close(&dial->fd);
    fd_close(&dial->ipv6);
}

static int fail(struct loopback_dial *dial, int errnum)
{
    loopback_dial_cancel(dial);
    errno = errnum;
    return -1;
}

static bool begins_to_connect(int fd, const void *address, socklen_t size)
{
    return connect(fd, (const struct sockaddr *)address, size) == 0 || errno == EINPROGRESS;
}

/* A kernel without IPv6 has no server there, so why IPv4 failed is the better reason. */
static int try_ipv6(struct loopback_dial *dial, int ipv4_errnum)
{
    const struct sockaddr_in6 to = {AF_INET6, htons(dial->target.port), 0, IN6ADDR_LOOPBACK_INIT};
    fd_close(&dial->fd);
    dial->fd = fd_take(&dial->ipv6);
    return dial->fd >= 0 && dial->target.tries_ipv6 && begins_to_connect(dial->fd, &to, sizeof to)
               ? 0
               : fail(dial, ipv4_errnum);
}

static int try_ipv4(struct loopback_dial *dial)
{
    const struct sockaddr_in to = {
        AF_INET, htons(dial->target.port), {htonl(dial->target.address)}};
    dial->is_connecting = true;
    if (dial->target.address == 0)
        return try_ipv6(dial, ECONNREFUSED);
    return begins_to_connect(dial->fd, &to, sizeof to) ? 0 : try_ipv6(dial, errno);
}

int loopback_dial_start(struct loopback_dial *dial, int channel, struct loopback_target target)
{
    AUTO_FD int theirs = -1;
    *dial = (struct loopback_dial){target, -1, -1};
    if (fd_socket_pair(SOCK_SEQPACKET, &dial->fd, &theirs) < 0 ||
        send_with_fds(channel, &target, sizeof target, (int[]){theirs, -1}, MSG_DONTWAIT) < 0)
        return fail(dial, errno);
    return 0;
}

int loopback_dial_start_here(struct loopback_dial *dial, struct loopback_target target)
{
    *dial = (struct loopback_dial){target, .ipv6 = new_socket(AF_INET6)};
    dial->fd = new_socket(AF_INET);
    return dial->fd < 0 ? fail(dial, errno) : try_ipv4(dial);
}

struct pollfd loopback_dial_wants(const struct loopback_dial *dial)
{
    return (struct pollfd){dial->fd, dial->is_connecting ? POLLOUT : POLLIN};
}

static int go_on_unless_failed(int result)
{
    if (result == 0)
        errno = EINPROGRESS;
    return -1;
}

static int succeed(struct loopback_dial *dial)
{
    fd_close(&dial->ipv6);
    return fd_take(&dial->fd);
}

static int take_reply(struct loopback_dial *dial)
{
    int32_t reply;
    int fds[MAX_PASSED_FDS];
    ssize_t got = receive_with_fds(dial->fd, &reply, sizeof reply, fds);
    if (got < 0 && errno == EAGAIN)
        return go_on_unless_failed(0);
    fd_close(&dial->fd);
    dial->fd = fds[0];
    dial->ipv6 = fds[1];
    if (got != sizeof reply)
        return fail(dial, got < 0 ? errno : ECONNABORTED);
    if (dial->fd < 0)
        return fail(dial, reply > 0 && reply != EINPROGRESS ? reply : EBADMSG);
    if (reply == REPLY_UNCONNECTED && dial->distrusts_server)
        return fail(dial, EBADMSG);
    return reply == REPLY_UNCONNECTED ? go_on_unless_failed(try_ipv4(dial)) : succeed(dial);
}

/* With no server, TCP connects a socket to itself if it happens to get the port that it dialled. */
static bool is_connected_to_itself(const struct loopback_dial *dial)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } own = {0};
    socklen_t size = sizeof own;
    if (getsockname(dial->fd, &own.any, &size) < 0)
        return false;
    if (own.any.sa_family == AF_INET6)
        return ntohs(own.v6.sin6_port) == dial->target.port;
    return ntohs(own.v4.sin_port) == dial->target.port &&
           ntohl(own.v4.sin_addr.s_addr) == dial->target.address;
}

int loopback_dial_advance(struct loopback_dial *dial)
{
    if (!dial->is_connecting)
        return take_reply(dial);
    int errnum = 0;
    socklen_t size = sizeof errnum;
    if (getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &errnum, &size) < 0)
        return fail(dial, errno);
    if (errnum == 0 && is_connected_to_itself(dial))
        errnum = ECONNREFUSED;
    if (errnum == 0)
        return succeed(dial);
    return errnum == ECONNREFUSED ? go_on_unless_failed(try_ipv6(dial, errnum))
                                  : fail(dial, errnum);
}

int loopback_take_request(int channel, struct loopback_target *out)
{
    int fds[MAX_PASSED_FDS];
    ssize_t got = receive_with_fds(channel, out, sizeof *out, fds);
    fd_close(&fds[1]);
    if (got == sizeof *out && fds[0] >= 0)
        return fds[0];
    fd_close(&fds[0]);
    if (got >= 0)
        errno = got == 0 ? EPIPE : EBADMSG;
    return -1;
}

/* If this fails, the client sees the socket close. */
static void send_reply(int reply, int32_t word, int first, int second)
{
    send_with_fds(reply, &word, sizeof word, (int[]){first, second}, MSG_DONTWAIT);
    fd_close(&reply);
}

void loopback_reply_with_new_sockets(int reply)
{
    AUTO_FD int ipv6 = new_socket(AF_INET6);
    AUTO_FD int ipv4 = new_socket(AF_INET);
    send_reply(reply, ipv4 < 0 ? errno : REPLY_UNCONNECTED, ipv4, ipv6);
}

void loopback_reply_with_connection(int reply, int connection)
{
    send_reply(reply, REPLY_CONNECTED, connection, -1);
}

void loopback_reply_with_error(int reply, int errnum)
{
    send_reply(reply, errnum, -1, -1);
}
