#include "backends/linux/child/mask.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "backends/linux/child/filesystem.h"
#include "base/fs/fd.h"

#define ENTRY "denied"

/*
 * An empty file or folder of mode 0, as a detached mount. Only an attached mount can be cloned, so
 * its tmpfs is attached in a new mount namespace, which the task cannot see.
 */
static int make_mask(bool is_dir)
{
    static const char *const no_options[] = {NULL};
    struct mount_attr closed = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOEXEC};
    if (unshare(CLONE_NEWNS) < 0)
        return -1;
    AUTO_FD int store = filesystem_create("tmpfs", no_options, MOUNT_ATTR_NODEV);
    if (store < 0 || move_mount(store, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
        (is_dir ? mkdirat(store, ENTRY, 0) : mknodat(store, ENTRY, S_IFREG, 0)) < 0)
        return -1;
    AUTO_FD int mask = open_tree(store, ENTRY, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (mask < 0 || mount_setattr(mask, "", AT_EMPTY_PATH, &closed, sizeof closed) < 0)
        return -1;
    return fd_take(&mask);
}

static enum mask_result place(int mask, int target)
{
    if (move_mount(mask, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0)
        return MASK_PLACED;
    /* It was replaced once more meanwhile, and the caller will hear of that too. */
    return errno == ENOENT ? MASK_PLACED : MASK_FAILED;
}

enum mask_result mask_in_namespace(const struct launch *launch, int mount_namespace,
                                   const char *path)
{
    if (namespaces_enter_mounts(launch, mount_namespace) < 0)
        return MASK_FAILED;
    AUTO_FD int target =
        fd_open_resolving(AT_FDCWD, path, O_PATH | O_NOFOLLOW, 0, RESOLVE_NO_SYMLINKS);
    if (target < 0)
        return errno == ENOENT || errno == ENOTDIR ? MASK_NOT_NEEDED : MASK_FAILED;
    struct statx status;
    if (statx(target, "", AT_EMPTY_PATH, STATX_TYPE | STATX_MODE, &status) < 0)
        return MASK_FAILED;
    if ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) && !(status.stx_mode & ~S_IFMT))
        return MASK_NOT_NEEDED;
    AUTO_FD int mask = make_mask(S_ISDIR(status.stx_mode));
    if (mask < 0 || setns(mount_namespace, CLONE_NEWNS) < 0)
        return MASK_FAILED;
    return place(mask, target);
}

enum mask_result mask_read_only_in_namespace(const struct launch *launch, int mount_namespace,
                                             const char *path)
{
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    struct statvfs mount;
    if (namespaces_enter_mounts(launch, mount_namespace) < 0)
        return MASK_FAILED;
    /* A link fails with ELOOP, since a mount on it would leave its target writable. */
    AUTO_FD int target = fd_open_resolving(AT_FDCWD, path, O_PATH, 0, RESOLVE_NO_SYMLINKS);
    if (target < 0)
        return errno == ENOENT || errno == ENOTDIR ? MASK_NOT_NEEDED : MASK_FAILED;
    if (fstatvfs(target, &mount) == 0 && (mount.f_flag & ST_RDONLY))
        return MASK_NOT_NEEDED;
    AUTO_FD int tree = open_tree(target, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &read_only, sizeof read_only) < 0)
        return MASK_FAILED;
    return place(tree, target);
}
