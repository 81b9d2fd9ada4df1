#include "backends/guest/mux/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/memory.h"

/* Large pipes count against a per-user quota, so a stream gets them only as it moves this much. */
enum {
    BUSY_BYTES = 1024 * 1024,
    BULK_BYTES = 4 * BUSY_BYTES,
};

static bool is_passing(void)
{
    return errno == EAGAIN || errno == EINTR;
}

size_t backlog_length(const struct backlog *backlog)
{
    return backlog->bytes.length - backlog->written;
}

/* Lets go of what has been written, once that is at least half. */
static void compact(struct backlog *backlog)
{
    size_t left = backlog_length(backlog);
    if (backlog->written == 0 || left > backlog->written)
        return;
    memmove(backlog->bytes.data, backlog->bytes.data + backlog->written, left);
    buffer_set_length(&backlog->bytes, left);
    backlog->written = 0;
}

ssize_t backlog_write(struct backlog *backlog, int fd)
{
    size_t before = backlog->written;
    while (backlog_length(backlog) > 0) {
        ssize_t written =
            write(fd, backlog->bytes.data + backlog->written, backlog_length(backlog));
        if (written < 0 && !is_passing())
            return -1;
        if (written <= 0)
            break;
        backlog->written += (size_t)written;
    }
    size_t total = backlog->written - before;
    compact(backlog);
    return (ssize_t)total;
}

struct mux_stream *stream_new(uint32_t number, enum stream_kind kind)
{
    struct mux_stream *stream = must_alloc(sizeof *stream);
    *stream = (struct mux_stream){
        .number = number,
        .kind = kind,
        .fd = -1,
        .stage = {-1, -1},
        .is_sending = kind != STREAM_RECEIVES,
        .credit = FIRST_WINDOW,
        .is_receiving = kind != STREAM_SENDS,
        .window = FIRST_WINDOW,
        .allowance = kind == STREAM_SENDS ? 0 : FIRST_WINDOW,
    };
    return stream;
}

size_t stream_undelivered(const struct mux_stream *stream)
{
    return stream->staged + backlog_length(&stream->backlog);
}

ssize_t stream_write_undelivered(struct mux_stream *stream)
{
    size_t before = stream->staged;
    while (stream->staged > 0) {
        ssize_t moved =
            splice(stream->stage[0], NULL, stream->fd, NULL, stream->staged, SPLICE_F_NONBLOCK);
        if (moved <= 0)
            return moved < 0 && !is_passing() ? -1 : (ssize_t)(before - stream->staged);
        stream->staged -= (size_t)moved;
    }
    ssize_t written = backlog_write(&stream->backlog, stream->fd);
    return written < 0 ? -1 : (ssize_t)before + written;
}

static void drop_undelivered(struct mux_stream *stream)
{
    fd_close(&stream->stage[0]);
    fd_close(&stream->stage[1]);
    buffer_free(&stream->backlog.bytes);
    stream->staged = stream->backlog.written = 0;
}

void stream_free(struct mux *mux, struct mux_stream *stream)
{
    if (stream->number >= FIRST_CONNECTION)
        mux->spare_window += stream->window - FIRST_WINDOW;
    fd_close(&stream->fd);
    drop_undelivered(stream);
    free(stream);
}

bool stream_is_over(const struct mux_stream *stream)
{
    return !stream->is_sending && !stream->is_receiving;
}

static bool is_complete(const struct mux_stream *stream)
{
    return stream->has_end || stream->was_reset;
}

static void tell(struct mux *mux, const struct mux_stream *stream, enum frame_type type)
{
    mux_send(mux, &(struct mux_frame){type, stream->number});
}

static void abort_connection(struct mux *mux, struct mux_stream *stream)
{
    if (!stream->was_reset)
        tell(mux, stream, FRAME_RESET);
    fd_reset(&stream->fd);
    stream->is_sending = stream->is_receiving = false;
}

/* A payload in the ring costs a disk request whatever its size, so there larger is faster. */
static size_t max_window(const struct mux *mux, const struct mux_stream *stream)
{
    bool uses_ring = mux->ring.end != RING_NONE;
    return uses_ring && stream->number < FIRST_CONNECTION ? RING_WINDOW : LARGE_WINDOW;
}

