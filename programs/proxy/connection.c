#include "programs/proxy/connection.h"

#include <arpa/inet.h>
#include <string.h>

#include "base/text.h"
#include "compiler/network/gateway.h"

enum {
    ROUNDS_PER_TURN = 16
};

bool connection_await(struct connection *connection, enum alarm alarm)
{
    static const unsigned delays[] = {[ALARM_SILENCE] = FIRST_BYTES_PAUSE_MS,
                                      [ALARM_PAUSE] = FIRST_BYTES_PAUSE_MS,
                                      [ALARM_HEAD] = HEAD_TIMEOUT_MS,
                                      [ALARM_IDLE] = IDLE_TIMEOUT_MS,
                                      [ALARM_LINGER] = LINGER_MS};
    if (connection->alarm == alarm)
        return connection->alarm_rang;
    connection->alarm = alarm;
    connection->alarm_rang = false;
    if (alarm == ALARM_NONE)
        evtimer_del(connection->timer);
    else
        timer_start(connection->timer, delays[alarm]);
    return false;
}

void connection_enter(struct connection *connection, enum phase phase)
{
    connection->phase = phase;
    connection_await(connection, ALARM_NONE);
    if (phase == PHASE_CLOSING || phase == PHASE_ABORTING)
        dial_close(&connection->dial);
}

static bool is_loopback(const char *host)
{
    return text_equal(host, "localhost") || text_equal(host, "127.0.0.1");
}

bool connection_goes_to(const struct connection *connection, const char *host)
{
    return text_equal(host, connection->destination.host) ||
           (connection->came_to_loopback && is_loopback(host) &&
            !network_denial(&connection->proxy->rules, host, connection->destination.port, NULL));
}

struct reply_filter *connection_new_filter(const struct connection *connection)
{
    static const struct scrub_set no_secrets;
    /* Whichever host returns a secret, it must not reach a tape. */
    bool is_scrubbed = connection->may_carry_secret || connection->taped_exchange.is_open;
    return reply_filter_new(is_scrubbed ? &connection->proxy->credential_set.secrets : &no_secrets);
}

void connection_report(struct connection *connection, const struct problem *problem)
{
    connection->judged.record.problem = problem->kind;
    if (connection->exchange.is_answering) {
        connection_enter(connection, PHASE_ABORTING);
        return;
    }
    char name[ENDPOINT_TEXT_SIZE];
    AUTO_BUFFER struct buffer reply = {0};
    problem_append_reply(problem, endpoint_format(&connection->destination, name),
                         !connection->exchange.is_head, &reply);
    queue_puts(&connection->client.out, reply.data);
    connection_enter(connection, PHASE_CLOSING);
}

void connection_refuse(struct connection *connection, const struct problem *problem)
{
    dial_account(&connection->dial);
    peer_reset(&connection->upstream);
    connection_report(connection, problem);
}

void connection_fail(struct connection *connection, const struct problem *problem)
{
    dial_fail(&connection->dial, &connection->destination, problem);
    connection_report(connection, problem);
}

void connection_reset(struct connection *connection)
{
    dial_account(&connection->dial);
    peer_reset(&connection->client);
    peer_reset(&connection->upstream);
    connection->phase = PHASE_OVER;
}

void connection_drop_upstream(struct connection *connection)
{
    dial_close(&connection->dial);
    connection->upstream_is_used = false;
}

/* Closing with input unread would send a reset, which could overtake the last reply. */
static bool closing_step(struct connection *connection)
{
    struct peer *client = &connection->client;
    bool moved = client->in.length || !client->wants_end;
    queue_drop(&client->in, client->in.length);
    client->wants_end = true;
    if (client->write_failed || client->is_handshaking ||
        (client->end_sent && (client->ended || connection_await(connection, ALARM_LINGER))))
        connection->phase = PHASE_OVER;
    return moved;
}

static bool aborting_step(struct connection *connection)
{
    struct peer *client = &connection->client;
    bool moved = client->in.length;
    queue_drop(&client->in, client->in.length);
    if (client->out.length == 0)
        connection_reset(connection);
    return moved;
}

static void destroy(struct connection *connection)
{
    taped_exchange_follow(connection);
    taped_exchange_close(&connection->taped_exchange);
    http2_relay_free(connection->http2);
    TAILQ_REMOVE(&connection->proxy->connections, connection, link);
    connection->proxy->connection_count--;
    dial_close(&connection->dial);
    peer_close(&connection->client);
    exchange_close(connection);
    event_free(connection->timer);
    event_free(connection->next_turn);
    free(connection);
}

