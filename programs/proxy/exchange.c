/*
 * Relaying one HTTP/1 request's body and its reply, both at once. Every reply passes through the
 * reply filter. A WebSocket on a guarded host stays here, as two bodies that end with the
 * connection, so that its bytes are filtered and charged like any others.
 */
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
    size_t queued = upstream->out.length;
    int taken;
    while ((taken = http_body_take(body, &rest, &piece, &problem)) > 0) {
        taped_exchange_add_body(&connection->taped_exchange, piece.content);
        http_forward_content(piece.content, body->is_chunked, &upstream->out);
        if (piece.trailers.length) {
            queue_puts(&upstream->out, "0\r\n");
            /* A server may merge trailers into the head that was judged. */
            queue_add(&upstream->out,
                      connection->judged.is_guarded ? slice_of("\r\n") : piece.trailers);
        }
    }
    reuse_watch_body(&connection->exchange.reuse, slice_from(queue_view(&upstream->out), queued));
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

/* Masks what was added to the client's queue since it had that length. */
static void mask_since(struct connection *connection, size_t length)
{
    struct queue *out = &connection->client.out;
    reply_filter_text(connection->exchange.filter, out->data + out->start + length,
                      out->length - length);
}

static void pass_interim_head(struct connection *connection, const struct http_head *response)
{
    struct queue *out = &connection->client.out;
    size_t before = out->length;
    connection->exchange.awaits_continue &= response->status != 100;
    if (connection->exchange.is_old)
        return;
    http_forward_response(response, true, false, out);
    mask_since(connection, before);
    /* A replay needs the body to choose the reply, so it says this for itself. */
    if (response->status == 100)
        connection->taped_exchange.mark = out->length;
}

static void accept_final_head(struct connection *connection, const struct http_head *response)
{
    struct exchange *exchange = &connection->exchange;
    struct problem problem;
    bool has_body_to_come = exchange->request.stage != BODY_DONE;
    exchange->has_final_head = true;
    connection->judged.record.status = (unsigned)response->status;
    exchange->response = http_response_body(response, exchange->is_head);
    exchange->reply_framing = exchange->response.stage;
    reuse_watch_reply(&exchange->reuse, response->status,
                      has_body_to_come || connection->upstream.out.length ||
                          exchange->awaits_continue);
    if (connection->may_carry_secret && exchange->response.stage == BODY_DONE)
        reuse_watch_bodiless_reply(&exchange->reuse, response);
    /* A client that was never told to continue may or may not send its body. */
    bool may_stall = has_body_to_come && (exchange->awaits_continue || exchange->asked_to_close);
    exchange->keeps_alive &= (http_keeps_alive(response) || exchange->asked_to_close) &&
                             !may_stall && exchange->response.stage != BODY_UNTIL_CLOSE;
    if (reply_filter_head(exchange->filter, response, &problem) < 0)
        connection_fail(connection, &problem);
    else if (exchange->response.stage == BODY_DONE && response->status != 101)
        reply_filter_end(exchange->filter);
}

static void switch_protocols(struct connection *connection, const struct http_head *response)
{
    struct exchange *exchange = &connection->exchange;
    if (!exchange->is_upgrade || exchange->request.stage != BODY_DONE) {
        fail_reply(connection, "it changed protocol unasked");
    } else if (connection->judged.is_guarded &&
               !websocket_is_accepted(response, exchange->websocket_accept)) {
        fail_reply(connection, "its 101 does not accept the WebSocket that was asked for");
    } else {
        accept_final_head(connection, response);
        exchange->has_switched = true;
        exchange->keeps_alive = false;
        if (connection->judged.is_guarded)
            exchange->request = exchange->response = (struct http_body){BODY_UNTIL_CLOSE};
    }
}

static const char *cause_of_end(const struct peer *upstream, const char *if_closed)
{
    if (upstream->tls_error)
        return upstream->tls_error;
    return upstream->aborted ? "it reset the connection" : if_closed;
}

