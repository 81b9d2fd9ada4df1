/* A stream's life, and the ways in which the proxy ends one. */
#include "programs/proxy/http2/stream.h"

#include <stdio.h>

#include "base/clock.h"
#include "programs/proxy/connection.h"

enum grpc_status {
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
};

struct http2_stream *stream_new(struct http2_relay *relay, int32_t task_id)
{
    struct http2_stream *stream = must_alloc(sizeof *stream);
    stream->relay = relay;
    stream->task = (struct stream_end){.id = task_id, .is_open = true};
    stream->server.content.is_sensitive = stream->trailers.is_sensitive = true;
    TAILQ_INSERT_TAIL(&relay->streams, stream, link);
    relay->connection->proxy->stream_count++;
    return stream;
}

static void drop_contents(struct http2_stream *stream)
{
    stream->judged.record.is_altered |= stream->filter && reply_filter_is_altered(stream->filter);
    reply_filter_free(stream->filter);
    stream->filter = NULL;
    stream->waiting_head = NULL;
    queue_free(&stream->task.content);
    queue_free(&stream->server.content);
    queue_free(&stream->trailers);
}

void stream_free(struct http2_stream *stream)
{
    struct proxy *proxy = stream->relay->connection->proxy;
    proxy->stream_count--;
    proxy->wide_window_count -= stream->has_wide_window;
    TAILQ_REMOVE(&stream->relay->streams, stream, link);
    drop_contents(stream);
    judge_close(&stream->judged);
    queue_free(&stream->own_body);
    free(stream);
}

static void reset(struct http2_side *side, struct stream_end *end, uint32_t code)
{
    if (!end->is_open || end->is_reset)
        return;
    end->is_reset = true;
    nghttp2_submit_rst_stream(side->session.library, NGHTTP2_FLAG_NONE, end->id, code);
}

void stream_reset_task(struct http2_stream *stream, uint32_t code)
{
    reset(&stream->relay->task, &stream->task, code);
}

void stream_reset_server(struct http2_stream *stream, uint32_t code)
{
    reset(&stream->relay->server, &stream->server, code);
}

void stream_abandon(struct http2_stream *stream, uint32_t code)
{
    stream_reset_server(stream, code);
    drop_contents(stream);
    stream->is_cut_short = stream->is_lost = stream->is_stranded = false;
}

static enum grpc_status grpc_status_for(enum problem_kind kind)
{
    int status = problem_status(kind);
    if (kind == PROBLEM_REQUEST_BUDGET || kind == PROBLEM_SIZE_BUDGET || status == 431)
        return GRPC_RESOURCE_EXHAUSTED;
    if (status == 403)
        return GRPC_PERMISSION_DENIED;
    return status >= 502 ? GRPC_UNAVAILABLE : GRPC_INTERNAL;
}

/* gRPC's form: printable ASCII, and percent escapes for the rest. */
static void append_grpc_message(struct slice text, struct buffer *out)
{
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.at[i];
        if (byte >= ' ' && byte <= '~' && byte != '%')
            buffer_putc(out, (char)byte);
        else if (byte != '\n' || i + 1 < text.length)
            buffer_printf(out, "%%%02X", byte);
    }
}

/* A gRPC client shows no body, and reads a status from trailers or from a head that stands alone.
 */
static void report_in_grpc(struct http2_stream *stream, enum problem_kind kind, struct slice text)
{
    char status[12];
    AUTO_BUFFER struct buffer message = {0};
    snprintf(status, sizeof status, "%d", grpc_status_for(kind));
    append_grpc_message(text, &message);
    if (stream->has_queued_head) {
        AUTO_BUFFER struct buffer lines = {0};
        buffer_printf(&lines, "grpc-status: %s\r\ngrpc-message: %s\r\n", status, message.data);
        queue_puts(&stream->trailers, lines.data);
        nghttp2_session_resume_data(stream->relay->task.session.library, stream->task.id);
        return;
    }
    AUTO_FIELD_LIST struct field_list fields = {0};
    field_list_add_text(&fields, ":status", "200");
    field_list_add_text(&fields, "content-type", "application/grpc");
    field_list_add_text(&fields, "grpc-status", status);
    field_list_add_text(&fields, "grpc-message", message.data);
    stream_answer(stream, &fields, true);
}

static void report_in_body(struct http2_stream *stream, enum problem_kind kind, struct slice text)
{
    char status[12], length[24];
    AUTO_FIELD_LIST struct field_list fields = {0};
    snprintf(status, sizeof status, "%d", problem_status(kind));
    snprintf(length, sizeof length, "%zu", text.length);
    field_list_add_text(&fields, ":status", status);
    field_list_add_text(&fields, "content-type", "text/plain; charset=utf-8");
    field_list_add_text(&fields, "content-length", length);
    queue_add(&stream->own_body, text);
    stream_answer(stream, &fields, stream->is_head);
}

void stream_report(struct http2_stream *stream, const struct problem *problem)
{
    stream->judged.record.problem = problem->kind;
    char name[ENDPOINT_TEXT_SIZE];
    AUTO_BUFFER struct buffer text = {0};
    bool has_reported = stream->has_queued_head && !stream->filter;
    if (has_reported)
        return;
    problem_append_text(problem, endpoint_format(&stream->relay->connection->destination, name),
                        &text);
    stream_abandon(stream, NGHTTP2_CANCEL);
    if (!stream->task.is_open || stream->task.is_reset || stream->has_sent_end)
        return;
    if (stream->is_grpc)
        report_in_grpc(stream, problem->kind, slice_of(text.data));
    else if (stream->has_queued_head)
        stream_reset_task(stream, NGHTTP2_INTERNAL_ERROR);
    else
        report_in_body(stream, problem->kind, slice_of(text.data));
}

void relay_record(struct http2_relay *relay, const struct problem *problem)
{
    struct connection *connection = relay->connection;
    dial_record(&connection->dial, &connection->destination, problem);
}

void stream_fail(struct http2_stream *stream, const struct problem *problem)
{
    relay_record(stream->relay, problem);
    stream_report(stream, problem);
}

void relay_count_reset(struct http2_relay *relay)
{
    uint64_t now = clock_now_ms();
    relay->reset_debt_ms =
        (relay->reset_debt_ms > now ? relay->reset_debt_ms : now) + RESET_COST_MS;
    if (relay->has_faulted_task || relay->reset_debt_ms - now <= MAX_RESET_BURST * RESET_COST_MS)
        return;
    relay->has_faulted_task = true;
    relay_record(relay, &(struct problem){PROBLEM_TOO_MANY_RESETS});
    nghttp2_session_terminate_session(relay->task.session.library, NGHTTP2_ENHANCE_YOUR_CALM);
}
