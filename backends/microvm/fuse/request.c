#include "backends/microvm/fuse/request.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/fs/path.h"

enum {
    OLDEST_MINOR = 31, /* Linux 5.2; the messages that we use have kept their layout since */
    OUR_MINOR = 37,
    SMALLEST_PAGE = 4096,
    OPCODE_TMPFILE = 51, /* newer than some headers */
};

int fuse_server_refuse(int errnum)
{
    errno = errnum;
    return -1;
}

int fuse_server_reply(const struct fuse_server_request *request, const void *answer, size_t size)
{
    buffer_append(request->reply, answer, size);
    return 0;
}

int fuse_server_reach(const struct fuse_node *node)
{
    struct statx status;
    return node_reach(node, &status);
}

struct fd_path path_of_fd(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

/*
 * There is no write-back cache, so a full disk fails the write that fills it. Locks stay in the
 * guest's kernel. No request is held back in the guest, which fuse_bridge_flush relies on.
 */
static int init(const struct fuse_server_request *request)
{
    const struct fuse_init_in *offer = &request->init;
    if (offer->major != FUSE_KERNEL_VERSION || offer->minor < OLDEST_MINOR)
        return fuse_server_refuse(EPROTO);
    const struct fuse_init_out answer = {
        .major = FUSE_KERNEL_VERSION,
        .minor = OUR_MINOR,
        .max_readahead = offer->max_readahead,
        .flags = offer->flags & (FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES |
                                 FUSE_DO_READDIRPLUS | FUSE_READDIRPLUS_AUTO |
                                 FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV | FUSE_MAX_PAGES),
        .max_background = UINT16_MAX,
        .congestion_threshold = UINT16_MAX,
        .max_write = FUSE_DATA_CAP,
        .time_gran = 1,
        .max_pages = FUSE_DATA_CAP / SMALLEST_PAGE,
    };
    return fuse_server_reply(request, &answer, sizeof answer);
}

static int forget(const struct fuse_server_request *request)
{
    node_forget(request->nodes, request->node, request->forget.nlookup);
    return 0;
}

static int forget_many(const struct fuse_server_request *request)
{
    struct fuse_forget_one one;
    for (size_t i = 0; i < request->batch.count && i < request->rest_length / sizeof one; i++) {
        memcpy(&one, request->rest + i * sizeof one, sizeof one);
        struct fuse_node *node = node_find(request->nodes, one.nodeid);
        if (node)
            node_forget(request->nodes, node, one.nlookup);
    }
    return 0;
}

static int do_nothing(const struct fuse_server_request *request)
{
    (void)request;
    return 0;
}

enum subject {
    ON_NOTHING,
    ON_NODE,
    ON_FILE, /* an open one, whose handle is the first argument */
    ON_DIR,
};

#define ARGUMENTS(kind) sizeof(struct fuse_##kind##_in)

/* Any other gets ENOSYS, after which a guest does without: extended attributes, ioctls, flushes. */
static const struct operation {
    fuse_server_operation *run;
    enum subject subject;
    size_t argument_size;
    int names;
    bool is_unanswered;
} operations[] = {
    [FUSE_INIT] = {init, ON_NOTHING, offsetof(struct fuse_init_in, flags) + sizeof(uint32_t)},
    [FUSE_DESTROY] = {do_nothing, ON_NOTHING},
    [FUSE_INTERRUPT] = {do_nothing, ON_NOTHING, .is_unanswered = true},
    [FUSE_FORGET] = {forget, ON_NODE, ARGUMENTS(forget), .is_unanswered = true},
    [FUSE_BATCH_FORGET] = {forget_many, ON_NOTHING, ARGUMENTS(batch_forget), .is_unanswered = true},
    [FUSE_GETATTR] = {fuse_server_getattr, ON_NODE, ARGUMENTS(getattr)},
    [FUSE_SETATTR] = {fuse_server_setattr, ON_NODE, ARGUMENTS(setattr)},
    [FUSE_ACCESS] = {fuse_server_access, ON_NODE, ARGUMENTS(access)},
    [FUSE_READLINK] = {fuse_server_readlink, ON_NODE},
    [FUSE_STATFS] = {fuse_server_statfs, ON_NODE},
    [FUSE_LOOKUP] = {fuse_server_lookup, ON_NODE, 0, 1},
    [FUSE_MKNOD] = {fuse_server_mknod, ON_NODE, ARGUMENTS(mknod), 1},
    [FUSE_MKDIR] = {fuse_server_mkdir, ON_NODE, ARGUMENTS(mkdir), 1},
    [FUSE_SYMLINK] = {fuse_server_symlink, ON_NODE, 0, 1},
    [FUSE_LINK] = {fuse_server_link, ON_NODE, ARGUMENTS(link), 1},
    [FUSE_UNLINK] = {fuse_server_remove, ON_NODE, 0, 1},
    [FUSE_RMDIR] = {fuse_server_remove, ON_NODE, 0, 1},
    [FUSE_RENAME] = {fuse_server_rename, ON_NODE, ARGUMENTS(rename), 2},
    [FUSE_RENAME2] = {fuse_server_rename, ON_NODE, ARGUMENTS(rename2), 2},
    [FUSE_OPEN] = {fuse_server_open, ON_NODE, ARGUMENTS(open)},
    [FUSE_OPENDIR] = {fuse_server_open, ON_NODE, ARGUMENTS(open)},
    [FUSE_CREATE] = {fuse_server_create, ON_NODE, ARGUMENTS(create), 1},
    [OPCODE_TMPFILE] = {fuse_server_create, ON_NODE, ARGUMENTS(create)},
    [FUSE_READ] = {fuse_server_read, ON_FILE, ARGUMENTS(read)},
    [FUSE_WRITE] = {fuse_server_write, ON_FILE, ARGUMENTS(write)},
    [FUSE_FSYNC] = {fuse_server_fsync, ON_FILE, ARGUMENTS(fsync)},
    [FUSE_FALLOCATE] = {fuse_server_fallocate, ON_FILE, ARGUMENTS(fallocate)},
    [FUSE_LSEEK] = {fuse_server_lseek, ON_FILE, ARGUMENTS(lseek)},
    [FUSE_COPY_FILE_RANGE] = {fuse_server_copy, ON_FILE, ARGUMENTS(copy_file_range)},
    [FUSE_RELEASE] = {fuse_server_release, ON_FILE, ARGUMENTS(release)},
    [FUSE_READDIR] = {fuse_server_list, ON_DIR, ARGUMENTS(read)},
    [FUSE_READDIRPLUS] = {fuse_server_list, ON_DIR, ARGUMENTS(read)},
    [FUSE_FSYNCDIR] = {fuse_server_fsync, ON_DIR, ARGUMENTS(fsync)},
    [FUSE_RELEASEDIR] = {fuse_server_release, ON_DIR, ARGUMENTS(release)},
};

static void skip(struct fuse_server_request *request, size_t length)
{
    request->rest += length;
    request->rest_length -= length;
}

static int take_name(struct fuse_server_request *request, const char **name)
{
    size_t length = strnlen(request->rest, request->rest_length);
    *name = request->rest;
    if (length == 0 || length == request->rest_length || strchr(*name, '/') ||
        path_is_dot_or_dot_dot(*name))
        return fuse_server_refuse(EINVAL);
    skip(request, length + 1);
    return length > NAME_MAX ? fuse_server_refuse(ENAMETOOLONG) : 0;
}

static int find_subject(struct fuse_server_request *request, enum subject subject, uint64_t node_id)
{
    if (subject == ON_NOTHING)
        return 0;
    if (subject == ON_NODE) {
        request->node = node_find(request->nodes, node_id);
        return request->node ? 0 : fuse_server_refuse(ESTALE);
    }
    request->handle = handle_find(request->nodes, request->handle_id);
    if (!request->handle || S_ISDIR(request->handle->node->type) != (subject == ON_DIR))
        return fuse_server_refuse(EBADF);
    request->node = request->handle->node;
    return 0;
}

static int perform(const struct operation *operation, struct fuse_server_request *request,
                   uint64_t node_id)
{
    if (!operation->run)
        return fuse_server_refuse(ENOSYS);
    if (request->rest_length < operation->argument_size)
        return fuse_server_refuse(EINVAL);
    memcpy((char *)request + offsetof(struct fuse_server_request, handle_id), request->rest,
           operation->argument_size);
    skip(request, operation->argument_size);
    for (int i = 0; i < operation->names; i++)
        if (take_name(request, &request->names[i]) < 0)
            return -1;
    return find_subject(request, operation->subject, node_id) < 0 ? -1 : operation->run(request);
}

void fuse_server_answer(struct nodes *nodes, const void *bytes, size_t length, struct buffer *reply)
{
    struct fuse_in_header in;
    struct fuse_out_header out = {0};
    buffer_reserve(reply, sizeof out);
    buffer_set_length(reply, 0);
    if (length < sizeof in)
        return;
    memcpy(&in, bytes, sizeof in);
    const struct operation *operation =
        &operations[in.opcode < COUNT_OF(operations) ? in.opcode : 0];
    struct fuse_server_request request = {.nodes = nodes, .opcode = in.opcode, .setattr = {0}};
    request.rest = (const char *)bytes + sizeof in;
    request.rest_length = length - sizeof in;
    request.reply = reply;

    buffer_append(reply, &out, sizeof out);
    if (in.len != length)
        out.error = -EINVAL;
    else if (perform(operation, &request, in.nodeid) < 0)
        out.error = -errno;
    out.len = (uint32_t)(out.error ? sizeof out : reply->length);
    out.unique = in.unique;
    memcpy(reply->data, &out, sizeof out);
    buffer_set_length(reply, operation->is_unanswered ? 0 : out.len);
}
