#include "base/ipc/fd_passing.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

union descriptors {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
};

int send_with_fds(int socket, const void *bytes, size_t length, const int fds[MAX_PASSED_FDS],
                  int flags)
{
    size_t count = 0;
    while (fds && count < MAX_PASSED_FDS && fds[count] >= 0)
        count++;
    union descriptors control = {.bytes = {0}};
    struct iovec data = {(void *)bytes, length};
    struct msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
    if (count > 0) {
        control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.bytes + CMSG_LEN(0), fds, count * sizeof(int));
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return sendmsg(socket, &header, MSG_NOSIGNAL | flags) < 0 ? -1 : 0;
}

ssize_t receive_with_fds(int socket, void *bytes, size_t size, int fds[MAX_PASSED_FDS])
{
    union descriptors control = {.bytes = {0}};
    struct iovec data = {bytes, size};
    struct msghdr header = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    for (size_t i = 0; i < MAX_PASSED_FDS; i++)
        fds[i] = -1;
    ssize_t got = recvmsg(socket, &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    /* A peer that left a message of ours unread causes one reset, ahead of what it sent. */
    if (got < 0 && errno == ECONNRESET)
        got = recvmsg(socket, &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (got <= 0)
        return got;
    if (header.msg_controllen > 0 && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, control.bytes + CMSG_LEN(0), control.header.cmsg_len - CMSG_LEN(0));
    if (!(header.msg_flags & MSG_CTRUNC))
        return got;
    errno = EBADMSG;
    return -1;
}
