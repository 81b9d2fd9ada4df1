#include "runtime/cell/stream_store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"

enum {
    STORE_BLOCK_SIZE = 32 * 1024,
    MAX_SEALED_TAIL = 256,
    MAX_BYTES_IN_MEMORY = 64 * 1024 * 1024
};

struct stored_block {
    char *memory;  /* NULL if it is in the file */
    size_t number; /* there */
};

void stream_store_free(struct stream_store *store)
{
    fd_close(&store->file);
    buffer_free(&store->free_blocks);
}

bool stream_store_has_room(const struct stream_store *store, uint64_t bytes)
{
    return store->used + bytes <= store->quota &&
           store->blocks_in_memory * STORE_BLOCK_SIZE < MAX_BYTES_IN_MEMORY;
}

static size_t count_blocks(const struct stored_stream *stream)
{
    return stream->blocks.length / sizeof(struct stored_block);
}

static struct stored_block block_at(const struct stored_stream *stream, size_t index)
{
    struct stored_block block;
    memcpy(&block, stream->blocks.data + index * sizeof block, sizeof block);
    return block;
}

static bool take_block(struct stream_store *store, size_t *number)
{
    struct buffer *free_blocks = &store->free_blocks;
    /* A block that was freed may have been short, so filling it can take more of the disk too. */
    if (!streams_have_room(store->streams, STORE_BLOCK_SIZE))
        return false;
    if (free_blocks->length > 0) {
        memcpy(number, free_blocks->data + free_blocks->length - sizeof *number, sizeof *number);
        buffer_set_length(free_blocks, free_blocks->length - sizeof *number);
        return true;
    }
    if (store->file < 0)
        store->file = open(store->streams->outputs[0].capture.spill_dir,
                           O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    if (store->file < 0)
        return false;
    *number = store->block_count++;
    return true;
}

static void release_block(struct stream_store *store, struct stored_block block)
{
    if (block.memory) {
        store->blocks_in_memory--;
        free(block.memory);
        return;
    }
    buffer_append(&store->free_blocks, &block.number, sizeof block.number);
    if (store->free_blocks.length == store->block_count * sizeof block.number) {
        stream_store_free(store);
        store->block_count = 0;
    }
}

static bool write_block(struct stream_store *store, const struct buffer *bytes, size_t *number)
{
    if (!take_block(store, number))
        return false;
    off_t place = (off_t)(*number * STORE_BLOCK_SIZE);
    if (pwrite(store->file, bytes->data, bytes->length, place) == (ssize_t)bytes->length)
        return true;
    release_block(store, (struct stored_block){.number = *number});
    return false;
}

static void store_tail(struct stream_store *store, struct stored_stream *stream)
{
    struct stored_block block = {0};
    struct buffer *tail = &stream->tail;
    if (!write_block(store, tail, &block.number)) {
        block.memory = memcpy(must_resize(NULL, tail->length, 1), tail->data, tail->length);
        store->blocks_in_memory++;
    }
    buffer_append(&stream->blocks, &block, sizeof block);
    buffer_set_length(tail, 0);
}

void stored_stream_append(struct stream_store *store, struct stored_stream *stream,
                          const char *bytes, size_t length)
{
    stream->end += length;
    store->used += length;
    for (size_t at = 0, taken; at < length; at += taken) {
        taken = MIN(length - at, STORE_BLOCK_SIZE - stream->tail.length);
        buffer_append(&stream->tail, bytes + at, taken);
        if (stream->tail.length == STORE_BLOCK_SIZE)
            store_tail(store, stream);
    }
}

void stored_stream_seal(struct stream_store *store, struct stored_stream *stream)
{
    if (stream->tail.length > MAX_SEALED_TAIL)
        store_tail(store, stream);
    struct buffer snug = {0};
    if (stream->tail.length > 0)
        buffer_append(&snug, stream->tail.data, stream->tail.length);
    buffer_free(&stream->tail);
    stream->tail = snug;
}

/* The bytes lie within one block, or in the tail. */
static int read_part(const struct stream_store *store, const struct stored_stream *stream,
                     uint64_t offset, char *out, size_t length)
{
    size_t index = (offset - stream->start) / STORE_BLOCK_SIZE;
    size_t within = offset % STORE_BLOCK_SIZE;
    struct stored_block block = index < count_blocks(stream)
                                    ? block_at(stream, index)
                                    : (struct stored_block){stream->tail.data};
    if (block.memory) {
        memcpy(out, block.memory + within, length);
        return 0;
    }
    errno = EIO;
    off_t place = (off_t)(block.number * STORE_BLOCK_SIZE + within);
    return pread(store->file, out, length, place) == (ssize_t)length ? 0 : -1;
}

ssize_t stored_stream_read(const struct stream_store *store, const struct stored_stream *stream,
                           uint64_t offset, char *out, size_t size)
{
    size_t total = offset < stream->end ? MIN(size, stream->end - offset) : 0;
    for (size_t at = 0, length; at < total; at += length) {
        length = MIN(total - at, STORE_BLOCK_SIZE - (offset + at) % STORE_BLOCK_SIZE);
        if (read_part(store, stream, offset + at, out + at, length) < 0)
            return -1;
    }
    return (ssize_t)total;
}

void stored_stream_drop(struct stream_store *store, struct stored_stream *stream, uint64_t offset)
{
    size_t count = offset > stream->start ? (offset - stream->start) / STORE_BLOCK_SIZE : 0;
    count = MIN(count, count_blocks(stream));
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++)
        release_block(store, block_at(stream, i));
    size_t size = count * sizeof(struct stored_block);
    memmove(stream->blocks.data, stream->blocks.data + size, stream->blocks.length - size);
    buffer_set_length(&stream->blocks, stream->blocks.length - size);
    stream->start += count * STORE_BLOCK_SIZE;
    store->used -= count * STORE_BLOCK_SIZE;
}

void stored_stream_free(struct stream_store *store, struct stored_stream *stream)
{
    for (size_t i = 0; i < count_blocks(stream); i++)
        release_block(store, block_at(stream, i));
    store->used -= stream->end - stream->start;
    buffer_free(&stream->blocks);
    buffer_free(&stream->tail);
    stream->start = stream->end;
}
