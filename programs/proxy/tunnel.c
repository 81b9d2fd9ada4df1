/* Relaying bytes: while the client's protocol is still unknown, and once it needs no reading. */
#include "compiler/network/request_rules.h"
#include "programs/proxy/connection.h"
#include "programs/proxy/net/sniff.h"

static bool pass_end(const struct peer *from, struct peer *to)
{
    if (!from->ended || from->aborted || from->in.length || to->wants_end)
        return false;
    to->wants_end = true;
    to->omits_notify = from->truncated;
    return true;
}

static bool pass_bytes(struct peer *from, struct peer *to)
{
    if (!from->in.length || to->out.length)
        return pass_end(from, to);
    queue_move(&to->out, &from->in);
    return true;
}

static bool pass_to_client(struct connection *connection)
{
    struct peer *upstream = &connection->upstream, *client = &connection->client;
    if (upstream->in.length)
        taped_exchange_note_tunnel(connection);
    return pass_bytes(upstream, client);
}

static bool is_gone(const struct peer *peer)
{
    return peer->write_failed && peer->ended && !peer->in.length;
}

static void end_if_finished(struct connection *connection)
{
    struct peer *client = &connection->client, *upstream = &connection->upstream;
    client->omits_notify = upstream->truncated;
    if (upstream->end_sent && (client->end_sent || (is_gone(client) && !client->aborted)))
        connection_enter(connection, PHASE_OVER);
    else if (is_gone(upstream))
        connection_enter(connection, upstream->aborted ? PHASE_ABORTING : PHASE_CLOSING);
    else if (is_gone(client) && !upstream->out.length && client->aborted)
        connection_reset(connection);
}

bool tunnel_step(struct connection *connection)
{
    bool moved = pass_to_client(connection);
    if (connection->client.in.length)
        taped_exchange_note_tunnel(connection);
    moved |= pass_bytes(&connection->client, &connection->upstream);
    end_if_finished(connection);
    return moved;
}

static void refuse_unread(struct connection *connection, enum problem_kind kind, const char *detail)
{
    if (connection->dial.stage != DIAL_FAILED)
        dial_fail(&connection->dial, &connection->destination, &(struct problem){kind, detail});
    connection_reset(connection);
}

/* Says whether the upstream is there. A client that does not speak HTTP learns of failure by reset.
 */
static bool reach_upstream(struct connection *connection)
{
    if (connection->dial.stage == DIAL_IDLE)
        dial_start(&connection->dial, &connection->destination, false);
    if (connection->dial.stage == DIAL_FAILED && taped_exchange_applies(connection))
        taped_exchange_note_tunnel(connection);
    if (connection->dial.stage == DIAL_FAILED)
        connection_reset(connection);
    return connection->dial.stage == DIAL_CONNECTED;
}

/* Says whether this is a replay, which has nowhere to send unread bytes. */
static bool end_if_replaying(struct connection *connection)
{
    if (!is_replaying(connection))
        return false;
    if (connection->client.in.length)
        playback_refuse_tunnel(connection);
    else
        connection_enter(connection, PHASE_CLOSING);
    return true;
}

static bool takes_only_requests(const struct connection *connection)
{
    return network_judges_requests(&connection->proxy->rules, &connection->destination);
}

static void refuse_tunnel(struct connection *connection)
{
    struct problem problem = {PROBLEM_NOT_HTTP};
    AUTO_BUFFER struct buffer line = {0};
    if (network_append_tunnel_line(&line, &connection->proxy->rules, &connection->destination))
        problem_set_remedy(&problem, &line);
    if (connection->dial.stage != DIAL_FAILED)
        dial_fail(&connection->dial, &connection->destination, &problem);
    connection_reset(connection);
}

/* Nothing is sent on while the first bytes might still become a request. */
static void await_request(struct connection *connection)
{
    const struct peer *client = &connection->client;
    if (client->ended && client->in.length == 0)
        connection_enter(connection, PHASE_CLOSING);
    else if (client->ended || connection_await(connection, ALARM_HEAD))
        refuse_tunnel(connection);
}

/* HTTP/2 with prior knowledge is read only where it must be, and is otherwise a tunnel. */
static bool must_read_http2(const struct connection *connection)
{
    return takes_only_requests(connection) && !taped_exchange_applies(connection) &&
           sniff_is_http2(queue_view(&connection->client.in));
}

static void open_tunnel(struct connection *connection)
{
    if (takes_only_requests(connection)) {
        refuse_tunnel(connection);
        return;
    }
    if (!reach_upstream(connection) || end_if_replaying(connection))
        return;
    queue_drop(&connection->client.in, connection->passed_early);
    connection_enter(connection, PHASE_TUNNEL);
}

