#include "backends/linux/child/egress_listeners.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/rtnetlink.h>

#include "backends/egress_listener.h"
#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"
#include "base/ipc/spawn.h"
#include "compiler/network/gateway.h"

enum {
    BPF_TIMEOUT_MS = 30000,
    LOOPBACK_INDEX = 1
};

static struct sockaddr_in socket_address(uint32_t address, uint16_t port)
{
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(address)}};
}

static int new_socket(enum egress_listener_kind kind)
{
    return socket(
        AF_INET,
        (kind == EGRESS_LISTENER_DNS ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static int hand_over(const struct launch *launch, int egress_listener,
                     enum egress_listener_kind kind, uint32_t address, uint16_t port)
{
    const struct sockaddr_in local = socket_address(address, port);
    const char byte = (char)kind;
    if (egress_listener < 0 ||
        bind(egress_listener, (const struct sockaddr *)&local, sizeof local) < 0 ||
        (kind != EGRESS_LISTENER_DNS && listen(egress_listener, SOMAXCONN) < 0))
        return -1;
    return send_with_fds(launch->spec.egress_listeners, &byte, 1, (int[]){egress_listener, -1}, 0);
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
    AUTO_FD int names = new_socket(EGRESS_LISTENER_DNS);
    if (add_local_addresses(GATEWAY_ADDRESS, GATEWAY_NETMASK) < 0 ||
        hand_over(launch, names, EGRESS_LISTENER_DNS, GATEWAY_ADDRESS, GATEWAY_DNS_PORT) < 0)
        return error_errno(err, "cannot set up the task's name server");
    LIST_EACH (listener, network->listeners) {
        AUTO_FD int egress_listener = new_socket(EGRESS_LISTENER_DIRECT);
        if (hand_over(launch, egress_listener, EGRESS_LISTENER_DIRECT, listener->address,
                      listener->port) < 0)
            return error_errno(err, "cannot listen for the task on port %u", listener->port);
    }
    return 0;
}

/* Only a privileged process can mark a packet, so no other user of the host gets in. */
static int admit_only(int egress_listener, uint32_t mark)
{
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (uint32_t)(SKF_AD_OFF + SKF_AD_MARK)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, mark, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    const struct sock_fprog program = {COUNT_OF(instructions), instructions};
    if (setsockopt(egress_listener, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo") < 0)
        return -1;
    return setsockopt(egress_listener, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

/* Returns the port that the kernel chose. */
static int open_marked_egress_listener(const struct launch *launch, enum egress_listener_kind kind,
                                       uint32_t mark, int *egress_listener)
{
    struct sockaddr_in local = {0};
    socklen_t size = sizeof local;
    *egress_listener = new_socket(kind);
    if (*egress_listener < 0 || admit_only(*egress_listener, mark) < 0 ||
        hand_over(launch, *egress_listener, kind,
                  kind == EGRESS_LISTENER_DNS ? INADDR_LOOPBACK : INADDR_ANY, 0) < 0 ||
        getsockname(*egress_listener, (struct sockaddr *)&local, &size) < 0)
        return -1;
    return ntohs(local.sin_port);
}

/* Firewalls and Kubernetes give meaning to the low 16 bits, so those stay clear. */
static uint32_t mark_for(uid_t uid)
{
    return (1 + uid % 0x7fff) << 16;
}

int egress_listeners_open_on_host(struct arena *arena, const struct launch *launch, int held[2],
                                  struct error *err)
{
    uint32_t mark = mark_for(launch->identity.uid);
    int tcp_port = open_marked_egress_listener(launch, EGRESS_LISTENER_REDIRECTED, mark, &held[0]);
    int udp_port = tcp_port < 0
                       ? -1
                       : open_marked_egress_listener(launch, EGRESS_LISTENER_DNS, mark, &held[1]);
    if (udp_port < 0)
        return error_errno(err, "cannot listen for the task on the loopback device");
    const char *words[] = {spawn_find_helper(arena, "sealcell-bpf", err),
                           arena_printf(arena, "%u", mark), arena_printf(arena, "%d", tcp_port),
                           arena_printf(arena, "%d", udp_port)};
    char complaint[512] = "";
    struct spawn_output output = {complaint, sizeof complaint - 1};
    const struct spawn loader = {
        .argv = {words, COUNT_OF(words)}, .fds = {launch->cgroup.unified}, .fd_count = 1};
    if (!words[0])
        return -1;
    if (spawn_run(loader, BPF_TIMEOUT_MS, -1, &output, err) == 0)
        return 0;
    if (*complaint)
        error_set(err, "%s", complaint);
    error_remedy(err,
                 "the process backend cannot enforce network rules here; use --backend namespace");
    return error_classify(err, ERROR_BACKEND_UNAVAILABLE);
}
