/*
 * HTTP/2 between a task and a server that both speak it. Each of the task's connections has one of
 * its own to the server, and no request is ever translated between versions of HTTP. This file
 * hands nghttp2's events to the streams, and ends the connection when either side does.
 *
 * A refusal affects only its stream. There is no server push, CONNECT, priority or HPACK indexing,
 * and the proxy answers pings itself. Cleartext HTTP/2 never gets a credential: on a host with only
 * method rules it must match an http:// rule, and elsewhere it is tunnelled.
 */
#include "programs/proxy/connection.h"
#include "programs/proxy/http2/stream.h"

static bool is_task(const struct http2_relay *relay, const nghttp2_session *library)
{
    return library == relay->task.session.library;
}

static struct http2_side *side_of(struct http2_relay *relay, const nghttp2_session *library)
{
    return is_task(relay, library) ? &relay->task : &relay->server;
}

static struct http2_stream *stream_of(nghttp2_session *library, int32_t id)
{
    return nghttp2_session_get_stream_user_data(library, id);
}

static bool ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

static int on_block(nghttp2_session *library, const nghttp2_frame *frame, void *owner)
{
    struct http2_relay *relay = owner;
    struct http2_side *side = side_of(relay, library);
    field_block_clear(&side->block);
    side->is_in_block = true;
    if (is_task(relay, library) && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        connection_await(relay->connection, ALARM_NONE);
        nghttp2_session_set_stream_user_data(library, frame->hd.stream_id,
                                             stream_new(relay, frame->hd.stream_id));
    }
    return 0;
}

/* The library does not report the end of a block that it has rejected. */
static int on_frame_start(nghttp2_session *library, const nghttp2_frame_hd *header, void *relay)
{
    side_of(relay, library)->is_in_block &= header->type == NGHTTP2_CONTINUATION;
    return 0;
}

static int on_field(nghttp2_session *library, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                    void *relay)
{
    (void)frame, (void)flags;
    field_block_add(&side_of(relay, library)->block,
                    (struct slice){(const char *)name, name_length},
                    (struct slice){(const char *)value, value_length});
    return 0;
}

/* Some releases of the library would otherwise skip such a field, and go on. */
static int on_bad_field(nghttp2_session *library, const nghttp2_frame *frame, const uint8_t *name,
                        size_t name_length, const uint8_t *value, size_t value_length,
                        uint8_t flags, void *relay)
{
    (void)library, (void)frame, (void)name, (void)name_length, (void)value, (void)value_length;
    (void)flags, (void)relay;
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int on_content(nghttp2_session *library, uint8_t flags, int32_t id, const uint8_t *bytes,
                      size_t length, void *relay)
{
    (void)flags;
    struct http2_stream *stream = stream_of(library, id);
    struct slice content = {(const char *)bytes, length};
    nghttp2_session_consume_connection(library, length);
    if (stream && is_task(relay, library))
        stream_take_request_content(stream, content);
    else if (stream)
        stream_take_reply_content(stream, content);
    return 0;
}

static void hear_task(struct http2_stream *stream, const nghttp2_frame *frame)
{
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        stream_take_request(stream, !ends_stream(frame));
    if (ends_stream(frame))
        stream_end_request(stream);
}

static void hear_server(struct http2_stream *stream, const nghttp2_frame *frame)
{
    if (frame->hd.type == NGHTTP2_HEADERS)
        stream_take_reply_block(stream);
    stream->server.has_ended |= ends_stream(frame);
}

/* Its debug data is left out, since no filter has seen it. */
static void pass_goaway(struct http2_relay *relay, uint32_t code)
{
    nghttp2_session *library = relay->task.session.library;
    if (!relay->has_passed_goaway)
        nghttp2_submit_goaway(library, NGHTTP2_FLAG_NONE,
                              nghttp2_session_get_last_proc_stream_id(library), code, NULL, 0);
    relay->has_passed_goaway = true;
}

static int on_frame(nghttp2_session *library, const nghttp2_frame *frame, void *owner)
{
    struct http2_relay *relay = owner;
    struct http2_stream *stream = stream_of(library, frame->hd.stream_id);
    struct http2_side *side = side_of(relay, library);
    side->is_in_block = false;
    relay->awaits_server &= is_task(relay, library);
    if (stream)
        (is_task(relay, library) ? hear_task : hear_server)(stream, frame);
    else if (frame->hd.type == NGHTTP2_GOAWAY && !is_task(relay, library))
        pass_goaway(relay, frame->goaway.error_code);
    if (frame->hd.type == NGHTTP2_HEADERS)
        field_block_clear(&side->block);
    return 0;
}

static void fault_task(struct http2_relay *relay, const char *detail)
{
    if (!relay->has_faulted_task)
        relay_record(relay, &(struct problem){PROBLEM_MALFORMED_HTTP, detail});
    relay->has_faulted_task = true;
}

/* The library resets a malformed stream by itself, and this is the one sign that it always gives.
 */
static void note_sent_to_task(struct http2_relay *relay, struct http2_stream *stream,
                              const nghttp2_frame *frame)
{
    if (frame->hd.type == NGHTTP2_GOAWAY && !relay->has_passed_goaway &&
        frame->goaway.error_code != NGHTTP2_NO_ERROR)
        fault_task(relay, "it broke the rules of HTTP/2");
    if (!stream)
        return;
    if (frame->hd.type == NGHTTP2_RST_STREAM && !stream->task.is_reset) {
        relay->task.is_in_block = false;
        relay_record(relay, &(struct problem){PROBLEM_MALFORMED_HTTP, "a bad HTTP/2 stream"});
    }
    /* Interim heads come first. */
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.nvlen &&
        frame->headers.nva[0].value[0] != '1')
        stream->has_sent_head = true;
    stream->has_sent_end |= ends_stream(frame);
}

