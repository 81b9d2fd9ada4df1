#include "base/fs/room.h"

#include <errno.h>
#include <sys/statvfs.h>

int fd_check_room(int fd, uint64_t bytes)
{
    struct statvfs disk;
    if (bytes == 0 || fstatvfs(fd, &disk) < 0 || disk.f_blocks == 0 ||
        (uint64_t)disk.f_bavail * disk.f_frsize >= bytes)
        return 0;
    errno = ENOSPC;
    return -1;
}
