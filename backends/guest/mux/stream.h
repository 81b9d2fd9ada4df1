/* One stream of a mux. Only mux.c uses this. */
#pragma once

#include "backends/guest/mux/mux.h"

struct mux_stream {
    uint32_t number;
    enum stream_kind kind;
    int fd;
    short revents;
    bool is_inbound, is_diverted;

    bool is_sending, ends_when_dry;
    size_t credit;
    uint64_t sent;

    bool is_receiving;   /* until the descriptor has had the end, or has failed */
    bool has_end;        /* of what is undelivered */
    bool was_reset;      /* by the other end */
    bool is_broken;      /* here: a socket failed, and the other end has yet to hear */
    bool is_cut;         /* and it had not ended cleanly before that */
    bool watches_writes; /* after a reset, while what came before it is delivered */
    /* In a guest, payloads from the ring wait in this pipe. They come before `backlog`. */
    int stage[2];
    size_t staged;
    struct backlog backlog;
    size_t window, allowance; /* the other end may still send `allowance` bytes */
    uint64_t delivered;
};

size_t backlog_length(const struct backlog *backlog);
/* Writes as much as `fd` takes. Returns how much that was, or -1. */
ssize_t backlog_write(struct backlog *backlog, int fd);

struct mux_stream *stream_new(uint32_t number, enum stream_kind kind);
void stream_free(struct mux *mux, struct mux_stream *stream);
bool stream_is_over(const struct mux_stream *stream);
/* Bytes that have arrived, and that the descriptor has yet to take. */
size_t stream_undelivered(const struct mux_stream *stream);
/* Writes as many of those as it takes. Returns how many that was, or -1. */
ssize_t stream_write_undelivered(struct mux_stream *stream);
void stream_divert(struct mux *mux, struct mux_stream *stream, size_t max, struct buffer *out);

struct pollfd stream_wants(const struct mux *mux, const struct mux_stream *stream);
/* Whether stream_move has work that no descriptor will announce. */
bool stream_has_pending_work(const struct mux *mux, const struct mux_stream *stream);
void stream_move(struct mux *mux, struct mux_stream *stream);
int stream_take_frame(struct mux *mux, struct mux_stream *stream, const struct mux_frame *frame,
                      struct error *err);
int stream_take_from_ring(struct mux *mux, struct mux_stream *stream, off_t offset, size_t length,
                          struct error *err);
