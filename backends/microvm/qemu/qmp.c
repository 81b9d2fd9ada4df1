#include "backends/microvm/qemu/qmp.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"

enum {
    MAX_LINE_LENGTH = 64 * 1024,
    MAX_EVENTS = 256,
    READ_SIZE = 4096
};

void qmp_close(struct qmp *qmp)
{
    fd_close(&qmp->socket);
    buffer_free(&qmp->unread);
    json_decref(qmp->events);
    qmp->events = NULL;
}

static int read_more(struct qmp *qmp, struct error *err)
{
    if (qmp->unread.length > MAX_LINE_LENGTH)
        return error_set(err, "QEMU's answer is too long");
    if (fd_wait(qmp->socket, POLLIN, qmp->deadline_ms) == 0) {
        errno = ETIMEDOUT;
        return error_errno(err, "QEMU is silent");
    }
    ssize_t got = read(qmp->socket, buffer_reserve(&qmp->unread, READ_SIZE), READ_SIZE);
    if (got <= 0)
        return error_set(err, "QEMU exited");
    buffer_set_length(&qmp->unread, qmp->unread.length + (size_t)got);
    return 0;
}

static json_t *receive(struct qmp *qmp, struct error *err)
{
    struct buffer *unread = &qmp->unread;
    const char *end;
    while (!(end = memchr(buffer_text(unread), '\n', unread->length)))
        if (read_more(qmp, err) < 0)
            return NULL;
    size_t length = (size_t)(end + 1 - unread->data);
    json_t *message = json_loadb(unread->data, length, 0, NULL);
    memmove(unread->data, end + 1, unread->length - length);
    buffer_set_length(unread, unread->length - length);
    if (!message)
        error_set(err, "QEMU's answer is not JSON");
    return message;
}

/* If QEMU has gone, reading says so. */
static void send_line(int socket, const struct buffer *line, int fd)
{
    union {
        char bytes[CMSG_SPACE(sizeof fd)];
        struct cmsghdr header;
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof fd),
                            .cmsg_level = SOL_SOCKET,
                            .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct iovec text = {line->data, line->length};
    const struct msghdr message = {.msg_iov = &text,
                                   .msg_iovlen = 1,
                                   .msg_control = fd < 0 ? NULL : &control,
                                   .msg_controllen = fd < 0 ? 0 : sizeof control};
    sendmsg(socket, &message, MSG_NOSIGNAL);
}

int qmp_call(struct qmp *qmp, const char *command, const char *arguments, int fd, struct error *err)
{
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "{\"execute\": \"%s\", \"arguments\": %s}\n", command, arguments);
    send_line(qmp->socket, &line, fd);
    for (;;) {
        AUTO_JSON *message = receive(qmp, err);
        if (!message)
            return -1;
        if (json_object_get(message, "return"))
            return 0;
        const char *refusal = json_get_string(json_object_get(message, "error"), "desc");
        if (refusal)
            return error_set(err, "QEMU refused %s: %s", command, refusal);
        if (json_array_size(qmp->events) >= MAX_EVENTS)
            return error_set(err, "QEMU does not answer %s", command);
        json_array_append(qmp->events, message);
    }
}

json_t *qmp_await(struct qmp *qmp, const char *event, const char *failure, struct error *err)
{
    for (;;) {
        AUTO_JSON *message = json_incref(json_array_get(qmp->events, 0));
        if (message)
            json_array_remove(qmp->events, 0);
        else if (!(message = receive(qmp, err)))
            return NULL;
        const char *name = json_get_string(message, "event");
        if (failure && text_equal(name, failure)) {
            error_set(err, "QEMU reported %s", failure);
            return NULL;
        }
        if (text_equal(name, event))
            return json_incref(json_object_get(message, "data") ?: json_null());
    }
}