static bool take_steps(struct connection *connection)
{
    static bool (*const steps[])(struct connection *) = {
        [PHASE_SNIFF] = sniff_step,       [PHASE_TUNNEL] = tunnel_step,
        [PHASE_REQUEST] = request_step,   [PHASE_EXCHANGE] = exchange_step,
        [PHASE_CLOSING] = closing_step,   [PHASE_ABORTING] = aborting_step,
        [PHASE_PLAYBACK] = playback_step, [PHASE_NEGOTIATE] = negotiate_step,
        [PHASE_HTTP2] = http2_step};
    enum phase before = connection->phase;
    connection->taped_exchange.mark = connection->client.out.length;
    bool moved = steps[before](connection);
    /* A request's head and the start of its body then leave in one write. */
    if (before == PHASE_REQUEST && connection->phase == PHASE_EXCHANGE)
        exchange_step(connection);
    taped_exchange_follow(connection);
    return moved || connection->phase != before;
}

static bool take_round(struct connection *connection)
{
    bool moved = peer_read(&connection->client);
    moved |= peer_read(&connection->upstream);
    moved |= dial_advance(&connection->dial);
    if (dial_account(&connection->dial) < 0) {
        connection_reset(connection);
        return false;
    }
    moved |= take_steps(connection);
    moved |= peer_write(&connection->upstream);
    moved |= peer_write(&connection->client);
    return moved;
}

static void advance(void *owner)
{
    struct connection *connection = owner;
    /* The list is kept in the order of last activity. */
    TAILQ_REMOVE(&connection->proxy->connections, connection, link);
    TAILQ_INSERT_TAIL(&connection->proxy->connections, connection, link);
    for (int round = 0; round < ROUNDS_PER_TURN; round++) {
        bool moved = take_round(connection);
        if (connection->phase == PHASE_OVER) {
            destroy(connection);
            return;
        }
        if (!moved)
            return;
    }
    /* A timer, unlike an event made active, lets the loop poll the other sockets first. */
    timer_start(connection->next_turn, 0);
}

static void on_next_turn(evutil_socket_t fd, short what, void *connection)
{
    (void)fd, (void)what;
    advance(connection);
}

static void on_alarm(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct connection *connection = argument;
    connection->alarm_rang = true;
    advance(connection);
}

/* False for a gateway address that stands for nothing. */
static bool name_destination(const struct proxy *proxy, uint32_t address, uint16_t port,
                             struct endpoint *out)
{
    const struct in_addr wire = {htonl(address)};
    const char *name = names_name_at(&proxy->names, address);
    out->port = port;
    inet_ntop(AF_INET, &wire, out->host, sizeof out->host);
    if (address == INADDR_LOOPBACK && !network_allows_host(&proxy->rules, out->host, port))
        name = "localhost";
    if (name)
        snprintf(out->host, sizeof out->host, "%s", name);
    return name || !is_in_gateway_range(address);
}

static struct connection *create(struct proxy *proxy)
{
    struct connection *connection = must_alloc(sizeof *connection);
    connection->proxy = proxy;
    connection->waker = (struct waker){proxy->base, advance, connection};
    connection->next_turn = evtimer_new(proxy->base, on_next_turn, connection);
    connection->timer = evtimer_new(proxy->base, on_alarm, connection);
    if (!connection->next_turn || !connection->timer)
        abort();
    connection->dial = (struct dial){proxy, &connection->upstream, &connection->waker};
    TAILQ_INSERT_TAIL(&proxy->connections, connection, link);
    proxy->connection_count++;
    return connection;
}

/*
 * A client that has left looks like one that has only finished sending, until the server answers or
 * a keepalive probe fails. So such a connection stays, but only until its place is needed.
 */
static void evict_abandoned(struct proxy *proxy)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &proxy->connections, link) {
        if (connection->client.ended && !connection->client.out.length) {
            connection_reset(connection);
            destroy(connection);
            return;
        }
    }
}

void connection_accept(struct proxy *proxy, int fd, uint32_t address, uint16_t port)
{
    if (proxy->connection_count >= proxy->max_connections)
        evict_abandoned(proxy);
    struct connection *connection = create(proxy);
    struct endpoint *to = &connection->destination;
    bool is_known = name_destination(proxy, address, port, to);
    connection->came_to_loopback = address == INADDR_LOOPBACK;
    if (proxy->connection_count > proxy->max_connections) {
        dial_fail(&connection->dial, to, &(struct problem){PROBLEM_TOO_MANY_CONNECTIONS});
    } else if (address == GATEWAY_ADDRESS && port == GATEWAY_PROXY_PORT) {
        connection->names_destinations = true;
        connection->phase = PHASE_REQUEST;
    } else if (!is_known) {
        dial_fail(&connection->dial, to, &(struct problem){PROBLEM_UNKNOWN_ADDRESS});
    } else {
        dial_judge(&connection->dial, to);
    }
    if (proxy->connection_count > proxy->max_connections + MAX_TURNED_AWAY) {
        socket_reset(fd);
        destroy(connection);
    } else if (peer_open(&connection->client, fd, &connection->waker) < 0) {
        destroy(connection);
    }
}

void connections_reset_all(struct proxy *proxy)
{
    struct connection *connection = TAILQ_FIRST(&proxy->connections);
    while (connection) {
        struct connection *next = TAILQ_NEXT(connection, link);
        connection_reset(connection);
        destroy(connection);
        connection = next;
    }
}
