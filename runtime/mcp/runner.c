/*
 * An idle cell that ran and wrote nothing is replaced silently. If a supervisor dies, the server
 * recovers its cell and goes on. A shell line uses bash if the policy allows both sh and bash, and
 * sh once bash has failed to run.
 */
#include "runtime/mcp/runner.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "runtime/cell/protocol/executor.h"
#include "runtime/mcp/edit.h"
#include "runtime/mcp/report.h"
#include "runtime/state/state_dir.h"
#include "runtime/workspace/private.h"

static int make_private_workspace(struct call_runner *runner)
{
    struct mcp_settings *settings = &runner->settings;
    if (state_dir_prepare(&runner->arena, &settings->state_dir, runner->err) < 0)
        return -1;
    temp_dir_close(&settings->private_pin);
    settings->request.keep_ms = KEEP_FOREVER;
    settings->request.workspace = private_workspace_create(&runner->arena, settings->state_dir,
                                                           &settings->private_pin, runner->err);
    return settings->request.workspace ? 0 : -1;
}

static void open_cell(struct call_runner *runner)
{
    const struct request *request = &runner->settings.request;
    runner->last_cell_failed =
        (!request->workspace && !request->project && make_private_workspace(runner) < 0) ||
        supervisor_start(&runner->supervisor, &runner->settings, runner->err) < 0;
    if (runner->last_cell_failed)
        calls_fail_all(&runner->queue, runner->err->message);
}

/* If the cell has just ended, the send fails and its result follows. `more_args` may be NULL. */
static int send_to_cell(struct call_runner *runner, const char *name, const struct buffer *message,
                        json_t *more_args, struct error *err)
{
    bool has_path = !text_equal(name, "exec");
    size_t skipped = has_path ? strlen(message->data) + 1 : 0;
    AUTO_JSON *args = has_path ? json_pack("{s:o, s:i}", "path", json_text(message->data),
                                           "max_bytes", MAX_CELL_FILE_SIZE)
                               : NULL;
    json_object_update(args, more_args);
    const struct buffer body = {message->data + skipped, message->length - skipped};
    if (gathered_call_start(&runner->call, runner->supervisor.socket,
                            &(struct call_request){name, args, .body = &body}) < 0 &&
        errno != EPIPE && errno != ECONNRESET)
        return error_errno(err, "cannot reach the sandbox");
    runner->queue.is_first_sent = true;
    return 0;
}

static void send_first_call(struct call_runner *runner)
{
    struct tool_call *call = &runner->queue.calls[0];
    const struct cell_traits cell = {
        .wall_ms = json_get_integer(json_object_get(runner->ready, "limits"), "wall_ms"),
        .uses_bash = runner->uses_bash};
    AUTO_BUFFER struct buffer body = {0};
    struct error err;
    buffer_free(&call->edited);
    if (tool_make_ipc_msg(call->tool, call->arguments, &cell, &body, &err) < 0 ||
        send_to_cell(runner, call->tool->call, &body, NULL, &err) < 0)
        calls_finish(&runner->queue, 0, report_error(err.message));
}

/* A call that was meant for the old cell could do the wrong thing in a new one. */
void runner_advance(struct call_runner *runner)
{
    if (runner->has_failed)
        return;
    if (runner->queue.count > 0 && runner->loss.length > 0) {
        calls_fail_all(&runner->queue, runner->loss.data);
        buffer_free(&runner->loss);
    }
    if (runner->queue.count > 0 && runner->supervisor.socket < 0)
        open_cell(runner);
    while (runner->queue.count > 0 && runner->ready && !runner->queue.is_first_sent)
        send_first_call(runner);
}

