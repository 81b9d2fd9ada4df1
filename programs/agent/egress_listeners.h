/*
 * The task's egress listeners (backends/egress_listener.h) in the guest. Their traffic is forwarded
 * over the mux.
 */
#pragma once

#include <netinet/in.h>

#include "backends/guest/mux/mux.h"

enum {
    MAX_REMEMBERED_QUERIES = 1024
};

struct guest_listeners {
    int events; /* readable when egress_listeners_move has work */
    int source; /* the socket on which listeners arrive */
    int names;
    int loopback; /* the task's loopback channel, or -1 if none has arrived */
    uint32_t query_count;
    struct sockaddr_in askers[MAX_REMEMBERED_QUERIES]; /* by a query's number */
};

int egress_listeners_open(struct guest_listeners *egress_listeners, int source, struct error *err);
int egress_listeners_move(struct guest_listeners *egress_listeners, struct mux *mux,
                          struct error *err);
void egress_listeners_answer(const struct guest_listeners *egress_listeners,
                             const struct mux_frame *answer);
