#include "programs/agent/fuse_bridge.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "compiler/plan/guest.h"

int fuse_bridge_mount(struct error *err)
{
    AUTO_FD int device = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (device < 0)
        return error_errno(err, "cannot open the guest's /dev/fuse");
    /* There is no default_permissions: the host decides, as it does without a guest. */
    char options[128];
    snprintf(options, sizeof options,
             "fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,max_read=%d", device, S_IFDIR,
             FUSE_DATA_CAP);
    if (mount("share", GUEST_FUSE_MOUNT, "fuse", MS_NOSUID | MS_NODEV, options) < 0)
        return error_errno(err, "cannot mount %s in the guest", GUEST_FUSE_MOUNT);
    return fd_take(&device);
}

void fuse_bridge_open(struct fuse_bridge *bridge, int device, int stream)
{
    bridge->device = device;
    bridge->replies.stream = stream;
    if (fd_set_nonblocking(stream) < 0)
        fuse_bridge_close(bridge);
}

void fuse_bridge_close(struct fuse_bridge *bridge)
{
    fd_close(&bridge->device);
    fd_close(&bridge->replies.stream);
}

static bool holds_request(const struct fuse_bridge *bridge)
{
    return bridge->written < bridge->length;
}

void fuse_bridge_want(const struct fuse_bridge *bridge, struct pollfd entries[FUSE_BRIDGE_POLLS])
{
    bool is_held = holds_request(bridge);
    entries[0] = (struct pollfd){is_held ? bridge->replies.stream : bridge->device,
                                 is_held ? POLLOUT : POLLIN};
    entries[1] = (struct pollfd){bridge->replies.stream, POLLIN};
}

/* The stream's buffer ends this, however fast the task asks. */
void fuse_bridge_carry_requests(struct fuse_bridge *bridge)
{
    for (;;) {
        bool is_held = holds_request(bridge);
        ssize_t moved = is_held ? write(bridge->replies.stream, bridge->request + bridge->written,
                                        bridge->length - bridge->written)
                                : read(bridge->device, bridge->request, sizeof bridge->request);
        if (moved <= 0) {
            if (moved == 0 || (errno != EAGAIN && errno != EINTR))
                fuse_bridge_close(bridge);
            return;
        }
        bridge->written = is_held ? bridge->written + (size_t)moved : 0;
        if (!is_held)
            bridge->length = (size_t)moved;
    }
}

void fuse_bridge_carry_replies(struct fuse_bridge *bridge)
{
    const char *reply = NULL;
    ssize_t length = 0;
    /* A reply that the kernel refuses fails only its own request. */
    while ((length = fuse_next_message(&bridge->replies, sizeof(struct fuse_out_header), &reply)) >
           0)
        if (write(bridge->device, reply, (size_t)length) < 0 && errno == ENODEV)
            break;
    if (length >= 0 || errno != EAGAIN)
        fuse_bridge_close(bridge);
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
