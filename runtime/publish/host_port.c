#include "runtime/publish/host_port.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/fs/fd.h"
#include "base/text.h"

static const struct {
    const char *address, *table;
} families[FAMILY_COUNT] = {{"127.0.0.1", "/proc/self/net/tcp"}, {"[::1]", "/proc/self/net/tcp6"}};

static int bind_socket(int *fd, const struct sockaddr *address, socklen_t size)
{
    const int on = 1;
    *fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* So that the last task's closed connections do not keep the port. */
    if (*fd >= 0 && setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(*fd, address, size) == 0)
        return 0;
    fd_close(fd);
    return -1;
}

static int refuse(const struct host_port *port, size_t family, struct error *err)
{
    int errnum = errno;
    error_errno(err, "cannot publish on the host's %s:%u", families[family].address, port->number);
    if (errnum == EADDRINUSE || errnum == EACCES)
        error_remedy(err, "choose another host port, with --publish HOST_PORT:PORT");
    return error_classify(err, ERROR_SETUP_FAILED);
}

int host_port_bind(struct host_port *port, uint16_t number, struct error *err)
{
    const struct sockaddr_in v4 = {AF_INET, htons(number), {htonl(INADDR_LOOPBACK)}};
    const struct sockaddr_in6 v6 = {AF_INET6, htons(number), 0, IN6ADDR_LOOPBACK_INIT};
    *port = (struct host_port){number, {-1, -1}};
    if (bind_socket(&port->sockets[0], (const struct sockaddr *)&v4, sizeof v4) < 0)
        return refuse(port, 0, err);
    /* If another program had [::1], it would get some of the requests for `localhost`. */
    if (bind_socket(&port->sockets[1], (const struct sockaddr *)&v6, sizeof v6) < 0 &&
        errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL)
        return refuse(port, 1, err);
    return 0;
}

static json_int_t own_network_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/net", &status) == 0 ? (json_int_t)status.st_ino : -1;
}

int host_port_listen(const struct host_port *port, uint16_t task_port, struct ledger *ledger,
                     struct error *err)
{
    AUTO_JSON *inodes = json_array();
    for (size_t i = 0; i < FAMILY_COUNT && port->sockets[i] >= 0; i++) {
        struct stat status;
        if (fstat(port->sockets[i], &status) < 0)
            return refuse(port, i, err);
        json_array_append_new(inodes, json_integer((json_int_t)status.st_ino));
    }
    if (ledger_add(ledger,
                   json_pack("{s:s, s:o, s:i, s:i, s:O, s:I}", "lease", "port", "name",
                             json_sprintf("the host's port %u", port->number), "host_port",
                             port->number, "port", task_port, "sockets", inodes,
                             "network_namespace", own_network_namespace()),
                   err) < 0)
        return -1;
    for (size_t i = 0; i < FAMILY_COUNT && port->sockets[i] >= 0; i++)
        if (listen(port->sockets[i], SOMAXCONN) < 0)
            return refuse(port, i, err);
    return 0;
}

void host_port_close(struct host_port *port)
{
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        fd_close(&port->sockets[i]);
}

static bool is_port(const json_t *entry)
{
    return text_equal(json_get_string(entry, "lease"), "port");
}

json_t *host_ports_in(const struct ledger *ledger)
{
    json_t *ports = json_array();
    size_t index;
    const json_t *entry;
    json_array_foreach (ledger->resources, index, entry)
        if (is_port(entry))
            json_array_append_new(ports, json_pack("{s:I, s:I}", "host_port",
                                                   json_get_integer(entry, "host_port"), "port",
                                                   json_get_integer(entry, "port")));
    return ports;
}

/* Another program may have the port by now, so the socket is known by its inode too. */
static enum finding find_listener(const char *table, json_int_t port, json_int_t inode)
{
    char line[512], wanted_port[24], wanted_inode[24];
    FILE *file = fopen(table, "re");
    if (!file)
        return FOUND_UNKNOWN;
    snprintf(wanted_port, sizeof wanted_port, "%04llX", (unsigned long long)port);
    snprintf(wanted_inode, sizeof wanted_inode, "%lld", (long long)inode);
    enum finding found = FOUND_GONE;
    while (found == FOUND_GONE && fgets(line, sizeof line, file)) {
        char local_port[8], state[4], socket_inode[24];
        if (sscanf(line, "%*[0-9 ]: %*[0-9A-F]:%7s %*s %3s %*s %*s %*s %*s %*s %23s", local_port,
                   state, socket_inode) != 3)
            continue;
        /* The listeners come first, and the rest may be long. */
        if (!text_equal(state, "0A"))
            break;
        if (text_equal(local_port, wanted_port) && text_equal(socket_inode, wanted_inode))
            found = FOUND_PRESENT;
    }
    if (ferror(file))
        found = FOUND_UNKNOWN;
    fclose(file);
    return found;
}

static struct cleanup_check check_port(const struct ledger *ledger, const json_t *entry)
{
    const json_t *inodes = json_object_get(entry, "sockets");
    struct cleanup_check check = {PART_NETWORK, json_get_string(entry, "name"),
                                  "the kernel's table of listening sockets", FOUND_GONE};
    if (!ledger->was_made_here &&
        json_get_integer(entry, "network_namespace") != own_network_namespace()) {
        check.method = "inferred: only the supervisor held it, and that is gone";
        return check;
    }
    for (size_t i = 0; i < FAMILY_COUNT && i < json_array_size(inodes); i++)
        if (check.found == FOUND_GONE)
            check.found = find_listener(families[i].table, json_get_integer(entry, "host_port"),
                                        json_integer_value(json_array_get(inodes, i)));
    return check;
}

void host_ports_verify(const struct ledger *ledger, struct cleanup_proof *proof)
{
    size_t index;
    const json_t *entry;
    json_array_foreach (ledger->resources, index, entry)
        if (is_port(entry))
            proof_add(proof, check_port(ledger, entry));
}
