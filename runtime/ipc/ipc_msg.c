#include "runtime/ipc/ipc_msg.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fs/fd.h"

enum {
    IS_IN_FILE = 0x80 /* added to the kind, which is the last byte */
};

void ipc_msg_free(struct ipc_msg *ipc_msg)
{
    buffer_free(&ipc_msg->body);
    for (size_t i = 0; i < MAX_PASSED_FDS; i++)
        fd_close(&ipc_msg->fds[i]);
}

static int send_in_file(int socket, enum ipc_msg_kind kind, const void *body, size_t length)
{
    const unsigned char last = (unsigned char)(kind | IS_IN_FILE);
    AUTO_FD int file = memfd_create("message", MFD_CLOEXEC);
    if (file < 0 || fd_write_all(file, body, length) < 0 || lseek(file, 0, SEEK_SET) < 0)
        return -1;
    return (int)TEMP_FAILURE_RETRY(send_with_fds(socket, &last, 1, (int[]){file, -1}, 0));
}

int ipc_msg_send(int socket, enum ipc_msg_kind kind, const void *body, size_t length,
                 const int fds[MAX_PASSED_FDS])
{
    if (length > (fds ? MAX_INLINE_IPC_MSG_SIZE : MAX_IPC_MSG_SIZE)) {
        errno = EMSGSIZE;
        return -1;
    }
    if (length > MAX_INLINE_IPC_MSG_SIZE)
        return send_in_file(socket, kind, body, length);
    AUTO_BUFFER struct buffer bytes = {0};
    if (length > 0)
        buffer_append(&bytes, body, length);
    buffer_putc(&bytes, (char)kind);
    return (int)TEMP_FAILURE_RETRY(send_with_fds(socket, bytes.data, bytes.length, fds, 0));
}

int ipc_msg_send_json(int socket, enum ipc_msg_kind kind, json_t *body,
                      const int fds[MAX_PASSED_FDS])
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, body);
    json_decref(body);
    return ipc_msg_send(socket, kind, text.data, text.length, fds);
}

int ipc_msg_send_refusal(int socket, const struct error *err)
{
    return ipc_msg_send_json(socket, IPC_MSG_REFUSAL, json_from_error(err), NULL);
}

int ipc_msg_receive(int socket, struct ipc_msg *out)
{
    unsigned char bytes[MAX_INLINE_IPC_MSG_SIZE + 1] __attribute__((uninitialized));
    *out = IPC_MSG_NONE;
    ssize_t got = receive_with_fds(socket, bytes, sizeof bytes, out->fds);
    if (got <= 0)
        return (int)got;
    unsigned char last = bytes[got - 1];
    out->kind = (enum ipc_msg_kind)(last & ~IS_IN_FILE);
    if (out->kind >= IPC_MSG_KIND_COUNT) {
        errno = EBADMSG;
        return -1;
    }
    buffer_append(&out->body, bytes, (size_t)got - 1);
    if (!(last & IS_IN_FILE))
        return 1;
    AUTO_FD int file = fd_take(&out->fds[0]);
    return fd_read_all(file, MAX_IPC_MSG_SIZE, &out->body) < 0 ? -1 : 1;
}

json_t *ipc_msg_json(const struct ipc_msg *ipc_msg)
{
    return json_loadb(buffer_text(&ipc_msg->body), ipc_msg->body.length, JSON_ALLOW_NUL, NULL);
}
