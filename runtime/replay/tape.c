#include "runtime/replay/tape.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"

int tape_append(int tape, enum frame_kind kind, uint32_t number, const char *bytes, size_t length)
{
    const uint32_t numbers[] = {htole32(number), htole32((uint32_t)length)};
    char head[FRAME_HEAD_SIZE] = {(char)kind};
    memcpy(head + 1, numbers, sizeof numbers);
    errno = EMSGSIZE;
    if (length > MAX_FRAME_SIZE || fd_write_all(tape, head, sizeof head) < 0)
        return -1;
    return fd_write_all(tape, bytes, length);
}

int tape_next(int tape, uint64_t *offset, struct tape_frame *out)
{
    char head[FRAME_HEAD_SIZE] = {0};
    uint32_t numbers[2];
    ssize_t got = pread(tape, head, sizeof head, (off_t)*offset);
    if (got <= 0)
        return (int)got;
    memcpy(numbers, head + 1, sizeof numbers);
    *out = (struct tape_frame){(enum frame_kind)head[0], le32toh(numbers[0]), le32toh(numbers[1]),
                               *offset + sizeof head};
    *offset = out->offset + out->length;
    errno = EBADMSG;
    if (got != sizeof head || out->length > MAX_FRAME_SIZE)
        return -1;
    /* What a replay appends to the tape must not pass for the rest of a frame that was cut. */
    char last;
    return pread(tape, &last, 1, (off_t)*offset - 1) == 1 ? 1 : -1;
}

int tape_read(int tape, const struct tape_frame *frame, struct buffer *out)
{
    buffer_set_length(out, 0);
    errno = EBADMSG;
    if (pread(tape, buffer_reserve(out, frame->length), frame->length, (off_t)frame->offset) !=
        (ssize_t)frame->length)
        return -1;
    buffer_set_length(out, frame->length);
    return 0;
}
