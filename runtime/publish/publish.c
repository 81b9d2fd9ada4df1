/*
 * A port is bound on both 127.0.0.1 and [::1], and leads to the task's 127.0.0.1, or else its
 * [::1], so the server sees every client as local. A client whose user cannot be named is reset,
 * such as one that closed before it was accepted. When the command ends, clients get a short time
 * to read the rest; cancellation or a limit resets them at once.
 */
#include "runtime/publish/publish.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "runtime/publish/peer.h"

enum {
    REST_MS = 100
};

struct published_port {
    struct host_port host;
    struct port_traffic traffic;
    bool is_shared;
};

struct published_connection {
    struct published_port *port;
    int client; /* until the dial has succeeded, and the bridge has it */
    struct loopback_dial dial;
    struct bridge bridge;
};

int publish_prepare(struct publisher *publisher, const struct request *request,
                    const struct plan *plan, struct error *err)
{
    if (request->published.count == 0)
        return 0;
    if (request->record_limit)
        return error_coded(err, ERROR_UNSUPPORTED,
                           "a task with a published port cannot be recorded, since a replay could "
                           "not repeat what comes in; leave out --record or --publish");
    publisher->connections.items =
        arena_alloc(plan->arena, MAX_PUBLISHED_CONNECTIONS * sizeof *publisher->connections.items);
    LIST_EACH (mapping, request->published) {
        LIST_PUSH(plan->arena, publisher->ports,
                  {.traffic.port = mapping->port, .is_shared = mapping->is_shared});
        if (host_port_bind(&publisher->ports.items[publisher->ports.count - 1].host,
                           mapping->host_port, err) < 0)
            return -1;
    }
    return 0;
}

/* A kernel without tcp_diag names nobody, and every client would be refused. */
static int check_owners_are_known(const struct published_port *port, struct error *err)
{
    uid_t owner;
    if (port->is_shared || peer_owner(port->host.sockets[0], &owner) == 0)
        return 0;
    error_errno(err, "cannot ask the kernel who connects to the host's port %u", port->host.number);
    error_remedy(err,
                 "load the tcp_diag module, or let any local user in with --publish %u:%u,shared",
                 port->host.number, port->traffic.port);
    return error_classify(err, ERROR_SETUP_FAILED);
}

int publish_listen(const struct publisher *publisher, struct ledger *ledger, struct error *err)
{
    LIST_EACH (port, publisher->ports)
        if (host_port_listen(&port->host, port->traffic.port, ledger, err) < 0 ||
            check_owners_are_known(port, err) < 0)
            return -1;
    return 0;
}

static bool is_dialling(const struct published_connection *connection)
{
    return connection->client >= 0;
}

static bool has_room(const struct publisher *publisher)
{
    size_t dials = 0;
    LIST_EACH (connection, publisher->connections)
        dials += is_dialling(connection);
    return publisher->connections.count < MAX_PUBLISHED_CONNECTIONS && dials < MAX_PORT_DIALS;
}

size_t publish_want(const struct publisher *publisher, struct pollfd *entries, uint64_t *wake_by)
{
    struct pollfd *next = entries;
    bool is_resting = publisher->rests_until && clock_now_ms() < publisher->rests_until;
    bool accepts = !is_resting && has_room(publisher);
    if (is_resting)
        *wake_by = MIN(*wake_by, publisher->rests_until);
    LIST_EACH (port, publisher->ports)
        for (size_t i = 0; i < FAMILY_COUNT; i++)
            *next++ = (struct pollfd){accepts ? port->host.sockets[i] : -1, POLLIN};
    LIST_EACH (connection, publisher->connections) {
        if (is_dialling(connection)) {
            next[SIDE_CLIENT] = (struct pollfd){-1};
            next[SIDE_TASK] = loopback_dial_wants(&connection->dial);
        } else {
            bridge_want(&connection->bridge, next);
        }
        next += SIDE_COUNT;
    }
    return (size_t)(next - entries);
}

static void turn_away(struct published_connection *connection)
{
    connection->port->traffic.failures++;
    loopback_dial_cancel(&connection->dial);
    fd_reset(&connection->client);
}

/* Returns false once it is closed. */
static bool move_connection(struct published_connection *connection,
                            const struct pollfd entries[SIDE_COUNT])
{
    if (!entries[SIDE_CLIENT].revents && !entries[SIDE_TASK].revents)
        return true;
    if (!is_dialling(connection))
        return bridge_move(&connection->bridge, entries, connection->port->traffic.bytes);
    int task = loopback_dial_advance(&connection->dial);
    if (task < 0 && errno != EINPROGRESS) {
        turn_away(connection);
        return false;
    }
    if (task >= 0)
        bridge_open(&connection->bridge, fd_take(&connection->client), task);
    return true;
}

static void move_connections(struct publisher *publisher, const struct pollfd *entries)
{
    size_t kept = 0;
    entries += FAMILY_COUNT * publisher->ports.count;
    LIST_EACH (connection, publisher->connections) {
        if (move_connection(connection, entries))
            publisher->connections.items[kept++] = *connection;
        entries += SIDE_COUNT;
    }
    publisher->connections.count = kept;
}

