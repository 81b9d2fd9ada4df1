/*
 * The bytes that a cell keeps of its commands' output and input. All of its streams share one
 * unnamed file in the state folder, in blocks, so a stream can lose its oldest part and costs no
 * descriptor. A stream's newest bytes are in memory, and so are blocks that the disk has no room
 * for: a short output never touches the disk, and a full disk cuts none.
 */
#pragma once

#include "runtime/streams/streams.h"

struct stream_store {
    const struct streams *streams; /* which know the state folder, and how full it is */
    int file;                      /* -1 until it is needed */
    uint64_t quota, used;
    size_t block_count, blocks_in_memory;
    struct buffer free_blocks; /* their numbers, each a size_t */
};

/* It holds the bytes from offset `start` to `end`. A zeroed one is empty. */
struct stored_stream {
    uint64_t start, end;
    struct buffer blocks; /* each a struct stored_block */
    struct buffer tail;
};

void stream_store_free(struct stream_store *store); /* after its streams */
bool stream_store_has_room(const struct stream_store *store, uint64_t bytes);

/* It cannot fail, and it is for the caller to keep within the quota. */
void stored_stream_append(struct stream_store *store, struct stored_stream *stream,
                          const char *bytes, size_t length);
/* Nothing more will be appended, so all but a very short tail leaves memory. */
void stored_stream_seal(struct stream_store *store, struct stored_stream *stream);
/* From an offset no less than `start`. It is short only at the end. Returns -1 with errno. */
ssize_t stored_stream_read(const struct stream_store *store, const struct stored_stream *stream,
                           uint64_t offset, char *out, size_t size);
/* Drops the whole blocks before the offset. Not for a stream that is sealed. */
void stored_stream_drop(struct stream_store *store, struct stored_stream *stream, uint64_t offset);
void stored_stream_free(struct stream_store *store, struct stored_stream *stream);
