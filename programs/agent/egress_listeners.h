/* The task's doors (backends/egress_listener.h) in the guest. What comes in at them goes over the
 * link. */
#pragma once

#include <netinet/in.h>

#include "backends/guest/mux/mux.h"

enum {
    MAX_REMEMBERED_QUERIES = 1024
};

struct guest_listeners {
    int events;   /* readable when egress_listeners_move has work */
    int entrance; /* the socket on which doors arrive */
    int names;
    uint32_t query_count;
    struct sockaddr_in askers[MAX_REMEMBERED_QUERIES]; /* by a query's number */
};

int egress_listeners_open(struct guest_listeners *egress_listeners, int entrance,
                          struct error *err);
int egress_listeners_move(struct guest_listeners *egress_listeners, struct mux *mux,
                          struct error *err);
void egress_listeners_answer(const struct guest_listeners *egress_listeners,
                             const struct mux_frame *answer);