static size_t window_after(const struct mux *mux, const struct mux_stream *stream, uint64_t total)
{
    return total < BULK_BYTES ? LARGE_WINDOW : max_window(mux, stream);
}

static size_t pipe_size_after(const struct mux *mux, const struct mux_stream *stream,
                              uint64_t total)
{
    return stream->kind == STREAM_SOCKET || total < BUSY_BYTES ? 0
                                                               : window_after(mux, stream, total);
}

static void count_bytes(const struct mux *mux, const struct mux_stream *stream, uint64_t *total,
                        size_t more)
{
    size_t size = pipe_size_after(mux, stream, *total + more);
    if (size > pipe_size_after(mux, stream, *total) && fcntl(stream->fd, F_GETPIPE_SZ) < (int)size)
        fcntl(stream->fd, F_SETPIPE_SZ, (int)size);
    *total += more;
}

static void widen_window(struct mux *mux, struct mux_stream *stream)
{
    const size_t more = window_after(mux, stream, stream->delivered) - stream->window;
    if (stream->number >= FIRST_CONNECTION) {
        if (mux->spare_window < more)
            return;
        mux->spare_window -= more;
    }
    stream->window += more;
}

static void give_credit(struct mux *mux, struct mux_stream *stream)
{
    size_t held = stream->allowance + stream_undelivered(stream);
    if (is_complete(stream) || stream->window - held < stream->window / 4)
        return;
    widen_window(mux, stream);
    stream->allowance += stream->window - held;
    mux_send_word(mux, FRAME_CREDIT, stream->number, stream->window - held);
}

/* A socket that was reset may still hold what was said before, so that is read first. */
static void fail_to_deliver(struct mux *mux, struct mux_stream *stream)
{
    drop_undelivered(stream);
    if (stream->kind == STREAM_SOCKET) {
        stream->is_broken = true;
        stream->is_cut = errno != EPIPE;
    } else {
        tell(mux, stream, FRAME_STOP);
        stream->is_receiving = false;
    }
}

static void note_delivery(struct mux *mux, struct mux_stream *stream, ssize_t written)
{
    if (written < 0) {
        fail_to_deliver(mux, stream);
        return;
    }
    count_bytes(mux, stream, &stream->delivered, (size_t)written);
    if (stream->number < FIRST_CONNECTION)
        mux->delivered[stream->number] = stream->delivered;
    give_credit(mux, stream);
}

static int spend_allowance(struct mux_stream *stream, size_t length, struct error *err)
{
    if (is_complete(stream) || length > stream->allowance)
        return error_set(err, "more data on stream %u than it has credit for", stream->number);
    stream->allowance -= length;
    return 0;
}

static bool takes_data(const struct mux_stream *stream)
{
    return stream->is_receiving && !stream->is_broken;
}

static void write_or_keep(struct mux *mux, struct mux_stream *stream, const char *bytes,
                          size_t length)
{
    ssize_t written = 0;
    if (stream->fd >= 0 && stream_undelivered(stream) == 0)
        written = write(stream->fd, bytes, length);
    if (written < 0 && is_passing())
        written = 0;
    if (written >= 0)
        buffer_append(&stream->backlog.bytes, bytes + written, length - (size_t)written);
    note_delivery(mux, stream, written);
}

static int take_data(struct mux *mux, struct mux_stream *stream, const struct mux_frame *frame,
                     struct error *err)
{
    if (spend_allowance(stream, frame->length, err) < 0)
        return -1;
    if (takes_data(stream))
        write_or_keep(mux, stream, frame->payload, frame->length);
    return 0;
}

/* Returns how much of the payload the stage took. Whatever is in the backlog must go in first. */
static size_t stage(const struct mux *mux, struct mux_stream *stream, off_t offset, size_t length)
{
    if (stream->stage[0] < 0) {
        if (pipe2(stream->stage, O_CLOEXEC | O_NONBLOCK) < 0)
            return 0;
        /* More than a window, since a short write takes up a page. */
        fcntl(stream->stage[0], F_SETPIPE_SZ, 2 * (int)max_window(mux, stream));
    }
    size_t waiting = backlog_length(&stream->backlog);
    backlog_write(&stream->backlog, stream->stage[1]);
    size_t left = backlog_length(&stream->backlog);
    size_t moved = left > 0 ? 0 : ring_splice(&mux->ring, offset, length, stream->stage[1]);
    stream->staged += waiting - left + moved;
    return moved;
}

