/*
 * Writes a stream as members of a JSON object, a piece at a time: `"name":"text"`, and then
 * `,"name_base64":"..."` if the bytes are not UTF-8.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"

struct stream_encoder {
    const char *name;
    /* It is short only at the stream's end. Returns -1 with errno. */
    ssize_t (*read)(const void *source, size_t offset, char *out, size_t size);
    const void *source;

    /* These start at zero. */
    size_t offset;
    bool has_begun, needs_base64, is_in_base64;
};

/* Appends some more. Returns 1 if there is more to come, 0 at the end, or -1 with errno. */
int stream_encoder_next(struct stream_encoder *encoder, struct buffer *out);
