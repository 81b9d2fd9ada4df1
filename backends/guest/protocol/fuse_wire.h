/* STREAM_FUSE carries the kernel's FUSE messages unchanged. Each begins with its length. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

enum {
    FUSE_DATA_CAP = 512 * 1024, /* in one read or write */
    FUSE_MESSAGE_CAP = FUSE_DATA_CAP + 4096
};

/* A zeroed reader with its `stream` set is ready. */
struct fuse_reader {
    int stream;
    size_t start, end;
    char bytes[2 * FUSE_MESSAGE_CAP];
};

/*
 * Waits for a message, which lasts until the next call, and returns its length: 0 at the stream's
 * end, or -1 with errno. A length below `least` or above the cap is EMSGSIZE.
 */
ssize_t fuse_next_message(struct fuse_reader *reader, size_t least, const char **message);
