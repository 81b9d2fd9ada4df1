/* Judging a stream's request, and sending it on. */
#include <string.h>

#include "programs/proxy/connection.h"
#include "programs/proxy/http2/stream.h"

static void return_credit(struct http2_stream *stream, size_t length)
{
    if (stream->task.is_open)
        nghttp2_session_consume_stream(stream->relay->task.session.library, stream->task.id,
                                       length);
}

static ssize_t read_body(nghttp2_session *library, int32_t id, uint8_t *out, size_t room,
                         uint32_t *flags, nghttp2_data_source *source, void *relay)
{
    (void)library, (void)id, (void)relay;
    struct http2_stream *stream = source->ptr;
    struct queue *content = &stream->task.content;
    size_t length = content->length < room ? content->length : room;
    if (stream->server.is_reset || (length == 0 && !stream->task.has_ended))
        return NGHTTP2_ERR_DEFERRED;
    memcpy(out, queue_view(content).at, length);
    queue_drop(content, length);
    return_credit(stream, length);
    if (stream->task.has_ended && !content->length)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)length;
}

static const char *scheme_of(const struct connection *connection)
{
    return connection->is_intercepted ? "https" : "http";
}

static void send_request(struct http2_stream *stream, struct http_head *request, bool has_body)
{
    struct connection *connection = stream->relay->connection;
    struct outgoing_fields outgoing;
    AUTO_FIELD_LIST struct field_list fields = {0};
    stream->filter = connection_new_filter(connection);
    reply_filter_request(stream->filter, request);
    judged_fields(&stream->judged, request, &outgoing);
    field_list_add(&fields, slice_of(":method"), request->method);
    field_list_add_text(&fields, ":scheme", scheme_of(connection));
    field_list_add(&fields, slice_of(":authority"), *http_field(request, "host"));
    field_list_add(&fields, slice_of(":path"), request->target);
    for (size_t i = 0; i < outgoing.count; i++)
        field_list_add(&fields, outgoing.items[i].name, outgoing.items[i].value);
    const nghttp2_data_provider body = {.source.ptr = stream, .read_callback = read_body};
    stream->server.id =
        nghttp2_submit_request(stream->relay->server.session.library, NULL, fields.items,
                               fields.count, has_body ? &body : NULL, stream);
    outgoing_fields_free(&outgoing);
    stream->server.is_open = stream->server.id > 0;
    if (!stream->server.is_open)
        stream_reset_task(stream, NGHTTP2_REFUSED_STREAM);
}

static bool server_takes_requests(const struct http2_relay *relay)
{
    const struct http2_session *server = &relay->server.session;
    return !http2_session_has_ended(server) &&
           nghttp2_session_check_request_allowed(server->library);
}

void stream_take_request(struct http2_stream *stream, bool has_body)
{
    struct http2_relay *relay = stream->relay;
    struct connection *connection = relay->connection;
    struct field_block *block = &relay->task.block;
    struct http_head request;
    struct problem problem;
    stream->is_grpc = block->is_grpc;
    stream->is_head = slice_equals(queue_view(&block->pseudo[PSEUDO_METHOD]), "HEAD");
    if (field_block_read_request(block, scheme_of(connection), has_body, &request, &problem) < 0)
        stream_fail(stream, &problem);
    else if (connection->proxy->stream_count > MAX_TASK_STREAMS)
        stream_fail(stream, &(struct problem){PROBLEM_TOO_MANY_STREAMS});
    else if (!relay->has_met_server)
        stream_report(stream, &connection->dial.problem);
    else if (!server_takes_requests(relay))
        /* This code tells a client that it can safely repeat the request on a new connection. */
        stream_reset_task(stream, NGHTTP2_REFUSED_STREAM);
    else if (judge_request(&stream->judged, connection, &request, &problem) < 0 ||
             judge_admit(&stream->judged, connection, &connection->dial, &request, &problem) < 0)
        stream_report(stream, &problem);
    else
        send_request(stream, &request, has_body);
}

static bool server_is_listening(const struct http2_stream *stream)
{
    return stream->server.is_open && !stream->server.is_reset;
}

static void wake_body(struct http2_stream *stream)
{
    if (server_is_listening(stream))
        nghttp2_session_resume_data(stream->relay->server.session.library, stream->server.id);
}

void stream_take_request_content(struct http2_stream *stream, struct slice content)
{
    struct problem problem;
    if (!server_is_listening(stream)) {
        return_credit(stream, content.length);
    } else if (judge_charge(&stream->judged, content.length, 0, &problem) < 0) {
        stream_report(stream, &problem);
    } else {
        queue_add(&stream->task.content, content);
        wake_body(stream);
    }
}

/* Trailers are dropped: a server may merge them into the head that was judged. */
void stream_end_request(struct http2_stream *stream)
{
    stream->task.has_ended = true;
    wake_body(stream);
}
