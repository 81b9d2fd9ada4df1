/* Decompressing gzip, deflate, Brotli and zstd a little at a time, within the caps of body.h. */
#pragma once

#include "programs/proxy/reply/body.h"

enum coding {
    CODING_IDENTITY,
    CODING_GZIP,
    CODING_DEFLATE,
    CODING_BROTLI,
    CODING_ZSTD,
    CODING_UNKNOWN,
};

enum coding coding_named(struct slice name);
/* What the fields of this name list. Two codings, one over the other, are CODING_UNKNOWN. */
enum coding coding_in(const struct http_head *head, const char *name);

/* Set `coding` and leave the rest zeroed. Do not move it once it has run. */
struct decoder {
    enum coding coding;
    void *state;
    struct scrubber input; /* has searched the input, and keeps what is not yet taken */
    size_t memory;
    size_t wanted; /* zstd: the bytes up to the end of its next block */
    uint64_t taken, given;
    /* The first `explained` bytes of input say nothing of any output after the first `through`. */
    uint64_t explained, through;
    bool has_more; /* output is waiting, even without more input */
    bool is_whole; /* the stream may end here */
};

/*
 * Takes from `input`, which begins with what the last call left, and adds at most MAX_READ_SIZE
 * bytes to `out`. With `may_hold`, more input will follow, so text at its end that could begin one
 * of the body's secrets is left. It fails if such a secret would decode to other bytes.
 */
int decoder_run(struct decoder *decoder, struct reply_body *body, struct slice *input,
                bool may_hold, struct queue *out, struct problem *problem);
/* It can then start on another stream. */
void decoder_free(struct decoder *decoder);
