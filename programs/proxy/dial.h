/* Judging a destination, resolving it once, and connecting to an address that was judged. */
#pragma once

#include "programs/proxy/net/upstream_handshake.h"
#include "programs/proxy/own_loopback.h"
#include "programs/proxy/proxy.h"

enum dial_stage {
    DIAL_IDLE,
    DIAL_RESOLVING,
    DIAL_RESOLVING_UPSTREAM_PROXY,
    DIAL_CONNECTING,
    DIAL_CONNECTING_TO_TASK,
    DIAL_ASKING_UPSTREAM_PROXY,
    DIAL_HANDSHAKING,
    DIAL_CONNECTED,
    DIAL_FAILED, /* `problem` says why, and is in the evidence */
};

struct address_list {
    struct address items[MAX_ADDRESSES];
    size_t count;
};

/* Set the first three, and leave the rest zeroed. The peer is the dial's until it has connected. */
struct dial {
    struct proxy *proxy;
    struct peer *peer;
    const struct waker *waker;

    enum dial_stage stage;
    struct endpoint to;
    const struct upstream_proxy *upstream_proxy; /* or NULL */
    bool forwards_http;                          /* the peer is that proxy, and takes whole URLs */
    struct upstream_handshake handshake;
    bool goes_to_task; /* then it has no `decision` */
    struct own_loopback_dial own;
    struct dns_lookup *lookup;
    struct address_list judged;    /* the destination's, if they are known */
    struct address_list addresses; /* those to connect to: the same, or the upstream proxy's */
    size_t next_address;
    struct event *timer;
    bool timed_out;
    struct decision *decision;
    struct problem problem;
};

/* Whether the rules allow the host and port. Records a refusal, and fails the dial with it. */
bool dial_judge(struct dial *dial, const struct endpoint *to);
/* Takes an idle dial. */
void dial_start(struct dial *dial, const struct endpoint *to, bool is_plain_http);
/* Takes an idle dial. Returns false, and leaves it so, unless `to` is on the task's own loopback.
 */
bool dial_start_to_task(struct dial *dial, const struct endpoint *to);
/* Starts verified TLS on a connected dial. */
void dial_secure(struct dial *dial);
/* Records a problem that was found elsewhere. The second also fails the dial with it. */
void dial_record(struct dial *dial, const struct endpoint *to, const struct problem *problem);
void dial_fail(struct dial *dial, const struct endpoint *to, const struct problem *problem);
bool dial_advance(struct dial *dial);
/* Moves the peer's byte counts into the evidence. */
int dial_account(struct dial *dial);
/* Closes the peer, and makes the dial idle. */
void dial_close(struct dial *dial);
