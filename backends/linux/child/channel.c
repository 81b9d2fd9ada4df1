#include "backends/linux/child/channel.h"

#include <errno.h>
#include <sys/socket.h>

int channel_send(int channel, const struct message *message, const int fds[MAX_PASSED_FDS])
{
    return send_with_fds(channel, message, sizeof *message, fds, MSG_DONTWAIT);
}

int channel_send_value(int channel, enum message_type type, int value)
{
    return channel_send(channel, &(struct message){.type = type, .value = value}, NULL);
}

int channel_receive(int channel, struct message *message, int fds[MAX_PASSED_FDS])
{
    ssize_t got = receive_with_fds(channel, message, sizeof *message, fds);
    if (got <= 0)
        return (int)got;
    message->text[sizeof message->text - 1] = '\0';
    if (got == sizeof *message)
        return 1;
    errno = EBADMSG;
    return -1;
}
