#include "base/fs/member.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs/fd.h"

static int open_without_openat2(int dir, const char *name, int flags)
{
    struct statx status;
    AUTO_FD int fd = openat(dir, name, flags | O_CLOEXEC);
    if (fd < 0 || strcmp(name, ".") == 0)
        return fd_take(&fd);
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0)
        return -1;
    if (!(status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT))
        errno = ENOSYS;
    else if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        errno = EXDEV;
    else
        return fd_take(&fd);
    return -1;
}

/* A sandbox with a write grant denies openat2, because its filter cannot read the mode. */
int member_open(int dir, const char *name, int flags)
{
    flags |= O_NOFOLLOW;
    int fd = fd_open_resolving(dir, name, flags, 0, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    bool is_one_name = !strchr(name, '/') && strcmp(name, "..") != 0;
    return fd < 0 && errno == ENOSYS && is_one_name ? open_without_openat2(dir, name, flags) : fd;
}
