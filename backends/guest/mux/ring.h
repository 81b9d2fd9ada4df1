/*
 * The ring: a file that both ends of a mux can reach, through which large payloads bypass the
 * channel. The host maps it, and a machine has it as a disk. The monitor then copies a payload to
 * or from the guest's pipe buffers in one request, where a serial port takes one for each page.
 *
 * Each end sends through its own half. It puts a payload at its cursor, and announces the length in
 * a FRAME_RING_DATA. The other end takes the payload when it takes that frame, and gives the room
 * back with FRAME_RING_FREE. When the ring is full, payloads travel in the channel.
 *
 * The guest can change the ring at any moment, so the host only copies payloads from it. Cursors
 * and lengths are never stored there.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/error.h"

enum {
    RING_BLOCK = 4096,            /* payloads are multiples of this, as direct I/O needs */
    RING_MIN_PAYLOAD = 32 * 1024, /* for less, a disk request costs more than it saves */
    RING_MAX_PAYLOAD = 1024 * 1024,
    RING_HALF = 5 * RING_MAX_PAYLOAD,
    RING_SIZE = 2 * RING_HALF,
};

enum ring_end {
    RING_NONE,
    RING_HOST,
    RING_GUEST,
};

struct mux_ring {
    enum ring_end end;
    int disk;    /* the guest's */
    char *bytes; /* the host's mapping of the file; in the guest, a buffer for one payload */
    size_t send_cursor, receive_cursor; /* each within its half */
    size_t in_flight;                   /* sent, and not yet given back */
    size_t to_free;                     /* received, and not yet given back */
};

/* Takes `fd`: for the host a file that cannot shrink, for the guest a disk open with O_DIRECT. */
int ring_open(struct mux_ring *ring, enum ring_end end, int fd, struct error *err);
void ring_close(struct mux_ring *ring);

/* What ring_put read: first the bytes that are in the ring, then any that could not be. */
struct ring_payload {
    size_t length;
    const char *rest;
    size_t rest_length;
};

/*
 * Reads up to `max` bytes from the non-blocking `fd`, if enough of them wait to be worth it.
 * Returns how many it read, 0 to leave them for the channel, or -1 with errno.
 */
ssize_t ring_put(struct mux_ring *ring, int fd, size_t max, struct ring_payload *out);
int ring_take_free(struct mux_ring *ring, size_t length, struct error *err);

/* Passes the next payload of the other end, and returns its offset in the file, or -1. */
off_t ring_take(struct mux_ring *ring, size_t length, struct error *err);
/* The bytes at that offset, until the next call on the ring; or NULL. */
const char *ring_read(struct mux_ring *ring, off_t offset, size_t length, struct error *err);
/* In the guest: moves as many as fit into `pipe`, with no copy, and returns how many. */
size_t ring_splice(const struct mux_ring *ring, off_t offset, size_t length, int pipe);
