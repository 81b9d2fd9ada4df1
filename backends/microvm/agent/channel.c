#include "backends/microvm/agent/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

#include "backends/microvm/channel.h"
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

int channel_open(const char *name, struct error *err)
{
    if (text_equal(name, CHANNEL_SERIAL))
        return open_serial_port(err);
    return error_set(err, "the kernel's command line names no guest channel");
}
