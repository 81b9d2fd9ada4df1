#include "programs/bpf/programs.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <string.h>

#include "base/memory.h"
#include "compiler/network/gateway.h"

#define FIELD(name) ((int)offsetof(struct bpf_sock_addr, name))
#define LOOPBACK_NETWORK 0x7f000000U

enum {
    REFUSE,
    ALLOW
};
/* Registers. ADDRESS keeps its value across calls, as CONTEXT does. */
enum {
    ADDRESS = BPF_REG_7,
    WORK = BPF_REG_2,
    MORE = BPF_REG_3
};

static void require(struct program *program, int offset, uint32_t value)
{
    LOAD(program, BPF_W, WORK, CONTEXT, offset);
    jump_if(program, BPF_JNE, WORK, value, DENY);
}

static void assign(struct program *program, int offset, uint32_t value)
{
    SET(program, WORK, value);
    STORE(program, BPF_W, CONTEXT, offset, WORK);
}

static void allow_or_deny(struct program *program)
{
    finish_with(program, ALLOW);
    place(program, DENY);
    finish_with(program, REFUSE);
}

static void refuse_all(struct program *program, const struct listener_ports *egress_listeners)
{
    (void)egress_listeners;
    finish_with(program, REFUSE);
}

static void mark_socket(struct program *program, const struct listener_ports *egress_listeners)
{
    assign(program, offsetof(struct bpf_sock, mark), egress_listeners->mark);
    finish_with(program, ALLOW);
}

/* Some resolvers bind before they ask. */
static void bind_only_for_a_query(struct program *program,
                                  const struct listener_ports *egress_listeners)
{
    (void)egress_listeners;
    require(program, FIELD(protocol), IPPROTO_UDP);
    require(program, FIELD(user_port), 0);
    allow_or_deny(program);
}

static void redirect_query(struct program *program, const struct listener_ports *egress_listeners)
{
    require(program, FIELD(protocol), IPPROTO_UDP);
    require(program, FIELD(user_ip4), htonl(GATEWAY_ADDRESS));
    require(program, FIELD(user_port), htons(GATEWAY_DNS_PORT));
    assign(program, FIELD(user_ip4), htonl(INADDR_LOOPBACK));
    assign(program, FIELD(user_port), htons(egress_listeners->udp_port));
    allow_or_deny(program);
}

static void restore_name_server(struct program *program,
                                const struct listener_ports *egress_listeners)
{
    (void)egress_listeners;
    assign(program, FIELD(user_ip4), htonl(GATEWAY_ADDRESS));
    assign(program, FIELD(user_port), htons(GATEWAY_DNS_PORT));
    finish_with(program, ALLOW);
}

struct family {
    const void *source; /* a socket address, complete but for its IPv4 address */
    int size, address_offset;
    int address_field;
};

/*
 * Encodes the original destination in the connection's two loopback addresses.
 * backends/egress_listener.h has the format.
 */
static void redirect_stream(struct program *program, const struct listener_ports *egress_listeners,
                            struct family family)
{
    for (int offset = 0; offset < family.size; offset += 4) {
        uint32_t word;
        memcpy(&word, (const char *)family.source + offset, sizeof word);
        SET(program, WORK, word);
        STORE(program, BPF_W, BPF_REG_10, offset - family.size, WORK);
    }
    LOAD(program, BPF_W, ADDRESS, CONTEXT, family.address_field);
    SWAP_BYTES(program, ADDRESS, 32);
    LOAD(program, BPF_W, WORK, CONTEXT, FIELD(user_port));
    SWAP_BYTES(program, WORK, 16);
    COPY(program, MORE, ADDRESS);
    APPLY(program, BPF_RSH, MORE, 24);
    APPLY(program, BPF_LSH, MORE, 16);
    COMBINE(program, BPF_OR, WORK, MORE);
    APPLY(program, BPF_OR, WORK, LOOPBACK_NETWORK);
    SWAP_BYTES(program, WORK, 32);
    STORE(program, BPF_W, BPF_REG_10, family.address_offset - family.size, WORK);

    COPY(program, BPF_REG_1, CONTEXT);
    STACK_ADDRESS(program, BPF_REG_2, -family.size);
    SET(program, BPF_REG_3, family.size);
    CALL(program, BPF_FUNC_bind);
    jump_if(program, BPF_JNE, BPF_REG_0, 0, DENY);

    APPLY(program, BPF_AND, ADDRESS, 0xffffff);
    APPLY(program, BPF_OR, ADDRESS, LOOPBACK_NETWORK);
    SWAP_BYTES(program, ADDRESS, 32);
    STORE(program, BPF_W, CONTEXT, family.address_field, ADDRESS);
    assign(program, FIELD(user_port), htons(egress_listeners->tcp_port));
}

