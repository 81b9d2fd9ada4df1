#include "backends/guest/mux/frame.h"

#include <endian.h>
#include <string.h>

#include "backends/guest/protocol/control.h"
#include "backends/guest/protocol/resume_info.h"

#define EXACTLY(size) size, size

static const struct {
    const char *name;
    size_t shortest, longest;
} shapes[FRAME_TYPE_END] = {
    [FRAME_DATA] = {"data", 1, FRAME_PAYLOAD_CAP},
    [FRAME_CREDIT] = {"credit", EXACTLY(sizeof(uint32_t))},
    [FRAME_END] = {"end"},
    [FRAME_STOP] = {"stop"},
    [FRAME_RESET] = {"reset"},
    [FRAME_HELLO] = {"hello"},
    [FRAME_MESSAGE] = {"message", 1, CONTROL_MESSAGE_CAP},
    [FRAME_DATAGRAM] = {"datagram", 1, DATAGRAM_CAP},
    [FRAME_RESUME_INFO] = {"resume info", EXACTLY(sizeof(struct resume_info))},
    [FRAME_RESIZE] = {"resize", EXACTLY(sizeof(struct winsize))},
    [FRAME_CONNECT] = {"connect", EXACTLY(3 * sizeof(uint32_t))},
    [FRAME_CONNECTED] = {"connected", EXACTLY(2 * sizeof(uint32_t))},
    [FRAME_OPEN] = {"open", EXACTLY(2 * sizeof(uint32_t))},
    [FRAME_LAST_MESSAGE] = {"last message", 1, CONTROL_MESSAGE_CAP},
    [FRAME_FAILURE] = {"failure", 1, sizeof((struct error *)0)->message},
    [FRAME_TERMINAL_MODES] = {"terminal modes", EXACTLY(sizeof(struct termios))},
    [FRAME_RING_DATA] = {"ring data", EXACTLY(sizeof(uint32_t))},
    [FRAME_RING_FREE] = {"ring free", EXACTLY(sizeof(uint32_t))},
};

static uint32_t read_word(const void *bytes, size_t index)
{
    uint32_t word;
    memcpy(&word, (const char *)bytes + index * sizeof word, sizeof word);
    return le32toh(word);
}

ssize_t frame_parse(const void *bytes, size_t length, struct mux_frame *out, struct error *err)
{
    if (length < FRAME_HEADER_SIZE)
        return 0;
    unsigned type = read_word(bytes, 0) & 0xff;
    size_t size = read_word(bytes, 0) >> 8;
    if (type < FRAME_DATA || type >= FRAME_TYPE_END)
        return error_set(err, "a frame of the unknown type %u", type);
    if (size < shapes[type].shortest || size > shapes[type].longest)
        return error_set(err, "the frame '%s' with %zu bytes, where %zu to %zu are allowed",
                         shapes[type].name, size, shapes[type].shortest, shapes[type].longest);
    if (length - FRAME_HEADER_SIZE < size)
        return 0;
    *out = (struct mux_frame){type, read_word(bytes, 1), (const char *)bytes + FRAME_HEADER_SIZE,
                              size};
    return (ssize_t)(FRAME_HEADER_SIZE + size);
}

void frame_write_header(const struct mux_frame *frame, void *header)
{
    frame_write_word((uint32_t)frame->length << 8 | frame->type, header);
    frame_write_word(frame->number, (char *)header + sizeof(uint32_t));
}

const char *frame_name(enum frame_type type)
{
    return shapes[type].name;
}

uint32_t frame_word(const struct mux_frame *frame, size_t index)
{
    return read_word(frame->payload, index);
}

void frame_write_word(uint32_t word, void *bytes)
{
    word = htole32(word);
    memcpy(bytes, &word, sizeof word);
}
