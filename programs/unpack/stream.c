#include "programs/unpack/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/memory.h"
#include "programs/unpack/progress.h"
#include "runtime/files/unpack_protocol.h"

enum {
    TAR_CHECKSUM_OFFSET = 148,
    TAR_CHECKSUM_SIZE = 8,
    TAR_MAGIC_OFFSET = 257,
    GZIP_WINDOW = 16 + MAX_WBITS
};

const char *library_message(struct archive *archive)
{
    const char *message = archive_error_string(archive);
    return message ? message : "it cannot be read";
}

/* A tar starts with its first member's name, which may begin like any other format. */
static bool has_tar_checksum(const char head[TAR_BLOCK])
{
    char stated[TAR_CHECKSUM_SIZE + 1] = {0};
    memcpy(stated, head + TAR_CHECKSUM_OFFSET, TAR_CHECKSUM_SIZE);
    unsigned long sum = 0;
    for (size_t i = 0; i < TAR_BLOCK; i++) {
        bool is_checksum = i >= TAR_CHECKSUM_OFFSET && i < TAR_CHECKSUM_OFFSET + TAR_CHECKSUM_SIZE;
        sum += is_checksum ? ' ' : (unsigned char)head[i];
    }
    return strtoul(stated, NULL, 8) == sum;
}

static enum packing find_packing(const char head[TAR_BLOCK])
{
    static const struct {
        size_t offset;
        const char *bytes;
        enum packing packing;
    } magics[] = {
        {0, "PK\3\4", PACKING_ZIP},
        {0, "PK\5\6", PACKING_ZIP},
        {0, "\x1f\x8b", PACKING_GZIP},
        {0, "\3757zXZ", PACKING_OTHER},
        {0, "\x28\xb5\x2f\xfd", PACKING_OTHER},
        {1, "\x2a\x4d\x18", PACKING_OTHER}, /* a frame that zstd skips */
        {TAR_MAGIC_OFFSET, "ustar", PACKING_NONE},
        {0, "BZh", PACKING_OTHER},
    };
    if (has_tar_checksum(head))
        return PACKING_NONE;
    for (size_t i = 0; i < COUNT_OF(magics); i++)
        if (memcmp(head + magics[i].offset, magics[i].bytes, strlen(magics[i].bytes)) == 0)
            return magics[i].packing;
    return PACKING_NONE;
}

struct unpack_stream *stream_open(struct extent extent)
{
    struct unpack_stream *stream = must_alloc(sizeof *stream);
    char head[TAR_BLOCK] = {0};
    stream->extent = extent;
    if (pread(extent.fd, head, MIN(extent.size, sizeof head), (off_t)extent.offset) >= 0)
        stream->packing = find_packing(head);
    digest_begin(&stream->packed);
    digest_begin(&stream->plain);
    return stream;
}

struct unpack_stream *stream_open_pipe(int pipe)
{
    struct unpack_stream *stream = must_alloc(sizeof *stream);
    stream->extent.fd = pipe;
    stream->is_pipe = true;
    for (ssize_t got; stream->peeked < TAR_BLOCK; stream->peeked += (size_t)got)
        if ((got = read(pipe, stream->in + stream->peeked, TAR_BLOCK - stream->peeked)) <= 0)
            break;
    stream->packing = find_packing((const char *)stream->in);
    return stream;
}

void stream_free(struct unpack_stream **stream)
{
    inflateEnd(&(*stream)->gzip);
    archive_read_free((*stream)->decoder);
    free(*stream);
}

static int fail(struct unpack_stream *stream, const char *reason)
{
    if (!stream->has_failed)
        error_set(&stream->failure, "%s", reason);
    stream->has_failed = true;
    return -1;
}

static ssize_t read_pipe(struct unpack_stream *stream)
{
    ssize_t got = stream->peeked > 0 ? (ssize_t)stream->peeked
                                     : read(stream->extent.fd, stream->in, STREAM_CHUNK);
    stream->peeked = 0;
    return got < 0 ? fail(stream, strerror(errno)) : got;
}

static ssize_t read_packed(struct unpack_stream *stream)
{
    if (stream->is_pipe)
        return read_pipe(stream);
    uint64_t left = stream->extent.size - stream->consumed;
    if (left == 0)
        return 0;
    ssize_t got = pread(stream->extent.fd, stream->in, left < STREAM_CHUNK ? left : STREAM_CHUNK,
                        (off_t)(stream->extent.offset + stream->consumed));
    if (got <= 0)
        return fail(stream, got < 0 ? strerror(errno) : "the file ends early");
    digest_add(&stream->packed, stream->in, (size_t)got);
    stream->consumed += (size_t)got;
    return got;
}

