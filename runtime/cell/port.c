/*
 * The "port" call: a TCP connection to a port that the policy's `listen` names.
 *
 * The caller gets one end of a socket pair, and the supervisor copies between the other end and the
 * task's socket without reading what they say. So the frontend never holds a descriptor that came
 * from a sandbox, and the counts in the log are the supervisor's own. The stream is whole if the
 * server closed the connection, and cut if it was reset.
 */
#include "runtime/cell/port.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "runtime/cell/session.h"
#include "runtime/task/task.h"

enum {
    MAX_PORT_CONNECTIONS = 128,
    CONNECT_TIMEOUT_MS = 30000
};

/* One token's use of one port. It is recorded once, before its first connection. */
struct port_use {
    struct cell *cell;
    struct port_use *next;
    uint16_t port;
    const char *token; /* NULL where the caller has none */
    bool is_recorded;
    struct record_wait record;
};

enum port_stage {
    PORT_QUEUED,
    PORT_DIALLING,
    PORT_BRIDGED
};

struct port_connection {
    struct cell_call *call;
    struct port_connection *next;
    struct port_use *use;
    struct port_traffic *traffic;
    enum port_stage stage;
    struct loopback_dial dial;
    struct bridge bridge;
    struct loop_watch watches[SIDE_COUNT];
    struct loop_timer timeout;
};

static void unwatch(struct port_connection *connection)
{
    for (int side = 0; side < SIDE_COUNT; side++)
        loop_unwatch(&connection->watches[side]);
}

static void watch(struct port_connection *connection, enum bridge_side side, struct pollfd wanted,
                  loop_callback *on_ready)
{
    uint32_t events =
        (wanted.events & POLLIN ? EPOLLIN : 0U) | (wanted.events & POLLOUT ? EPOLLOUT : 0U);
    if (wanted.fd >= 0)
        loop_watch(&connection->call->cell->loop, &connection->watches[side], wanted.fd, events,
                   on_ready, connection);
}

/* Returns false once the bridge has closed. */
static bool move_bytes(struct port_connection *connection)
{
    struct pollfd entries[SIDE_COUNT];
    unwatch(connection);
    bridge_want(&connection->bridge, entries);
    return poll(entries, SIDE_COUNT, 0) <= 0 ||
           bridge_move(&connection->bridge, entries, connection->traffic->bytes);
}

static void on_bridge_ready(void *owner)
{
    struct port_connection *connection = owner;
    const struct bridge_end *server = &connection->bridge.ends[SIDE_TASK];
    bool is_open = move_bytes(connection);
    struct pollfd entries[SIDE_COUNT];
    struct error err;
    if (server->has_ended && !server->was_reset) {
        call_end_stream(connection->call);
    } else if (!is_open) {
        error_coded(&err, ERROR_PORT_UNREACHABLE, "the connection was reset");
        call_refuse(connection->call, &err);
    } else {
        bridge_want(&connection->bridge, entries);
        for (int side = 0; side < SIDE_COUNT; side++)
            watch(connection, (enum bridge_side)side, entries[side], on_bridge_ready);
    }
}

static void fail_to_connect(struct port_connection *connection, int errnum)
{
    struct error err;
    uint16_t port = connection->use->port;
    if (errnum == ECONNREFUSED)
        error_coded(&err, ERROR_PORT_UNREACHABLE, "nothing in the cell listens at port %u", port);
    else
        error_coded(&err, ERROR_PORT_UNREACHABLE, "cannot connect to the cell's port %u: %s", port,
                    strerror(errnum));
    call_refuse(connection->call, &err);
}

static void on_connect_timeout(void *connection)
{
    fail_to_connect(connection, ETIMEDOUT);
}

static void start_dials(void *owner);

/* From the loop, so that no call ends while another is being served or released. */
static void start_dials_soon(struct cell *cell)
{
    loop_set_timer(&cell->loop, &cell->ports.dials_due, 0, start_dials, cell);
}

static void open_bridge(struct port_connection *connection, int owned_server)
{
    AUTO_FD int server = owned_server;
    AUTO_FD int theirs = -1;
    int ours;
    if (fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &ours, &theirs) < 0) {
        fail_to_connect(connection, errno);
        return;
    }
    loop_stop_timer(&connection->timeout);
    bridge_open(&connection->bridge, ours, fd_take(&server));
    connection->stage = PORT_BRIDGED;
    start_dials_soon(connection->call->cell);
    call_pass_descriptor(connection->call, NULL, theirs);
    if (!connection->call->has_ended)
        on_bridge_ready(connection);
}

static void on_dial_ready(void *owner)
{
    struct port_connection *connection = owner;
    unwatch(connection);
    int server = loopback_dial_advance(&connection->dial);
    if (server >= 0)
        open_bridge(connection, server);
    else if (errno == EINPROGRESS)
        watch(connection, SIDE_TASK, loopback_dial_wants(&connection->dial), on_dial_ready);
    else
        fail_to_connect(connection, errno);
}

