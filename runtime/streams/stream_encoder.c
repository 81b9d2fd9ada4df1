#include "runtime/streams/stream_encoder.h"

#include "base/json.h"
#include "base/text.h"

/* A multiple of three, so that the pieces' base64 joins without padding. */
enum {
    PIECE = 24 * 1024
};

/* Leaves a character that a full piece may have cut for the next one. */
static size_t whole_characters(const char *piece, size_t length)
{
    for (size_t back = 1; length == PIECE && back <= 3; back++)
        if ((piece[length - back] & 0xc0) == 0xc0)
            return length - back;
    return length;
}

static void append_text(struct stream_encoder *encoder, const char *piece, size_t length,
                        struct buffer *out)
{
    AUTO_BUFFER struct buffer repaired = {0};
    length = whole_characters(piece, length);
    utf8_append_repaired(&repaired, piece, length);
    json_append_escaped(out, repaired.data, repaired.length);
    encoder->needs_base64 |= repaired.length != length;
    encoder->offset += length;
}

static void append_base64(struct stream_encoder *encoder, const char *piece, size_t length,
                          struct buffer *out)
{
    AUTO_JSON *encoded = json_base64(piece, length);
    buffer_puts(out, json_string_value(encoded));
    encoder->offset += length;
}

int stream_encoder_next(struct stream_encoder *encoder, struct buffer *out)
{
    char piece[PIECE] __attribute__((uninitialized));
    ssize_t length = encoder->read(encoder->source, encoder->offset, piece, sizeof piece);
    if (length < 0)
        return -1;
    if (!encoder->has_begun)
        buffer_printf(out, "\"%s\":\"", encoder->name);
    encoder->has_begun = true;
    if (length > 0) {
        (encoder->is_in_base64 ? append_base64 : append_text)(encoder, piece, (size_t)length, out);
        return 1;
    }
    buffer_putc(out, '"');
    if (!encoder->needs_base64 || encoder->is_in_base64)
        return 0;
    buffer_printf(out, ",\"%s_base64\":\"", encoder->name);
    encoder->is_in_base64 = true;
    encoder->offset = 0;
    return 1;
}