static int on_frame_sent(nghttp2_session *library, const nghttp2_frame *frame, void *relay)
{
    struct http2_stream *stream = stream_of(library, frame->hd.stream_id);
    if (is_task(relay, library)) {
        note_sent_to_task(relay, stream, frame);
    } else if (stream && frame->hd.type == NGHTTP2_RST_STREAM && !stream->server.is_reset) {
        stream->server.is_reset = true;
        stream_fail(stream, &(struct problem){PROBLEM_BAD_REPLY, "a bad HTTP/2 stream"});
    }
    return 0;
}

static void close_task_end(struct http2_stream *stream, uint32_t code)
{
    stream->task.is_open = false;
    /* A server that answered early still gets the rest of the request. */
    if (stream->has_sent_end && stream->task.has_ended)
        return;
    if (stream->server.is_open && !stream->server.is_reset && !stream->server.has_ended)
        relay_count_reset(stream->relay);
    stream_abandon(stream, code == NGHTTP2_NO_ERROR ? NGHTTP2_CANCEL : code);
}

static void close_server_end(struct http2_stream *stream, uint32_t code)
{
    stream->server.is_open = false;
    stream->is_cut_short = stream->filter && !stream->server.has_ended;
    stream->reset_code = code;
    queue_free(&stream->task.content);
}

static int on_close(nghttp2_session *library, int32_t id, uint32_t code, void *relay)
{
    struct http2_stream *stream = stream_of(library, id);
    if (stream)
        (is_task(relay, library) ? close_task_end : close_server_end)(stream, code);
    return 0;
}

struct http2_relay *http2_relay_new(struct connection *connection)
{
    struct http2_relay *relay = must_alloc(sizeof *relay);
    nghttp2_session_callbacks *callbacks;
    relay->connection = connection;
    TAILQ_INIT(&relay->streams);
    if (nghttp2_session_callbacks_new(&callbacks) < 0)
        abort();
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_frame_start);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_block);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_bad_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_content);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    http2_session_open(&relay->task.session, HTTP2_SERVER, &connection->client, callbacks, relay);
    relay->has_met_server = connection->dial.stage == DIAL_CONNECTED;
    relay->awaits_server = relay->has_met_server && !connection->is_intercepted;
    if (relay->has_met_server)
        http2_session_open(&relay->server.session, HTTP2_CLIENT, &connection->upstream, callbacks,
                           relay);
    nghttp2_session_callbacks_del(callbacks);
    return relay;
}

void http2_relay_free(struct http2_relay *relay)
{
    if (!relay)
        return;
    http2_session_close(&relay->task.session);
    http2_session_close(&relay->server.session);
    for (struct http2_stream *next, *stream = TAILQ_FIRST(&relay->streams); stream; stream = next) {
        next = TAILQ_NEXT(stream, link);
        stream_free(stream);
    }
    field_block_free(&relay->task.block);
    field_block_free(&relay->server.block);
    free(relay);
}

static void lose_server(struct http2_relay *relay)
{
    bool has_lost_any = false;
    struct http2_stream *stream;
    http2_session_close(&relay->server.session);
    TAILQ_FOREACH (stream, &relay->streams, link) {
        if (!stream->server.is_open)
            continue;
        close_server_end(stream, NGHTTP2_INTERNAL_ERROR);
        stream->is_lost = stream->is_cut_short;
        has_lost_any |= stream->is_lost;
        if (stream->is_lost)
            stream->judged.record.problem = PROBLEM_BAD_REPLY;
    }
    if (has_lost_any)
        relay_record(relay, &(struct problem){PROBLEM_BAD_REPLY, "it closed the connection"});
    pass_goaway(relay, has_lost_any ? NGHTTP2_INTERNAL_ERROR : NGHTTP2_NO_ERROR);
}

