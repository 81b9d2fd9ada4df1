/* A stretch of a file, read once: decompressed, and hashed both before and after. */
#pragma once

#include <archive.h>
#include <stdbool.h>
#include <stdint.h>
#include <zlib.h>

#include "base/digest.h"
#include "base/error.h"

enum {
    STREAM_CHUNK = 128 * 1024,
    TAR_BLOCK = 512
};

struct extent {
    int fd;
    uint64_t offset, size;
};

enum packing {
    PACKING_NONE,
    PACKING_GZIP,
    PACKING_OTHER, /* xz, zstd or bzip2 */
    PACKING_ZIP
};

struct unpack_stream {
    struct extent extent;
    enum packing packing;
    bool is_pipe;
    size_t peeked; /* of a pipe: how much of `in` was read to find the packing */
    uint64_t consumed, produced;
    uint64_t content_end; /* past the last byte produced that is not zero */
    bool has_ended, has_failed;
    struct error failure;
    char packed_sha256[SHA256_HEX_SIZE], plain_sha256[SHA256_HEX_SIZE]; /* by stream_finish */

    struct digest packed, plain;
    z_stream gzip;
    bool is_inside_gzip;
    struct archive *decoder;
    unsigned char in[STREAM_CHUNK], out[STREAM_CHUNK];
};

#define AUTO_STREAM __attribute__((cleanup(stream_free)))
struct unpack_stream *stream_open(struct extent extent);
/* It has no digests, and cannot be read as a zip. */
struct unpack_stream *stream_open_pipe(int pipe);
void stream_free(struct unpack_stream **stream);

/* The next bytes, 0 at the end, or -1 with `failure` set. A zip's come as they are. */
ssize_t stream_read(struct unpack_stream *stream, const void **bytes);
/* Reads to the end, so that the compressor's trailer is checked and the digests are whole. */
int stream_finish(struct unpack_stream *stream, struct error *err);

const char *library_message(struct archive *archive);
