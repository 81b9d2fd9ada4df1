#include "runtime/service/listeners.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/slice.h"
#include "base/text.h"

union listen_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
};

static int new_socket(int family)
{
    return socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static int remove_if_stale(const union listen_address *address, struct error *err)
{
    const char *path = address->local.sun_path;
    struct stat status;
    if (lstat(path, &status) < 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return error_set(err, "%s exists and is not a socket", path);
    AUTO_FD int probe = new_socket(AF_UNIX);
    if (connect(probe, &address->any, sizeof address->local) == 0 || errno == EAGAIN)
        return error_set(err, "another program is serving on %s", path);
    if (errno != ECONNREFUSED || unlink(path) < 0)
        return error_errno(err, "cannot replace the socket %s", path);
    return 0;
}

int listeners_open_local(struct listeners *listeners, const char *path, mode_t mode,
                         struct error *err)
{
    union listen_address address = {.local = {AF_UNIX}};
    if (!*path || strlen(path) >= sizeof address.local.sun_path)
        return error_set(err, "a socket's path is 1 to %zu bytes long",
                         sizeof address.local.sun_path - 1);
    memcpy(address.local.sun_path, path, strlen(path));
    if (remove_if_stale(&address, err) < 0)
        return -1;
    listeners->local = new_socket(AF_UNIX);
    mode_t saved = umask(~mode & 0777);
    int bound = bind(listeners->local, &address.any, sizeof address.local);
    umask(saved);
    if (bound < 0 || lstat(path, &listeners->made) < 0)
        return error_errno(err, "cannot make the socket %s", path);
    listeners->path = path;
    return listen(listeners->local, SOMAXCONN) < 0 ? error_errno(err, "cannot listen on %s", path)
                                                   : 0;
}

static bool parse_address(const char *host, uint16_t port, union listen_address *out,
                          bool *is_loopback)
{
    char inside[INET6_ADDRSTRLEN] = "";
    size_t length = strlen(host);
    if (length > 2 && length - 2 < sizeof inside && host[0] == '[' && host[length - 1] == ']') {
        memcpy(inside, host + 1, length - 2);
        out->v6 = (struct sockaddr_in6){AF_INET6, htons(port)};
        bool is_valid = inet_pton(AF_INET6, inside, &out->v6.sin6_addr) == 1;
        *is_loopback = IN6_IS_ADDR_LOOPBACK(&out->v6.sin6_addr);
        return is_valid;
    }
    out->v4 = (struct sockaddr_in){AF_INET, htons(port)};
    bool is_valid = inet_pton(AF_INET, host, &out->v4.sin_addr) == 1;
    *is_loopback = ntohl(out->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return is_valid;
}

/* Returns the host as it is shown, or NULL. */
static const char *read_address(struct arena *arena, const char *text, bool has_tls,
                                union listen_address *out, struct error *err)
{
    const char *colon = strrchr(text, ':');
    const char *host = colon ? arena_strndup(arena, text, (size_t)(colon - text)) : "";
    if (!*host || text_equal(host, "localhost"))
        host = "127.0.0.1";
    uint64_t port;
    bool is_loopback;
    if (!slice_to_number(slice_of(colon ? colon + 1 : text), &port) || port > UINT16_MAX ||
        !parse_address(host, (uint16_t)port, out, &is_loopback))
        error_set(err, "--listen takes PORT, 192.0.2.1:PORT or [2001:db8::1]:PORT, not '%.80s'",
                  text);
    else if (!is_loopback && !has_tls)
        error_set(err,
                  "%s is not a loopback address, so tokens would travel in the clear; add "
                  "--tls-cert and --tls-key",
                  host);
    else
        return host;
    return NULL;
}

int listeners_check_tcp(struct arena *arena, const char *text, bool has_tls, struct error *err)
{
    return read_address(arena, text, has_tls, &(union listen_address){0}, err) ? 0 : -1;
}

int listeners_open_tcp(struct listeners *listeners, struct arena *arena, const char *text,
                       bool has_tls, struct error *err)
{
    union listen_address address = {0};
    const char *host = read_address(arena, text, has_tls, &address, err);
    if (!host)
        return -1;
    const int yes = 1;
    socklen_t size = sizeof address.v6;
    listeners->tcp = new_socket(address.any.sa_family);
    if (setsockopt(listeners->tcp, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) < 0 ||
        bind(listeners->tcp, &address.any, size) < 0 || listen(listeners->tcp, SOMAXCONN) < 0 ||
        getsockname(listeners->tcp, &address.any, &size) < 0)
        return error_errno(err, "cannot listen on %s:%u", host, ntohs(address.v4.sin_port));
    listeners->address = arena_printf(arena, "%s://%s:%u", has_tls ? "https" : "http", host,
                                      ntohs(address.v4.sin_port));
    return 0;
}

void listeners_close(struct listeners *listeners)
{
    fd_close(&listeners->local);
    fd_close(&listeners->tcp);
}

void listeners_remove(const struct listeners *listeners)
{
    struct stat status;
    if (listeners->path && lstat(listeners->path, &status) == 0 &&
        status.st_ino == listeners->made.st_ino && status.st_dev == listeners->made.st_dev &&
        status.st_ctim.tv_nsec == listeners->made.st_ctim.tv_nsec)
        unlink(listeners->path);
}
