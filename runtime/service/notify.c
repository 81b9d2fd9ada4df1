#include "runtime/service/notify.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/fs/fd.h"

const char *notify_take_address(struct arena *arena)
{
    const char *given = getenv("NOTIFY_SOCKET");
    const char *address = given ? arena_strdup(arena, given) : NULL;
    unsetenv("NOTIFY_SOCKET");
    return address;
}

void notify_send(const char *address, const char *state)
{
    struct sockaddr_un to = {AF_UNIX};
    size_t length = address ? strlen(address) : 0;
    if (length == 0 || length >= sizeof to.sun_path)
        return;
    memcpy(to.sun_path, address, length);
    if (*address == '@')
        to.sun_path[0] = '\0';
    AUTO_FD int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sendto(sender, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&to,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
}