static void end_without_reply(struct connection *connection)
{
    const struct peer *upstream = &connection->upstream;
    /* A server may close a kept connection as a request arrives. Clients know to try again. */
    bool was_idle = connection->upstream_is_used && !connection->exchange.has_heard;
    /* Nor is it the server's fault if it hangs up because the client did. */
    if (!upstream->in.length && !upstream->tls_error && (was_idle || upstream->end_sent))
        connection_enter(connection, upstream->aborted ? PHASE_ABORTING : PHASE_CLOSING);
    else
        fail_reply(connection, cause_of_end(upstream, "it closed the connection"));
}

static bool read_reply_head(struct connection *connection)
{
    struct http_head response;
    struct problem problem;
    int parsed = http_parse_response(queue_view(&connection->upstream.in), &response, &problem);
    if (parsed < 0)
        fail_reply(connection, problem.detail ? problem.detail : "its head is too large");
    else if (parsed == 0 && connection->upstream.ended)
        end_without_reply(connection);
    if (parsed <= 0 || !charge(connection, 0, response.length))
        return false;
    connection->exchange.has_heard = true;
    if (response.status == 101)
        switch_protocols(connection, &response);
    else if (response.status >= 200)
        accept_final_head(connection, &response);
    else
        pass_interim_head(connection, &response);
    if (connection->phase == PHASE_EXCHANGE)
        queue_drop(&connection->upstream.in, response.length);
    return true;
}

static bool read_reply_body(struct connection *connection)
{
    struct exchange *exchange = &connection->exchange;
    struct peer *upstream = &connection->upstream;
    struct http_body *body = &exchange->response;
    if (body->stage == BODY_DONE || !reply_filter_has_room(exchange->filter))
        return false;
    struct slice rest = queue_view(&upstream->in);
    struct body_piece piece;
    struct problem problem;
    int taken;
    for (const char *from = rest.at; (taken = http_body_take(body, &rest, &piece, &problem)) > 0;
         from = rest.at) {
        if (!charge(connection, 0, (size_t)(rest.at - from)))
            return true;
        reply_filter_feed(exchange->filter, piece.content);
        queue_add(&exchange->trailers, piece.trailers);
    }
    if (body->stage == BODY_UNTIL_CLOSE && upstream->ended && !upstream->aborted) {
        body->stage = BODY_DONE;
        connection->client.omits_notify = upstream->truncated;
    }
    if (body->stage == BODY_DONE)
        reply_filter_end(exchange->filter);
    size_t used = upstream->in.length - rest.length;
    queue_drop(&upstream->in, used);
    exchange->is_cut_short = upstream->ended && body->stage != BODY_DONE;
    if (taken < 0)
        fail_reply(connection, problem.detail ? problem.detail : "its trailers are too large");
    return used > 0;
}

static void send_final_head(struct connection *connection, const struct http_head *filtered)
{
    struct exchange *exchange = &connection->exchange;
    struct http_head head = *filtered;
    /* The filter may have dropped the length. Without chunks, only a close can end the body. */
    bool is_unframed = exchange->reply_framing != BODY_DONE && !head.has_length;
    bool may_chunk = !exchange->is_old && !head.is_old && head.field_count < MAX_FIELDS;
    exchange->sends_chunks =
        is_unframed && may_chunk && exchange->reply_framing != BODY_UNTIL_CLOSE;
    exchange->keeps_alive &= !is_unframed || exchange->sends_chunks;
    if (exchange->sends_chunks)
        head.fields[head.field_count++] =
            (struct http_field){slice_of("Transfer-Encoding"), slice_of("chunked")};
    http_forward_response(&head, exchange->keeps_alive, exchange->is_old, &connection->client.out);
    exchange->is_answering = true;
}

static void send_end_of_chunks(struct connection *connection)
{
    struct queue *out = &connection->client.out, *trailers = &connection->exchange.trailers;
    queue_puts(out, "0\r\n");
    size_t before = out->length;
    queue_add(out, trailers->length ? queue_view(trailers) : slice_of("\r\n"));
    mask_since(connection, before);
}

