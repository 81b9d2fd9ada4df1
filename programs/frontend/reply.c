/* The head of each reply, and the status that goes with each error code. */
#include <event2/buffer.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/text.h"
#include "programs/frontend/body_pipe.h"
#include "programs/frontend/route.h"

static const struct {
    int status;
    const char *phrase;
    enum error_code codes[12];
} statuses[] = {
    {200, "OK"},
    {201, "Created"},
    {202, "Accepted"},
    {204, "No Content"},
    {400, "Bad Request", {ERROR_INVALID_REQUEST, ERROR_INVALID_USAGE, ERROR_MALFORMED_HTTP}},
    {401, "Unauthorized", {ERROR_UNAUTHORIZED}},
    {403,
     "Forbidden",
     {ERROR_WIDENS_POLICY, ERROR_COMMAND_DENIED, ERROR_UNKNOWN_POLICY, ERROR_WORKSPACE_QUOTA,
      ERROR_CELL_QUOTA, ERROR_TIME_USED_UP}},
    {404, "Not Found", {ERROR_NOT_FOUND}},
    {405, "Method Not Allowed", {ERROR_WRONG_METHOD}},
    {408, "Request Timeout", {ERROR_SLOW_CLIENT}},
    {409,
     "Conflict",
     {ERROR_DUPLICATE_TASK, ERROR_WITHDRAWN, ERROR_NOT_FINISHED, ERROR_WORKSPACE_BUSY,
      ERROR_WORKSPACE_EXPIRED, ERROR_CELL_PAUSED, ERROR_CELL_RUNNING, ERROR_NOT_RUNNING,
      ERROR_INPUT_CLOSED}},
    {410, "Gone", {ERROR_NOT_KEPT, ERROR_ARCHIVED_TASK, ERROR_CELL_ENDED}},
    {413, "Content Too Large", {ERROR_TOO_LARGE}},
    {422, "Unprocessable Content", {ERROR_FILE_ERROR, ERROR_CANNOT_ENFORCE, ERROR_UNKNOWN_IMAGE}},
    {429, "Too Many Requests", {ERROR_FULL, ERROR_RATE_LIMITED}},
    {431, "Request Header Fields Too Large", {ERROR_HEAD_TOO_LARGE}},
    {501, "Not Implemented"},
    {502, "Bad Gateway", {ERROR_PORT_UNREACHABLE, ERROR_BAD_REPLY}},
    {503,
     "Service Unavailable",
     {ERROR_DRAINING, ERROR_BACKEND_UNAVAILABLE, ERROR_AUDIT_UNAVAILABLE, ERROR_STATE_UNAVAILABLE}},
    {504, "Gateway Timeout"},
    {507, "Insufficient Storage"},
    {500, "Internal Server Error"},
};

static int status_of(enum error_code code)
{
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        for (size_t known = 0; known < COUNT_OF(statuses[i].codes); known++)
            if (code && statuses[i].codes[known] == code)
                return statuses[i].status;
    return 500;
}

void reply_begin(struct http_conn *http_conn, int status, const char *type, off_t length)
{
    struct http_exchange *now = &http_conn->now;
    struct evbuffer *output = bufferevent_get_output(http_conn->stream);
    size_t row = 0;
    while (statuses[row].status != status)
        row++;
    now->status = status;
    now->keeps_alive &= now->framing.stage == BODY_DONE;
    evbuffer_add_printf(output,
                        "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nCache-Control: no-store\r\n"
                        "X-Content-Type-Options: nosniff\r\n%s%s",
                        status, statuses[row].phrase, type, buffer_text(&now->headers),
                        now->keeps_alive ? "" : "Connection: close\r\n");
    if (length != UNKNOWN_LENGTH && status != 204)
        evbuffer_add_printf(output, "Content-Length: %jd\r\n", (intmax_t)length);
    else if (length == UNKNOWN_LENGTH && !now->is_old)
        evbuffer_add_printf(output, "Transfer-Encoding: chunked\r\n");
    evbuffer_add(output, "\r\n", 2);
}