/* Returns false, with the error, if no cell may follow this one. */
static bool may_go_on(struct call_runner *runner, const json_t *result)
{
    const json_t *error = json_object_get(result, "error");
    const char *message = json_get_string(error, "message");
    const char *reason = json_get_string(result, "reason");
    bool is_clean = json_get_error_code(error) != ERROR_CLEANUP_FAILED;
    if (!result) {
        runner->last_cell_failed = true;
        error_coded(runner->err, ERROR_CRASHED,
                    "the last cell's supervisor died, so no artifacts were taken");
        return supervisor_recover(&runner->settings, json_get_string(runner->ready, "cell_id"),
                                  runner->err) == 0;
    }
    if (!is_clean || (message && runner->is_closing)) {
        error_coded(runner->err, is_clean ? ERROR_FAILED : ERROR_CLEANUP_FAILED, "%s", message);
        return false;
    }
    /* A client that stops the server may signal its whole process group. */
    if (text_equal(reason, "cancelled") && !runner->is_closing) {
        error_coded(runner->err, ERROR_CANCELLED, "the cell was cancelled");
        return false;
    }
    runner->last_cell_failed = !runner->ready && !runner->is_closing;
    if (runner->last_cell_failed)
        error_coded(runner->err, ERROR_FAILED, "the cell ended before it was ready: %s",
                    message ? message : reason);
    return true;
}

/* A call can come while an idle cell is being torn down. */
static void settle_first_call(struct call_runner *runner)
{
    if (runner->queue.is_first_sent && !runner->ended_idle) {
        runner->is_cell_used |= !runner->queue.calls[0].tool->only_reads;
    } else if (runner->queue.is_first_sent) {
        runner->queue.is_first_sent = false;
        if (!runner->queue.calls[0].id)
            calls_finish(&runner->queue, 0, NULL);
    }
}

/* If nothing was lost, they can have the next cell. Only once, since that may end as soon. */
static bool keep_calls(struct call_runner *runner)
{
    if (!runner->ended_idle || runner->is_cell_used || runner->has_failed ||
        runner->queue.count == 0 || runner->queue.calls[0].has_missed_a_cell)
        return false;
    runner->queue.calls[0].has_missed_a_cell = true;
    return true;
}

/* `result` is NULL if the supervisor died. */
static void on_cell_end(struct call_runner *runner, const json_t *result)
{
    gathered_call_close(&runner->call);
    settle_first_call(runner);
    bool was_up = runner->ready != NULL;
    bool is_told = runner->queue.is_first_sent && runner->queue.calls[0].id;
    AUTO_BUFFER struct buffer notice = {0};
    supervisor_reap(&runner->supervisor);
    runner->has_failed = !may_go_on(runner, result);
    json_decref(runner->ready);
    runner->ready = NULL;
    if (result_leaves_checkpoint(result))
        runner->settings.request.inputs = (struct inputs){0};

    report_cell_end(result, runner->settings.request.project != NULL, &notice);
    buffer_puts(&notice, runner->has_failed ? " The server stops here."
                                            : " The next call gets a new sandbox.");
    if (runner->queue.is_first_sent) {
        AUTO_BUFFER struct buffer text = {0};
        buffer_printf(&text,
                      text_starts_with(notice.data, REPORT_UNSAVED)
                          ? "%s This call did not finish."
                          : "This call did not finish. %s",
                      notice.data);
        report_output(result, &text);
        calls_finish(&runner->queue, 0, report_text(&text, true));
    }
    if (runner->is_cell_used && !is_told && runner->queue.count == 0)
        buffer_puts(&runner->loss, notice.data);
    if (!was_up || !keep_calls(runner))
        calls_fail_all(&runner->queue, notice.data);
    runner->is_cell_used = runner->ended_idle = false;
}

static void on_refusal(struct call_runner *runner, const json_t *refusal)
{
    const char *message = json_get_string(refusal, "message");
    supervisor_reap(&runner->supervisor);
    error_coded(runner->err, ERROR_FAILED, "%s", message);
    runner->last_cell_failed = true;
    calls_fail_all(&runner->queue, message);
}

/* Only a try shows whether the image has bash, and the policy's grants let it run. */
static bool must_retry_in_sh(struct call_runner *runner, const struct ipc_msg *answer)
{
    const struct tool_call *call = &runner->queue.calls[0];
    if (!runner->uses_bash || !tool_shell_is_missing(call->arguments, answer))
        return false;
    runner->uses_bash = false;
    json_array_append_new(
        runner->queue.notes,
        json_string("the sandbox has no bash that it can run, so shell lines run in sh"));
    return call->id;
}

