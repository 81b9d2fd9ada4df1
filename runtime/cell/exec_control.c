/* The calls that signal a running command, and that resize its terminal. */
#include <signal.h>
#include <string.h>

#include "base/text.h"
#include "runtime/cell/exec.h"

enum {
    MAX_CONTROL_BODY_SIZE = 1024
};

static json_t *read_body(const struct cell_call *call, const char *example, struct error *err)
{
    json_t *body = call->body_length > MAX_CONTROL_BODY_SIZE
                       ? NULL
                       : json_loadb(call->body, call->body_length, JSON_REJECT_DUPLICATES, NULL);
    if (json_is_object(body))
        return body;
    json_decref(body);
    error_coded(err, ERROR_INVALID_REQUEST,
                "the body must be a JSON object of at most %d bytes, such as %s",
                MAX_CONTROL_BODY_SIZE, example);
    return NULL;
}

/* Returns 0 for what names no signal. */
static int signal_named(const json_t *value)
{
    const char *name = json_string_value(value);
    if (!name)
        return json_integer_value(value) > 0 && json_integer_value(value) < NSIG
                   ? (int)json_integer_value(value)
                   : 0;
    name += text_starts_with(name, "SIG") ? strlen("SIG") : 0;
    for (int signal = 1; signal < NSIG; signal++)
        if (text_equal(sigabbrev_np(signal), name))
            return signal;
    return 0;
}

/* It does not wait for its record, so a command can be stopped while the log is down. */
static int begin_signal(struct cell_call *call, struct error *err)
{
    struct cell_exec *exec = running_exec_of_call(call, err);
    AUTO_JSON *body = exec ? read_body(call, "{\"signal\": \"SIGINT\"}", err) : NULL;
    if (!body || json_check_fields(body, (const char *[]){"signal", NULL}, err) < 0)
        return error_classify(err, ERROR_INVALID_REQUEST);
    int signal = signal_named(json_object_get(body, "signal"));
    if (signal == 0)
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "signal: must be a name such as \"SIGINT\", or a number from 1 to %d",
                           NSIG - 1);
    bool is_first_kill = signal == SIGKILL && !exec->live->was_sent_sigkill;
    if (!is_first_kill && record_check_room(call->cell, err) < 0)
        return -1;
    record_later(call->cell, "exec_signal",
                 json_pack("{s:I, s:i}", "exec", (json_int_t)exec->number, "signal", signal),
                 call->caller);
    exec->live->was_sent_sigkill |= signal == SIGKILL;
    job_send(&exec->live->job, (struct executor_job){JOB_SIGNAL, .signal = signal});
    call_answer_json(call, json_pack("{s:i}", "signal", signal));
    return 0;
}

static int begin_resize(struct cell_call *call, struct error *err)
{
    struct cell_exec *exec = running_exec_of_call(call, err);
    AUTO_JSON *body = exec ? read_body(call, "{\"rows\": 24, \"cols\": 80}", err) : NULL;
    if (!body)
        return -1;
    struct terminal_size *size = &exec->live->request.terminal;
    if (size->rows == 0)
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "command '%s' has no terminal; start it with \"tty\"", exec->id);
    if (request_parse_terminal_size(body, size, err) < 0)
        return error_classify(err, ERROR_INVALID_REQUEST);
    job_send(&exec->live->job,
             (struct executor_job){JOB_RESIZE, .rows = size->rows, .cols = size->cols});
    call_answer_json(call, exec_describe_terminal(exec));
    return 0;
}

const struct call_kind exec_signal_call = {"exec_signal", .begin = begin_signal};
const struct call_kind exec_resize_call = {"exec_resize", .begin = begin_resize};