static void open_tls(struct connection *connection, const char *server_name)
{
    bool has_credential =
        credential_set_covers(&connection->proxy->credential_set, &connection->destination);
    if (*server_name && !connection_goes_to(connection, server_name)) {
        refuse_unread(connection, PROBLEM_SNI_MISMATCH, NULL);
    } else if (!has_credential && !takes_only_requests(connection) &&
               !taped_exchange_applies(connection)) {
        open_tunnel(connection);
    } else if (connection->client.out.length == 0) {
        connection->is_intercepted = true;
        connection->may_carry_secret = has_credential;
        negotiate_begin(connection);
    }
}

/* Its client may be waiting for an answer, so the bytes go on; but they are still watched. */
static bool pass_early(struct connection *connection)
{
    struct slice fresh = slice_from(queue_view(&connection->client.in), connection->passed_early);
    if (!reach_upstream(connection) || fresh.length == 0 || end_if_replaying(connection))
        return false;
    taped_exchange_note_tunnel(connection);
    queue_add(&connection->upstream.out, fresh);
    connection->passed_early += fresh.length;
    return true;
}

static bool has_waited_enough(struct connection *connection)
{
    /* A refusal can be explained only once the client has shown that it speaks HTTP. */
    if (connection->dial.stage == DIAL_FAILED)
        return connection_await(connection, ALARM_LINGER);
    return connection_await(connection, connection->client.in.length ? ALARM_PAUSE : ALARM_SILENCE);
}

static void refuse_cut_opening(struct connection *connection)
{
    bool is_text = http_is_token_character(queue_view(&connection->client.in).at[0]);
    refuse_unread(connection, is_text ? PROBLEM_MALFORMED_HTTP : PROBLEM_MALFORMED_TLS,
                  "the client left before it was whole");
}

static bool act_on_protocol(struct connection *connection)
{
    const struct peer *client = &connection->client;
    char server_name[HOST_SIZE];
    enum sniff sniff = sniff_protocol(queue_view(&client->in), server_name);
    bool is_checked = sniff == SNIFF_HTTP || sniff == SNIFF_TLS;
    if (sniff == SNIFF_BAD_TLS) {
        refuse_unread(connection, PROBLEM_MALFORMED_TLS, NULL);
    } else if (is_checked && connection->passed_early) {
        refuse_unread(connection, PROBLEM_SLOW_CLIENT, NULL);
    } else if (sniff == SNIFF_HTTP) {
        connection_enter(connection, PHASE_REQUEST);
    } else if (sniff == SNIFF_TLS) {
        open_tls(connection, server_name);
    } else if (sniff == SNIFF_INCOMPLETE) {
        if (client->ended)
            refuse_cut_opening(connection);
        else if (connection_await(connection, ALARM_HEAD))
            connection_fail(connection, &(struct problem){PROBLEM_SLOW_CLIENT});
    } else if (sniff != SNIFF_OTHER && takes_only_requests(connection)) {
        await_request(connection);
    } else if (must_read_http2(connection)) {
        connection_enter(connection, PHASE_NEGOTIATE);
    } else if (sniff == SNIFF_OTHER || client->ended) {
        open_tunnel(connection);
    } else if (is_replaying(connection) && !client->in.length &&
               connection->dial.stage == DIAL_CONNECTED) {
        playback_watch_silence(connection);
    } else if (sniff == SNIFF_UNLIKELY || has_waited_enough(connection)) {
        return pass_early(connection);
    }
    return false;
}

/*
 * Behind an upstream proxy, plain HTTP takes another way than the rest, so the first bytes decide.
 */
static bool route_depends_on_protocol(const struct connection *connection)
{
    const struct upstream_proxies *upstream_proxies = &connection->proxy->upstream_proxies;
    return upstream_proxy_for(upstream_proxies, &connection->destination, true) != NULL;
}

bool sniff_step(struct connection *connection)
{
    enum dial_stage before = connection->dial.stage;
    if (before == DIAL_IDLE && !route_depends_on_protocol(connection))
        dial_start(&connection->dial, &connection->destination, false);
    bool moved = act_on_protocol(connection);
    if (connection->phase != PHASE_SNIFF)
        return true;
    if (connection->client.aborted && connection->dial.stage != DIAL_CONNECTED) {
        connection_reset(connection);
    } else if (connection->dial.stage == DIAL_CONNECTED && !takes_only_requests(connection)) {
        moved |= pass_to_client(connection);
        end_if_finished(connection);
    }
    return moved || connection->dial.stage != before;
}
