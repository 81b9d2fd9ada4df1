/* The FUSE operations on the names in a folder. The request's node is that folder. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "backends/microvm/fuse/request.h"
#include "base/fs/fd.h"

static int reach_member(int dir, const char *name)
{
    return openat(dir, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

int find_entry(const struct fuse_server_request *request, int dir, const char *name,
               struct fuse_node *linked, struct fuse_entry_out *out)
{
    struct statx status;
    AUTO_FD int fd = reach_member(dir, name);
    const struct fuse_node *node =
        fd < 0 ? NULL : node_learn(request->nodes, request->node, name, fd, linked, &status);
    if (!node)
        return -1;
    *out = describe_entry(node, &status);
    return 0;
}

static int reply_entry(const struct fuse_server_request *request, int dir, struct fuse_node *linked)
{
    struct fuse_entry_out entry;
    if (find_entry(request, dir, request->names[0], linked, &entry) < 0)
        return -1;
    return fuse_server_reply(request, &entry, sizeof entry);
}

int fuse_server_lookup(const struct fuse_server_request *request)
{
    AUTO_FD int dir = fuse_server_reach(request->node);
    if (dir < 0)
        return -1;
    if (reply_entry(request, dir, NULL) == 0)
        return 0;
    const struct fuse_entry_out absent = {.entry_valid = absence_seconds(request->node)};
    return errno == ENOENT ? fuse_server_reply(request, &absent, sizeof absent) : -1;
}

/* Nothing is made that the guest could not then be told of. */
static int reach_to_add(const struct fuse_server_request *request)
{
    return nodes_have_room(request->nodes) ? fuse_server_reach(request->node) : -1;
}

/* A FIFO or a socket is only a name on the host. What passes through it stays in the guest. */
int fuse_server_mknod(const struct fuse_server_request *request)
{
    mode_t type = request->mknod.mode & S_IFMT;
    if (type != S_IFREG && type != S_IFIFO && type != S_IFSOCK)
        return fuse_server_refuse(EPERM);
    AUTO_FD int dir = reach_to_add(request);
    if (dir < 0 ||
        mknodat(dir, request->names[0], type | mode_without_setid(request->mknod.mode), 0) < 0)
        return -1;
    return reply_entry(request, dir, NULL);
}

int fuse_server_mkdir(const struct fuse_server_request *request)
{
    AUTO_FD int dir = reach_to_add(request);
    if (dir < 0 || mkdirat(dir, request->names[0], mode_without_setid(request->mkdir.mode)) < 0)
        return -1;
    return reply_entry(request, dir, NULL);
}

int fuse_server_symlink(const struct fuse_server_request *request)
{
    if (!memchr(request->rest, '\0', request->rest_length))
        return fuse_server_refuse(EINVAL);
    AUTO_FD int dir = reach_to_add(request);
    if (dir < 0 || symlinkat(request->rest, dir, request->names[0]) < 0)
        return -1;
    return reply_entry(request, dir, NULL);
}

int fuse_server_link(const struct fuse_server_request *request)
{
    struct fuse_node *linked = node_find(request->nodes, request->link.oldnodeid);
    if (!linked)
        return fuse_server_refuse(ESTALE);
    AUTO_FD int file = fuse_server_reach(linked);
    AUTO_FD int dir = file < 0 ? -1 : reach_to_add(request);
    if (dir < 0 ||
        linkat(AT_FDCWD, path_of_fd(file).text, dir, request->names[0], AT_SYMLINK_FOLLOW) < 0)
        return -1;
    return reply_entry(request, dir, linked);
}

int fuse_server_remove(const struct fuse_server_request *request)
{
    AUTO_FD int dir = fuse_server_reach(request->node);
    if (dir < 0)
        return -1;
    AUTO_FD int removed = reach_member(dir, request->names[0]);
    if (unlinkat(dir, request->names[0], request->opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0) < 0)
        return -1;
    node_unname(request->nodes, request->node, request->names[0], &removed);
    return 0;
}

int fuse_server_rename(const struct fuse_server_request *request)
{
    unsigned flags = request->rename.flags;
    struct fuse_node *const dirs[] = {request->node,
                                      node_find(request->nodes, request->rename.newdir)};
    if (!dirs[1])
        return fuse_server_refuse(ESTALE);
    /* RENAME_WHITEOUT would leave a device node. */
    if (flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE))
        return fuse_server_refuse(EINVAL);
    AUTO_FD int from = fuse_server_reach(dirs[0]);
    AUTO_FD int to = from < 0 ? -1 : fuse_server_reach(dirs[1]);
    if (to < 0)
        return -1;
    AUTO_FD int replaced = reach_member(to, request->names[1]);
    if (renameat2(from, request->names[0], to, request->names[1], flags) < 0)
        return -1;
    node_rename(request->nodes, dirs, request->names, flags & RENAME_EXCHANGE, &replaced);
    return 0;
}