static void write_edited_file(struct call_runner *runner, const struct buffer *content)
{
    struct tool_call *call = &runner->queue.calls[0];
    struct error err;
    AUTO_JSON *condition =
        json_pack("{s:I, s:o}", "old_size", (json_int_t)content->length, "old_checksum",
                  json_sprintf("%" PRIx64, checksum_add(0, content->data, content->length)));
    if (edit_make_write(call->arguments, content, &call->edited, &err) < 0 ||
        send_to_cell(runner, "write", &call->edited, condition, &err) < 0)
        calls_finish(&runner->queue, 0, report_error(err.message));
}

static void on_answer(struct call_runner *runner, const struct ipc_msg *answer)
{
    const struct tool_call *call = &runner->queue.calls[0];
    runner->is_cell_used |= !call->tool->only_reads;
    if (must_retry_in_sh(runner, answer))
        send_first_call(runner);
    else if (call->id && call->tool->edits && call->edited.length == 0)
        write_edited_file(runner, &answer->body);
    else
        calls_finish(&runner->queue, 0,
                     call->id ? call->tool->make_result(call->arguments, answer) : NULL);
}

void runner_hear_call(struct call_runner *runner)
{
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    if (runner->call.socket < 0 || gathered_call_advance(&runner->call, &ipc_msg) <= 0)
        return;
    if (ipc_msg.kind == IPC_MSG_ANSWER) {
        on_answer(runner, &ipc_msg);
        return;
    }
    AUTO_JSON *refusal = ipc_msg_json(&ipc_msg);
    calls_finish(&runner->queue, 0, report_error(json_get_string(refusal, "message")));
}

void runner_hear_cell(struct call_runner *runner)
{
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    /* An answer may have come just ahead of the cell's end. */
    runner_hear_call(runner);
    int received = ipc_msg_receive(runner->supervisor.socket, &ipc_msg);
    /* A reset means that it left a message of ours unread. Its own are still there. */
    if (received < 0 && (errno == EAGAIN || errno == ECONNRESET))
        return;
    if (received > 0 && ipc_msg.kind == IPC_MSG_CLOSE) {
        runner->ended_idle = true;
        return;
    }
    AUTO_JSON *body = received > 0 ? ipc_msg_json(&ipc_msg) : NULL;
    if (body && ipc_msg.kind == IPC_MSG_READY) {
        runner->ready = json_incref(body);
        json_array_extend(runner->queue.notes, json_object_get(body, "notes"));
    } else if (body && ipc_msg.kind == IPC_MSG_REFUSAL) {
        on_refusal(runner, body);
    } else {
        on_cell_end(runner, body);
    }
}

void runner_cancel(struct call_runner *runner, const json_t *id)
{
    if (calls_cancel(&runner->queue, id) && runner->call.socket >= 0)
        ipc_msg_send(runner->call.socket, IPC_MSG_INTERRUPT, NULL, 0, NULL);
}

void runner_close(struct call_runner *runner)
{
    runner->is_closing = true;
    if (runner->supervisor.socket >= 0 && !runner->has_failed)
        ipc_msg_send(runner->supervisor.socket, IPC_MSG_CLOSE, NULL, 0, NULL);
    for (size_t i = runner->queue.count; i-- > 0;)
        runner_cancel(runner, runner->queue.calls[i].id);
}

static int remove_private_workspace(struct mcp_settings *settings, struct error *err)
{
    struct error removal;
    temp_dir_close(&settings->private_pin);
    if (!settings->state_dir || private_workspaces_sweep(settings->state_dir, true, &removal) == 0)
        return 0;
    return error_coded(err, ERROR_CLEANUP_FAILED, "%.900s; 'sealcell recover' tries again",
                       removal.message);
}

int runner_finish(struct call_runner *runner)
{
    bool has_failed = runner->has_failed || runner->last_cell_failed;
    struct error secondary;
    gathered_call_close(&runner->call);
    if (runner->supervisor.socket >= 0)
        supervisor_reap(&runner->supervisor);
    while (runner->queue.count > 0)
        calls_finish(&runner->queue, 0, NULL);
    has_failed |=
        remove_private_workspace(&runner->settings, has_failed ? &secondary : runner->err) < 0;
    json_decref(runner->ready);
    json_decref(runner->queue.notes);
    buffer_free(&runner->loss);
    arena_free(&runner->arena);
    return has_failed ? -1 : 0;
}
