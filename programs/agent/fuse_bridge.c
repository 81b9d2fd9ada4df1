#include "programs/agent/fuse_bridge.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "backends/guest/protocol/fuse_wire.h"
#include "base/fs/fd.h"
#include "base/memory.h"
#include "compiler/plan/guest.h"

static void carry_requests(int device, int stream)
{
    AUTO_FREE char *request = must_alloc(FUSE_MESSAGE_CAP);
    for (;;) {
        ssize_t length = TEMP_FAILURE_RETRY(read(device, request, FUSE_MESSAGE_CAP));
        if (length <= 0 || fd_write_all(stream, request, (size_t)length) < 0)
            break;
    }
}

static void carry_replies(int device, int stream)
{
    AUTO_FREE struct fuse_reader *reader = must_alloc(sizeof *reader);
    reader->stream = stream;
    const char *reply = NULL;
    ssize_t length = 0;
    /* A reply that the kernel refuses fails only its own request. */
    while ((length = fuse_next_message(reader, sizeof(struct fuse_out_header), &reply)) > 0)
        if (write(device, reply, (size_t)length) < 0 && errno == ENODEV)
            break;
}

/* Each direction has a process, so that neither can hold up the other. */
static int start_fuse_bridge(void (*carry)(int device, int stream), int device, int stream)
{
    pid_t fuse_bridge = fork();
    if (fuse_bridge != 0)
        return fuse_bridge < 0 ? -1 : 0;
    int low = device < stream ? device : stream;
    int high = device < stream ? stream : device;
    for (int fd = STDERR_FILENO + 1; fd < high; fd++)
        if (fd != low)
            close(fd);
    closefrom(high + 1);
    carry(device, stream);
    _exit(0);
}

int fuse_bridge_mount(int stream, struct error *err)
{
    AUTO_FD int taken = stream;
    AUTO_FD int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (device < 0)
        return error_errno(err, "cannot open the guest's /dev/fuse");
    /* There is no default_permissions: the host decides, as it does without a guest. */
    char options[128];
    snprintf(options, sizeof options,
             "fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,max_read=%d", device, S_IFDIR,
             FUSE_DATA_CAP);
    if (mount("share", GUEST_FUSE_MOUNT, "fuse", MS_NOSUID | MS_NODEV, options) < 0)
        return error_errno(err, "cannot mount %s in the guest", GUEST_FUSE_MOUNT);
    if (start_fuse_bridge(carry_requests, device, taken) < 0 ||
        start_fuse_bridge(carry_replies, device, taken) < 0)
        return error_errno(err, "cannot connect %s to the host", GUEST_FUSE_MOUNT);
    return 0;
}

/*
 * Only mapped pages can be unwritten. syncfs queues them and may not wait, but the host answers in
 * order. A page that changed on its way is queued again by its reply, so there are two rounds.
 */
int fuse_bridge_flush(struct error *err)
{
    struct statfs usage;
    AUTO_FD int fuse_server = open(GUEST_FUSE_MOUNT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* A page that the disk had no room for was the task's to notice, and is no failure of ours. */
    if (fuse_server < 0 || (syncfs(fuse_server) < 0 && errno != ENOSPC && errno != EDQUOT) ||
        fstatfs(fuse_server, &usage) < 0 || fstatfs(fuse_server, &usage) < 0)
        return error_errno(err, "cannot write the task's files to the host");
    return 0;
}
