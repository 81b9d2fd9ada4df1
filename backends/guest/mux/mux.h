/*
 * Multiplexes many streams over one descriptor. At each end, a stream is copied to and from a local
 * descriptor.
 *
 * Flow control is by credit: a stream sends only as many bytes as its receiver has allowed, so a
 * stalled stream does not block the others. The peer is not trusted. The caller must block or
 * ignore SIGPIPE.
 */
#pragma once

#include <poll.h>
#include <stdbool.h>

#include "backends/guest/mux/frame.h"
#include "backends/guest/mux/ring.h"
#include "base/buffer.h"

enum stream_number {
    STREAM_INPUT,
    STREAM_OUTPUT,
    STREAM_ERRORS,
    STREAM_TERMINAL, /* what a task writes to a terminal that is only its stdin */
    STREAM_GUEST_CONFIG,
    STREAM_FUSE,
    STREAM_SYNC,
    FIRST_CONNECTION /* the agent numbers them upwards, and never uses a number again */
};

enum stream_kind {
    STREAM_SENDS,
    STREAM_RECEIVES,
    STREAM_SOCKET, /* both ways, with half-close and reset */
};

enum {
    /* More than the proxy and the published ports accept, so that those caps are what applies. */
    MAX_STREAMS = 960,
    /* Bytes that may be in flight on a stream. A busy stream borrows more from a shared pool. */
    FIRST_WINDOW = 32 * 1024,
    LARGE_WINDOW = 256 * 1024,
    SPARE_WINDOW_BYTES = 8 * 1024 * 1024,
    /* For a fixed stream that has moved megabytes, where there is a ring. */
    RING_WINDOW = RING_MAX_PAYLOAD,
    /* No stream is read while this much waits to be sent. Far more means that the peer is stuck. */
    OUTBOX_FULL = 256 * 1024,
    OUTBOX_CAP = 2 * 1024 * 1024,
};

/* Bytes that wait to be written. */
struct backlog {
    struct buffer bytes;
    size_t written;
};

struct mux {
    int fd;
    /* Takes every frame that is not a stream's. An error ends mux_move. */
    int (*on_frame)(void *owner, const struct mux_frame *frame, struct error *err);
    void *owner;
    bool is_closed; /* the other end has gone, which is no fault of its frames */

    struct mux_ring ring; /* where both ends have one, ring_open it before the first frame */
    struct buffer inbox;
    struct backlog outbox;
    struct mux_stream *streams[MAX_STREAMS];
    size_t stream_count, turn;
    uint32_t next_connection;
    size_t spare_window;
    uint64_t delivered[FIRST_CONNECTION]; /* bytes written to each fixed stream's descriptor */
    struct pollfd *polled;
    short revents;
};

/* Takes `fd`. Set `on_frame` and `owner` afterwards. */
int mux_open(struct mux *mux, int fd, struct error *err);
void mux_close(struct mux *mux);
/* Connections need more descriptors than the usual soft limit allows. Children inherit this. */
void mux_raise_descriptor_limit(void);

/* Queues a frame that is not a stream's. */
void mux_send(struct mux *mux, const struct mux_frame *frame);
void mux_send_word(struct mux *mux, enum frame_type type, uint32_t number, size_t word);
bool mux_has_room(const struct mux *mux);
/* Sends what it can without waiting, and returns mux_has_room. */
bool mux_flush(struct mux *mux);
/* After mux_flush: waits for anything to do, or for the caller's `others`. */
int mux_wait(struct mux *mux, struct pollfd *others, size_t count, uint64_t deadline_ms,
             struct error *err);
/* After mux_wait: the caller has since given a stream something to read. */
void mux_note_readable(struct mux *mux, enum stream_number number);
/* Does what mux_wait found. Never blocks. */
int mux_move(struct mux *mux, struct error *err);
/* After a failure: writes what has arrived, as far as it goes without waiting. */
void mux_deliver_rest(struct mux *mux);

/*
 * On the host, for a stream that only receives: moves up to `max` of the bytes that wait for its
 * descriptor to `out`. The descriptor is closed, so all that arrives later waits for this call too.
 */
void mux_divert(struct mux *mux, enum stream_number number, size_t max, struct buffer *out);

/* Adds one of the fixed streams. Until it has a descriptor, what arrives for it waits. */
void mux_expect(struct mux *mux, enum stream_number number, enum stream_kind kind);
/* Takes `fd`, and makes it non-blocking. */
void mux_attach(struct mux *mux, uint32_t number, int fd);
/*
 * Makes the TCP socket `fd` the stream `next_connection`, and takes it. Where it is -1, or there
 * are too many streams, the connection is reset at both ends.
 */
void mux_add_connection(struct mux *mux, int fd);
/* The same, for a connection that was made to the task. */
void mux_add_inbound_connection(struct mux *mux, int fd);
/* Whether one of those has more to deliver from the task. */
bool mux_has_inbound_to_deliver(const struct mux *mux);
/* Resets those that have, so that no client takes a part for the whole. */
void mux_reset_undelivered_inbound(struct mux *mux);
/* Closes every other stream and resets every connection, and tells the other end nothing. */
void mux_drop_all_but(struct mux *mux, enum stream_number number);
/* Ends a sending stream once it has nothing to read, even if another process holds it open. */
void mux_end_when_dry(struct mux *mux, enum stream_number number);

enum stream_state {
    STREAM_MOVING,
    STREAM_STALLED, /* its descriptor takes no more */
    STREAM_CLOSED,
};
enum stream_state mux_stream_state(const struct mux *mux, uint32_t number);
