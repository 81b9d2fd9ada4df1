#include "backends/microvm/agent/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#include "backends/microvm/channel.h"
#include "base/fs/fd.h"
#include "base/text.h"

enum {
    RETRY_US = 2000
};

/* The kernel announces the port in its own time. */
static int open_serial_port(struct error *err)
{
    glob_t ports;
    while (glob("/dev/vport*p1", 0, NULL, &ports) != 0)
        usleep(RETRY_US);
    int mux;
    while ((mux = open(ports.gl_pathv[0], O_RDWR | O_CLOEXEC)) < 0 && errno == ENXIO)
        usleep(RETRY_US);
    if (mux < 0)
        error_errno(err, "cannot open the guest channel");
    globfree(&ports);
    return mux;
}

/* A snapshot is taken while this waits for the host's first byte, and resets the connection. */
static int open_vsock(struct error *err)
{
    const struct sockaddr_vm host = {
        .svm_family = AF_VSOCK, .svm_port = CHANNEL_VSOCK_PORT, .svm_cid = VMADDR_CID_HOST};
    for (;;) {
        AUTO_FD int mux = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
        char first = 0;
        if (mux < 0)
            return error_errno(err, "cannot open the guest channel");
        if (connect(mux, (const struct sockaddr *)&host, sizeof host) < 0)
            usleep(RETRY_US);
        else if (send(mux, &first, 1, MSG_NOSIGNAL) == 1 && recv(mux, &first, 1, MSG_PEEK) == 1)
            return fd_take(&mux);
    }
}

static int open_ring(struct error *err)
{
    for (int letter = 'a'; letter <= 'z'; letter++) {
        char path[32], serial[32];
        snprintf(path, sizeof path, "/sys/block/vd%c/serial", letter);
        if (file_read_small(AT_FDCWD, path, serial, sizeof serial) < 0 ||
            !text_equal(serial, CHANNEL_RING_ID))
            continue;
        snprintf(path, sizeof path, "/dev/vd%c", letter);
        int ring = open(path, O_RDWR | O_DIRECT | O_CLOEXEC);
        return ring < 0 ? error_errno(err, "cannot open the guest channel's ring") : ring;
    }
    return error_set(err, "no disk holds the guest channel's ring");
}

int channel_open(const char *name, struct guest_channel *out, struct error *err)
{
    /* The port comes last, because the host takes its opening for the end of the boot. */
    if (text_equal(name, CHANNEL_SERIAL))
        out->mux = (out->ring = open_ring(err)) < 0 ? -1 : open_serial_port(err);
    else if (text_equal(name, CHANNEL_VSOCK))
        out->mux = open_vsock(err);
    else
        error_set(err, "the kernel's command line names no guest channel");
    return out->mux < 0 ? -1 : 0;
}
