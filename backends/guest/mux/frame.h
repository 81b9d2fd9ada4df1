/*
 * The frames that relay and agent exchange over the mux. A frame is a type byte, a 24-bit length, a
 * 32-bit number and a payload. All numbers are little-endian.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

enum {
    MUX_VERSION = 1,
    MAX_PENDING_CONNECTS = 128,
    FRAME_HEADER_SIZE = 8,
    FRAME_PAYLOAD_CAP = 64 * 1024,
    DATAGRAM_CAP = 512, /* the proxy's name server reads no more */
};

enum frame_type {
    /* For the stream with that number. */
    FRAME_DATA = 1,
    FRAME_CREDIT, /* a word: so many more bytes may be sent */
    FRAME_END,    /* no more data follows */
    FRAME_STOP,   /* nobody reads the data any longer */
    FRAME_RESET,  /* the connection was aborted, after the data so far */

    FRAME_HELLO,    /* from the relay, then in answer; the number is MUX_VERSION */
    FRAME_MESSAGE,  /* a guest_request or a guest_event: see protocol/control.h */
    FRAME_DATAGRAM, /* a DNS query, or the answer with the same number */

    /* Only from the relay. */
    FRAME_RESUME_INFO, /* struct resume_info; the number is 1 if stdout and stderr are one pipe */
    FRAME_RESIZE,      /* struct winsize */
    FRAME_CONNECT, /* request `number`, to the task's loopback; three words: a loopback_target */

    /* Only from the agent. */
    FRAME_OPEN,           /* a new stream; two words: the IPv4 address and port that were dialled */
    FRAME_CONNECTED,      /* two words: that request, and an errno; if that is 0, a new stream */
    FRAME_LAST_MESSAGE,   /* a guest_event that must wait for the task's output */
    FRAME_FAILURE,        /* why the agent cannot go on, as text */
    FRAME_TERMINAL_MODES, /* struct termios, of a terminal that is only the task's stdin */

    /* Only on a mux that has a ring: see ring.h. Each has one word, a length. */
    FRAME_RING_DATA, /* a FRAME_DATA whose payload is in the ring */
    FRAME_RING_FREE,

    FRAME_TYPE_END
};

struct mux_frame {
    enum frame_type type;
    uint32_t number;
    const void *payload;
    size_t length;
};

/* The size of the frame at `bytes`, 0 if more bytes are needed, or -1. `out` points into them. */
ssize_t frame_parse(const void *bytes, size_t length, struct mux_frame *out, struct error *err);
void frame_write_header(const struct mux_frame *frame, void *header);
const char *frame_name(enum frame_type type);

uint32_t frame_word(const struct mux_frame *frame, size_t index);
void frame_write_word(uint32_t word, void *bytes);
