#include "base/fs/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    READ_CHUNK = 16 * 1024
};

void fd_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

void fd_reset(int *fd)
{
    const struct linger at_once = {.l_onoff = 1};
    const struct sockaddr nowhere = {AF_UNSPEC};
    /* A jail denies the option. Disconnecting sends a reset too. */
    if (setsockopt(*fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once) < 0 && errno == EPERM)
        (void)!connect(*fd, &nowhere, sizeof nowhere);
    fd_close(fd);
}

int fd_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

int fd_write_all(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t written = write(fd, (const char *)bytes + done, length - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN ? fd_wait(fd, POLLOUT, NO_DEADLINE) < 0 : errno != EINTR)
            return -1;
    }
    return 0;
}

int fd_read_all(int fd, size_t cap, struct buffer *out)
{
    for (size_t start = out->length; out->length - start <= cap;) {
        ssize_t got = read(fd, buffer_reserve(out, READ_CHUNK), READ_CHUNK);
        if (got == 0)
            return 0;
        if (got > 0)
            buffer_set_length(out, out->length + (size_t)got);
        else if (errno == EAGAIN ? fd_wait(fd, POLLIN, NO_DEADLINE) < 0 : errno != EINTR)
            return -1;
    }
    errno = EFBIG;
    return -1;
}

int fd_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags < 0 ? -1 : fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

int fd_socket_pair(int type, int *ours, int *theirs)
{
    int ends[2];
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    *ours = ends[0];
    *theirs = ends[1];
    return 0;
}

int fd_wait(int fd, short events, uint64_t deadline_ms)
{
    for (;;) {
        struct pollfd entry = {.fd = fd, .events = events};
        int ready = poll(&entry, 1, clock_timeout_ms(deadline_ms));
        if (ready >= 0 || errno != EINTR)
            return ready;
    }
}

int fd_open_dir(int parent, const char *name)
{
    return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int fd_open_resolving(int dir, const char *path, int flags, mode_t mode, uint64_t resolve)
{
    struct open_how how = {
        .flags = (unsigned)flags | O_CLOEXEC,
        .mode = mode,
        .resolve = resolve,
    };
    return (int)syscall(SYS_openat2, dir, path, &how, sizeof how);
}

int fd_read_named(int fd, const char *name, size_t cap, struct buffer *out, struct error *err)
{
    if (fd >= 0 && fd_read_all(fd, cap, out) == 0)
        return 0;
    if (errno != EFBIG)
        return error_errno(err, "cannot read %s", name);
    error_set(err, "%s is larger than the cap of %zu bytes", name, cap);
    err->errnum = EFBIG;
    return -1;
}

int file_read(int dir, const char *path, size_t cap, struct buffer *out, struct error *err)
{
    AUTO_FD int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    return fd_read_named(fd, path, cap, out, err);
}

int file_read_small(int dir, const char *path, char *text, size_t size)
{
    AUTO_FD int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : read(fd, text, size - 1);
    text[got < 0 ? 0 : got] = '\0';
    return got < 0 ? -1 : 0;
}

int file_write_small(int dir, const char *path, const char *text)
{
    AUTO_FD int fd = openat(dir, path, O_WRONLY | O_CLOEXEC);
    return fd < 0 || write(fd, text, strlen(text)) < 0 ? -1 : 0;
}
