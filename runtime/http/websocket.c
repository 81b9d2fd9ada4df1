#include "runtime/http/websocket.h"

#include <openssl/evp.h>
#include <sys/param.h>

/* RFC 6455, section 5.2. */
enum {
    FRAME_MASKED = 0x80,
    FRAME_LENGTH_16 = 126,
    FRAME_LENGTH_64 = 127,
    FRAME_START_SIZE = 2,
    FRAME_MASK_SIZE = 4
};

/* Empty unless there is exactly one such field. */
static struct slice only_value(const struct http_head *head, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < head->field_count; i++)
        count += slice_is(head->fields[i].name, name);
    return count == 1 ? *http_field(head, name) : slice_of("");
}

bool websocket_is_requested(const struct http_head *request)
{
    return slice_equals(request->method, "GET") && !request->is_chunked &&
           !request->content_length && slice_is(only_value(request, "upgrade"), "websocket") &&
           only_value(request, "sec-websocket-key").length;
}

void websocket_expect(const struct http_head *request, char accept[WEBSOCKET_ACCEPT_SIZE])
{
    struct slice key = only_value(request, "sec-websocket-key");
    AUTO_BUFFER struct buffer text = {0};
    buffer_append(&text, key.at, key.length);
    buffer_puts(&text, "258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned length;
    accept[0] = '\0';
    if (EVP_Digest(text.data, text.length, hash, &length, EVP_sha1(), NULL))
        EVP_EncodeBlock((unsigned char *)accept, hash, (int)length);
}

bool websocket_is_accepted(const struct http_head *reply, const char *accept)
{
    return accept[0] && slice_is(only_value(reply, "upgrade"), "websocket") &&
           slice_equals(only_value(reply, "sec-websocket-accept"), accept);
}

static bool take_header_byte(struct websocket_frames *frames, char byte, struct buffer *out)
{
    frames->header[frames->header_length++] = (unsigned char)byte;
    if (frames->header_length < FRAME_START_SIZE)
        return true;
    if (!(frames->header[1] & FRAME_MASKED))
        return false;
    unsigned length = frames->header[1] - FRAME_MASKED;
    size_t extended = length == FRAME_LENGTH_64 ? 8 : length == FRAME_LENGTH_16 ? 2 : 0;
    if (frames->header_length < FRAME_START_SIZE + extended + FRAME_MASK_SIZE)
        return true;
    frames->payload_left = extended ? 0 : length;
    for (size_t i = 0; i < extended; i++)
        frames->payload_left = frames->payload_left << 8 | frames->header[FRAME_START_SIZE + i];
    buffer_append(out, frames->header, frames->header_length);
    frames->header_length = 0;
    return true;
}

bool websocket_pass_frames(struct websocket_frames *frames, struct slice bytes, struct buffer *out)
{
    while (bytes.length > 0) {
        size_t payload = (size_t)MIN(frames->payload_left, bytes.length);
        if (payload > 0)
            buffer_append(out, bytes.at, payload);
        frames->payload_left -= payload;
        if (payload == 0 && !take_header_byte(frames, bytes.at[0], out))
            return false;
        bytes = slice_from(bytes, MAX(payload, 1));
    }
    return true;
}
