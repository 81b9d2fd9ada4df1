/* A command's events (runtime/cell/exec_events.c), as E2B's ProcessEvent messages. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "programs/frontend/e2b/process.h"

/* Output is already in base64, so it is copied and not parsed. Returns false for another event. */
static bool append_data(struct slice line, struct buffer *out)
{
    static const struct {
        const char *ours, *theirs;
    } kinds[] = {{"{\"stdout\":", "stdout"}, {"{\"stderr\":", "stderr"}, {"{\"terminal\":", "pty"}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!slice_skip(&line, kinds[i].ours))
            continue;
        size_t begun = connect_begin_message(out);
        buffer_printf(out, "{\"event\":{\"data\":{\"%s\":", kinds[i].theirs);
        buffer_append(out, line.at, line.length);
        buffer_puts(out, "}}");
        connect_end_message(out, begun);
        return true;
    }
    return false;
}

/* In Go's words, which E2B's clients know: "exit status 1", or "signal: killed". */
static void append_status(const json_t *end, struct buffer *out)
{
    int signal = (int)json_get_integer(end, "signal");
    const char *name = sigdescr_np(signal);
    if (signal == 0)
        buffer_printf(out, "exit status %d", (int)json_get_integer(end, "exit_code"));
    else if (name)
        buffer_printf(out, "signal: %c%s", tolower((unsigned char)*name), name + 1);
    else
        buffer_printf(out, "signal: signal %d", signal);
}

static void append_clause(struct buffer *out, const char *clause)
{
    if (clause)
        buffer_printf(out, "%s%s", out->length ? "; " : "", clause);
}

static bool has_timed_out(const json_t *end)
{
    return text_equal(json_get_string(end, "reason"), "wall_time");
}

/* `error` is the only place where the SDKs show what sealcell knows of a failure or of a cut. */
static json_t *describe_end(const json_t *end)
{
    AUTO_BUFFER struct buffer status = {0};
    AUTO_BUFFER struct buffer error = {0};
    bool exited = json_get_integer(end, "signal") == 0;
    int exit_code = exited ? (int)json_get_integer(end, "exit_code") : -1;
    bool is_cut = json_is_true(json_object_get(end, "is_cut"));
    append_status(end, &status);
    if (exit_code != 0)
        append_clause(&error, status.data);
    if (has_timed_out(end))
        append_clause(&error, "its timeout passed");
    if (is_cut)
        append_clause(&error, "the output was cut at the sandbox's limit");
    if (error.length > 0 && !has_timed_out(end))
        append_clause(&error, json_get_string(end, "hint"));
    return json_pack("{s:i, s:b, s:s, s:s*}", "exitCode", exit_code, "exited", exited, "status",
                     status.data, "error", error.data);
}

/* E2B gives this code whatever kept a process from starting. */
static json_t *describe_failure(const json_t *end)
{
    AUTO_BUFFER struct buffer message = {0};
    const char *why = json_get_string(json_object_get(end, "error"), "message");
    append_clause(&message, why ? why : "the command never began");
    append_clause(&message, json_get_string(end, "hint"));
    return json_pack("{s:s, s:s}", "code", "invalid_argument", "message", message.data);
}

/* The command's timer may fire just before the call's, and a command may then exit with 0. */
static void append_end(const struct process_events *events, const json_t *end, struct buffer *out)
{
    if (!events->has_started) {
        connect_append_outcome(out, describe_failure(end));
    } else if (events->shares_deadline && has_timed_out(end)) {
        connect_append_outcome(out, connect_deadline_passed());
    } else {
        connect_append_message(out, json_pack("{s:{s:o}}", "event", "end", describe_end(end)));
        connect_append_outcome(out, NULL);
    }
}

enum connect_step process_translate_event(void *process_events, struct slice line,
                                          struct buffer *out)
{
    struct process_events *events = process_events;
    if (append_data(line, out))
        return CONNECT_GOES_ON;
    AUTO_JSON *event = json_loadb(line.at, line.length, JSON_ALLOW_NUL, NULL);
    json_t *pid = json_object_get(event, "started");
    const json_t *end = json_object_get(event, "ended");
    if (pid) {
        events->has_started = true;
        connect_append_message(out, json_pack("{s:{s:{s:O}}}", "event", "start", "pid", pid));
        return CONNECT_GOES_ON;
    }
    if (end)
        append_end(events, end, out);
    else
        connect_append_outcome(out, json_pack("{s:s, s:O?}", "code", "internal", "message",
                                              json_object_get(event, "failed")));
    return CONNECT_ENDS;
}
