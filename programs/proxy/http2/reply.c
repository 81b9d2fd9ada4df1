/* Passing a stream's reply through the filter, to the task. */
#include <stdio.h>
#include <string.h>

#include "programs/proxy/connection.h"
#include "programs/proxy/http2/stream.h"
#include "programs/proxy/http_forward.h"

enum {
    PIECE_SIZE = 16 * 1024
};

static nghttp2_session *to_task(const struct http2_stream *stream)
{
    return stream->relay->task.session.library;
}

static void fail_reply(struct http2_stream *stream, const char *detail)
{
    stream_fail(stream, &(struct problem){PROBLEM_BAD_REPLY, detail});
}

static void add_lines(struct field_list *fields, struct slice lines)
{
    while (lines.length) {
        struct slice value = slice_split(&lines, '\n'), name = slice_split(&value, ':');
        value.length--; /* the CR */
        field_list_add_masked(fields, name, slice_trim(value));
    }
}

/* For an interim head, or trailers. A secret could hold ": ", so each line is masked whole. */
static void append_masked(struct http2_stream *stream, const struct http_head *head,
                          struct queue *out)
{
    for (const struct http_field *field = head->fields; field < head->fields + head->field_count;
         field++) {
        size_t length = field->name.length + strlen(": ") + field->value.length;
        char *line = queue_reserve(out, length + strlen("\r\n"));
        http_append_field(out, field->name, field->value);
        reply_filter_text(stream->filter, line, length);
        line[field->name.length] = ':';
        line[field->name.length + 1] = ' ';
    }
}

static void send_interim(struct http2_stream *stream, const struct http_head *head)
{
    char status[12];
    struct queue lines = {.is_sensitive = true};
    AUTO_FIELD_LIST struct field_list fields = {0};
    snprintf(status, sizeof status, "%d", head->status);
    field_list_add_text(&fields, ":status", status);
    append_masked(stream, head, &lines);
    add_lines(&fields, queue_view(&lines));
    nghttp2_submit_headers(to_task(stream), NGHTTP2_FLAG_NONE, stream->task.id, NULL, fields.items,
                           fields.count, NULL);
    queue_free(&lines);
}

static void take_final_head(struct http2_stream *stream, const struct http_head *head)
{
    struct problem problem;
    stream->has_heard_head = true;
    stream->judged.record.status = (unsigned)head->status;
    if (reply_filter_head(stream->filter, head, &problem) < 0)
        stream_fail(stream, &problem);
}

void stream_take_reply_block(struct http2_stream *stream)
{
    struct field_block *block = &stream->relay->server.block;
    struct http_head head;
    struct problem problem;
    if (!stream->filter)
        return;
    if ((stream->has_heard_head ? field_block_read_trailers : field_block_read_reply)(block, &head,
                                                                                      &problem) < 0)
        fail_reply(stream, problem.detail ? problem.detail : "its head is too large");
    else if (judge_charge(&stream->judged, 0, head.length, &problem) < 0)
        stream_report(stream, &problem);
    else if (stream->has_heard_head)
        append_masked(stream, &head, &stream->trailers);
    else if (head.status >= 200)
        take_final_head(stream, &head);
    else if (++stream->interim_count > MAX_INTERIM_HEADS)
        fail_reply(stream, "too many interim heads");
    else
        send_interim(stream, &head);
}

void stream_take_reply_content(struct http2_stream *stream, struct slice content)
{
    struct problem problem;
    if (!stream->filter)
        return;
    if (judge_charge(&stream->judged, 0, content.length, &problem) < 0)
        stream_report(stream, &problem);
    else
        queue_add(&stream->server.content, content);
}

static struct queue *output_of(struct http2_stream *stream)
{
    return stream->filter ? reply_filter_output(stream->filter) : &stream->own_body;
}

static bool has_all_output(const struct http2_stream *stream)
{
    return !stream->filter || reply_filter_is_done(stream->filter);
}

static ssize_t read_body(nghttp2_session *library, int32_t id, uint8_t *out, size_t room,
                         uint32_t *flags, nghttp2_data_source *source, void *relay)
{
    (void)relay;
    struct http2_stream *stream = source->ptr;
    struct queue *content = output_of(stream);
    size_t length = content->length < room ? content->length : room;
    if (stream->task.is_reset || (length == 0 && !has_all_output(stream)))
        return NGHTTP2_ERR_DEFERRED;
    memcpy(out, queue_view(content).at, length);
    queue_drop(content, length);
    if (content->length || !has_all_output(stream))
        return (ssize_t)length;
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (stream->trailers.length) {
        AUTO_FIELD_LIST struct field_list fields = {0};
        add_lines(&fields, queue_view(&stream->trailers));
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        nghttp2_submit_trailer(library, id, fields.items, fields.count);
    }
    return (ssize_t)length;
}

