#include "backends/linux/child/cgroup_view.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"

static int clone_folder(int dir, const char *path)
{
    return open_tree(dir, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
}

/* An ordinary user's task owns its groups' files, so it must not get a writable mount of them. */
static int attach_read_only(int tree, int dir, const char *path)
{
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID |
                                                MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC};
    if (mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof attributes) < 0)
        return -1;
    return move_mount(tree, "", dir, path, MOVE_MOUNT_F_EMPTY_PATH);
}

static int attach_groups(const cgroup_view_entries *groups, int dir)
{
    LIST_EACH (group, *groups) {
        AUTO_FD int tree = clone_folder(AT_FDCWD, group->source);
        /* The host may hide a group from init. The limits hold all the same. */
        if (tree < 0 && (errno == EACCES || errno == ENOENT))
            continue;
        if (tree < 0 || attach_read_only(tree, dir, group->name) < 0)
            return -1;
    }
    return 0;
}

static int make_entries(const struct cgroup_view *view, int dir)
{
    LIST_EACH (folder, view->folders)
        if (mkdirat(dir, *folder, 0755) < 0)
            return -1;
    LIST_EACH (link, view->links)
        if (symlinkat(link->source, dir, link->name) < 0)
            return -1;
    LIST_EACH (file, view->files) {
        AUTO_FD int fd = openat(dir, file->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
        if (fd < 0 || fd_write_all(fd, file->source, strlen(file->source)) < 0)
            return -1;
    }
    return 0;
}

int cgroup_view_mount(const struct cgroup_view *view, int root, const char *target)
{
    AUTO_FD int dir = openat(root, target, O_PATH | O_CLOEXEC);
    if (dir < 0 || make_entries(view, dir) < 0)
        return -1;
    if (view->covered.count == 0)
        return attach_groups(&view->own, dir);
    /* This copy of the folder is taken first, so it has none of the mounts that it will cover. */
    AUTO_FD int cover = clone_folder(dir, ".");
    if (cover < 0 || attach_groups(&view->covered, dir) < 0 ||
        attach_read_only(cover, root, target) < 0)
        return -1;
    return attach_groups(&view->own, cover);
}
