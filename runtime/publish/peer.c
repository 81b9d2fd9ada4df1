#include "runtime/publish/peer.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "base/fs/fd.h"
#include "base/slice.h"

enum {
    LOOPBACK_INDEX = 1
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void split_address(const union socket_address *from, __be32 address[4], __be16 *port)
{
    bool is_v4 = from->any.sa_family == AF_INET;
    *port = is_v4 ? from->v4.sin_port : from->v6.sin6_port;
    if (is_v4)
        address[0] = from->v4.sin_addr.s_addr;
    else
        memcpy(address, &from->v6.sin6_addr, sizeof from->v6.sin6_addr);
}

static int describe_other_end(int fd, struct inet_diag_req_v2 *query)
{
    union socket_address ours = {.v6 = {0}}, theirs = {.v6 = {0}};
    int listens = 0;
    if (getsockname(fd, &ours.any, &(socklen_t){sizeof ours}) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) < 0 ||
        (!listens && getpeername(fd, &theirs.any, &(socklen_t){sizeof theirs}) < 0))
        return -1;
    *query =
        (struct inet_diag_req_v2){.sdiag_family = (uint8_t)ours.any.sa_family,
                                  .sdiag_protocol = IPPROTO_TCP,
                                  .idiag_states = ~0U,
                                  .id = {.idiag_if = LOOPBACK_INDEX,
                                         .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    split_address(listens ? &ours : &theirs, query->id.idiag_src, &query->id.idiag_sport);
    if (!listens)
        split_address(&ours, query->id.idiag_dst, &query->id.idiag_dport);
    return 0;
}

/* The kernel answers before `send` returns, so nothing here waits. */
static int look_up(const struct inet_diag_req_v2 *query, struct inet_diag_msg *found)
{
    const struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 query;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST}, *query};
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg found;
            struct nlmsgerr failure;
        };
    } reply = {0};
    AUTO_FD int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel < 0 || send(kernel, &request, sizeof request, 0) < 0 ||
        recv(kernel, &reply, sizeof reply, MSG_DONTWAIT) < 0)
        return -1;
    if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
        errno = reply.header.nlmsg_type == NLMSG_ERROR ? -reply.failure.error : EPROTO;
        return -1;
    }
    *found = reply.found;
    return 0;
}

int peer_owner(int fd, uid_t *owner)
{
    struct inet_diag_req_v2 query;
    struct inet_diag_msg found;
    if (describe_other_end(fd, &query) < 0 || look_up(&query, &found) < 0)
        return -1;
    /* A closed socket is shown as root's. If it is gone, a listener on its port may be found. */
    if (found.idiag_inode == 0 || found.id.idiag_dport != query.id.idiag_dport) {
        errno = ENOENT;
        return -1;
    }
    *owner = found.idiag_uid;
    return 0;
}

static bool ran_sudo(uid_t user)
{
    const char *text = getuid() == 0 ? getenv("SUDO_UID") : NULL;
    uint64_t number;
    return text && slice_to_number(slice_of(text), &number) && number == user;
}

bool peer_is_own_user(int fd)
{
    uid_t owner;
    return peer_owner(fd, &owner) == 0 && (owner == getuid() || owner == 0 || ran_sudo(owner));
}
