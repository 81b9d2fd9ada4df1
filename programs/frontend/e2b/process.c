/*
 * The methods of process.Process that are one call to the cell.
 *
 * When a Start reaches its deadline, its command gets SIGTERM and then SIGKILL. A client that only
 * hangs up leaves the command running. List includes the native API's commands.
 */
#include "programs/frontend/e2b/process.h"

void process_reply_to_refusal(void *unused, struct http_conn *http_conn, const json_t *error)
{
    (void)unused;
    enum error_code code = json_get_error_code(error);
    if (code == ERROR_NOT_RUNNING)
        e2b_reply_error(http_conn, E2B_NOT_FOUND, "the process has ended");
    else if (code == ERROR_INPUT_CLOSED)
        e2b_reply_error(http_conn, E2B_FAILED_PRECONDITION,
                        "the process did not take all of this input: its stdin is closed, or it "
                        "was started without one");
    else
        reply_with_error(http_conn, error);
}

/* Takes the references to `args` and `body`. */
static void relay_with_json(struct http_conn *http_conn, const struct connect_method *method,
                            json_t *args, json_t *body, void *state)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, body);
    json_decref(body);
    connect_relay(http_conn, method, args, &text, state);
}

static const struct connect_method events_method = {"exec_events",
                                                    .translate_line = process_translate_event,
                                                    .keepalive = "{\"event\":{\"keepalive\":{}}}"};

static struct process_events *make_events_state(struct http_conn *http_conn, bool shares_deadline)
{
    struct process_events *events = arena_alloc(&http_conn->now.arena, sizeof *events);
    events->shares_deadline = shares_deadline;
    return events;
}

/* The deadline is the command's too, which lives on if only its connection goes. */
void process_start(struct http_conn *http_conn)
{
    AUTO_JSON *message = connect_read_request(http_conn, CONNECT_STREAMING);
    const char *cwd = NULL;
    struct error err;
    if (!message)
        return;
    AUTO_JSON *request = process_read_start(message, &cwd, &err);
    if (!request)
        reply_refusal_of(http_conn, &err);
    if (!request || !e2b_find_running(http_conn) || !tenant_may_begin(http_conn))
        return;
    json_t *args = json_pack("{s:b, s:s*, s:I}", "start", true, "cwd", cwd, "timeout_ms",
                             (json_int_t)connect_timeout_ms(http_conn));
    relay_with_json(http_conn, &events_method, args, json_incref(request),
                    make_events_state(http_conn, true));
}

/* A request that names a process. */
struct process_request {
    json_t *message, *selector;
};

#define AUTO_PROCESS_REQUEST __attribute__((cleanup(free_request)))
static void free_request(struct process_request *request)
{
    json_decref(request->message);
    json_decref(request->selector);
}

/* `field` is the one other that it may have, or NULL. Returns false if it has replied. */
static bool read_request(struct http_conn *http_conn, enum connect_form form, const char *field,
                         struct process_request *out)
{
    struct error err;
    if (!(out->message = connect_read_request(http_conn, form)))
        return false;
    if (connect_check_fields(out->message, (const char *[]){"process", field, NULL}, &err) == 0 &&
        (out->selector = process_read_selector(out->message, &err)))
        return true;
    reply_refusal_of(http_conn, &err);
    return false;
}

void process_connect(struct http_conn *http_conn)
{
    AUTO_PROCESS_REQUEST struct process_request request = {0};
    if (read_request(http_conn, CONNECT_STREAMING, NULL, &request))
        connect_relay(http_conn, &events_method, json_incref(request.selector), NULL,
                      make_events_state(http_conn, false));
}

static json_t *describe_process(json_t *exec)
{
    json_t *words = json_object_get(exec, "command");
    const char *cwd = json_get_string(exec, "cwd");
    json_t *config =
        json_pack("{s:O, s:O, s:O, s:s*}", "cmd", json_array_get(words, 0), "args", words, "envs",
                  json_object_get(exec, "env"), "cwd", cwd && *cwd ? cwd : NULL);
    json_array_remove(words, 0);
    return json_pack("{s:o, s:O, s:O*}", "config", config, "pid", json_object_get(exec, "pid"),
                     "tag", json_object_get(json_object_get(exec, "labels"), PROCESS_TAG_LABEL));
}

