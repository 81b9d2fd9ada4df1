/* Answering a request from the tape. Nothing here has an upstream. */
#include "programs/proxy/connection.h"
#include "runtime/egress/proxy_protocol.h"

bool is_replaying(const struct connection *connection)
{
    return connection->proxy->tape_io.mode == TAPE_IO_REPLAYS;
}

static struct slice line_of(const struct taped_exchange *taped_exchange)
{
    return (struct slice){taped_exchange->line.data, taped_exchange->line.length};
}

static bool choose(struct connection *connection, const char *body)
{
    struct taped_exchange *taped_exchange = &connection->taped_exchange;
    taped_exchange->played =
        tape_io_next_match(&connection->proxy->tape_io, line_of(taped_exchange), body);
    return taped_exchange->played;
}

bool playback_answer_connect(struct connection *connection, const struct http_head *request)
{
    /* One that was not recorded succeeds, so that the request inside it can be named. */
    if (!choose(connection, NULL)) {
        taped_exchange_close(&connection->taped_exchange);
        return false;
    }
    queue_drop(&connection->client.in, request->length);
    connection_enter(connection, PHASE_PLAYBACK);
    return true;
}

void playback_answer(struct connection *connection, const struct http_head *request)
{
    connection->exchange.request = http_request_body(request);
    if (!choose(connection, NULL) && connection->exchange.request.stage != BODY_DONE &&
        !request->is_old && http_lists(request, "expect", slice_of("100-continue")))
        queue_puts(&connection->client.out, "HTTP/1.1 100 Continue\r\n\r\n");
    connection->upstream.sent += request->length;
    queue_drop(&connection->client.in, request->length);
    connection_enter(connection, PHASE_PLAYBACK);
}

void playback_refuse_tunnel(struct connection *connection)
{
    char name[ENDPOINT_TEXT_SIZE];
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "TCP %s", endpoint_format(&connection->destination, name));
    tape_io_note_unrecorded(&connection->proxy->tape_io, slice_of(line.data));
    dial_fail(&connection->dial, &connection->destination, &(struct problem){PROBLEM_NOT_RECORDED});
    connection_reset(connection);
}

void playback_watch_silence(struct connection *connection)
{
    char name[ENDPOINT_TEXT_SIZE];
    if (!tape_io_knows_server(&connection->proxy->tape_io,
                              endpoint_format(&connection->destination, name)) &&
        connection_await(connection, ALARM_LINGER))
        playback_refuse_tunnel(connection);
}

static void choose_by_body(struct connection *connection)
{
    char body[SHA256_HEX_SIZE];
    digest_end(&connection->taped_exchange.body, body);
    connection->taped_exchange.has_whole_body = true;
    if (choose(connection, body))
        return;
    tape_io_note_unrecorded(&connection->proxy->tape_io, line_of(&connection->taped_exchange));
    connection_fail(connection, &(struct problem){PROBLEM_NOT_RECORDED});
}

static bool read_body(struct connection *connection)
{
    struct peer *client = &connection->client;
    struct http_body *body = &connection->exchange.request;
    struct slice rest = queue_view(&client->in);
    struct body_piece piece;
    struct problem problem;
    int taken;
    while ((taken = http_body_take(body, &rest, &piece, &problem)) > 0)
        taped_exchange_add_body(&connection->taped_exchange, piece.content);
    size_t used = client->in.length - rest.length;
    queue_drop(&client->in, used);
    connection->upstream.sent += used;
    if (taken < 0)
        connection_fail(connection, &problem);
    else if (body->stage == BODY_DONE || client->ended)
        choose_by_body(connection);
    return used > 0 || connection->taped_exchange.played;
}

static bool send_next_frame(struct connection *connection)
{
    struct taped_exchange *taped_exchange = &connection->taped_exchange;
    AUTO_BUFFER struct buffer bytes = {0};
    if (connection->client.out.length >= MAX_READ_SIZE / 2)
        return false;
    const struct tape_frame *frame =
        &taped_exchange->played->reply.items[taped_exchange->next_frame++];
    if (taped_exchange->played->ending != ENDING_OPENED)
        connection->upstream.received += frame->length;
    if (tape_read(PROXY_TAPE_FD, frame, &bytes) < 0 || dial_account(&connection->dial) < 0) {
        connection->proxy->tape_io.has_failed = true;
        connection_reset(connection);
    } else {
        queue_add(&connection->client.out, (struct slice){bytes.data, bytes.length});
    }
    return true;
}

static void end_as_recorded(struct connection *connection)
{
    enum tape_ending ending = connection->taped_exchange.played->ending;
    if (ending == ENDING_ABANDONED && !connection->client.ended)
        return;
    taped_exchange_close(&connection->taped_exchange);
    exchange_close(connection);
    connection->has_served = true;
    connection->names_destinations &= ending != ENDING_OPENED;
    connection_enter(connection, ending == ENDING_KEPT     ? PHASE_REQUEST
                                 : ending == ENDING_OPENED ? PHASE_SNIFF
                                 : ending == ENDING_RESET  ? PHASE_ABORTING
                                                           : PHASE_CLOSING);
}

bool playback_step(struct connection *connection)
{
    const struct taped_exchange *taped_exchange = &connection->taped_exchange;
    struct peer *client = &connection->client;
    if (client->write_failed && taped_exchange->played) {
        connection_reset(connection);
        return true;
    }
    if (!taped_exchange->played)
        return read_body(connection);
    bool discards = taped_exchange->played->ending != ENDING_KEPT &&
                    taped_exchange->played->ending != ENDING_OPENED && client->in.length;
    if (discards)
        queue_drop(&client->in, client->in.length);
    if (taped_exchange->next_frame < taped_exchange->played->reply.count)
        return send_next_frame(connection) || discards;
    end_as_recorded(connection);
    return discards;
}
