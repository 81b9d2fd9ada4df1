#include "backends/linux/egress_redirect.h"

#include <arpa/inet.h>
#include <linux/filter.h>

#include "backends/linux/child/egress_listeners.h"
#include "base/ipc/spawn.h"

enum {
    BPF_TIMEOUT_MS = 30000
};

/* Only a privileged process can mark a packet, so no other user of the host gets in. */
static int admit_only(int fd, uint32_t mark)
{
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (uint32_t)(SKF_AD_OFF + SKF_AD_MARK)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, mark, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    const struct sock_fprog program = {COUNT_OF(instructions), instructions};
    if (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo") < 0)
        return -1;
    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

/* Returns the port that the kernel chose. */
static int open_marked(const struct launch *launch, enum egress_listener_kind kind, uint32_t mark,
                       int *fd)
{
    struct sockaddr_in local = {0};
    socklen_t size = sizeof local;
    *fd = egress_listener_socket(kind);
    if (*fd < 0 || admit_only(*fd, mark) < 0 ||
        egress_listener_pass(launch, *fd, kind,
                             kind == EGRESS_LISTENER_DNS ? INADDR_LOOPBACK : INADDR_ANY, 0) < 0 ||
        getsockname(*fd, (struct sockaddr *)&local, &size) < 0)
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
    int tcp_port = open_marked(launch, EGRESS_LISTENER_REDIRECTED, mark, &held[0]);
    int udp_port = tcp_port < 0 ? -1 : open_marked(launch, EGRESS_LISTENER_DNS, mark, &held[1]);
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
    else if (spawn_check_libraries(words[0], err) < 0)
        return -1;
    error_remedy(err,
                 "the process backend cannot enforce network rules here; use --backend namespace");
    return error_classify(err, ERROR_BACKEND_UNAVAILABLE);
}