int stream_take_from_ring(struct mux *mux, struct mux_stream *stream, off_t offset, size_t length,
                          struct error *err)
{
    if (spend_allowance(stream, length, err) < 0)
        return -1;
    if (!takes_data(stream))
        return 0;
    size_t staged = mux->ring.end == RING_GUEST ? stage(mux, stream, offset, length) : 0;
    if (staged == length) {
        note_delivery(mux, stream, stream->fd < 0 ? 0 : stream_write_undelivered(stream));
        return 0;
    }
    const char *rest = ring_read(&mux->ring, offset + (off_t)staged, length - staged, err);
    if (!rest)
        return -1;
    write_or_keep(mux, stream, rest, length - staged);
    return 0;
}

static void deliver_end(struct mux *mux, struct mux_stream *stream)
{
    stream->is_receiving = false;
    if (stream->kind == STREAM_SOCKET && stream->has_end)
        shutdown(stream->fd, SHUT_WR);
    if (stream->was_reset)
        abort_connection(mux, stream);
}

void stream_divert(struct mux *mux, struct mux_stream *stream, size_t max, struct buffer *out)
{
    struct backlog *backlog = &stream->backlog;
    size_t length = MIN(backlog_length(backlog), max);
    fd_close(&stream->fd);
    stream->is_diverted = true;
    if (length > 0)
        buffer_append(out, backlog->bytes.data + backlog->written, length);
    backlog->written += length;
    compact(backlog);
    note_delivery(mux, stream, (ssize_t)length);
    if (is_complete(stream) && stream_undelivered(stream) == 0)
        deliver_end(mux, stream);
}

/* Makes the socket poll as writable only once all is sent, since a reset drops unsent bytes. */
static void take_reset(struct mux *mux, struct mux_stream *stream)
{
    const int one = 1;
    setsockopt(stream->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &one, sizeof one);
    stream->was_reset = stream->is_receiving = true;
    stream->watches_writes = stream->is_sending;
    stream->is_sending = false;
    stream->revents = 0;
    /* At once if possible, so that it comes ahead of a signal that was sent after it. */
    if (stream_undelivered(stream) == 0 && fd_wait(stream->fd, POLLOUT, 0) > 0)
        deliver_end(mux, stream);
}

int stream_take_frame(struct mux *mux, struct mux_stream *stream, const struct mux_frame *frame,
                      struct error *err)
{
    if (frame->type == FRAME_DATA && stream->kind != STREAM_SENDS)
        return take_data(mux, stream, frame, err);
    if (frame->type == FRAME_CREDIT && stream->kind != STREAM_RECEIVES) {
        if (frame_word(frame, 0) > max_window(mux, stream) - stream->credit)
            return error_set(err, "more credit for stream %u than a window holds", stream->number);
        stream->credit += frame_word(frame, 0);
    } else if (frame->type == FRAME_END && stream->kind != STREAM_SENDS && !is_complete(stream)) {
        stream->has_end = true;
    } else if (frame->type == FRAME_STOP && stream->kind == STREAM_SENDS) {
        stream->is_sending = false;
    } else if (frame->type == FRAME_RESET && stream->kind == STREAM_SOCKET && !stream->was_reset) {
        take_reset(mux, stream);
    } else {
        return error_set(err, "the frame '%s', which stream %u cannot take",
                         frame_name(frame->type), stream->number);
    }
    return 0;
}

static bool may_send(const struct mux *mux, const struct mux_stream *stream)
{
    return stream->is_sending && stream->credit > 0 && mux_has_room(mux);
}

struct pollfd stream_wants(const struct mux *mux, const struct mux_stream *stream)
{
    if (stream->is_broken)
        return (struct pollfd){-1};
    bool reads = may_send(mux, stream) || stream->watches_writes;
    bool writes = stream->is_receiving && (stream_undelivered(stream) > 0 || is_complete(stream));
    /* poll() reports that the reader has gone even for a descriptor with no events requested. */
    bool listens = stream->is_receiving && !stream->is_sending;
    return (struct pollfd){reads || writes || listens ? stream->fd : -1,
                           (short)((reads ? POLLIN : 0) | (writes ? POLLOUT : 0))};
}

