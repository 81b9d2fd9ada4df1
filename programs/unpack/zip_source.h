/*
 * Feeds a zip to libarchive. A zip is read out of order, so it is hashed first. Each chunk that is
 * read afterwards is checked against that pass, so what is unpacked is what was hashed.
 */
#pragma once

#include "base/buffer.h"
#include "programs/unpack/stream.h"

/* Start with it zeroed. */
struct zip_source {
    struct unpack_stream *stream;
    struct buffer digests; /* SHA256_HEX_SIZE bytes for each chunk */
    struct buffer chunk;
    uint64_t chunk_number, position;
};

/* Returns what archive_read_open1 does. */
int zip_source_open(struct zip_source *source, struct unpack_stream *stream,
                    struct archive *archive);
void zip_source_free(struct zip_source *source);
