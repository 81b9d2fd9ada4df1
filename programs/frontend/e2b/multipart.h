/*
 * Reading a multipart/form-data body (RFC 7578) a piece at a time. The reader copies no content:
 * it takes what it can judge from the caller's bytes, and leaves the rest for the next call. That
 * rest is always shorter than MAX_PART_HEAD_SIZE.
 */
#pragma once

#include "base/buffer.h"
#include "base/slice.h"

enum {
    MAX_BOUNDARY_LENGTH = 70,
    MAX_PART_HEAD_SIZE = 16 * 1024
};

enum multipart_stage {
    MULTIPART_AT_START,
    MULTIPART_IN_PREAMBLE,
    MULTIPART_AT_HEAD,
    MULTIPART_IN_CONTENT,
    MULTIPART_IS_CLOSED /* a body that ends at any other stage was cut */
};

struct multipart_reader {
    enum multipart_stage stage;
    char delimiter[sizeof "\r\n--" + MAX_BOUNDARY_LENGTH];
    struct buffer name, filename; /* of the current part; either may be empty */
};

enum multipart_piece_kind {
    PIECE_PART_BEGINS,
    PIECE_CONTENT,
    PIECE_PART_ENDS,
    PIECE_IGNORED /* before the first part, or after the last */
};

struct multipart_piece {
    enum multipart_piece_kind kind;
    struct slice bytes;
};

/* Whether a Content-Type or the like has this value, whatever its parameters. */
bool mime_value_is(struct slice field, const char *value);

/* Takes the boundary from the body's Content-Type. */
int multipart_begin(struct multipart_reader *reader, struct slice content_type, struct error *err);
/* Returns 1 with a piece, 0 while it needs more bytes, or -1. */
int multipart_take(struct multipart_reader *reader, struct slice *rest,
                   struct multipart_piece *piece, struct error *err);
void multipart_free(struct multipart_reader *reader);
