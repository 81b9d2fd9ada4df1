/*
 * Serves the task's loopback channel (base/ipc/loopback.h). The agent connects inside the guest,
 * and the client gets one end of a TCP connection whose other end is that stream of the mux. A Unix
 * socket would not do, since it cannot pass on a reset.
 */
#pragma once

#include "backends/guest/mux/mux.h"

struct inbound {
    int channel;  /* -1 until the task starts, or if it has none */
    int listener; /* on the jail's loopback; made on first use */
    struct {
        bool is_pending;
        int reply;
    } requests[MAX_PENDING_CONNECTS];
    size_t pending_count;
};

#define INBOUND_NONE                                                                               \
    {                                                                                              \
        .channel = -1, .listener = -1                                                              \
    }

struct pollfd inbound_wants(const struct inbound *inbound, const struct mux *mux);
void inbound_take_request(struct inbound *inbound, struct mux *mux);
/* For the agent's FRAME_CONNECTED. */
int inbound_take_answer(struct inbound *inbound, struct mux *mux, const struct mux_frame *answer,
                        struct error *err);