/* libarchive does not check gzip's CRC, so zlib is used directly. */
static ssize_t read_gzip(struct unpack_stream *stream)
{
    z_stream *gzip = &stream->gzip;
    if (!gzip->state && inflateInit2(gzip, GZIP_WINDOW) != Z_OK)
        return fail(stream, "zlib cannot start");
    gzip->next_out = stream->out;
    gzip->avail_out = STREAM_CHUNK;
    while (gzip->avail_out == STREAM_CHUNK) {
        if (gzip->avail_in == 0) {
            ssize_t got = read_packed(stream);
            if (got <= 0)
                return stream->is_inside_gzip ? fail(stream, "the gzip data ends early") : got;
            gzip->next_in = stream->in;
            gzip->avail_in = (unsigned)got;
        }
        /* tar pads what it compresses into a pipe. */
        if (!stream->is_inside_gzip && *gzip->next_in == 0) {
            gzip->next_in++;
            gzip->avail_in--;
            continue;
        }
        int status = inflate(gzip, Z_NO_FLUSH);
        stream->is_inside_gzip = status != Z_STREAM_END;
        if (status == Z_STREAM_END)
            inflateReset(gzip);
        else if (status != Z_OK)
            return fail(stream, gzip->msg ? gzip->msg : "bad gzip data");
    }
    return STREAM_CHUNK - gzip->avail_out;
}

static la_ssize_t feed_decoder(struct archive *decoder, void *context, const void **bytes)
{
    struct unpack_stream *stream = context;
    (void)decoder;
    *bytes = stream->in;
    return read_packed(stream);
}

/* Anything but ARCHIVE_OK for a filter means that the library would run a program for it. */
static int open_decoder(struct unpack_stream *stream)
{
    struct archive *decoder = stream->decoder = archive_read_new();
    struct archive_entry *entry;
    if (archive_read_support_filter_xz(decoder) != ARCHIVE_OK ||
        archive_read_support_filter_zstd(decoder) != ARCHIVE_OK ||
        archive_read_support_filter_bzip2(decoder) != ARCHIVE_OK ||
        archive_read_support_format_raw(decoder) != ARCHIVE_OK ||
        archive_read_open(decoder, stream, NULL, feed_decoder, NULL) != ARCHIVE_OK ||
        archive_read_next_header(decoder, &entry) != ARCHIVE_OK)
        return fail(stream, library_message(decoder));
    return 0;
}

static ssize_t read_other(struct unpack_stream *stream)
{
    if (!stream->decoder && open_decoder(stream) < 0)
        return -1;
    ssize_t got = archive_read_data(stream->decoder, stream->out, STREAM_CHUNK);
    return got < 0 ? fail(stream, library_message(stream->decoder)) : got;
}

static bool is_compressed(const struct unpack_stream *stream)
{
    return stream->packing == PACKING_GZIP || stream->packing == PACKING_OTHER;
}

ssize_t stream_read(struct unpack_stream *stream, const void **bytes)
{
    if (stream->has_failed || stream->has_ended)
        return stream->has_failed ? -1 : 0;
    const unsigned char *chunk = *bytes = is_compressed(stream) ? stream->out : stream->in;
    ssize_t got = stream->packing == PACKING_GZIP    ? read_gzip(stream)
                  : stream->packing == PACKING_OTHER ? read_other(stream)
                                                     : read_packed(stream);
    stream->has_ended = got == 0;
    if (got <= 0)
        return got;
    size_t content = (size_t)got;
    if (is_compressed(stream) && !stream->is_pipe)
        digest_add(&stream->plain, chunk, content);
    while (content > 0 && chunk[content - 1] == 0)
        content--;
    if (content > 0)
        stream->content_end = stream->produced + content;
    stream->produced += (size_t)got;
    progress_show(stream->consumed, stream->extent.size);
    return stream->produced > 2 * UNPACK_MAX_BYTES ? fail(stream, "it expands without end") : got;
}

int stream_finish(struct unpack_stream *stream, struct error *err)
{
    const void *bytes;
    while (stream_read(stream, &bytes) > 0)
        continue;
    while (!stream->has_failed && read_packed(stream) > 0)
        continue;
    if (stream->has_failed)
        return error_set(err, "the archive is truncated or corrupt: %.300s",
                         stream->failure.message);
    if (!is_compressed(stream))
        stream->plain = stream->packed;
    digest_end(&stream->packed, stream->packed_sha256);
    digest_end(&stream->plain, stream->plain_sha256);
    return 0;
}
