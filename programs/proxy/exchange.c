/* Relaying one request's body and its response, both at once. */
#include "programs/proxy/connection.h"
#include "programs/proxy/http_forward.h"

static bool has_room(const struct peer *peer)
{
    return peer->out.length < MAX_READ_SIZE / 2;
}

static bool charge(struct connection *connection, size_t sent, size_t received)
{
    struct problem problem;
    if (judge_charge(&connection->judged, sent, received, &problem) == 0)
        return true;
    connection_refuse(connection, &problem);
    return false;
}

static void fail_reply(struct connection *connection, const char *detail)
{
    connection_fail(connection, &(struct problem){PROBLEM_BAD_REPLY, detail});
}

/* The server then sees the request end early, as it would have without a proxy. */
static void give_up_on_body(struct connection *connection)
{
    queue_drop(&connection->client.in, connection->client.in.length);
    connection->exchange.request.stage = BODY_DONE;
    connection->exchange.keeps_alive = connection->exchange.is_upgrade = false;
}

static bool relay_request_body(struct connection *connection)
{
    struct peer *client = &connection->client, *upstream = &connection->upstream;
    struct http_body *body = &connection->exchange.request;
    if (body->stage == BODY_DONE || !has_room(upstream))
        return false;
    struct slice rest = queue_view(&client->in);
    struct body_piece piece;
    struct problem problem;
    int taken;
    while ((taken = http_body_take(body, &rest, &piece, &problem)) > 0) {
        taped_exchange_add_body(&connection->taped_exchange, piece.content);
        http_forward_content(piece.content, body->is_chunked, &upstream->out);
        if (piece.trailers.length) {
            queue_puts(&upstream->out, "0\r\n");
            /*
             * With a secret, drop trailers: a server may merge them into the head that was checked.
             */
            queue_add(&upstream->out,
                      connection->may_carry_secret ? slice_of("\r\n") : piece.trailers);
        }
    }
    size_t used = client->in.length - rest.length;
    queue_drop(&client->in, used);
    connection->taped_exchange.has_whole_body = body->stage == BODY_DONE;
    if (taken < 0)
        connection_fail(connection, &problem);
    else if (!charge(connection, used, 0))
        return true;
    else if (client->ended && body->stage != BODY_DONE)
        give_up_on_body(connection);
    return used > 0;
}

static void send_settled(struct connection *connection, bool is_chunked)
{
    struct slice settled = scrubber_settled(&connection->scrubber);
    http_forward_content(settled, is_chunked, &connection->client.out);
    queue_drop(&connection->scrubber.scrubbed, settled.length);
}

/* Whichever host returns a secret, it must not reach a tape. */
static bool is_scrubbed(const struct connection *connection)
{
    return connection->is_intercepted || connection->taped_exchange.is_open;
}

/* Sends a head, or trailers. */
static void send_whole(struct connection *connection, struct slice bytes)
{
    if (!is_scrubbed(connection)) {
        queue_add(&connection->client.out, bytes);
        return;
    }
    scrubber_feed(&connection->scrubber, bytes);
    scrubber_end(&connection->scrubber);
    send_settled(connection, false);
}

static bool is_encoded(const struct http_head *response)
{
    for (size_t i = 0; i < response->field_count; i++)
        if (slice_is(response->fields[i].name, "content-encoding") &&
            response->fields[i].value.length && !slice_is(response->fields[i].value, "identity"))
            return true;
    return false;
}

static void accept_head(struct connection *connection, const struct http_head *response)
{
    struct exchange *exchange = &connection->exchange;
    bool is_final = response->status >= 200, switches = response->status == 101;
    exchange->has_heard = true;
    exchange->awaits_continue &= response->status != 100 && exchange->request.stage != BODY_DONE;
    if (is_final) {
        exchange->is_answering = true;
        /* A client that was never told to continue may or may not send its body. */
        exchange->keeps_alive &= http_keeps_alive(response) && !exchange->awaits_continue &&
                                 exchange->response.stage != BODY_UNTIL_CLOSE;
    }
    struct queue head = {.is_sensitive = connection->is_intercepted};
    if (is_final || !exchange->is_old)
        http_forward_response(response, exchange->keeps_alive || !is_final, exchange->is_old,
                              &head);
    send_whole(connection, queue_view(&head));
    queue_free(&head);
    /* A replay needs the body to choose the reply, so it says this for itself. */
    if (response->status == 100)
        connection->taped_exchange.mark = connection->client.out.length;
    queue_drop(&connection->upstream.in, response->length);
    if (switches)
        connection_enter(connection, PHASE_TUNNEL);
}

