/* What the relay's loop (relay.c) shares with the handlers of its two peers. */
#pragma once

#include "programs/relay/egress.h"
#include "programs/relay/inbound.h"
#include "programs/relay/log.h"
#include "programs/relay/syncs.h"

struct relay {
    struct arena arena;
    struct sandbox_spec task;
    int control, guest_config, signals;
    struct relay_child monitor, fuse_server;
    struct log log;
    struct mux mux;
    struct queries queries;
    struct inbound inbound;
    struct syncs syncs;
    uint64_t expires_at;
    uint64_t drains_until; /* set once the task is dead, while its last replies are delivered */
    struct buffer last_event, report; /* held until the output has been delivered */
    bool has_hello, is_ready, has_started, is_collecting, is_over;
    bool has_passed_end_on, has_lost_supervisor, is_cut_off;
    bool agent_gave_up;
};

/* guest_frames.c: the mux's `on_frame`, whose owner is the relay. */
int relay_take_frame(void *owner, const struct mux_frame *frame, struct error *err);

/* These two may block: the supervisor comes back to read, and a guest that floods must wait. */
void relay_tell_supervisor(const struct relay *relay, const void *bytes, size_t length);
void relay_tell_event(const struct relay *relay, const struct guest_event *guest_event);
void relay_ask_guest(struct relay *relay, const struct guest_request *guest_request);
/* Returns 1 if more may be waiting. Once the task `is_ending`, only a KEEP still matters. */
int relay_take_request(struct relay *relay, bool is_ending, struct error *err);
/* For a supervisor that has hung up. */
int relay_take_last_requests(struct relay *relay, struct error *err);
