/* The FUSE operations that read and change a file's attributes. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "backends/microvm/fuse/request.h"
#include "base/fs/fd.h"

enum {
    PRIVATE_SECONDS = 365 * 24 * 3600,
    /*
     * For files that the host may change too. Their attributes are never cached, so a stale name is
     * noticed.
     */
    SHARED_NAME_SECONDS = 1,
    VOLUME_SHIFT = 44, /* above real inode numbers, and within a double's precision */
    /* Programs size their buffers by it, and each write is a round trip. */
    BLOCK_SIZE = 64 * 1024,
};

mode_t mode_without_setid(uint32_t mode)
{
    return mode & (S_ISVTX | ACCESSPERMS);
}

/* The guest sees one device, where equal numbers would mean the same file. */
uint64_t inode_for_guest(const struct volume *volume, uint64_t inode)
{
    return inode ^ volume->number << VOLUME_SHIFT;
}

static struct fuse_attr_out describe(const struct fuse_node *node, const struct statx *status)
{
    return (struct fuse_attr_out){
        .attr_valid = node_is_private(node, status) ? PRIVATE_SECONDS : 0,
        .attr = {.ino = inode_for_guest(node->volume, node->inode),
                 .size = status->stx_size,
                 .blocks = status->stx_blocks,
                 .atime = (uint64_t)status->stx_atime.tv_sec,
                 .mtime = (uint64_t)status->stx_mtime.tv_sec,
                 .ctime = (uint64_t)status->stx_ctime.tv_sec,
                 .atimensec = status->stx_atime.tv_nsec,
                 .mtimensec = status->stx_mtime.tv_nsec,
                 .ctimensec = status->stx_ctime.tv_nsec,
                 .mode = status->stx_mode,
                 .nlink = status->stx_nlink,
                 .uid = status->stx_uid,
                 .gid = status->stx_gid,
                 .blksize = BLOCK_SIZE},
    };
}

struct fuse_entry_out describe_entry(const struct fuse_node *node, const struct statx *status)
{
    const struct fuse_attr_out attributes = describe(node, status);
    return (struct fuse_entry_out){
        .nodeid = node->id,
        .entry_valid = attributes.attr_valid ? attributes.attr_valid : SHARED_NAME_SECONDS,
        .attr_valid = attributes.attr_valid,
        .attr = attributes.attr,
    };
}

uint64_t absence_seconds(const struct fuse_node *dir)
{
    return dir->volume->is_private ? PRIVATE_SECONDS : 0;
}

static int reply_attributes(const struct fuse_server_request *request, const struct statx *status)
{
    const struct fuse_attr_out answer = describe(request->node, status);
    return fuse_server_reply(request, &answer, sizeof answer);
}

static int reach_by_handle(const struct fuse_server_request *request, uint64_t id,
                           struct statx *status)
{
    const struct handle *handle = handle_find(request->nodes, id);
    if (!handle || handle->node != request->node)
        return fuse_server_refuse(EBADF);
    return status_of(handle->fd, status) < 0 ? -1 : fcntl(handle->fd, F_DUPFD_CLOEXEC, 0);
}

int fuse_server_getattr(const struct fuse_server_request *request)
{
    struct statx status;
    AUTO_FD int fd = request->getattr.getattr_flags & FUSE_GETATTR_FH
                         ? reach_by_handle(request, request->getattr.fh, &status)
                         : node_reach_even_if_moved(request->node, &status);
    return fd < 0 ? -1 : reply_attributes(request, &status);
}

static int change_size(const struct fuse_server_request *request, int fd)
{
    const struct fuse_setattr_in *change = &request->setattr;
    if (!S_ISREG(request->node->type))
        return fuse_server_refuse(EINVAL);
    return change->valid & FATTR_FH ? ftruncate(fd, (off_t)change->size)
                                    : truncate(path_of_fd(fd).text, (off_t)change->size);
}

static int change_owner(const struct fuse_setattr_in *change, int fd)
{
    return fchownat(fd, "", change->valid & FATTR_UID ? change->uid : (uid_t)-1,
                    change->valid & FATTR_GID ? change->gid : (gid_t)-1, AT_EMPTY_PATH);
}

