/*
 * TCP connections to a task's loopback, for a process outside its network namespace.
 *
 * The client sends a struct loopback_target over the task's loopback channel, a SOCK_SEQPACKET pair
 * that any number of clients may share, together with a socket for the one reply. The task's init
 * replies with unconnected sockets, which stay in its namespace wherever they are used. A guest's
 * relay replies with a socket that is connected already.
 *
 * Sockets only travel outwards: whoever held one of the host's could connect it anywhere.
 * Nothing here blocks or allocates.
 */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

/* How long a connection stays open after the task's end, to deliver what the task had sent. */
enum {
    LOOPBACK_DRAIN_MS = 2000
};

struct loopback_target {
    uint32_t address; /* IPv4, in host byte order; 0 for none */
    uint16_t port;
    uint16_t tries_ipv6; /* [::1], if there is no address or it refuses */
};

/* Where `localhost` leads: a server may be bound to either address alone. */
struct loopback_target loopback_localhost(uint16_t port);

struct loopback_dial {
    struct loopback_target target;
    int fd;   /* the reply's socket, then the one that is connecting */
    int ipv6; /* to try next, or -1 */
    bool is_connecting;
    bool distrusts_server; /* so it connects none of the server's sockets, which could block */
};

#define LOOPBACK_DIAL_NONE ((struct loopback_dial){.fd = -1, .ipv6 = -1})

/* These two return -1 with errno, and then leave nothing open. */
int loopback_dial_start(struct loopback_dial *dial, int channel, struct loopback_target target);
/* For a caller that is in the task's network namespace itself. */
int loopback_dial_start_here(struct loopback_dial *dial, struct loopback_target target);
/* What to wait for. It changes with each call of loopback_dial_advance. */
struct pollfd loopback_dial_wants(const struct loopback_dial *dial);
/*
 * Call it once that is ready. Returns the connected, non-blocking socket, or -1 with errno:
 * EINPROGRESS to wait again, ECONNREFUSED if nothing listens. Any other result ends the dial.
 */
int loopback_dial_advance(struct loopback_dial *dial);
void loopback_dial_cancel(struct loopback_dial *dial);

/* The serving end. Returns the socket for the reply, or -1 with errno: EPIPE if no more can come.
 */
int loopback_take_request(int channel, struct loopback_target *out);
/* Each of these closes `reply`. */
void loopback_reply_with_new_sockets(int reply);
void loopback_reply_with_connection(int reply, int connection);
void loopback_reply_with_error(int reply, int errnum);
