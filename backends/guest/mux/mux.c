#include "backends/guest/mux/mux.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/guest/mux/stream.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/memory.h"

enum {
    INBOX_SIZE = 4 * (FRAME_HEADER_SIZE + FRAME_PAYLOAD_CAP)
};

int mux_open(struct mux *mux, int fd, struct error *err)
{
    *mux = (struct mux){
        .fd = fd, .next_connection = FIRST_CONNECTION, .spare_window = SPARE_WINDOW_BYTES};
    return fd_set_nonblocking(fd) < 0 ? error_errno(err, "cannot use the guest channel") : 0;
}

void mux_close(struct mux *mux)
{
    while (mux->stream_count > 0)
        stream_free(mux, mux->streams[--mux->stream_count]);
    ring_close(&mux->ring);
    buffer_free(&mux->inbox);
    buffer_free(&mux->outbox.bytes);
    free(mux->polled);
    mux->polled = NULL;
    fd_close(&mux->fd);
}

void mux_raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

void mux_send(struct mux *mux, const struct mux_frame *frame)
{
    char header[FRAME_HEADER_SIZE];
    frame_write_header(frame, header);
    buffer_append(&mux->outbox.bytes, header, sizeof header);
    buffer_append(&mux->outbox.bytes, frame->payload, frame->length);
}

void mux_send_word(struct mux *mux, enum frame_type type, uint32_t number, size_t word)
{
    char bytes[sizeof(uint32_t)];
    frame_write_word((uint32_t)word, bytes);
    mux_send(mux, &(struct mux_frame){type, number, bytes, sizeof bytes});
}

bool mux_has_room(const struct mux *mux)
{
    return backlog_length(&mux->outbox) < OUTBOX_FULL;
}

static struct mux_stream *find_stream(const struct mux *mux, uint32_t number)
{
    for (size_t i = 0; i < mux->stream_count; i++)
        if (mux->streams[i]->number == number)
            return stream_is_over(mux->streams[i]) ? NULL : mux->streams[i];
    return NULL;
}

void mux_expect(struct mux *mux, enum stream_number number, enum stream_kind kind)
{
    mux->streams[mux->stream_count++] = stream_new(number, kind);
}

void mux_attach(struct mux *mux, uint32_t number, int fd)
{
    struct mux_stream *stream = find_stream(mux, number);
    if (stream && stream->fd < 0 && fd_set_nonblocking(fd) == 0)
        stream->fd = fd;
    else
        fd_close(&fd);
}

