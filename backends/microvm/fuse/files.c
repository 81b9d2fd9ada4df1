/* The FUSE operations on open files. Only regular files and folders are ever opened. */
#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "backends/microvm/fuse/request.h"
#include "base/fs/fd.h"

enum {
    OPENED_TO_EXECUTE = 0x20, /* the kernel's __FMODE_EXEC */
    COPY_CAP = 16 * 1024 * 1024,
    /* A file changed as lately as this could change again and keep its timestamp. */
    SETTLED_SECONDS = 2,
};

static int host_flags(uint32_t guest_flags)
{
    return (int)(guest_flags & (O_ACCMODE | O_TRUNC)) | O_CLOEXEC;
}

static bool may_keep_cache(struct fuse_node *node, const struct statx *status)
{
    const struct statx_timestamp before = node->changed_when_opened;
    const struct statx_timestamp now = status->stx_ctime;
    if (now.tv_sec < time(NULL) - SETTLED_SECONDS)
        node->changed_when_opened = now;
    return node_is_private(node, status) ||
           (before.tv_sec == now.tv_sec && before.tv_nsec == now.tv_nsec);
}

static int reply_opened(const struct fuse_server_request *request, struct fuse_node *node, int fd,
                        const struct statx *status)
{
    struct fuse_open_out answer = {.fh = handle_add(request->nodes, node, fd)->id};
    if (may_keep_cache(node, status))
        answer.open_flags = FOPEN_KEEP_CACHE | (S_ISDIR(node->type) ? FOPEN_CACHE_DIR : 0);
    return fuse_server_reply(request, &answer, sizeof answer);
}

int fuse_server_open(const struct fuse_server_request *request)
{
    bool is_dir = request->opcode == FUSE_OPENDIR;
    uint32_t flags = is_dir ? O_RDONLY : request->open.flags;
    struct statx status;
    AUTO_FD int place =
        handles_have_room(request->nodes, 1) ? node_reach(request->node, &status) : -1;
    if (place < 0)
        return -1;
    mode_t type = status.stx_mode & S_IFMT;
    if (type != (is_dir ? S_IFDIR : S_IFREG) || type != request->node->type)
        return fuse_server_refuse(EACCES);
    if (flags & OPENED_TO_EXECUTE && faccessat(place, "", X_OK, AT_EMPTY_PATH | AT_EACCESS) < 0)
        return -1;
    int fd = open(path_of_fd(place).text, host_flags(flags));
    return fd < 0 ? -1 : reply_opened(request, request->node, fd, &status);
}

/* Without a name, this is O_TMPFILE. */
int fuse_server_create(const struct fuse_server_request *request)
{
    const char *name = request->names[0];
    uint32_t flags = request->create.flags;
    if (!nodes_have_room(request->nodes) || !handles_have_room(request->nodes, name ? 1 : 2))
        return -1;
    AUTO_FD int dir = fuse_server_reach(request->node);
    if (dir < 0)
        return -1;
    int kind = name ? O_CREAT | O_EXCL : O_TMPFILE | (int)(flags & O_EXCL);
    AUTO_FD int fd = openat(dir, name ? name : ".", host_flags(flags) | kind,
                            mode_without_setid(request->create.mode));
    /* What the host has just put there may be of any type. The guest looks again, and opens it. */
    if (fd < 0)
        return errno == EEXIST && !(flags & O_EXCL) ? fuse_server_refuse(ESTALE) : -1;
    struct statx status;
    struct fuse_node *node = node_learn(request->nodes, request->node, name, fd, NULL, &status);
    if (!node)
        return -1;
    const struct fuse_entry_out entry = describe_entry(node, &status);
    fuse_server_reply(request, &entry, sizeof entry);
    return reply_opened(request, node, fd_take(&fd), &status);
}

int fuse_server_read(const struct fuse_server_request *request)
{
    struct buffer *reply = request->reply;
    if (request->read.size > FUSE_DATA_CAP)
        return fuse_server_refuse(EINVAL);
    ssize_t got = pread(request->handle->fd, buffer_reserve(reply, request->read.size),
                        request->read.size, (off_t)request->read.offset);
    if (got < 0)
        return -1;
    buffer_set_length(reply, reply->length + (size_t)got);
    return 0;
}

static int reply_written(const struct fuse_server_request *request, ssize_t length)
{
    const struct fuse_write_out answer = {.size = (uint32_t)length};
    return length < 0 ? -1 : fuse_server_reply(request, &answer, sizeof answer);
}

int fuse_server_write(const struct fuse_server_request *request)
{
    const struct fuse_write_in *write = &request->write;
    if (write->size != request->rest_length || write->offset > INT64_MAX)
        return fuse_server_refuse(EINVAL);
    /* The host may have appended too, so only it knows where the end is. */
    bool appends = write->flags & O_APPEND && !(write->write_flags & FUSE_WRITE_CACHE);
    const struct iovec data = {(void *)request->rest, write->size};
    return reply_written(request, pwritev2(request->handle->fd, &data, 1, (off_t)write->offset,
                                           appends ? RWF_APPEND : 0));
}

int fuse_server_copy(const struct fuse_server_request *request)
{
    const struct fuse_copy_file_range_in *copy = &request->copy;
    const struct handle *target = handle_find(request->nodes, copy->fh_out);
    if (!target)
        return fuse_server_refuse(EBADF);
    off_t from = (off_t)copy->off_in;
    off_t to = (off_t)copy->off_out;
    return reply_written(request, copy_file_range(request->handle->fd, &from, target->fd, &to,
                                                  copy->len < COPY_CAP ? copy->len : COPY_CAP, 0));
}

int fuse_server_fsync(const struct fuse_server_request *request)
{
    int fd = request->handle->fd;
    return request->fsync.fsync_flags & FUSE_FSYNC_FDATASYNC ? fdatasync(fd) : fsync(fd);
}

int fuse_server_fallocate(const struct fuse_server_request *request)
{
    const struct fuse_fallocate_in *range = &request->fallocate;
    if (range->mode &
        ~(unsigned)(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
        return fuse_server_refuse(EOPNOTSUPP);
    return fallocate(request->handle->fd, (int)range->mode, (off_t)range->offset,
                     (off_t)range->length);
}

int fuse_server_lseek(const struct fuse_server_request *request)
{
    off_t found =
        lseek(request->handle->fd, (off_t)request->lseek.offset, (int)request->lseek.whence);
    const struct fuse_lseek_out answer = {(uint64_t)found};
    return found < 0 ? -1 : fuse_server_reply(request, &answer, sizeof answer);
}

int fuse_server_release(const struct fuse_server_request *request)
{
    handle_close(request->nodes, request->handle);
    return 0;
}