static void end_without_reply(struct connection *connection)
{
    /* A server may close a kept connection as a request arrives. Clients know to try again. */
    if (connection->upstream_is_used && !connection->exchange.has_heard &&
        !connection->upstream.in.length)
        connection_enter(connection, connection->upstream.aborted ? PHASE_ABORTING : PHASE_CLOSING);
    else
        fail_reply(connection, "it closed the connection");
}

static bool relay_response_head(struct connection *connection)
{
    struct exchange *exchange = &connection->exchange;
    struct http_head response;
    struct problem problem;
    int parsed = http_parse_response(queue_view(&connection->upstream.in), &response, &problem);
    if (parsed < 0)
        fail_reply(connection, problem.detail);
    else if (parsed == 0 && connection->upstream.ended)
        end_without_reply(connection);
    if (parsed <= 0)
        return false;
    exchange->response = http_response_body(&response, exchange->is_head);
    if (response.status == 101 && (!exchange->is_upgrade || exchange->request.stage != BODY_DONE))
        fail_reply(connection, "it changed protocol unasked");
    else if (connection->may_carry_secret && exchange->response.stage != BODY_DONE &&
             is_encoded(&response))
        connection_fail(connection, &(struct problem){PROBLEM_ENCODED_REPLY});
    else if (charge(connection, 0, response.length))
        accept_head(connection, &response);
    return true;
}

static void send_content(struct connection *connection, struct slice content)
{
    if (is_scrubbed(connection))
        scrubber_feed(&connection->scrubber, content);
    else
        http_forward_content(content, connection->exchange.response.is_chunked,
                             &connection->client.out);
}

static bool relay_response_body(struct connection *connection)
{
    struct peer *upstream = &connection->upstream;
    struct http_body *body = &connection->exchange.response;
    struct slice rest = queue_view(&upstream->in), trailers = {0};
    struct body_piece piece;
    struct problem problem;
    int taken;
    for (const char *from = rest.at; (taken = http_body_take(body, &rest, &piece, &problem)) > 0;
         from = rest.at) {
        if (!charge(connection, 0, (size_t)(rest.at - from)))
            return true;
        send_content(connection, piece.content);
        trailers = piece.trailers;
    }
    if (body->stage == BODY_UNTIL_CLOSE && upstream->ended && !upstream->aborted) {
        body->stage = BODY_DONE;
        connection->client.omits_notify = upstream->truncated;
    }
    if (body->stage == BODY_DONE)
        scrubber_end(&connection->scrubber);
    send_settled(connection, body->is_chunked);
    if (trailers.length) {
        queue_puts(&connection->client.out, "0\r\n");
        send_whole(connection, trailers);
    }
    size_t used = upstream->in.length - rest.length;
    queue_drop(&upstream->in, used);
    if (taken < 0)
        fail_reply(connection, problem.detail);
    else if (upstream->ended && body->stage != BODY_DONE)
        connection_enter(connection, PHASE_ABORTING);
    return used > 0;
}

static bool relay_response(struct connection *connection)
{
    const struct exchange *exchange = &connection->exchange;
    if (!has_room(&connection->client))
        return false;
    bool moved = !exchange->is_answering && relay_response_head(connection);
    if (connection->phase == PHASE_EXCHANGE && exchange->is_answering &&
        exchange->response.stage != BODY_DONE)
        moved |= relay_response_body(connection);
    return moved;
}

static void finish_if_done(struct connection *connection)
{
    struct exchange *exchange = &connection->exchange;
    struct peer *client = &connection->client, *upstream = &connection->upstream;
    bool is_sent = exchange->request.stage == BODY_DONE && !upstream->out.length;
    if (!exchange->is_answering || exchange->response.stage != BODY_DONE) {
        /* Only the server can tell a client that has left from one that has finished sending. */
        upstream->wants_end |= is_sent && client->ended && !client->in.length;
    } else if (!exchange->keeps_alive || (!is_sent && upstream->ended)) {
        connection_enter(connection, PHASE_CLOSING);
    } else if (is_sent) {
        *exchange = (struct exchange){0};
        judge_close(&connection->judged);
        connection->upstream_is_used = connection->has_served = true;
        connection_enter(connection, PHASE_REQUEST);
    }
}

bool exchange_step(struct connection *connection)
{
    if (connection->client.write_failed) {
        connection_reset(connection);
        return true;
    }
    bool wanted_end = connection->upstream.wants_end;
    bool moved = relay_request_body(connection);
    if (connection->phase == PHASE_EXCHANGE)
        moved |= relay_response(connection);
    if (connection->phase == PHASE_EXCHANGE)
        finish_if_done(connection);
    return moved || connection->upstream.wants_end != wanted_end;
}
