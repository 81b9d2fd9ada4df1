/*
 * Egress listeners: the sockets at which a task's traffic arrives. A backend makes them, and sends
 * each to the egress proxy as one SOCK_SEQPACKET message: a byte for its kind, with the descriptor
 * attached.
 */
#pragma once

enum egress_listener_kind {
    EGRESS_LISTENER_DNS = 'n', /* a bound IPv4 UDP socket */
    /* An IPv4 listener. An accepted socket's own address is what the task connected to. */
    EGRESS_LISTENER_DIRECT = 'd',
    /*
     * An IPv4 listener to which the kernel redirects. For a.b.c.d port P, an accepted socket's own
     * address is 127.b.c.d, and its peer's is 127.a.(P >> 8).(P & 255). Each inherits a socket
     * filter that admits only the task, and that must be detached so that resets get through.
     */
    EGRESS_LISTENER_REDIRECTED = 'r',
    /* No listener, but the way back in: the task's loopback channel (base/ipc/loopback.h). */
    EGRESS_LOOPBACK_CHANNEL = 'l',
};
