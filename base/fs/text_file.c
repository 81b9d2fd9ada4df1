/* libunistring converts, because glibc's iconv loads modules, which a static program cannot do. */
#include "base/fs/text_file.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <unistr.h>

#include "base/text.h"

#define ILL_FORMED '\xff'

enum {
    READ_CHUNK = 64 * 1024,
    MAX_UTF8_LENGTH = 4,
    INCOMPLETE = -2 /* from u16_mbtoucr */
};

static enum text_encoding detect(const struct buffer *start)
{
    if (text_starts_with(buffer_text(start), "\xff\xfe"))
        return TEXT_UTF16_LE;
    return text_starts_with(buffer_text(start), "\xfe\xff") ? TEXT_UTF16_BE : TEXT_UTF8;
}

static void drop_start(struct buffer *buffer, size_t length)
{
    if (length == 0)
        return;
    memmove(buffer->data, buffer->data + length, buffer->length - length);
    buffer_set_length(buffer, buffer->length - length);
}

/* Moves the text of `in` to the empty `out`. Unless `is_last`, an incomplete character stays. */
static void decode(struct buffer *in, enum text_encoding encoding, bool is_last, struct buffer *out)
{
    if (encoding == TEXT_UTF8) {
        struct buffer empty = *out;
        *out = *in;
        *in = empty;
        return;
    }
    size_t at = 0;
    while (in->length - at >= sizeof(uint16_t)) {
        uint16_t units[2];
        size_t count = in->length - at >= sizeof units ? 2 : 1;
        memcpy(units, in->data + at, count * sizeof *units);
        for (size_t i = 0; i < count; i++)
            units[i] = encoding == TEXT_UTF16_BE ? be16toh(units[i]) : le16toh(units[i]);
        ucs4_t character;
        uint8_t utf8[MAX_UTF8_LENGTH];
        int used = u16_mbtoucr(&character, units, count);
        if (used == INCOMPLETE)
            break;
        if (used < 0)
            buffer_putc(out, ILL_FORMED);
        else
            buffer_append(out, utf8, (size_t)u8_uctomb(utf8, character, sizeof utf8));
        at += (used < 0 ? 1 : (size_t)used) * sizeof *units;
    }
    if (is_last && at < in->length)
        buffer_putc(out, ILL_FORMED);
    drop_start(in, is_last ? in->length : at);
}

void text_file_decode(struct buffer *file)
{
    AUTO_BUFFER struct buffer saved = *file;
    *file = (struct buffer){0};
    decode(&saved, detect(&saved), true, file);
    drop_start(file, utf8_bom_length(file->data, file->length));
}

void text_reader_free(struct text_reader *reader)
{
    buffer_free(&reader->undecoded);
}

int text_reader_next(struct text_reader *reader, struct buffer *chunk)
{
    struct buffer *in = &reader->undecoded;
    buffer_set_length(chunk, 0);
    for (ssize_t got = 1; got > 0 && chunk->length == 0;) {
        got = TEMP_FAILURE_RETRY(read(reader->fd, buffer_reserve(in, READ_CHUNK), READ_CHUNK));
        if (got < 0)
            return -1;
        buffer_set_length(in, in->length + (size_t)got);
        if (reader->encoding == TEXT_UNDETECTED && (in->length >= sizeof(uint16_t) || got == 0))
            reader->encoding = detect(in);
        if (reader->encoding != TEXT_UNDETECTED)
            decode(in, reader->encoding, got == 0, chunk);
    }
    return chunk->length > 0;
}
