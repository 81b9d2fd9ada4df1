#include "base/ipc/wire.h"

#include <endian.h>
#include <string.h>

static const void *take(struct wire *wire, size_t length)
{
    wire->failed |= length > wire->left;
    if (wire->failed)
        return NULL;
    wire->left -= length;
    wire->next += length;
    return wire->next - length;
}

int64_t wire_number(struct wire *wire, int64_t value, int64_t least, int64_t max)
{
    uint64_t encoded = htole64((uint64_t)value);
    if (wire->out) {
        buffer_append(wire->out, &encoded, sizeof encoded);
        return value;
    }
    const void *bytes = take(wire, sizeof encoded);
    if (!bytes)
        return 0;
    memcpy(&encoded, bytes, sizeof encoded);
    value = (int64_t)le64toh(encoded);
    wire->failed |= value < least || value > max;
    return wire->failed ? 0 : value;
}

size_t wire_count(struct wire *wire, size_t count)
{
    return (size_t)wire_number(wire, (int64_t)count, 0, (int64_t)wire->left);
}

const void *wire_bytes(struct wire *wire, const void *bytes, size_t length)
{
    if (wire->out) {
        if (length > 0)
            buffer_append(wire->out, bytes, length);
        return bytes;
    }
    const void *taken = take(wire, length);
    return taken ? memcpy(arena_alloc(wire->arena, length + 1), taken, length) : NULL;
}

const void *wire_view(struct wire *wire, const void *bytes, size_t length)
{
    return wire->out ? wire_bytes(wire, bytes, length) : take(wire, length);
}

const char *wire_text(struct wire *wire, const char *text)
{
    int64_t length = wire_number(wire, text ? (int64_t)strlen(text) : -1, -1, INT32_MAX);
    return length < 0 ? NULL : wire_bytes(wire, text, (size_t)length);
}

bool wire_was_read_whole(const struct wire *wire)
{
    return !wire->failed && wire->left == 0;
}
