#include "programs/relay/inbound.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/fs/fd.h"
#include "base/ipc/loopback.h"

enum {
    MAX_ERRNO = 4095
};

struct pollfd inbound_wants(const struct inbound *inbound, const struct mux *mux)
{
    bool has_room = inbound->pending_count < MAX_PENDING_CONNECTS && mux_has_room(mux);
    return (struct pollfd){has_room ? inbound->channel : -1, POLLIN};
}

void inbound_take_request(struct inbound *inbound, struct mux *mux)
{
    struct loopback_target target;
    int reply = loopback_take_request(inbound->channel, &target);
    if (reply < 0) {
        if (errno == EPIPE)
            fd_close(&inbound->channel);
        return;
    }
    uint32_t number = 0;
    while (inbound->requests[number].is_pending)
        number++;
    inbound->requests[number].is_pending = true;
    inbound->requests[number].reply = reply;
    inbound->pending_count++;
    char words[3 * sizeof(uint32_t)];
    frame_write_word(target.address, words);
    frame_write_word(target.port, words + sizeof(uint32_t));
    frame_write_word(target.tries_ipv6, words + 2 * sizeof(uint32_t));
    mux_send(mux, &(struct mux_frame){FRAME_CONNECT, number, words, sizeof words});
}

static int open_listener(void)
{
    const struct sockaddr_in any_port = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&any_port, sizeof any_port) < 0 ||
        listen(fd, 1) < 0)
        return -1;
    return fd_take(&fd);
}

/* Nothing else in the jail connects to the listener, so neither call has to wait. */
static int make_tcp_pair(struct inbound *inbound, int *ours, int *theirs)
{
    struct sockaddr_in address = {0};
    socklen_t size = sizeof address;
    if (inbound->listener < 0 && (inbound->listener = open_listener()) < 0)
        return -1;
    *ours = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*ours >= 0 && getsockname(inbound->listener, (struct sockaddr *)&address, &size) == 0 &&
        connect(*ours, (const struct sockaddr *)&address, size) == 0 &&
        (*theirs = accept4(inbound->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0)
        return 0;
    /* A connection that stayed in its queue would be paired with the next. */
    fd_close(&inbound->listener);
    fd_close(ours);
    return -1;
}

int inbound_take_answer(struct inbound *inbound, struct mux *mux, const struct mux_frame *answer,
                        struct error *err)
{
    uint32_t number = frame_word(answer, 0), errnum = frame_word(answer, 1);
    if (number >= MAX_PENDING_CONNECTS || !inbound->requests[number].is_pending ||
        errnum > MAX_ERRNO)
        return error_set(err, "an answer to connection request %u, which was not made", number);
    if (answer->number != mux->next_connection || answer->number == UINT32_MAX)
        return error_set(err, "connection %u opened out of turn", answer->number);
    int reply = inbound->requests[number].reply;
    inbound->requests[number].is_pending = false;
    inbound->pending_count--;
    if (errnum != 0) {
        loopback_reply_with_error(reply, (int)errnum);
        return 0;
    }
    int ours = -1;
    AUTO_FD int theirs = -1;
    if (make_tcp_pair(inbound, &ours, &theirs) < 0)
        loopback_reply_with_error(reply, errno);
    else
        loopback_reply_with_connection(reply, theirs);
    mux_add_inbound_connection(mux, ours);
    return 0;
}