static void dial(struct port_connection *connection)
{
    struct cell *cell = connection->call->cell;
    struct task *task = cell->task;
    connection->stage = PORT_DIALLING;
    connection->traffic = publish_traffic_of(&task->publisher, task->arena, connection->use->port);
    connection->traffic->connections++;
    if (task->backend->connect(task->sandbox, connection->use->port, &connection->dial) < 0) {
        fail_to_connect(connection, errno);
        return;
    }
    watch(connection, SIDE_TASK, loopback_dial_wants(&connection->dial), on_dial_ready);
    loop_set_timer(&cell->loop, &connection->timeout, clock_now_ms() + CONNECT_TIMEOUT_MS,
                   on_connect_timeout, connection);
}

static void start_dials(void *owner)
{
    struct cell *cell = owner;
    size_t dials = 0;
    for (const struct port_connection *each = cell->ports.connections; each; each = each->next)
        dials += each->stage == PORT_DIALLING;
    for (struct port_connection *each = cell->ports.connections, *next; each; each = next) {
        next = each->next;
        if (each->stage == PORT_QUEUED && each->use->is_recorded && dials++ < MAX_PORT_DIALS)
            dial(each);
    }
}

/* A record that stands after a failure stays true, since it says only who asked. */
static void on_use_recorded(void *owner, const struct error *failure, bool stands)
{
    (void)stands;
    struct port_use *use = owner;
    use->is_recorded = !failure;
    for (struct port_connection *each = use->cell->ports.connections, *next; each; each = next) {
        next = each->next;
        if (failure && each->use == use)
            call_refuse(each->call, failure);
    }
    start_dials_soon(use->cell);
}

static struct port_use *find_use(struct cell *cell, uint16_t port, const char *token)
{
    struct arena *arena = cell->task->arena;
    struct port_use *use = cell->ports.uses;
    while (use && (use->port != port || (token ? !text_equal(use->token, token) : !!use->token)))
        use = use->next;
    if (use)
        return use;
    use = arena_alloc(arena, sizeof *use);
    *use =
        (struct port_use){cell, cell->ports.uses, port, token ? arena_strdup(arena, token) : NULL};
    return cell->ports.uses = use;
}

static int check_port(const struct plan *plan, json_int_t port, struct error *err)
{
    LIST_EACH (open, plan->network.open_ports)
        if (*open == port)
            return 0;
    return error_coded(
        err, ERROR_WIDENS_POLICY,
        "port %lld is not open in this cell; that takes 'network { listen %lld }' in "
        "its policy, and a network_policy other than \"none\"",
        (long long)port, (long long)port);
}

static struct port_connection **find_link(struct cell *cell, const struct port_connection *wanted)
{
    struct port_connection **link = &cell->ports.connections;
    while (*link != wanted)
        link = &(*link)->next;
    return link;
}

static int begin_port(struct cell_call *call, struct error *err)
{
    struct cell *cell = call->cell;
    struct port_connection *connection = call->state;
    json_int_t port = json_get_integer(call->args, "port");
    if (check_port(cell->task->plan, port, err) < 0)
        return -1;
    if (call_count(cell, call->kind) > MAX_PORT_CONNECTIONS)
        return error_coded(err, ERROR_FULL, "the cell has its cap of %d connections to its ports",
                           MAX_PORT_CONNECTIONS);
    struct port_use *use = find_use(cell, (uint16_t)port, json_get_string(call->caller, "token"));
    *connection = (struct port_connection){.call = call, .use = use, .dial = LOOPBACK_DIAL_NONE};
    *find_link(cell, NULL) = connection;
    if (use->is_recorded)
        start_dials_soon(cell);
    else if (!use->record.cell)
        record_first(cell, &use->record, PORT_RECORD, json_pack("{s:I}", "port", port),
                     call->caller, on_use_recorded, use);
    return 0;
}

static void release_port(struct cell_call *call)
{
    struct port_connection *connection = call->state;
    if (!connection->call)
        return;
    *find_link(call->cell, connection) = connection->next;
    loop_stop_timer(&connection->timeout);
    unwatch(connection);
    if (connection->stage == PORT_DIALLING) {
        connection->traffic->failures++;
        loopback_dial_cancel(&connection->dial);
        start_dials_soon(call->cell);
    }
    /* A WebSocket's last frame may still be on its way, in either direction. */
    if (connection->stage == PORT_BRIDGED && connection->bridge.ends[SIDE_TASK].fd >= 0)
        move_bytes(connection);
    for (int side = 0; connection->stage == PORT_BRIDGED && side < SIDE_COUNT; side++)
        fd_close(&connection->bridge.ends[side].fd);
}

const struct call_kind port_call = {.name = "port",
                                    .state_size = sizeof(struct port_connection),
                                    .begin = begin_port,
                                    .release = release_port};