static bool send_reply(struct connection *connection)
{
    struct exchange *exchange = &connection->exchange;
    struct problem problem;
    int stepped = reply_filter_step(exchange->filter, &problem);
    if (stepped < 0) {
        connection_fail(connection, &problem);
        return true;
    }
    const struct http_head *head = reply_filter_take_head(exchange->filter);
    if (head)
        send_final_head(connection, head);
    if (exchange->is_answering) {
        struct queue *content = reply_filter_output(exchange->filter);
        http_forward_content(queue_view(content), exchange->sends_chunks, &connection->client.out);
        queue_drop(content, content->length);
        exchange->is_answered = reply_filter_is_done(exchange->filter);
    }
    if (exchange->is_answered && exchange->sends_chunks)
        send_end_of_chunks(connection);
    if (exchange->is_cut_short && !stepped && connection->upstream.end_sent)
        connection_enter(connection, PHASE_ABORTING); /* the client hung up first */
    else if (exchange->is_cut_short && !stepped)
        fail_reply(connection, cause_of_end(&connection->upstream, "its reply was cut short"));
    return stepped || head;
}

static bool relay_reply(struct connection *connection)
{
    const struct exchange *exchange = &connection->exchange;
    if (exchange->is_answered || !has_room(&connection->client))
        return false;
    bool moved = !exchange->has_final_head && read_reply_head(connection);
    if (connection->phase == PHASE_EXCHANGE && exchange->has_final_head)
        moved |= read_reply_body(connection);
    if (connection->phase == PHASE_EXCHANGE && exchange->has_final_head) {
        /* Nothing after a 101 is recorded. */
        if (exchange->has_switched && connection->taped_exchange.is_open)
            taped_exchange_note_tunnel(connection);
        moved |= send_reply(connection);
    }
    return moved;
}

void exchange_close(struct connection *connection)
{
    const struct reply_filter *filter = connection->exchange.filter;
    connection->judged.record.is_altered = filter && reply_filter_is_altered(filter);
    judge_close(&connection->judged);
    reply_filter_free(connection->exchange.filter);
    queue_free(&connection->exchange.trailers);
    connection->exchange = (struct exchange){0};
}

static void finish_if_done(struct connection *connection)
{
    struct exchange *exchange = &connection->exchange;
    struct peer *client = &connection->client, *upstream = &connection->upstream;
    bool is_sent = exchange->request.stage == BODY_DONE && !upstream->out.length;
    if (exchange->has_switched && exchange->is_answering && !connection->judged.is_guarded) {
        connection_enter(connection, PHASE_TUNNEL);
    } else if (!exchange->is_answered) {
        /* Only the server can tell a client that has left from one that has finished sending. */
        upstream->wants_end |= is_sent && client->ended && !client->in.length;
    } else if (!exchange->keeps_alive || (!is_sent && upstream->ended)) {
        connection_enter(connection, PHASE_CLOSING);
    } else if (is_sent) {
        connection->upstream_is_used = connection->has_served = true;
        if (!reuse_is_safe(&exchange->reuse))
            connection_drop_upstream(connection);
        exchange_close(connection);
        connection_enter(connection, PHASE_REQUEST);
    }
}

/* A WebSocket's client may send its last messages and leave at once. */
static bool follow_departed_client(struct connection *connection)
{
    if (!connection->exchange.has_switched || connection->client.aborted) {
        connection_reset(connection);
        return true;
    }
    bool moved = relay_request_body(connection);
    if (connection->phase == PHASE_EXCHANGE && connection->exchange.request.stage == BODY_DONE &&
        !connection->upstream.out.length)
        connection_enter(connection, PHASE_OVER);
    return moved;
}

bool exchange_step(struct connection *connection)
{
    if (connection->client.write_failed)
        return follow_departed_client(connection);
    bool wanted_end = connection->upstream.wants_end;
    bool moved = relay_request_body(connection);
    if (connection->phase == PHASE_EXCHANGE)
        moved |= relay_reply(connection);
    if (connection->phase == PHASE_EXCHANGE)
        finish_if_done(connection);
    return moved || connection->upstream.wants_end != wanted_end;
}
