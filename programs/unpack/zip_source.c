#include "programs/unpack/zip_source.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static int load_chunk(struct zip_source *source, uint64_t number)
{
    const struct extent *extent = &source->stream->extent;
    char sha256[SHA256_HEX_SIZE];
    buffer_set_length(&source->chunk, 0);
    char *bytes = buffer_reserve(&source->chunk, STREAM_CHUNK);
    ssize_t got =
        pread(extent->fd, bytes, STREAM_CHUNK, (off_t)(extent->offset + number * STREAM_CHUNK));
    if (got < 0)
        return -1;
    sha256_hex(bytes, (size_t)got, sha256);
    if (memcmp(sha256, source->digests.data + number * sizeof sha256, sizeof sha256) != 0)
        return -1;
    buffer_set_length(&source->chunk, (size_t)got);
    source->chunk_number = number;
    return 0;
}

static la_ssize_t read_next(struct archive *archive, void *context, const void **bytes)
{
    struct zip_source *source = context;
    uint64_t number = source->position / STREAM_CHUNK;
    size_t start = source->position % STREAM_CHUNK;
    if (source->position >= source->stream->extent.size)
        return 0;
    bool is_loaded = source->chunk.length > 0 && source->chunk_number == number;
    if ((!is_loaded && load_chunk(source, number) < 0) || start >= source->chunk.length) {
        source->stream->has_failed = true;
        archive_set_error(archive, EIO, "it cannot be read");
        return error_set(&source->stream->failure, "it changed while it was read");
    }
    *bytes = source->chunk.data + start;
    source->position += source->chunk.length - start;
    return (la_ssize_t)(source->chunk.length - start);
}

static la_int64_t seek_to(struct archive *archive, void *context, la_int64_t offset, int whence)
{
    struct zip_source *source = context;
    (void)archive;
    uint64_t base = whence == SEEK_SET   ? 0
                    : whence == SEEK_CUR ? source->position
                                         : source->stream->extent.size;
    uint64_t position = base + (uint64_t)offset;
    if (position > INT64_MAX)
        return ARCHIVE_FATAL;
    source->position = position;
    return (la_int64_t)position;
}

int zip_source_open(struct zip_source *source, struct unpack_stream *stream,
                    struct archive *archive)
{
    const void *bytes;
    ssize_t got;
    source->stream = stream;
    while ((got = stream_read(stream, &bytes)) > 0) {
        char sha256[SHA256_HEX_SIZE];
        sha256_hex(bytes, (size_t)got, sha256);
        buffer_append(&source->digests, sha256, sizeof sha256);
    }
    if (got < 0)
        return ARCHIVE_FATAL;
    archive_read_set_read_callback(archive, read_next);
    archive_read_set_seek_callback(archive, seek_to);
    archive_read_set_callback_data(archive, source);
    return archive_read_open1(archive);
}

void zip_source_free(struct zip_source *source)
{
    buffer_free(&source->digests);
    buffer_free(&source->chunk);
}
