#include "backends/microvm/agent/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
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

int channel_open(const char *name, struct error *err)
{
    if (text_equal(name, CHANNEL_SERIAL))
        return open_serial_port(err);
    if (text_equal(name, CHANNEL_VSOCK))
        return open_vsock(err);
    return error_set(err, "the kernel's command line names no guest channel");
}
