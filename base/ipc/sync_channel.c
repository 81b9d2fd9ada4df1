#include "base/ipc/sync_channel.h"

#include <errno.h>
#include <stdint.h>
#include <sys/socket.h>

void sync_channel_send(int channel, enum sync_channel_message message)
{
    const uint8_t byte = (uint8_t)message;
    send(channel, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

enum sync_channel_message sync_channel_receive(int channel)
{
    uint8_t byte;
    ssize_t got = recv(channel, &byte, 1, MSG_DONTWAIT);
    /* The peer exited with a message unread. What it sent before that can still be read. */
    if (got < 0 && errno == ECONNRESET)
        got = recv(channel, &byte, 1, MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return SYNC_CHANNEL_NOTHING;
    return got == 1 && byte <= SYNC_CHANNEL_FINAL ? byte : SYNC_CHANNEL_CLOSED;
}