static void connect_ipv4(struct program *program, const struct listener_ports *egress_listeners)
{
    const struct sockaddr_in source = {AF_INET};
    LOAD(program, BPF_W, WORK, CONTEXT, FIELD(protocol));
    jump_if(program, BPF_JNE, WORK, IPPROTO_TCP, DATAGRAM);
    redirect_stream(program, egress_listeners,
                    (struct family){&source, sizeof source, offsetof(struct sockaddr_in, sin_addr),
                                    FIELD(user_ip4)});
    finish_with(program, ALLOW);
    place(program, DATAGRAM);
    redirect_query(program, egress_listeners);
}

/* Java, for one, reaches IPv4 through IPv6 sockets. Nothing else is let through here. */
static void connect_ipv6(struct program *program, const struct listener_ports *egress_listeners)
{
    const struct sockaddr_in6 source = {AF_INET6, .sin6_addr.s6_addr = {[10] = 0xff, 0xff}};
    require(program, FIELD(protocol), IPPROTO_TCP);
    require(program, FIELD(user_ip6[0]), 0);
    require(program, FIELD(user_ip6[1]), 0);
    require(program, FIELD(user_ip6[2]), htonl(0xffff));
    redirect_stream(program, egress_listeners,
                    (struct family){&source, sizeof source,
                                    offsetof(struct sockaddr_in6, sin6_addr.s6_addr[12]),
                                    FIELD(user_ip6[3])});
    allow_or_deny(program);
}

/*
 * A packet filter for whatever gets past the hooks above (listen without bind, source routes). A
 * packet passes only between the task and an egress listener: IPv4 with no options, on loopback,
 * with the listener's port.
 */
static void pass_only_egress_listeners(struct program *program,
                                       const struct listener_ports *egress_listeners,
                                       int address_offset, int port_offset)
{
    enum {
        HEADERS = sizeof(struct iphdr) + 4,
        PLAIN_IPV4 = 0x45
    };
    SET(program, BPF_REG_2, 0);
    STACK_ADDRESS(program, BPF_REG_3, -HEADERS);
    SET(program, BPF_REG_4, HEADERS);
    CALL(program, BPF_FUNC_skb_load_bytes);
    jump_if(program, BPF_JNE, BPF_REG_0, 0, DENY);
    LOAD(program, BPF_B, WORK, BPF_REG_10, -HEADERS);
    jump_if(program, BPF_JNE, WORK, PLAIN_IPV4, DENY);
    LOAD(program, BPF_B, WORK, BPF_REG_10, address_offset - HEADERS);
    jump_if(program, BPF_JNE, WORK, IN_LOOPBACKNET, DENY);
    LOAD(program, BPF_H, MORE, BPF_REG_10, (int)sizeof(struct iphdr) + port_offset - HEADERS);
    LOAD(program, BPF_B, WORK, BPF_REG_10, (int)offsetof(struct iphdr, protocol) - HEADERS);
    jump_if(program, BPF_JNE, WORK, IPPROTO_TCP, DATAGRAM);
    jump_if(program, BPF_JNE, MORE, htons(egress_listeners->tcp_port), DENY);
    finish_with(program, ALLOW);
    place(program, DATAGRAM);
    jump_if(program, BPF_JNE, WORK, IPPROTO_UDP, DENY);
    jump_if(program, BPF_JNE, MORE, htons(egress_listeners->udp_port), DENY);
    allow_or_deny(program);
}

static void filter_outgoing(struct program *program, const struct listener_ports *egress_listeners)
{
    pass_only_egress_listeners(program, egress_listeners, offsetof(struct iphdr, daddr), 2);
}

static void filter_incoming(struct program *program, const struct listener_ports *egress_listeners)
{
    pass_only_egress_listeners(program, egress_listeners, offsetof(struct iphdr, saddr), 0);
}

const struct hook hooks[] = {
    {"create", BPF_PROG_TYPE_CGROUP_SOCK, BPF_CGROUP_INET_SOCK_CREATE, mark_socket},
    {"bind4", BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_INET4_BIND, bind_only_for_a_query},
    {"bind6", BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_INET6_BIND, refuse_all},
    {"conn4", BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_INET4_CONNECT, connect_ipv4},
    {"conn6", BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_INET6_CONNECT, connect_ipv6},
    {"send4", BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_UDP4_SENDMSG, redirect_query},
    {"send6", BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_UDP6_SENDMSG, refuse_all},
    {"recv4", BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_UDP4_RECVMSG, restore_name_server},
    {"out", BPF_PROG_TYPE_CGROUP_SKB, BPF_CGROUP_INET_EGRESS, filter_outgoing},
    {"in", BPF_PROG_TYPE_CGROUP_SKB, BPF_CGROUP_INET_INGRESS, filter_incoming},
};
const size_t hook_count = COUNT_OF(hooks);
