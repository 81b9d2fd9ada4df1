/*
 * A task's HTTP exchanges, as the proxy writes and replays them. A tape is a run of frames: a kind,
 * then a number and a length as 32 bits each, low byte first, then that many bytes.
 */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

/* The number is the exchange's, counted from 0, unless it says otherwise. */
enum frame_kind {
    FRAME_REQUEST = 'Q',    /* "METHOD URL" */
    FRAME_REPLY = 'R',      /* the next bytes that the task was sent */
    FRAME_END = 'E',        /* an ending, then the digest of the request's body if all of it came */
    FRAME_GAP = 'G',        /* why the tape lacks something */
    FRAME_UNRECORDED = 'U', /* in a replay: a request that the tape had no answer for */
    FRAME_LAST = 'Z',       /* the proxy ended well; in a replay, the number counts those */
};

/* What became of the connection after a reply. */
enum tape_ending {
    ENDING_KEPT = 'k',
    ENDING_CLOSED = 'c',
    ENDING_RESET = 'r',
    ENDING_ABANDONED = 'a', /* the task stopped waiting */
    ENDING_OPENED = 'o',    /* a CONNECT succeeded */
};

enum {
    FRAME_HEAD_SIZE = 9,
    MAX_FRAME_SIZE = 1024 * 1024,
    MAX_EXCHANGES = 100000,
    MAX_FRAMES = 4000000,
    MAX_LISTED_UNRECORDED = 100,
};

struct tape_frame {
    enum frame_kind kind;
    uint32_t number, length;
    uint64_t offset; /* of its bytes */
};

/* These return -1 and set errno, to EBADMSG for a malformed tape. */
int tape_append(int tape, enum frame_kind kind, uint32_t number, const char *bytes, size_t length);
/* Reads the head of the frame at `*offset`, and moves past the frame. Returns 1, or 0 at the end.
 */
int tape_next(int tape, uint64_t *offset, struct tape_frame *out);
int tape_read(int tape, const struct tape_frame *frame,
              struct buffer *out); /* replaces its content */
