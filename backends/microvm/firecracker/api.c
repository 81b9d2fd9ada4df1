#include "backends/microvm/firecracker/api.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/memory.h"
#include "base/text.h"

#define HEAD_END "\r\n\r\n"
#define LENGTH_FIELD "\r\nContent-Length:"

enum {
    MAX_REPLY_SIZE = 16 * 1024,
    CONNECT_RETRY_MS = 1
};

/* Returns 1 if `fd` is readable, and 0 at `until_ms`. */
static int wait_for(const struct firecracker_api *api, int fd, uint64_t until_ms, struct error *err)
{
    struct pollfd watched[] = {{fd, POLLIN}, {api->pidfd, POLLIN}};
    int timeout_ms = clock_timeout_ms(MIN(until_ms, api->deadline_ms));
    if (poll(watched, COUNT_OF(watched), timeout_ms) < 0 && errno != EINTR)
        return error_errno(err, "cannot wait for Firecracker");
    if (watched[0].revents)
        return 1;
    if (watched[1].revents)
        return error_set(err, "Firecracker exited");
    if (clock_now_ms() < api->deadline_ms)
        return 0;
    errno = ETIMEDOUT;
    return error_errno(err, "Firecracker is silent");
}

int firecracker_await(const struct firecracker_api *api, int fd, struct error *err)
{
    int ready;
    while ((ready = wait_for(api, fd, NO_DEADLINE, err)) == 0)
        continue;
    return ready < 0 ? -1 : 0;
}

int firecracker_api_connect(struct firecracker_api *api, const char *path, struct error *err)
{
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    api->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (api->socket < 0)
        return error_errno(err, "cannot make a socket for Firecracker");
    while (connect(api->socket, (struct sockaddr *)&address, sizeof address) < 0) {
        if (errno != ENOENT && errno != ECONNREFUSED)
            return error_errno(err, "cannot connect to Firecracker");
        if (wait_for(api, -1, clock_now_ms() + CONNECT_RETRY_MS, err) < 0)
            return -1;
    }
    return unlinkat(AT_FDCWD, path, 0) < 0 ? error_errno(err, "cannot remove %s", path) : 0;
}

/* Returns the body of a reply that has arrived whole, or NULL. */
static const char *find_body(const char *reply)
{
    const char *end = strstr(reply, HEAD_END);
    if (!end)
        return NULL;
    const char *body = end + strlen(HEAD_END);
    const char *field = strcasestr(reply, LENGTH_FIELD);
    bool has_length = field && field < end;
    return has_length && strlen(body) < strtoul(field + strlen(LENGTH_FIELD), NULL, 10) ? NULL
                                                                                        : body;
}

static int read_reply(const struct firecracker_api *api, const char *request, struct error *err)
{
    char reply[MAX_REPLY_SIZE + 1] = "";
    const char *body;
    for (size_t length = 0; !(body = find_body(reply));) {
        if (length == MAX_REPLY_SIZE)
            return error_set(err, "Firecracker's answer is too long");
        if (firecracker_await(api, api->socket, err) < 0)
            return -1;
        ssize_t got = read(api->socket, reply + length, MAX_REPLY_SIZE - length);
        if (got <= 0)
            return error_set(err, "Firecracker exited");
        length += (size_t)got;
    }
    if (text_starts_with(reply, "HTTP/1.1 2"))
        return 0;
    AUTO_JSON *refusal = json_loads(body, 0, NULL);
    return error_set(err, "Firecracker refused %s: %s", request,
                     json_get_string(refusal, "fault_message") ?: "it gave no reason");
}

int firecracker_api_call(const struct firecracker_api *api, const char *request, json_t *body,
                         struct error *err)
{
    AUTO_JSON *taken = body;
    AUTO_FREE char *text = json_dumps(taken, JSON_COMPACT);
    if (!text)
        return error_set(err, "cannot encode %s for Firecracker", request);
    AUTO_BUFFER struct buffer message = {0};
    buffer_printf(&message, "%s HTTP/1.1" LENGTH_FIELD " %zu" HEAD_END "%s", request, strlen(text),
                  text);
    /* If Firecracker has gone, reading says so. */
    send(api->socket, message.data, message.length, MSG_NOSIGNAL);
    return read_reply(api, request, err);
}