static void accept_client(struct publisher *publisher, struct published_port *port, int listener,
                          const struct backend *backend, struct sandbox *sandbox)
{
    struct published_connection connection = {
        port, accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK), LOOPBACK_DIAL_NONE};
    if (connection.client < 0) {
        /* Out of descriptors, say: the listener stays readable, and the loop would spin. */
        if (errno != EAGAIN && errno != ECONNABORTED)
            publisher->rests_until = clock_now_ms() + REST_MS;
        return;
    }
    if (!port->is_shared && !peer_is_own_user(connection.client)) {
        port->traffic.refused++;
        fd_reset(&connection.client);
        return;
    }
    port->traffic.connections++;
    if (backend->connect(sandbox, port->traffic.port, &connection.dial) < 0)
        turn_away(&connection);
    else
        publisher->connections.items[publisher->connections.count++] = connection;
}

void publish_move(struct publisher *publisher, const struct pollfd *entries,
                  const struct backend *backend, struct sandbox *sandbox)
{
    move_connections(publisher, entries);
    LIST_EACH (port, publisher->ports)
        for (size_t i = 0; i < FAMILY_COUNT; i++, entries++)
            if (entries->revents && has_room(publisher))
                accept_client(publisher, port, entries->fd, backend, sandbox);
}

static bool has_more_from_task(const struct publisher *publisher)
{
    LIST_EACH (connection, publisher->connections) {
        const struct bridge_end *task = &connection->bridge.ends[SIDE_TASK];
        if (!is_dialling(connection) && (!task->has_ended || task->was_reset))
            return true;
    }
    return false;
}

void publish_drain(struct publisher *publisher)
{
    uint64_t deadline = clock_now_ms() + LOOPBACK_DRAIN_MS;
    LIST_EACH (port, publisher->ports)
        host_port_close(&port->host);
    while (has_more_from_task(publisher) && clock_now_ms() < deadline) {
        struct pollfd entries[PUBLISH_POLL_COUNT];
        uint64_t wake_by = deadline;
        size_t count = publish_want(publisher, entries, &wake_by);
        if (poll(entries, count, clock_timeout_ms(wake_by)) < 0 && errno != EINTR)
            return;
        move_connections(publisher, entries);
    }
}

void publish_close(struct publisher *publisher)
{
    LIST_EACH (port, publisher->ports)
        host_port_close(&port->host);
    LIST_EACH (connection, publisher->connections) {
        if (is_dialling(connection))
            turn_away(connection);
        else
            bridge_cut(&connection->bridge);
    }
    publisher->connections.count = 0;
}

struct port_traffic *publish_traffic_of(struct publisher *publisher, struct arena *arena,
                                        uint16_t port)
{
    LIST_EACH (known, publisher->proxied)
        if ((*known)->port == port)
            return *known;
    struct port_traffic *traffic = arena_alloc(arena, sizeof *traffic);
    traffic->port = port;
    LIST_PUSH(arena, publisher->proxied, traffic);
    return traffic;
}

/* `host_port` is a new value, or NULL. */
static void add_traffic(const struct port_traffic *traffic, json_t *host_port, json_t *evidence)
{
    json_array_append_new(
        json_object_get(evidence, "published"),
        json_pack("{s:o*, s:i, s:I, s:I, s:I, s:I, s:o*}", "host_port", host_port, "port",
                  traffic->port, "connections", (json_int_t)traffic->connections, "failures",
                  (json_int_t)traffic->failures, "bytes_received",
                  (json_int_t)traffic->bytes[SIDE_CLIENT], "bytes_sent",
                  (json_int_t)traffic->bytes[SIDE_TASK], "refused",
                  traffic->refused ? json_integer((json_int_t)traffic->refused) : NULL));
    if (traffic->bytes[SIDE_CLIENT] > 0)
        json_object_set_new(evidence, "outside_content", json_true());
}

void publish_add_evidence(const struct publisher *publisher, json_t *evidence)
{
    if (publisher->ports.count + publisher->proxied.count == 0)
        return;
    json_object_set_new(evidence, "published", json_array());
    LIST_EACH (port, publisher->ports)
        add_traffic(&port->traffic, json_integer(port->host.number), evidence);
    LIST_EACH (traffic, publisher->proxied)
        add_traffic(*traffic, NULL, evidence);
}

/* A port has a record for each token that used it. */
static void add_recorded_ports(const json_t *records, json_t *ports)
{
    size_t index;
    const json_t *record;
    json_array_foreach (records, index, record) {
        if (!text_equal(json_get_string(record, "type"), PORT_RECORD))
            continue;
        json_int_t port = json_get_integer(record, "port");
        bool is_known = false;
        for (size_t i = 0; i < json_array_size(ports); i++)
            is_known |= json_get_integer(json_array_get(ports, i), "port") == port;
        if (!is_known)
            json_array_append_new(ports, json_pack("{s:I}", "port", port));
    }
}

void publish_add_lost_evidence(const struct ledger *ledger, const json_t *records, json_t *evidence)
{
    AUTO_JSON *ports = host_ports_in(ledger);
    add_recorded_ports(records, ports);
    if (json_array_size(ports) > 0)
        json_object_update_new(evidence, json_pack("{s:O, s:b, s:b}", "published", ports,
                                                   "outside_content", true, "evidence_lost", true));
}