void mux_add_connection(struct mux *mux, int fd)
{
    const int on = 1;
    uint32_t number = mux->next_connection++;
    if (fd < 0 || mux->stream_count == MAX_STREAMS) {
        fd_reset(&fd);
        mux_send(mux, &(struct mux_frame){FRAME_RESET, number});
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    mux->streams[mux->stream_count++] = stream_new(number, STREAM_SOCKET);
    mux_attach(mux, number, fd);
}

void mux_add_inbound_connection(struct mux *mux, int fd)
{
    uint32_t number = mux->next_connection;
    mux_add_connection(mux, fd);
    struct mux_stream *stream = find_stream(mux, number);
    if (stream)
        stream->is_inbound = true;
}

bool mux_has_inbound_to_deliver(const struct mux *mux)
{
    for (size_t i = 0; i < mux->stream_count; i++)
        if (mux->streams[i]->is_inbound && mux->streams[i]->is_receiving)
            return true;
    return false;
}

void mux_reset_undelivered_inbound(struct mux *mux)
{
    for (size_t i = 0; i < mux->stream_count; i++)
        if (mux->streams[i]->is_inbound && mux->streams[i]->is_receiving)
            fd_reset(&mux->streams[i]->fd);
}

void mux_drop_all_but(struct mux *mux, enum stream_number number)
{
    size_t kept = 0;
    for (size_t i = 0; i < mux->stream_count; i++) {
        struct mux_stream *stream = mux->streams[i];
        if (stream->number >= FIRST_CONNECTION && stream->is_receiving)
            fd_reset(&stream->fd);
        if (stream->number == number)
            mux->streams[kept++] = stream;
        else
            stream_free(mux, stream);
    }
    mux->stream_count = kept;
}

void mux_end_when_dry(struct mux *mux, enum stream_number number)
{
    struct mux_stream *stream = find_stream(mux, number);
    if (stream)
        stream->ends_when_dry = true;
}

void mux_divert(struct mux *mux, enum stream_number number, size_t max, struct buffer *out)
{
    struct mux_stream *stream = find_stream(mux, number);
    if (stream)
        stream_divert(mux, stream, max, out);
}

enum stream_state mux_stream_state(const struct mux *mux, uint32_t number)
{
    const struct mux_stream *stream = find_stream(mux, number);
    if (!stream || stream_is_over(stream))
        return STREAM_CLOSED;
    return stream_undelivered(stream) > 0 ? STREAM_STALLED : STREAM_MOVING;
}

/* If the peer has gone, its last frames are still to be read. That read detects the end. */
bool mux_flush(struct mux *mux)
{
    if (backlog_write(&mux->outbox, mux->fd) < 0) {
        buffer_set_length(&mux->outbox.bytes, 0);
        mux->outbox.written = 0;
    }
    return mux_has_room(mux);
}

int mux_wait(struct mux *mux, struct pollfd *others, size_t count, uint64_t deadline_ms,
             struct error *err)
{
    int timeout = clock_timeout_ms(deadline_ms);
    size_t total = mux->stream_count + count + 1;
    struct pollfd *polled = mux->polled = must_resize(mux->polled, total, sizeof *polled);
    for (size_t i = 0; i < mux->stream_count; i++) {
        polled[i] = stream_wants(mux, mux->streams[i]);
        if (stream_has_pending_work(mux, mux->streams[i]))
            timeout = 0;
    }
    for (size_t i = 0; i < count; i++)
        polled[mux->stream_count + i] = (struct pollfd){others[i].fd, others[i].events};
    polled[total - 1] =
        (struct pollfd){mux->fd, backlog_length(&mux->outbox) > 0 ? POLLIN | POLLOUT : POLLIN};
    if (poll(polled, total, timeout) < 0 && errno != EINTR)
        return error_errno(err, "cannot wait for the guest channel");
    for (size_t i = 0; i < mux->stream_count; i++)
        mux->streams[i]->revents = polled[i].revents;
    for (size_t i = 0; i < count; i++)
        others[i].revents = polled[mux->stream_count + i].revents;
    mux->revents = polled[total - 1].revents;
    return 0;
}

void mux_note_readable(struct mux *mux, enum stream_number number)
{
    struct mux_stream *stream = find_stream(mux, number);
    if (stream && stream->fd >= 0)
        stream->revents |= POLLIN;
}

/* The payload leaves the ring even if its stream is over. */
static int take_ring_data(struct mux *mux, struct mux_stream *stream, size_t length,
                          struct error *err)
{
    off_t offset = ring_take(&mux->ring, length, err);
    if (offset < 0 || (stream && stream_take_from_ring(mux, stream, offset, length, err) < 0))
        return -1;
    if (mux->ring.to_free >= RING_MAX_PAYLOAD / 2) {
        mux_send_word(mux, FRAME_RING_FREE, 0, mux->ring.to_free);
        mux->ring.to_free = 0;
    }
    return 0;
}

static int take_frame(struct mux *mux, const struct mux_frame *frame, struct error *err)
{
    if (frame->type == FRAME_RING_FREE)
        return ring_take_free(&mux->ring, frame_word(frame, 0), err);
    if (frame->type > FRAME_RESET && frame->type != FRAME_RING_DATA)
        return mux->on_frame(mux->owner, frame, err);
    if (frame->number >= mux->next_connection)
        return error_set(err, "the frame '%s' for stream %u, which was never opened",
                         frame_name(frame->type), frame->number);
    /* The other end may not have heard yet that a stream is over. */
    struct mux_stream *stream = find_stream(mux, frame->number);
    if (frame->type == FRAME_RING_DATA)
        return take_ring_data(mux, stream, frame_word(frame, 0), err);
    return stream ? stream_take_frame(mux, stream, frame, err) : 0;
}

/* A virtio port gives one page for each read, however much is waiting. */
static void fill_inbox(struct mux *mux)
{
    struct buffer *inbox = &mux->inbox;
    while (inbox->length < INBOX_SIZE) {
        size_t room = INBOX_SIZE - inbox->length;
        ssize_t got = read(mux->fd, buffer_reserve(inbox, room), room);
        if (got <= 0) {
            mux->is_closed = got == 0 || (errno != EAGAIN && errno != EINTR);
            return;
        }
        buffer_set_length(inbox, inbox->length + (size_t)got);
    }
}

static int take_frames(struct mux *mux, struct error *err)
{
    struct buffer *inbox = &mux->inbox;
    struct mux_frame frame;
    size_t used = 0;
    ssize_t size;
    while ((size = frame_parse(inbox->data + used, inbox->length - used, &frame, err)) > 0) {
        used += (size_t)size;
        if (take_frame(mux, &frame, err) < 0) {
            size = -1;
            break;
        }
    }
    memmove(inbox->data, inbox->data + used, inbox->length - used);
    buffer_set_length(inbox, inbox->length - used);
    return size < 0 ? -1 : 0;
}

/* Each turn begins at another stream, so that a busy one cannot keep the outbox to itself. */
static void move_streams(struct mux *mux)
{
    mux->turn++;
    for (size_t i = 0; i < mux->stream_count; i++)
        stream_move(mux, mux->streams[(mux->turn + i) % mux->stream_count]);
    size_t kept = 0;
    for (size_t i = 0; i < mux->stream_count; i++) {
        if (stream_is_over(mux->streams[i]))
            stream_free(mux, mux->streams[i]);
        else
            mux->streams[kept++] = mux->streams[i];
    }
    mux->stream_count = kept;
}

int mux_move(struct mux *mux, struct error *err)
{
    if (mux->revents & ~POLLOUT) {
        fill_inbox(mux);
        if (take_frames(mux, err) < 0) {
            mux->is_closed = false;
            return -1;
        }
    }
    mux->revents = 0;
    move_streams(mux);
    if (backlog_length(&mux->outbox) > OUTBOX_CAP)
        return error_set(err, "more than %d bytes of answers left unread", OUTBOX_CAP);
    return mux->is_closed ? error_set(err, "the guest channel was closed") : 0;
}

void mux_deliver_rest(struct mux *mux)
{
    for (size_t i = 0; i < mux->stream_count; i++)
        stream_write_undelivered(mux->streams[i]);
}
