/*
 * Linked into sealcell in place of the C library's syncs, to make build/bad-disk-sealcell. The file
 * that $BAD_DISK names says how they go, and is read again for each:
 *
 *     DELAY_MS FAILS      a delay of -1 lasts until the file changes; FAILS is 0 or 1
 *
 * Each sync adds a byte to the file that $BAD_DISK_SYNCS names, as it begins.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fs/fd.h"

static int sync_badly(long number, int fd)
{
    const char *settings = getenv("BAD_DISK");
    const char *syncs = getenv("BAD_DISK_SYNCS");
    AUTO_FD int count = syncs ? open(syncs, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (count >= 0)
        fd_write_all(count, ".", 1);
    char text[32] = "";
    char *rest = text;
    long delay_ms = 0;
    while (settings && file_read_small(AT_FDCWD, settings, text, sizeof text) >= 0 &&
           (delay_ms = strtol(text, &rest, 10)) < 0)
        usleep(10 * 1000);
    usleep(delay_ms > 0 ? (useconds_t)delay_ms * 1000 : 0);
    if (strtol(rest, NULL, 10) == 0)
        return (int)syscall(number, fd);
    errno = EIO;
    return -1;
}

int fsync(int fd)
{
    return sync_badly(SYS_fsync, fd);
}

int fdatasync(int fildes)
{
    return sync_badly(SYS_fdatasync, fildes);
}
