/* Connects to the task's loopback when the relay asks for it, and carries that over the mux. */
#pragma once

#include "backends/guest/mux/mux.h"
#include "base/ipc/loopback.h"

struct inbound_dials {
    struct inbound_dial {
        struct loopback_dial dial;
        uint32_t request;
    } items[MAX_PENDING_CONNECTS];
    size_t count;
};

/* `channel` is the task's loopback channel, or -1 where the agent shares its network namespace. */
void inbound_dial(struct inbound_dials *dials, int channel, struct mux *mux,
                  const struct mux_frame *connect);
/* Fills one entry for each dial, and returns how many. */
size_t inbound_want(const struct inbound_dials *dials, struct pollfd *entries);
/* Call it before anything adds a dial. */
void inbound_advance(struct inbound_dials *dials, const struct pollfd *entries, struct mux *mux);
