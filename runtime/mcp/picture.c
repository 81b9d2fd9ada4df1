#include "runtime/mcp/picture.h"

#include <endian.h>
#include <string.h>

#include "base/text.h"

static bool is_whole_webp(const struct buffer *file)
{
    uint32_t size;
    if (file->length < 16 || memcmp(file->data, "RIFF", 4) != 0 ||
        memcmp(file->data + 8, "WEBPVP8", 7) != 0)
        return false;
    memcpy(&size, file->data + 4, sizeof size);
    return le32toh(size) <= file->length - 8;
}

const char *picture_type(const struct buffer *file)
{
    const char *bytes = buffer_text(file);
    size_t size = file->length;
    if (text_starts_with(bytes, "\x89PNG\r\n\x1a\n") &&
        memmem(bytes, size, "IEND\xae\x42\x60\x82", 8))
        return "image/png";
    if (text_starts_with(bytes, "\xff\xd8\xff") && memmem(bytes, size, "\xff\xd9", 2))
        return "image/jpeg";
    if ((text_starts_with(bytes, "GIF87a") || text_starts_with(bytes, "GIF89a")) &&
        memcmp(bytes + size - 2, "\0;", 2) == 0)
        return "image/gif";
    return is_whole_webp(file) ? "image/webp" : NULL;
}