/* On a folder, the setgid bit only chooses the group of new files. */
static int change_mode(const struct fuse_server_request *request, int fd)
{
    mode_t type = request->node->type;
    uint32_t mode = request->setattr.mode;
    if (S_ISLNK(type))
        return fuse_server_refuse(EOPNOTSUPP);
    return fchmodat(AT_FDCWD, path_of_fd(fd).text,
                    mode_without_setid(mode) | (S_ISDIR(type) ? mode & S_ISGID : 0), 0);
}

static struct timespec time_to_set(bool is_set, bool is_now, uint64_t seconds, uint32_t nanoseconds)
{
    if (!is_set || is_now)
        return (struct timespec){.tv_nsec = is_set ? UTIME_NOW : UTIME_OMIT};
    return (struct timespec){(time_t)seconds, nanoseconds};
}

static int change_times(const struct fuse_setattr_in *change, int fd)
{
    const struct timespec times[] = {
        time_to_set(change->valid & FATTR_ATIME, change->valid & FATTR_ATIME_NOW, change->atime,
                    change->atimensec),
        time_to_set(change->valid & FATTR_MTIME, change->valid & FATTR_MTIME_NOW, change->mtime,
                    change->mtimensec),
    };
    return utimensat(fd, "", times, AT_EMPTY_PATH);
}

int fuse_server_setattr(const struct fuse_server_request *request)
{
    const struct fuse_setattr_in *change = &request->setattr;
    mode_t type = request->node->type;
    if (S_ISCHR(type) || S_ISBLK(type))
        return fuse_server_refuse(EPERM);
    struct statx status;
    AUTO_FD int fd = change->valid & FATTR_FH ? reach_by_handle(request, change->fh, &status)
                                              : node_reach_even_if_moved(request->node, &status);
    if (fd < 0 || (change->valid & FATTR_SIZE && change_size(request, fd) < 0) ||
        (change->valid & (FATTR_UID | FATTR_GID) && change_owner(change, fd) < 0) ||
        (change->valid & FATTR_MODE && change_mode(request, fd) < 0) ||
        (change->valid & (FATTR_ATIME | FATTR_MTIME) && change_times(change, fd) < 0) ||
        status_of(fd, &status) < 0)
        return -1;
    return reply_attributes(request, &status);
}

int fuse_server_access(const struct fuse_server_request *request)
{
    AUTO_FD int fd = fuse_server_reach(request->node);
    int mask = (int)(request->access.mask & (R_OK | W_OK | X_OK));
    if (fd < 0 || faccessat(fd, "", mask, AT_EMPTY_PATH | AT_EACCESS) < 0)
        return -1;
    /* This is all that we hear of a chdir. */
    if (mask == X_OK && S_ISDIR(request->node->type))
        node_enter(request->nodes, request->node, &fd);
    return 0;
}

int fuse_server_readlink(const struct fuse_server_request *request)
{
    char target[PATH_MAX];
    AUTO_FD int fd = fuse_server_reach(request->node);
    ssize_t length = fd < 0 ? -1 : readlinkat(fd, "", target, sizeof target - 1);
    return length < 0 ? -1 : fuse_server_reply(request, target, (size_t)length);
}

int fuse_server_statfs(const struct fuse_server_request *request)
{
    struct statx status;
    struct statfs usage;
    AUTO_FD int fd = node_reach_even_if_moved(request->node, &status);
    if (fd < 0 || fstatfs(fd, &usage) < 0)
        return -1;
    const struct fuse_statfs_out answer = {{
        .blocks = usage.f_blocks,
        .bfree = usage.f_bfree,
        .bavail = usage.f_bavail,
        .files = usage.f_files,
        .ffree = usage.f_ffree,
        .bsize = (uint32_t)usage.f_bsize,
        .namelen = (uint32_t)usage.f_namelen,
        .frsize = (uint32_t)usage.f_frsize,
    }};
    return fuse_server_reply(request, &answer, sizeof answer);
}
