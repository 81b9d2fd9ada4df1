#include "backends/guest/mux/ring.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"

static size_t mapped_size(enum ring_end end)
{
    return end == RING_HOST ? RING_SIZE : RING_MAX_PAYLOAD;
}

int ring_open(struct mux_ring *ring, enum ring_end end, int fd, struct error *err)
{
    AUTO_FD int taken = fd;
    bool is_host = end == RING_HOST;
    char *bytes = mmap(NULL, mapped_size(end), PROT_READ | PROT_WRITE,
                       is_host ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, is_host ? fd : -1, 0);
    if (bytes == MAP_FAILED)
        return error_errno(err, "cannot map the guest channel's ring");
    *ring = (struct mux_ring){.end = end, .disk = is_host ? -1 : fd_take(&taken), .bytes = bytes};
    return 0;
}

void ring_close(struct mux_ring *ring)
{
    if (ring->end == RING_NONE)
        return;
    munmap(ring->bytes, mapped_size(ring->end));
    fd_close(&ring->disk);
    ring->end = RING_NONE;
}

static size_t whole_blocks(size_t length)
{
    return length - length % RING_BLOCK;
}

/* The host sends through the first half. */
static off_t send_offset(const struct mux_ring *ring)
{
    return (off_t)ring->send_cursor + (ring->end == RING_HOST ? 0 : RING_HALF);
}

/*
 * Moves a cursor past a payload, and returns how far it went. It goes back to the start once the
 * largest payload would not fit, so that none is split in two requests.
 */
static size_t advance(size_t *cursor, size_t length)
{
    bool wraps = *cursor + length > RING_HALF - RING_MAX_PAYLOAD;
    size_t distance = wraps ? RING_HALF - *cursor : length;
    *cursor = wraps ? 0 : *cursor + length;
    return distance;
}

static size_t worth_sending(const struct mux_ring *ring, int fd, size_t max)
{
    int waiting;
    /* With what a wrap skips, a payload takes less than twice the largest. */
    if (ring->end == RING_NONE || ring->in_flight > RING_HALF - 2 * RING_MAX_PAYLOAD ||
        ioctl(fd, FIONREAD, &waiting) < 0 || waiting < 0)
        return 0;
    size_t length = MIN(MIN((size_t)waiting, max), RING_MAX_PAYLOAD);
    return length < RING_MIN_PAYLOAD ? 0 : whole_blocks(length);
}

static ssize_t put_by_copy(struct mux_ring *ring, int fd, size_t length, struct ring_payload *out)
{
    char *bytes = ring->bytes + (ring->end == RING_HOST ? send_offset(ring) : 0);
    ssize_t got = read(fd, bytes, length);
    if (got <= 0)
        return got;
    size_t placed = whole_blocks((size_t)got);
    if (ring->end == RING_GUEST &&
        pwrite(ring->disk, bytes, placed, send_offset(ring)) != (ssize_t)placed)
        placed = 0;
    *out = (struct ring_payload){placed, bytes + placed, (size_t)got - placed};
    return got;
}

ssize_t ring_put(struct mux_ring *ring, int fd, size_t max, struct ring_payload *out)
{
    size_t length = worth_sending(ring, fd, max);
    *out = (struct ring_payload){0};
    if (length == 0)
        return 0;
    /* This takes nothing from a socket, or from a pipe whose buffers are not aligned. */
    ssize_t got =
        ring->end == RING_GUEST
            ? splice(fd, NULL, ring->disk, &(off_t){send_offset(ring)}, length, SPLICE_F_NONBLOCK)
            : 0;
    if (got > 0)
        out->length = (size_t)got;
    else
        got = put_by_copy(ring, fd, length, out);
    ring->in_flight += advance(&ring->send_cursor, out->length);
    return got;
}

int ring_take_free(struct mux_ring *ring, size_t length, struct error *err)
{
    if (length == 0 || length > ring->in_flight)
        return error_set(err, "%zu bytes of the ring given back, where %zu were in use", length,
                         ring->in_flight);
    ring->in_flight -= length;
    return 0;
}

off_t ring_take(struct mux_ring *ring, size_t length, struct error *err)
{
    if (ring->end == RING_NONE)
        return error_set(err, "data in a ring that this channel does not have");
    if (length == 0 || length > RING_MAX_PAYLOAD)
        return error_set(err, "%zu bytes in the ring, where 1 to %d are allowed", length,
                         RING_MAX_PAYLOAD);
    off_t offset = (off_t)ring->receive_cursor + (ring->end == RING_HOST ? RING_HALF : 0);
    ring->to_free += advance(&ring->receive_cursor, length);
    return offset;
}

const char *ring_read(struct mux_ring *ring, off_t offset, size_t length, struct error *err)
{
    if (ring->end == RING_HOST)
        return ring->bytes + offset;
    errno = EIO; /* for a short read */
    if (pread(ring->disk, ring->bytes, length, offset) == (ssize_t)length)
        return ring->bytes;
    error_errno(err, "cannot read the guest channel's ring");
    return NULL;
}

/* With O_DIRECT the pipe gets pages of its own, so the host may reuse the room at once. */
size_t ring_splice(const struct mux_ring *ring, off_t offset, size_t length, int pipe)
{
    ssize_t moved = splice(ring->disk, &offset, pipe, NULL, length, SPLICE_F_NONBLOCK);
    return (size_t)MAX(moved, 0);
}
