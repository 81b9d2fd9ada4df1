#include "backends/linux/child/egress_listeners.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/rtnetlink.h>

#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"
#include "compiler/network/gateway.h"

enum {
    LOOPBACK_INDEX = 1
};

static struct sockaddr_in socket_address(uint32_t address, uint16_t port)
{
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(address)}};
}

int egress_listener_socket(enum egress_listener_kind kind)
{
    return socket(
        AF_INET,
        (kind == EGRESS_LISTENER_DNS ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int egress_listener_pass(const struct launch *launch, int fd, enum egress_listener_kind kind,
                         uint32_t address, uint16_t port)
{
    const struct sockaddr_in local = socket_address(address, port);
    const char byte = (char)kind;
    if (fd < 0 || bind(fd, (const struct sockaddr *)&local, sizeof local) < 0 ||
        (kind != EGRESS_LISTENER_DNS && listen(fd, SOMAXCONN) < 0))
        return -1;
    return send_with_fds(launch->spec.egress_listeners, &byte, 1, (int[]){fd, -1}, 0);
}

/* On the loopback device, every address under the mask is local. gVisor has no ioctl for this. */
static int add_local_addresses(uint32_t address, uint32_t mask)
{
    const struct {
        struct nlmsghdr header;
        struct ifaddrmsg device;
        struct rtattr attribute;
        uint32_t address;
    } request = {
        {sizeof request, RTM_NEWADDR, NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK},
        {AF_INET, (uint8_t)__builtin_popcount(mask), .ifa_index = LOOPBACK_INDEX},
        {RTA_LENGTH(sizeof address), IFA_LOCAL},
        htonl(address),
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr verdict;
    } reply;
    AUTO_FD int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (kernel < 0 || send(kernel, &request, sizeof request, 0) < 0 ||
        recv(kernel, &reply, sizeof reply, 0) < 0)
        return -1;
    errno = -reply.verdict.error;
    return errno == 0 || errno == EEXIST ? 0 : -1;
}

int egress_listeners_open_in_namespace(const struct launch *launch, struct error *err)
{
    const struct plan_network *network = &launch->plan->network;
    for (size_t i = 0; i < network->literals.count; i++)
        if (add_local_addresses(network->literals.items[i], UINT32_MAX) < 0)
            return error_errno(err, "cannot give the task's loopback an allowed address");
    AUTO_FD int names = egress_listener_socket(EGRESS_LISTENER_DNS);
    if (add_local_addresses(GATEWAY_ADDRESS, GATEWAY_NETMASK) < 0 ||
        egress_listener_pass(launch, names, EGRESS_LISTENER_DNS, GATEWAY_ADDRESS,
                             GATEWAY_DNS_PORT) < 0)
        return error_errno(err, "cannot set up the task's name server");
    LIST_EACH (listener, network->listeners) {
        AUTO_FD int fd = egress_listener_socket(EGRESS_LISTENER_DIRECT);
        if (egress_listener_pass(launch, fd, EGRESS_LISTENER_DIRECT, listener->address,
                                 listener->port) < 0)
            return error_errno(err, "cannot listen for the task on port %u", listener->port);
    }
    return 0;
}