void stream_answer(struct http2_stream *stream, const struct field_list *fields, bool is_all)
{
    const nghttp2_data_provider body = {.source.ptr = stream, .read_callback = read_body};
    stream->has_queued_head = true;
    nghttp2_submit_response(to_task(stream), stream->task.id, fields->items, fields->count,
                            is_all ? NULL : &body);
}

/* A narrow window is slow over a long distance, but wide ones for all would take too much memory.
 */
static void return_credit(struct http2_stream *stream, size_t length)
{
    nghttp2_session *library = stream->relay->server.session.library;
    struct proxy *proxy = stream->relay->connection->proxy;
    if (!stream->server.is_open || stream->server.has_ended)
        return;
    nghttp2_session_consume_stream(library, stream->server.id, length);
    stream->filtered += length;
    if (stream->has_wide_window || stream->filtered < NGHTTP2_INITIAL_WINDOW_SIZE / 2 ||
        proxy->wide_window_count == MAX_WIDE_WINDOWS)
        return;
    stream->has_wide_window = true;
    proxy->wide_window_count++;
    nghttp2_session_set_local_window_size(library, NGHTTP2_FLAG_NONE, stream->server.id,
                                          WIDE_WINDOW_SIZE);
}

static bool feed_filter(struct http2_stream *stream)
{
    struct queue *content = &stream->server.content;
    bool moved = false;
    while (content->length && reply_filter_has_room(stream->filter)) {
        struct slice piece = queue_view(content);
        piece.length = piece.length < PIECE_SIZE ? piece.length : PIECE_SIZE;
        reply_filter_feed(stream->filter, piece);
        queue_drop(content, piece.length);
        return_credit(stream, piece.length);
        moved = true;
    }
    if (stream->server.has_ended && !content->length && !stream->has_ended_filter) {
        stream->has_ended_filter = true;
        reply_filter_end(stream->filter);
        moved = true;
    }
    return moved;
}

/* gRPC gives a meaning to a head that ends its stream, so the head of an empty reply must do so. */
static void send_head(struct http2_stream *stream)
{
    const struct http_head *head = stream->waiting_head;
    bool is_empty = stream->has_ended_filter && !output_of(stream)->length;
    if (is_empty && !has_all_output(stream))
        return;
    char status[12];
    AUTO_FIELD_LIST struct field_list fields = {0};
    snprintf(status, sizeof status, "%d", head->status);
    field_list_add_text(&fields, ":status", status);
    for (size_t i = 0; i < head->field_count; i++)
        field_list_add_masked(&fields, head->fields[i].name, head->fields[i].value);
    stream_answer(stream, &fields, is_empty && !stream->trailers.length);
    stream->waiting_head = NULL;
}

static bool run_filter(struct http2_stream *stream)
{
    struct problem problem;
    if (!stream->filter || !stream->has_heard_head ||
        output_of(stream)->length >= MAX_READ_SIZE / 2)
        return false;
    bool moved = feed_filter(stream);
    int stepped = reply_filter_step(stream->filter, &problem);
    if (stepped < 0) {
        stream_fail(stream, &problem);
        return true;
    }
    if (!stream->has_queued_head && !stream->waiting_head)
        stream->waiting_head = reply_filter_take_head(stream->filter);
    if (stream->waiting_head)
        send_head(stream);
    if (stream->has_queued_head && (output_of(stream)->length || has_all_output(stream)))
        nghttp2_session_resume_data(to_task(stream), stream->task.id);
    return moved || stepped > 0;
}

/* A reset discards the frames that are queued for its stream, so it waits for them. */
static bool has_passed_all(struct http2_stream *stream)
{
    return !output_of(stream)->length && stream->has_queued_head == stream->has_sent_head;
}

bool stream_step(struct http2_stream *stream)
{
    if (!stream->task.is_open || stream->task.is_reset)
        return false;
    if (run_filter(stream))
        return true;
    if (stream->has_sent_end && (!stream->server.is_open || stream->server.is_reset))
        /* The reply is whole, and nobody wants the rest of the request. */
        stream_reset_task(stream, NGHTTP2_NO_ERROR);
    else if (stream->is_lost)
        stream->is_stranded = has_passed_all(stream);
    else if (stream->is_cut_short && has_passed_all(stream))
        stream_reset_task(stream, stream->reset_code);
    return stream->task.is_reset;
}