bool stream_has_pending_work(const struct mux *mux, const struct mux_stream *stream)
{
    return (stream->ends_when_dry && may_send(mux, stream)) ||
           (stream->is_broken && mux_has_room(mux));
}

static ssize_t send_in_ring(struct mux *mux, const struct mux_stream *stream)
{
    struct ring_payload payload;
    ssize_t got = ring_put(&mux->ring, stream->fd, stream->credit, &payload);
    if (payload.length > 0)
        mux_send_word(mux, FRAME_RING_DATA, stream->number, payload.length);
    for (size_t at = 0; at < payload.rest_length; at += FRAME_PAYLOAD_CAP)
        mux_send(mux, &(struct mux_frame){FRAME_DATA, stream->number, payload.rest + at,
                                          MIN(payload.rest_length - at, FRAME_PAYLOAD_CAP)});
    return got;
}

/* Reads straight into the outbox. */
static ssize_t send_in_frame(struct mux *mux, const struct mux_stream *stream, size_t max)
{
    struct buffer *outbox = &mux->outbox.bytes;
    char *header = buffer_reserve(outbox, FRAME_HEADER_SIZE + max);
    ssize_t got = read(stream->fd, header + FRAME_HEADER_SIZE, max);
    if (got > 0) {
        frame_write_header(&(struct mux_frame){FRAME_DATA, stream->number, .length = (size_t)got},
                           header);
        buffer_set_length(outbox, outbox->length + FRAME_HEADER_SIZE + (size_t)got);
    }
    return got;
}

/* Returns false if there is no more for now. */
static bool send_some(struct mux *mux, struct mux_stream *stream)
{
    size_t max = MIN(stream->credit, FRAME_PAYLOAD_CAP);
    ssize_t got = send_in_ring(mux, stream);
    bool used_ring = got != 0;
    if (!used_ring)
        got = send_in_frame(mux, stream, max);
    if (got > 0) {
        stream->credit -= (size_t)got;
        count_bytes(mux, stream, &stream->sent, (size_t)got);
        return used_ring || (size_t)got == max || stream->is_broken;
    }
    if (got < 0 && is_passing() && !(stream->ends_when_dry && errno == EAGAIN))
        return false;
    stream->is_sending = false;
    if (got < 0 && stream->kind == STREAM_SOCKET)
        stream->is_broken = stream->is_cut = true;
    if (!stream->is_cut)
        tell(mux, stream, FRAME_END);
    return false;
}

static void deliver(struct mux *mux, struct mux_stream *stream)
{
    bool is_flagged = stream->revents & (POLLERR | POLLHUP | POLLNVAL);
    bool was_waiting = stream_undelivered(stream) > 0;
    /* A socket's end waits for POLLOUT, since it may still be connecting, or sending. */
    bool may_end = stream->kind != STREAM_SOCKET || (stream->revents && !was_waiting);
    if (was_waiting && (stream->revents & ~POLLIN))
        note_delivery(mux, stream, stream_write_undelivered(stream));
    if (!takes_data(stream))
        return;
    if (is_complete(stream) && may_end && stream_undelivered(stream) == 0)
        deliver_end(mux, stream);
    else if (is_flagged && !stream->is_sending)
        fail_to_deliver(mux, stream);
}

/* A write to a connection that was reset must fail at once, as it would without the mux. */
static bool is_written_in_vain(struct mux_stream *stream)
{
    char byte;
    if (!stream->watches_writes || !(stream->revents & POLLIN))
        return false;
    stream->watches_writes = false;
    return read(stream->fd, &byte, 1) > 0;
}

void stream_move(struct mux *mux, struct mux_stream *stream)
{
    if (stream->is_receiving && (stream->fd >= 0 || stream->is_diverted))
        deliver(mux, stream);
    if ((stream->revents & ~POLLOUT) || stream->ends_when_dry || stream->is_broken)
        while (may_send(mux, stream) && send_some(mux, stream))
            continue;
    bool has_said_all = !stream->is_sending || mux_has_room(mux);
    if ((stream->is_broken && has_said_all) || is_written_in_vain(stream))
        abort_connection(mux, stream);
    stream->revents = 0;
}
