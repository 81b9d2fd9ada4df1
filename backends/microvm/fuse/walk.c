/* Finds a node's file again. */
#include <errno.h>
#include <fcntl.h>
#include <sys/sysmacros.h>

#include "backends/microvm/fuse/nodes.h"
#include "base/fs/fd.h"

enum {
    /* This also ends a cycle, which concurrent renames by host and guest can create. */
    DEPTH_CAP = 4096
};

int status_of(int fd, struct statx *status)
{
    return statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_MNT_ID, status);
}

bool volume_holds(const struct statx *status, const struct volume *volume)
{
    return status->stx_mnt_id == volume->mount &&
           makedev(status->stx_dev_major, status->stx_dev_minor) == volume->device;
}

/* A folder is known by its name alone: in an overlay, its inode number may change. */
bool node_is_still(const struct fuse_node *node, const struct statx *status)
{
    return (status->stx_mode & S_IFMT) == node->type &&
           (S_ISDIR(node->type) ||
            (status->stx_ino == node->inode && volume_holds(status, node->volume)));
}

static int duplicate(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

/*
 * Starting from its working directory or an open folder, a task needs no rights on the ancestors.
 */
static int foothold(const struct fuse_node *node)
{
    if (!S_ISDIR(node->type))
        return -1;
    return LIST_EMPTY(&node->handles) ? node->entered : LIST_FIRST(&node->handles)->fd;
}

static int walk_to(const struct name *name, bool from_foothold)
{
    static const char *steps[DEPTH_CAP];
    size_t depth = 0;
    int top = from_foothold ? foothold(name->node) : -1;
    if (top >= 0)
        return duplicate(top);
    for (; top < 0 && name && depth < DEPTH_CAP; name = LIST_FIRST(&name->dir->names)) {
        steps[depth++] = name->text;
        top = from_foothold && name->dir->pin < 0 ? foothold(name->dir) : name->dir->pin;
    }
    if (top < 0) {
        errno = name ? ENAMETOOLONG : ESTALE;
        return -1;
    }
    int fd = -1;
    do {
        AUTO_FD int dir = fd;
        fd = openat(dir < 0 ? top : dir, steps[--depth], O_PATH | O_NOFOLLOW | O_CLOEXEC);
    } while (fd >= 0 && depth > 0);
    return fd;
}

static int with_status(int fd, struct statx *status)
{
    if (fd >= 0 && status_of(fd, status) < 0)
        fd_close(&fd);
    return fd;
}

int node_reach(const struct fuse_node *node, struct statx *status)
{
    if (node->pin >= 0)
        return with_status(duplicate(node->pin), status);
    int reason = ESTALE;
    for (struct name *name = LIST_FIRST(&node->names); name; name = LIST_NEXT(name, siblings)) {
        AUTO_FD int fd = with_status(walk_to(name, false), status);
        if (fd < 0 && (errno == EACCES || errno == ENAMETOOLONG))
            fd = with_status(walk_to(name, true), status);
        if (fd >= 0 && node_is_still(node, status))
            return fd_take(&fd);
        if (fd < 0 && errno != ENOENT && errno != ENOTDIR)
            reason = errno;
    }
    errno = reason;
    return -1;
}

int node_reach_even_if_moved(const struct fuse_node *node, struct statx *status)
{
    int fd = node_reach(node, status);
    if (fd >= 0 || LIST_EMPTY(&node->handles))
        return fd;
    return with_status(duplicate(LIST_FIRST(&node->handles)->fd), status);
}

void node_enter(struct nodes *nodes, struct fuse_node *dir, int *fd)
{
    if (dir->entered >= 0)
        return;
    uint64_t *slot = &nodes->entered[nodes->entered_count++ % MAX_ENTERED];
    struct fuse_node *oldest = node_find(nodes, *slot);
    if (oldest)
        fd_close(&oldest->entered);
    *slot = dir->id;
    dir->entered = fd_take(fd);
}
