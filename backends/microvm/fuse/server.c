#include "backends/microvm/fuse/server.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

#include "backends/microvm/fuse/request.h"
#include "base/fs/fd.h"
#include "compiler/plan/guest.h"
#include "compiler/plan/project.h"

enum {
    ENTRY_CAP = 1 << 20,
    DESCRIPTOR_CAP = 1 << 16,
    LISTING_CAP = 64 * 1024 * 1024,
    SPARE_DESCRIPTORS = MAX_ENTERED + 16, /* also the stream, and one request's own use */
};

static size_t claim_descriptors(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        limit.rlim_cur = limit.rlim_max;
    size_t usable = limit.rlim_cur > SPARE_DESCRIPTORS ? limit.rlim_cur - SPARE_DESCRIPTORS : 0;
    return usable < DESCRIPTOR_CAP ? usable : DESCRIPTOR_CAP;
}

static int answer_all(struct nodes *nodes, int stream, struct error *err)
{
    AUTO_FREE struct fuse_reader *reader = must_alloc(sizeof *reader);
    AUTO_BUFFER struct buffer reply = {0};
    reader->stream = stream;
    const char *request = NULL;
    ssize_t length = 0;
    while ((length = fuse_next_message(reader, sizeof(struct fuse_in_header), &request)) > 0) {
        fuse_server_answer(nodes, request, (size_t)length, &reply);
        if (fd_write_all(stream, reply.data, reply.length) < 0)
            return errno == EPIPE || errno == ECONNRESET
                       ? 0
                       : error_errno(err, "cannot answer the guest's request for a file");
    }
    return length < 0 ? error_errno(err, "cannot read the guest's request for a file") : 0;
}

int fuse_server_serve(int stream, const struct sandbox_spec *task, struct error *err)
{
    /* The root holds the made-up files. A grant beneath any of these is a mount of its own. */
    const char *const private_paths[] = {".", &ROOTFS_TMP[1], &ROOTFS_SHM[1],
                                         task->plan->project ? NULL : &ROOTFS_WORKSPACE[1], NULL};
    umask(0); /* the guest has applied the task's */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    const struct node_caps caps = {ENTRY_CAP, claim_descriptors(), LISTING_CAP};
    struct nodes nodes = {0};
    AUTO_FD int root = open(JAIL_TASK, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int result = root < 0 || nodes_init(&nodes, root, private_paths, caps) < 0
                     ? error_errno(err, "cannot share %s with the guest", JAIL_TASK)
                     : answer_all(&nodes, stream, err);
    nodes_free(&nodes);
    return result;
}
