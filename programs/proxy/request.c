/* Starting each HTTP/1 request. Its head stays in the queue, and is judged again, until it can be
 * sent. */
#include <arpa/inet.h>

#include "programs/proxy/connection.h"
#include "programs/proxy/http_forward.h"

static bool upstream_is_spent(const struct connection *connection)
{
    const struct peer *upstream = &connection->upstream;
    return connection->dial.stage == DIAL_CONNECTED && connection->upstream_is_used &&
           (upstream->ended || upstream->in.length || upstream->write_failed);
}

/* Says whether the upstream is ready, and verified if it must be. Reports a failure. */
static bool reach_upstream(struct connection *connection, bool is_plain_http)
{
    struct dial *dial = &connection->dial;
    if (upstream_is_spent(connection) ||
        (dial->stage != DIAL_IDLE && !endpoint_equal(&dial->to, &connection->destination)))
        connection_drop_upstream(connection);
    /* A direct connection that was sent back would arrive at the same listener again. */
    if (dial->stage == DIAL_IDLE &&
        !(connection->names_destinations && dial_start_to_task(dial, &connection->destination)))
        dial_start(dial, &connection->destination, is_plain_http);
    if (dial->stage == DIAL_CONNECTED && connection->is_intercepted && !connection->upstream.tls &&
        !is_replaying(connection))
        dial_secure(dial);
    if (dial->stage == DIAL_FAILED)
        connection_report(connection, &dial->problem);
    return dial->stage == DIAL_CONNECTED;
}

static void answer_connect(struct connection *connection, const struct http_head *request)
{
    struct endpoint to;
    if (!connection->names_destinations || !endpoint_parse(request->target, 0, &to) ||
        request->is_chunked || request->content_length) {
        connection_fail(connection, &(struct problem){PROBLEM_MALFORMED_HTTP, "a bad CONNECT"});
        return;
    }
    /* Some clients resolve the name themselves first. */
    struct in_addr literal;
    const char *name = inet_pton(AF_INET, to.host, &literal) == 1
                           ? names_name_at(&connection->proxy->names, ntohl(literal.s_addr))
                           : NULL;
    if (name)
        snprintf(to.host, sizeof to.host, "%s", name);
    connection->destination = to;
    if (connection->upstream_is_used)
        connection_drop_upstream(connection);
    if (taped_exchange_applies(connection))
        taped_exchange_open(connection, request, NULL);
    if (!reach_upstream(connection, false) ||
        (is_replaying(connection) && playback_answer_connect(connection, request)))
        return;
    queue_drop(&connection->client.in, request->length);
    queue_puts(&connection->client.out, "HTTP/1.1 200 Connection established\r\n\r\n");
    connection->names_destinations = false;
    connection_enter(connection, connection->dial.goes_to_task ? PHASE_TUNNEL : PHASE_SNIFF);
}

static void send_request(struct connection *connection, struct http_head *request)
{
    const struct judged_request *judged = &connection->judged;
    const struct dial *dial = &connection->dial;
    struct exchange *exchange = &connection->exchange;
    exchange->request = http_request_body(request);
    connection->taped_exchange.was_sent = true;
    connection->taped_exchange.has_whole_body = exchange->request.stage == BODY_DONE;
    exchange->is_upgrade = judged->is_upgrade;
    exchange->is_old = request->is_old;
    exchange->keeps_alive = http_keeps_alive(request);
    reuse_begin(&exchange->reuse, judged, request);
    exchange->asked_to_close = exchange->reuse.is_ruled_out && !judged->is_upgrade;
    exchange->awaits_continue = http_lists(request, "expect", slice_of("100-continue"));
    if (judged->is_upgrade && judged->is_guarded)
        websocket_expect(request, exchange->websocket_accept);
    exchange->trailers.is_sensitive = connection->may_carry_secret;
    exchange->filter = connection_new_filter(connection);
    reply_filter_request(exchange->filter, request);
    struct outgoing_fields fields;
    judged_fields(judged, request, &fields);
    const struct forwarding how = {
        .to = &connection->destination,
        .upstream_proxy_authorization =
            dial->forwards_http ? dial->upstream_proxy->authorization : NULL,
        .fields = &fields,
        .is_upgrade = judged->is_upgrade,
        .keeps_alive = exchange->keeps_alive && !exchange->asked_to_close,
    };
    http_forward_request(request, &judged->target, &how, &connection->upstream.out);
    outgoing_fields_free(&fields);
    queue_drop(&connection->client.in, request->length);
    if (connection->names_destinations && connection->upstream_is_used && !dial->goes_to_task)
        dial->decision->count++;
    connection_enter(connection, PHASE_EXCHANGE);
}

static void start_request(struct connection *connection, struct http_head *request)
{
    struct judged_request *judged = &connection->judged;
    struct problem problem;
    if (judge_request(judged, connection, request, &problem) < 0) {
        connection_refuse(connection, &problem);
        return;
    }
    if (taped_exchange_applies(connection))
        taped_exchange_open(connection, request, &judged->target);
    if (!reach_upstream(connection, !connection->is_intercepted))
        return;
    if (is_replaying(connection))
        playback_answer(connection, request);
    else if (judge_admit(judged, connection, &connection->dial, request, &problem) < 0)
        connection_report(connection, &problem);
    else
        send_request(connection, request);
}

static void await_head(struct connection *connection)
{
    const struct peer *client = &connection->client;
    bool has_begun = client->in.length || client->is_handshaking;
    if (!has_begun && upstream_is_spent(connection) && connection->names_destinations)
        connection_drop_upstream(connection);
    /* The server closed an idle connection that was dialled before any request. */
    if (!has_begun && !connection->upstream_is_used && connection->is_intercepted &&
        connection->dial.stage == DIAL_CONNECTED && connection->upstream.ended)
        connection_drop_upstream(connection);
    bool is_urgent = has_begun || (connection->names_destinations && !connection->has_served);
    bool is_late = connection_await(connection, is_urgent ? ALARM_HEAD : ALARM_IDLE);
    if (is_late && is_urgent)
        connection_fail(connection, &(struct problem){PROBLEM_SLOW_CLIENT});
    else if (is_late || client->ended || (!has_begun && upstream_is_spent(connection)))
        connection_enter(connection, PHASE_CLOSING);
}

bool request_step(struct connection *connection)
{
    struct dial *dial = &connection->dial;
    enum dial_stage before = dial->stage;
    if (connection->client.write_failed) {
        if (connection->client.is_handshaking && connection->client.tls_error)
            dial_fail(dial, &connection->destination,
                      &(struct problem){PROBLEM_CLIENT_TLS, connection->client.tls_error});
        connection_enter(connection, PHASE_OVER);
        return true;
    }
    /* A client that sends requests and reads no replies must not fill memory. */
    if (connection->client.out.length >= MAX_READ_SIZE)
        return false;
    struct http_head request;
    struct problem problem;
    int parsed = http_parse_request(queue_view(&connection->client.in), &request, &problem);
    if (parsed == 0) {
        await_head(connection);
        return false;
    }
    connection_await(connection, ALARM_NONE);
    connection->exchange.is_head = slice_equals(request.method, "HEAD");
    /* For a tape, the failure is reported further on, as the reply to this request. */
    if (dial->stage == DIAL_FAILED && (parsed < 0 || !taped_exchange_applies(connection)))
        connection_report(connection, &dial->problem);
    else if (parsed < 0)
        connection_fail(connection, &problem);
    else if (slice_is(request.method, "CONNECT"))
        answer_connect(connection, &request);
    else
        start_request(connection, &request);
    return dial->stage != before;
}
