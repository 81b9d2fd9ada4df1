#include "programs/relay/egress.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fs/fd.h"
#include "compiler/network/gateway.h"

static int dial(int type, uint32_t address, uint16_t port)
{
    const struct sockaddr_in to = {AF_INET, htons(port), {htonl(address)}};
    int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (const struct sockaddr *)&to, sizeof to) < 0 && errno != EINPROGRESS)
        fd_close(&fd);
    return fd;
}

static bool is_egress_listener(const struct plan_network *network, uint32_t address, uint32_t port)
{
    LIST_EACH (listener, network->listeners)
        if (listener->port == port && (listener->address == 0 || listener->address == address))
            return true;
    return false;
}

int egress_connect(struct mux *mux, const struct plan_network *network,
                   const struct mux_frame *open, struct error *err)
{
    uint32_t address = frame_word(open, 0), port = frame_word(open, 1);
    if (open->number != mux->next_connection || open->number == UINT32_MAX)
        return error_set(err, "connection %u opened out of turn", open->number);
    if (!is_egress_listener(network, address, port))
        return error_set(err, "a connection to port %u, where the task has no listener", port);
    mux_add_connection(mux, dial(SOCK_STREAM, address, (uint16_t)port));
    return 0;
}

static void forget(struct queries *queries, size_t index)
{
    struct open_query *query = &queries->items[index];
    fd_close(&query->socket);
    memmove(query, query + 1, (--queries->count - index) * sizeof *query);
}

void egress_ask(struct queries *queries, struct mux *mux, const struct mux_frame *query)
{
    if (queries->count == MAX_OPEN_QUERIES)
        egress_pass_answers(queries, mux);
    if (queries->count == MAX_OPEN_QUERIES)
        forget(queries, 0);
    AUTO_FD int fd = dial(SOCK_DGRAM, GATEWAY_ADDRESS, GATEWAY_DNS_PORT);
    if (fd >= 0 && send(fd, query->payload, query->length, 0) >= 0)
        queries->items[queries->count++] = (struct open_query){fd_take(&fd), query->number};
}

size_t egress_want_answers(const struct queries *queries, struct pollfd *entries)
{
    for (size_t i = 0; i < queries->count; i++)
        entries[i] = (struct pollfd){queries->items[i].socket, POLLIN};
    return queries->count;
}

void egress_pass_answers(struct queries *queries, struct mux *mux)
{
    for (size_t i = 0; i < queries->count;) {
        char answer[DATAGRAM_CAP];
        ssize_t got = recv(queries->items[i].socket, answer, sizeof answer, 0);
        if (got > 0)
            mux_send(mux, &(struct mux_frame){FRAME_DATAGRAM, queries->items[i].number, answer,
                                              (size_t)got});
        if (got < 0 && errno == EAGAIN)
            i++;
        else
            forget(queries, i);
    }
}
