/* Compresses a stream as a server would, for the reply filter's unit tests and fuzzer. */
#pragma once

#include "base/buffer.h"
#include "base/slice.h"

enum {
    ENCODER_CODINGS = 4
};

extern const char *const encoder_codings[ENCODER_CODINGS];

/* Set `coding`, to one of those or to "raw deflate", and `level`, from 0 to 9. */
struct encoder {
    const char *coding;
    int level;
    void *state;
};

/* Appends the piece, flushed. The last one frees the encoder, which may then start again. */
void encoder_add(struct encoder *encoder, struct slice piece, bool is_last, struct buffer *out);
