/* The cgroup programs that leave a task on the host's network only its proxy to talk to. */
#pragma once

#include "programs/bpf/assembler.h"

/* The register in which each program finds its context. */
enum {
    CONTEXT = BPF_REG_6
};

struct listener_ports {
    uint32_t mark; /* on the task's packets; the listeners admit no other */
    uint16_t tcp_port, udp_port;
};

struct hook {
    const char *name;
    enum bpf_prog_type type;
    enum bpf_attach_type attach;
    void (*write)(struct program *program, const struct listener_ports *egress_listeners);
};

extern const struct hook hooks[];
extern const size_t hook_count;
