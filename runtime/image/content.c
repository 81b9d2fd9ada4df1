#include "runtime/image/content.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"

enum {
    CHUNK_SIZE = 64 * 1024,
    /* No larger than a block of the task's disk, so the copy takes no more room than the layer. */
    HOLE_SIZE = 4096
};

int content_check_interrupt(int interrupt)
{
    if (fd_wait(interrupt, POLLIN, 0) <= 0)
        return 0;
    errno = EINTR;
    return -1;
}

static ssize_t read_at(int file, char *bytes, size_t size, off_t offset, int interrupt)
{
    return content_check_interrupt(interrupt) < 0 ? -1 : pread(file, bytes, size, offset);
}

bool content_is_same(int left, int right, int interrupt)
{
    char ours[CHUNK_SIZE], theirs[CHUNK_SIZE];
    for (off_t offset = 0;;) {
        ssize_t length = read_at(left, ours, sizeof ours, offset, interrupt);
        if (length < 0 || pread(right, theirs, sizeof theirs, offset) != length ||
            memcmp(ours, theirs, (size_t)length) != 0)
            return false;
        if (length == 0)
            return true;
        offset += length;
    }
}

static size_t skip_blocks(const char *bytes, size_t at, size_t length, bool are_holes)
{
    static const char zeros[HOLE_SIZE];
    while (at < length &&
           (memcmp(bytes + at, zeros, MIN(length - at, sizeof zeros)) == 0) == are_holes)
        at += MIN(length - at, sizeof zeros);
    return at;
}

static int write_around_holes(int to, const char *bytes, size_t length, off_t offset)
{
    for (size_t start, end = 0; (start = skip_blocks(bytes, end, length, true)) < length;) {
        end = skip_blocks(bytes, start, length, false);
        if (lseek(to, offset + (off_t)start, SEEK_SET) < 0 ||
            fd_write_all(to, bytes + start, end - start) < 0)
            return -1;
    }
    return 0;
}

int content_copy(int from, int to, const struct secret_scan *secrets, int interrupt,
                 char sha256[static SHA256_HEX_SIZE])
{
    /* Each read goes past its chunk, to see the whole of a secret that begins in it. */
    const size_t room = CHUNK_SIZE + secrets->longest;
    AUTO_FREE char *chunk = must_resize(NULL, room, 1);
    struct digest digest;
    off_t size = 0;
    ssize_t seen;
    digest_begin(&digest);
    while ((seen = read_at(from, chunk, room, size, interrupt)) > 0) {
        size_t length = MIN((size_t)seen, (size_t)CHUNK_SIZE);
        if (secret_scan_bytes(secrets, chunk, (size_t)seen)) {
            explicit_bzero(chunk, room);
            return 1;
        }
        digest_add(&digest, chunk, length);
        if (to >= 0 && write_around_holes(to, chunk, length, size) < 0)
            return -1;
        size += (off_t)length;
    }
    digest_end(&digest, sha256);
    return seen < 0 || (to >= 0 && ftruncate(to, size) < 0) ? -1 : 0;
}

int content_hash(int from, int interrupt, char sha256[static SHA256_HEX_SIZE])
{
    return content_copy(from, -1, &(struct secret_scan){.passes_keys = true}, interrupt, sha256);
}