static void give_up_on_server(struct http2_relay *relay)
{
    struct connection *connection = relay->connection;
    http2_session_close(&relay->server.session);
    relay->awaits_server = relay->has_met_server = false;
    dial_fail(&connection->dial, &connection->destination,
              &(struct problem){PROBLEM_NO_HTTP2, "the server does not answer in it"});
}

static bool hear_from_server(struct http2_relay *relay)
{
    struct http2_session *server = &relay->server.session;
    if (!server->library)
        return false;
    bool moved = http2_session_receive(server), has_ended = http2_session_has_ended(server);
    if (relay->awaits_server && (has_ended || connection_await(relay->connection, ALARM_HEAD)))
        give_up_on_server(relay);
    else if (has_ended)
        lose_server(relay);
    return moved || !server->library;
}

static bool step_streams(struct http2_relay *relay)
{
    bool moved = false;
    struct http2_stream *stream;
    TAILQ_FOREACH (stream, &relay->streams, link)
        moved |= stream_step(stream);
    return moved;
}

static void free_closed_streams(struct http2_relay *relay)
{
    for (struct http2_stream *next, *stream = TAILQ_FIRST(&relay->streams); stream; stream = next) {
        next = TAILQ_NEXT(stream, link);
        if (!stream->task.is_open && !stream->server.is_open)
            stream_free(stream);
    }
}

/*
 * The task loses its connection as it would have without a proxy, once it has had the replies that
 * came whole. If it is slow to take them, the other streams are reset. Says whether all is over.
 */
static bool wind_down(struct http2_relay *relay)
{
    bool is_late = connection_await(relay->connection, ALARM_LINGER), is_over = true;
    struct http2_stream *stream;
    TAILQ_FOREACH (stream, &relay->streams, link) {
        is_over &= stream->is_stranded;
        if (is_late && stream->is_stranded)
            stream_reset_task(stream, NGHTTP2_INTERNAL_ERROR);
    }
    return is_over;
}

static bool is_finished(struct http2_relay *relay)
{
    struct connection *connection = relay->connection;
    const struct peer *client = &connection->client;
    bool is_idle = TAILQ_EMPTY(&relay->streams);
    if (relay->task.session.is_broken)
        fault_task(relay, "it broke the rules of HTTP/2");
    if (client->is_handshaking && client->tls_error)
        relay_record(relay, &(struct problem){PROBLEM_CLIENT_TLS, client->tls_error});
    if (client->write_failed || http2_session_has_ended(&relay->task.session))
        return true;
    if (relay->awaits_server)
        return client->ended;
    if (relay->has_met_server && !relay->server.session.library)
        return wind_down(relay);
    /* The dial failed. Once the task knows, a new connection lets it try again. */
    if (!relay->has_met_server &&
        nghttp2_session_get_last_proc_stream_id(relay->task.session.library) > 0)
        pass_goaway(relay, NGHTTP2_NO_ERROR);
    if (!relay->task.is_in_block && !client->is_handshaking)
        return connection_await(connection, is_idle ? ALARM_IDLE : ALARM_NONE);
    if (!connection_await(connection, ALARM_HEAD))
        return false;
    relay_record(relay, &(struct problem){PROBLEM_SLOW_CLIENT});
    return true;
}

static bool send_frames(struct http2_relay *relay)
{
    bool moved = http2_session_send(&relay->server.session);
    moved |= http2_session_send(&relay->task.session);
    return moved;
}

static void say_goodbye(struct http2_session *session)
{
    if (session->library && !session->is_broken)
        nghttp2_session_terminate_session(session->library, NGHTTP2_NO_ERROR);
}

bool http2_step(struct connection *connection)
{
    struct http2_relay *relay = connection->http2;
    if (relay->is_closing) {
        http2_relay_free(relay);
        connection->http2 = NULL;
        connection_enter(connection, PHASE_CLOSING);
        return true;
    }
    /* The server is heard first, so that no request is admitted for one that has gone. */
    bool moved = hear_from_server(relay);
    /* An HTTP/1.1 server could take bytes inside a frame for a request, so it gets none. */
    if (!relay->awaits_server)
        moved |= http2_session_receive(&relay->task.session);
    moved |= step_streams(relay);
    moved |= send_frames(relay);
    free_closed_streams(relay);
    relay->is_closing = is_finished(relay);
    if (relay->is_closing) {
        say_goodbye(&relay->task.session);
        say_goodbye(&relay->server.session);
    }
    moved |= send_frames(relay);
    return moved || relay->is_closing;
}
