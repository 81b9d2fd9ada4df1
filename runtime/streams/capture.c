#include "runtime/streams/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/memory.h"
#include "runtime/streams/stream_encoder.h"

enum {
    PIECE = 48 * 1024
};

void capture_free(struct capture *capture)
{
    fd_close(&capture->spill);
    buffer_free(&capture->recent);
}

static int spill(struct capture *capture)
{
    if (capture->spill < 0)
        capture->spill = open(capture->spill_dir, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    if (capture->spill < 0 && errno == EOPNOTSUPP)
        capture->spill = memfd_create("output", MFD_CLOEXEC);
    if (capture->spill < 0 || lseek(capture->spill, (off_t)capture->spilled, SEEK_SET) < 0 ||
        fd_write_all(capture->spill, capture->recent.data, capture->recent.length) < 0)
        return -1;
    capture->spilled += capture->recent.length;
    buffer_set_length(&capture->recent, 0);
    return 0;
}

int capture_append(struct capture *capture, const char *bytes, size_t length)
{
    if (capture->recent.length >= CAPTURE_KEPT_IN_MEMORY && spill(capture) < 0)
        return -1;
    buffer_append(&capture->recent, bytes, length);
    return 0;
}

size_t capture_length(const struct capture *capture)
{
    return capture->spilled + capture->recent.length;
}

void capture_drop_spill(struct capture *capture)
{
    if (capture->spilled == 0)
        return;
    size_t length = MIN(capture->spilled, CAPTURE_KEPT_IN_MEMORY);
    buffer_set_length(&capture->recent, 0);
    ssize_t got = pread(capture->spill, buffer_reserve(&capture->recent, length), length, 0);
    buffer_set_length(&capture->recent, (size_t)MAX(got, 0));
    fd_close(&capture->spill);
    capture->spilled = 0;
}

int capture_as_file(struct capture *capture)
{
    return spill(capture) < 0 ? -1 : capture->spill;
}

/* As for a stream_encoder. */
static ssize_t read_piece(const void *source, size_t offset, char *piece, size_t size)
{
    const struct capture *capture = source;
    size_t filled = offset < capture->spilled ? MIN(capture->spilled - offset, size) : 0;
    if (filled > 0 && pread(capture->spill, piece, filled, (off_t)offset) != (ssize_t)filled)
        return 0;
    if (filled == size)
        return (ssize_t)filled;
    size_t from = offset + filled - capture->spilled;
    size_t more = MIN(capture->recent.length - from, size - filled);
    memcpy(piece + filled, buffer_text(&capture->recent) + from, more);
    return (ssize_t)(filled + more);
}

void capture_digest(const struct capture *capture, char out[SHA256_HEX_SIZE])
{
    AUTO_FREE char *piece = must_resize(NULL, PIECE, 1);
    struct digest digest;
    digest_begin(&digest);
    for (size_t at = 0, length; (length = (size_t)read_piece(capture, at, piece, PIECE)) > 0;
         at += length)
        digest_add(&digest, piece, length);
    digest_end(&digest, out);
}

/* JSON leaves C1 controls as they are, but a terminal may obey them. */
static void print_with_c1_escaped(const struct buffer *text, FILE *out)
{
    const unsigned char *bytes = (const unsigned char *)buffer_text(text);
    for (size_t at = 0; at < text->length; at++) {
        if (bytes[at] == 0xc2 && bytes[at + 1] < 0xa0)
            fprintf(out, "\\u%04x", bytes[++at]);
        else
            fputc(bytes[at], out);
    }
}

void capture_print_json(const struct capture *capture, const char *name, FILE *out)
{
    struct stream_encoder encoder = {name, read_piece, capture};
    AUTO_BUFFER struct buffer text = {0};
    bool is_terminal = isatty(fileno(out));
    for (int more = 1; more > 0; buffer_set_length(&text, 0)) {
        more = stream_encoder_next(&encoder, &text);
        if (is_terminal)
            print_with_c1_escaped(&text, out);
        else
            fwrite(text.data, 1, text.length, out);
    }
}
