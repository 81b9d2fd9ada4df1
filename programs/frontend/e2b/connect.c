/* What a Connect request must look like. */
#include "programs/frontend/e2b/connect.h"

#define LATE_MESSAGE "the deadline of Connect-Timeout-Ms has passed"

enum {
    MAX_TIMEOUT_DIGITS = 10
};

void connect_refuse_late(struct http_conn *http_conn)
{
    e2b_reply_error(http_conn, E2B_DEADLINE_EXCEEDED, LATE_MESSAGE);
}

json_t *connect_deadline_passed(void)
{
    return json_pack("{s:s, s:s}", "code", "deadline_exceeded", "message", LATE_MESSAGE);
}

/* Programs match these words, which the SDKs use when E2B drops a dead sandbox's connections. */
json_t *connect_sandbox_ended(void)
{
    return json_pack("{s:s, s:s}", "code", "unavailable", "message",
                     "the sandbox was killed or reached its end of life, or was paused");
}

static struct slice field_or(const struct http_head *head, const char *name, const char *usual)
{
    const struct slice *value = http_field(head, name);
    return value ? *value : slice_of(usual);
}

static int check_head(const struct http_head *head, enum connect_form form, struct error *err)
{
    const char *wanted = form == CONNECT_STREAMING ? E2B_STREAM_TYPE : JSON_TYPE;
    struct slice type = field_or(head, "content-type", "");
    struct slice timeout = field_or(head, "connect-timeout-ms", "0");
    if (!slice_is(slice_trim(slice_split(&type, ';')), wanted))
        return error_coded(err, ERROR_UNSUPPORTED,
                           "this method takes only 'Content-Type: %s'; protobuf and gRPC are not "
                           "supported",
                           wanted);
    if (!slice_is(field_or(head, "content-encoding", "identity"), "identity") ||
        !slice_is(field_or(head, "connect-content-encoding", "identity"), "identity"))
        return error_coded(err, ERROR_UNSUPPORTED, "compressed messages are not supported");
    if (!slice_is(field_or(head, "connect-protocol-version", "1"), "1"))
        return error_set(err, "Connect-Protocol-Version: must be 1");
    if (timeout.length > MAX_TIMEOUT_DIGITS || !slice_to_number(timeout, &(uint64_t){0}))
        return error_set(err, "Connect-Timeout-Ms: must be a number of at most %d digits",
                         MAX_TIMEOUT_DIGITS);
    return 0;
}

bool connect_check_head(struct http_conn *http_conn, enum connect_form form)
{
    struct http_head head;
    struct error err;
    http_conn_parse_head(http_conn, &head);
    if (check_head(&head, form, &err) == 0)
        return true;
    reply_refusal_of(http_conn, &err);
    return false;
}

uint64_t connect_timeout_ms(struct http_conn *http_conn)
{
    const char *text = http_conn_field(http_conn, "connect-timeout-ms");
    uint64_t timeout_ms = 0;
    return text && slice_to_number(slice_of(text), &timeout_ms) ? timeout_ms : 0;
}

struct event *connect_start_deadline(struct http_conn *http_conn, event_callback_fn on_due,
                                     void *owner)
{
    struct event *timer = evtimer_new(http_conn->frontend->base, on_due, owner);
    uint64_t timeout_ms = connect_timeout_ms(http_conn);
    const struct timeval delay = as_timeval((int64_t)timeout_ms);
    if (timeout_ms > 0)
        evtimer_add(timer, &delay);
    return timer;
}

static int take_only_message(struct slice body, struct slice *message, struct error *err)
{
    int taken = connect_take_message(&body, message, err);
    if (taken == 0)
        return error_set(err, "the body ends before its message does");
    if (taken > 0 && body.length > 0)
        return error_set(err, "this method takes one message, and the body has more");
    return taken;
}

json_t *connect_read_request(struct http_conn *http_conn, enum connect_form form)
{
    struct slice text = {buffer_text(&http_conn->now.body), http_conn->now.body.length};
    json_t *message = NULL;
    struct error err;
    if (!connect_check_head(http_conn, form))
        return NULL;
    if (form == CONNECT_UNARY || take_only_message(text, &text, &err) > 0)
        message = connect_parse_message(text, &err);
    if (!message)
        reply_refusal_of(http_conn, &err);
    return message;
}
