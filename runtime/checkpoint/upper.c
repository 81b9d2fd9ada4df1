#include "runtime/checkpoint/upper.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/xattr.h>

#include "backends/backend.h"
#include "base/fs/fd.h"
#include "runtime/files/unlock.h"

/* Where overlayfs uses the trusted xattr, a task may set the other one, which then means nothing.
 */
const char *upper_opaque_xattr(int root)
{
    AUTO_FD int dir = fd_open_dir(root, ".");
    return fgetxattr(dir, UPPER_TRUSTED_MARK, NULL, 0) >= 0 ? "trusted.overlay.opaque"
                                                            : "user.overlay.opaque";
}

bool upper_is_whiteout(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev == 0;
}

static int read_opaque(const struct walk_entry *entry, const char *xattr)
{
    char value = 0;
    AUTO_FD int dir = fd_open_resolving(entry->dir, entry->name, O_RDONLY | O_DIRECTORY, 0,
                                        RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    if (dir < 0 || (fgetxattr(dir, xattr, &value, 1) < 0 && errno != ENODATA && errno != ERANGE))
        return -1;
    return value == 'y';
}

int upper_is_opaque(const struct walk_entry *dir, const char *xattr, bool is_live)
{
    bool was_locked = !is_live && entry_unlock(dir, R_OK);
    int result = read_opaque(dir, xattr);
    return was_locked && entry_relock(dir) < 0 ? -1 : result;
}