static json_t *translate_list(void *unused, json_t *answer)
{
    (void)unused;
    const json_t *execs = json_object_get(answer, "execs");
    json_t *processes = json_array();
    for (size_t i = 0; i < json_array_size(execs); i++)
        json_array_append_new(processes, describe_process(json_array_get(execs, i)));
    return json_pack("{s:o}", "processes", processes);
}

void process_list(struct http_conn *http_conn)
{
    static const struct connect_method method = {"exec_running", translate_list};
    AUTO_JSON *message = connect_read_request(http_conn, CONNECT_UNARY);
    struct error err;
    if (message && connect_check_fields(message, (const char *[]){NULL}, &err) < 0)
        reply_refusal_of(http_conn, &err);
    else if (message)
        connect_relay(http_conn, &method, NULL, NULL, NULL);
}

/* `body` is from one of process_request.c's readers, and `err` has the refusal if that is NULL. */
static void control_process(struct http_conn *http_conn, const struct connect_method *method,
                            json_t *selector, json_t *body, const struct error *err)
{
    if (body)
        relay_with_json(http_conn, method, json_incref(selector), body, NULL);
    else
        reply_refusal_of(http_conn, err);
}

/* Without a `pty` there is nothing to change, and it only looks for the process. */
void process_update(struct http_conn *http_conn)
{
    static const struct connect_method resize = {"exec_resize",
                                                 .reply_to_refusal = process_reply_to_refusal};
    static const struct connect_method find = {"exec_running",
                                               .reply_to_refusal = process_reply_to_refusal};
    AUTO_PROCESS_REQUEST struct process_request request = {0};
    struct error err;
    if (read_request(http_conn, CONNECT_UNARY, "pty", &request))
        control_process(http_conn, connect_field(request.message, "pty") ? &resize : &find,
                        request.selector, process_read_terminal(request.message, &err), &err);
}

void process_send_signal(struct http_conn *http_conn)
{
    static const struct connect_method method = {"exec_signal",
                                                 .reply_to_refusal = process_reply_to_refusal};
    AUTO_PROCESS_REQUEST struct process_request request = {0};
    struct error err;
    if (read_request(http_conn, CONNECT_UNARY, "signal", &request))
        control_process(http_conn, &method, request.selector,
                        process_read_signal(request.message, &err), &err);
}

void process_send_input(struct http_conn *http_conn)
{
    static const struct connect_method method = {"exec_input",
                                                 .reply_to_refusal = process_reply_to_refusal};
    AUTO_PROCESS_REQUEST struct process_request request = {0};
    AUTO_BUFFER struct buffer bytes = {0};
    struct error err;
    if (!read_request(http_conn, CONNECT_UNARY, "input", &request))
        return;
    if (process_read_input(request.message, &bytes, &err) < 0)
        reply_refusal_of(http_conn, &err);
    else
        connect_relay(http_conn, &method, json_incref(request.selector), &bytes, NULL);
}

static void accept_if_closed(void *unused, struct http_conn *http_conn, const json_t *error)
{
    if (json_get_error_code(error) == ERROR_INPUT_CLOSED)
        reply_json(http_conn, 200, json_object());
    else
        process_reply_to_refusal(unused, http_conn, error);
}

void process_close_stdin(struct http_conn *http_conn)
{
    static const struct connect_method method = {"exec_input",
                                                 .reply_to_refusal = accept_if_closed};
    AUTO_PROCESS_REQUEST struct process_request request = {0};
    if (!read_request(http_conn, CONNECT_UNARY, NULL, &request))
        return;
    json_object_set_new(request.selector, "close", json_true());
    connect_relay(http_conn, &method, json_incref(request.selector), NULL, NULL);
}
