#include "backends/guest/protocol/fuse_wire.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

static ssize_t gather(struct fuse_reader *reader, size_t wanted)
{
    if (reader->start == reader->end || reader->start > FUSE_MESSAGE_CAP) {
        memmove(reader->bytes, reader->bytes + reader->start, reader->end - reader->start);
        reader->end -= reader->start;
        reader->start = 0;
    }
    while (reader->end - reader->start < wanted) {
        ssize_t got = TEMP_FAILURE_RETRY(
            read(reader->stream, reader->bytes + reader->end, sizeof reader->bytes - reader->end));
        if (got <= 0)
            return got < 0 && errno != ECONNRESET ? -1 : 0;
        reader->end += (size_t)got;
    }
    return (ssize_t)wanted;
}

ssize_t fuse_next_message(struct fuse_reader *reader, size_t least, const char **message)
{
    uint32_t length = 0;
    ssize_t got = gather(reader, sizeof length);
    if (got <= 0)
        return got;
    memcpy(&length, reader->bytes + reader->start, sizeof length);
    if (length < least || length > FUSE_MESSAGE_CAP) {
        errno = EMSGSIZE;
        return -1;
    }
    got = gather(reader, length);
    if (got > 0) {
        *message = reader->bytes + reader->start;
        reader->start += length;
    }
    return got;
}
