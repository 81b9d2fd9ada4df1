/* A cell's commands. Its supervisor keeps them, so each route is one call. */
#include <sys/param.h>

#include "base/text.h"
#include "programs/frontend/cell_call.h"
#include "programs/frontend/frontend.h"

static bool has_parameter(const struct http_conn *http_conn, const char *name, const char *value)
{
    return text_equal(json_get_string(http_conn->now.parameters, name), value);
}

static void add_location(struct http_conn *http_conn, const struct buffer *answer)
{
    AUTO_JSON *status = json_loadb(buffer_text(answer), answer->length, 0, NULL);
    const char *id = json_get_string(status, "exec_id");
    if (id)
        buffer_printf(&http_conn->now.headers, "Location: /v1/cells/%s/execs/%s\r\n",
                      http_conn->now.name, id);
}

void cells_exec(struct http_conn *http_conn)
{
    if (!submission_is_within_caps(http_conn) || !cells_find_open(http_conn) ||
        !tenant_may_begin(http_conn))
        return;
    struct forwarded_call call = {"exec", .sends_body = true};
    if (has_parameter(http_conn, "wait", "false")) {
        call.args = json_pack("{s:b}", "detach", true);
        call.status = 202;
        call.before_answer = add_location;
    }
    cell_call_forward(http_conn, call);
}

void execs_list(struct http_conn *http_conn)
{
    json_t *labels = json_object_get(http_conn->now.parameters, "label");
    cell_call_forward(http_conn,
                      (struct forwarded_call){"exec_list", json_pack("{s:O*}", "labels", labels)});
}

static void call_on_exec(struct http_conn *http_conn, struct forwarded_call call)
{
    call.args = call.args ? call.args : json_object();
    json_object_set_new(call.args, "exec_id", json_string(http_conn->now.exec_id));
    cell_call_forward(http_conn, call);
}

void execs_status(struct http_conn *http_conn)
{
    json_t *args = json_pack("{s:b}", "wait", has_parameter(http_conn, "wait", "true"));
    call_on_exec(http_conn, (struct forwarded_call){"exec_status", args});
}

static void add_offset(struct http_conn *http_conn, const json_t *head)
{
    buffer_printf(&http_conn->now.headers, "Sealcell-Offset: %jd\r\n",
                  (intmax_t)json_get_integer(head, "offset"));
}

static void follow_output(struct http_conn *http_conn, bool is_stderr)
{
    json_t *args = json_pack("{s:b}", "stderr", is_stderr);
    uint64_t offset = MIN((uint64_t)http_conn->now.sent, JSON_MAX_INTEGER);
    if (json_object_get(http_conn->now.parameters, "offset"))
        json_object_set_new(args, "offset", json_integer((json_int_t)offset));
    call_on_exec(http_conn, (struct forwarded_call){"exec_output", args, BYTES_TYPE,
                                                    .before_reply = add_offset});
}

void execs_stdout(struct http_conn *http_conn)
{
    follow_output(http_conn, false);
}

void execs_stderr(struct http_conn *http_conn)
{
    follow_output(http_conn, true);
}

void execs_stdin(struct http_conn *http_conn)
{
    bool closes = has_parameter(http_conn, "close", "true");
    if (!closes && json_object_get(http_conn->now.parameters, "close") &&
        !has_parameter(http_conn, "close", "false"))
        reply_refusal(http_conn, ERROR_INVALID_REQUEST, "the query: close: must be true or false");
    else
        call_on_exec(http_conn,
                     (struct forwarded_call){"exec_input", json_pack("{s:b}", "close", closes),
                                             .sends_body = true});
}

void execs_signal(struct http_conn *http_conn)
{
    call_on_exec(http_conn, (struct forwarded_call){"exec_signal", .sends_body = true});
}

void execs_resize(struct http_conn *http_conn)
{
    call_on_exec(http_conn, (struct forwarded_call){"exec_resize", .sends_body = true});
}