void reply_bytes(struct http_conn *http_conn, int status, const char *type,
                 const struct buffer *bytes)
{
    if (http_conn->stage == HTTP_CONN_REPLYING) {
        reply_cut_short(http_conn);
        return;
    }
    reply_begin(http_conn, status, type, (off_t)bytes->length);
    http_conn_stop_waiting(http_conn);
    if (!text_equal(http_conn->now.method, "HEAD"))
        http_conn_queue_content(http_conn, (struct slice){buffer_text(bytes), bytes->length},
                                false);
    http_conn_send(http_conn);
}

void reply_empty(struct http_conn *http_conn)
{
    reply_bytes(http_conn, 204, JSON_TYPE, &(struct buffer){0});
}

void reply_json(struct http_conn *http_conn, int status, json_t *owned)
{
    AUTO_JSON *value = owned;
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, value);
    buffer_putc(&text, '\n');
    reply_bytes(http_conn, status, JSON_TYPE, &text);
}

void reply_with_error(struct http_conn *http_conn, const json_t *error)
{
    struct buffer *headers = &http_conn->now.headers;
    int status = status_of(json_get_error_code(error));
    const struct api *api = http_conn->now.api;
    if (api && api->reply_with_error) {
        api->reply_with_error(http_conn, status, error);
        return;
    }
    if (status == 401)
        buffer_puts(headers, "WWW-Authenticate: Bearer\r\n");
    if ((status == 429 || status == 503) && headers->length == 0)
        buffer_puts(headers, "Retry-After: 1\r\n");
    reply_json(http_conn, status, json_pack("{s:O?}", "error", error));
}

void reply_refusal(struct http_conn *http_conn, enum error_code code, const char *format, ...)
{
    AUTO_BUFFER struct buffer message = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&message, format, args);
    va_end(args);
    AUTO_JSON *error = json_pack("{s:s, s:o}", "code", error_code_name(code), "message",
                                 json_message(buffer_text(&message)));
    refusals_count_request(http_conn, code);
    reply_with_error(http_conn, error);
}

void reply_refusal_of(struct http_conn *http_conn, const struct error *err)
{
    reply_refusal(http_conn, err->code ? err->code : ERROR_INVALID_REQUEST, "%s", err->message);
}

void reply_file(struct http_conn *http_conn, const char *type, int file)
{
    struct http_exchange *now = &http_conn->now;
    struct stat status;
    if (fstat(file, &status) < 0 || (now->file = fcntl(file, F_DUPFD_CLOEXEC, 0)) < 0) {
        reply_refusal(http_conn, ERROR_STATE_UNAVAILABLE, "the service has too many open files");
        return;
    }
    now->file_size = status.st_size;
    reply_begin(http_conn, 200, type, MAX(status.st_size - now->sent, 0));
    http_conn_stop_waiting(http_conn);
    http_conn_send(http_conn);
}

void reply_stream(struct http_conn *http_conn, int file, bool may_grow)
{
    struct http_exchange *now = &http_conn->now;
    if (http_conn->stage != HTTP_CONN_REPLYING)
        reply_begin(http_conn, 200, BYTES_TYPE, UNKNOWN_LENGTH);
    if (now->file < 0 && file >= 0)
        now->file = fcntl(file, F_DUPFD_CLOEXEC, 0);
    if (now->file < 0 && file >= 0) {
        reply_cut_short(http_conn);
        return;
    }
    now->is_streamed = true;
    now->file_may_grow = may_grow;
    if (!may_grow)
        http_conn_stop_waiting(http_conn);
    http_conn_send(http_conn);
}

void reply_cut_short(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    if (now->download) {
        reply_pipe_ended(http_conn, false);
        return;
    }
    now->is_streamed = now->keeps_alive = now->file_may_grow = false;
    http_conn_stop_waiting(http_conn);
    http_conn_send(http_conn);
}
