#include "runtime/mcp/server.h"

#include <errno.h>
#include <string.h>
#include <sys/signalfd.h>

#include "audit/format/record.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "runtime/mcp/report.h"
#include "runtime/mcp/rpc.h"
#include "runtime/mcp/supervisor.h"
#include "runtime/mcp/tools.h"
#include "runtime/state/state_dir.h"
#include "runtime/workspace/private.h"

enum {
    MAX_WAITING_CALLS = 64,
    MAX_WAITING_BYTES = 2 * MAX_RPC_LINE_LENGTH
};

/* Newest first. 2025-03-26 is left out: it alone requires batches. */
static const char *const versions[] = {"2025-11-25", "2025-06-18", "2024-11-05"};

struct tool_call {
    json_t *id; /* NULL once it has been cancelled */
    const struct tool *tool;
    json_t *arguments;
    size_t size;
    bool has_missed_a_cell;
};

struct mcp_server {
    struct mcp_settings settings;
    struct rpc rpc;
    bool is_initialized;

    struct tool_call calls[MAX_WAITING_CALLS];
    size_t call_count, call_bytes;
    bool is_first_sent; /* the cell is working on calls[0] */

    struct supervisor supervisor;
    json_t *ready; /* NULL unless the cell is up */
    bool has_had_cell, is_cell_used, is_closing;
    bool ended_idle; /* its supervisor said CLOSE: it never took calls[0], even if that was sent */
    json_t *notes;   /* on where the cell's files came from; the next result carries them */
    struct buffer loss; /* what the next call must be told instead of being run */

    int signals; /* readable once the server has been told to stop */
    struct error *err;
    bool has_failed;
};

/* Takes the reference to `result`, which may be NULL for a cancelled call. */
static void finish_call(struct mcp_server *server, size_t index, json_t *result)
{
    struct tool_call *call = &server->calls[index];
    if (call->id && result) {
        report_add_notes(result, server->notes);
        json_array_clear(server->notes);
        rpc_answer(&server->rpc, call->id, result);
    } else {
        json_decref(result);
    }
    json_decref(call->id);
    json_decref(call->arguments);
    server->call_bytes -= call->size;
    server->is_first_sent &= index > 0;
    memmove(call, call + 1, (--server->call_count - index) * sizeof *call);
}

static void fail_all_calls(struct mcp_server *server, const char *why)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text,
                  text_starts_with(why, REPORT_UNSAVED) ? "%s This call was not run."
                                                        : "This call was not run. %s",
                  why);
    while (server->call_count > 0)
        finish_call(server, 0, report_text(&text, true));
}

static void open_cell(struct mcp_server *server)
{
    struct error err;
    if (supervisor_start(&server->supervisor, &server->settings,
                         (int[]){server->rpc.in, server->rpc.out}, &err) == 0)
        return;
    *server->err = err;
    server->has_failed = true;
    fail_all_calls(server, err.message);
}

/* If the cell has just ended, the send fails and its result follows. */
static void send_first_call(struct mcp_server *server)
{
    const struct tool_call *call = &server->calls[0];
    AUTO_BUFFER struct buffer body = {0};
    struct error err;
    if (tool_make_ipc_msg(call->tool, call->arguments, server->ready, &body, &err) < 0) {
        finish_call(server, 0, report_error(err.message));
    } else if (ipc_msg_send(server->supervisor.socket, call->tool->kind, body.data, body.length,
                            NULL) < 0 &&
               errno != EPIPE && errno != ECONNRESET) {
        error_errno(&err, "cannot reach the sandbox");
        finish_call(server, 0, report_error(err.message));
    } else {
        server->is_first_sent = true;
    }
}

/* A call that was meant for the old cell could do the wrong thing in a new one. */
static void advance(struct mcp_server *server)
{
    if (server->call_count > 0 && server->loss.length > 0) {
        fail_all_calls(server, server->loss.data);
        buffer_free(&server->loss);
    }
    if (server->call_count > 0 && server->supervisor.socket < 0)
        open_cell(server);
    while (server->call_count > 0 && server->ready && !server->is_first_sent)
        send_first_call(server);
}

/* Returns false, with the server's error, if no cell may follow this one. */
static bool may_go_on(struct mcp_server *server, const json_t *result, bool was_up)
{
    const json_t *error = json_object_get(result, "error");
    const char *message = json_get_string(error, "message");
    const char *reason = json_get_string(result, "reason");
    bool is_clean = json_get_error_code(error) != ERROR_CLEANUP_FAILED;
    if (!result)
        error_coded(server->err, ERROR_CRASHED,
                    "the cell's supervisor died; 'sealcell recover' cleans up after it");
    else if (!is_clean || (message && (server->is_closing || !server->has_had_cell)))
        error_coded(server->err, is_clean ? ERROR_FAILED : ERROR_CLEANUP_FAILED, "%s", message);
    else if (text_equal(reason, "cancelled"))
        error_coded(server->err, ERROR_CANCELLED, "the cell was cancelled");
    else if (!was_up && !server->has_had_cell)
        error_coded(server->err, ERROR_FAILED, "the cell ended before it was ready: %s", reason);
    else
        return true;
    return false;
}

/* A call can come while an idle cell is being torn down. */
static void settle_first_call(struct mcp_server *server)
{
    if (server->is_first_sent && !server->ended_idle) {
        server->is_cell_used |= !server->calls[0].tool->only_reads;
    } else if (server->is_first_sent) {
        server->is_first_sent = false;
        if (!server->calls[0].id)
            finish_call(server, 0, NULL);
    }
}

/* If nothing was lost, they can have the next cell. Only once, since that may end as soon. */
static bool keep_calls(struct mcp_server *server)
{
    if (!server->ended_idle || server->is_cell_used || server->has_failed ||
        server->call_count == 0 || server->calls[0].has_missed_a_cell)
        return false;
    server->calls[0].has_missed_a_cell = true;
    return true;
}

/* `result` is NULL if the supervisor died. */
static void on_cell_end(struct mcp_server *server, const json_t *result)
{
    settle_first_call(server);
    bool was_up = server->ready != NULL;
    bool is_told = server->is_first_sent && server->calls[0].id;
    AUTO_BUFFER struct buffer notice = {0};
    supervisor_reap(&server->supervisor);
    json_decref(server->ready);
    server->ready = NULL;
    server->has_failed = !may_go_on(server, result, was_up);
    if (result_leaves_checkpoint(result))
        server->settings.request.inputs = (struct inputs){0};

    report_cell_end(result, &notice);
    buffer_puts(&notice, server->has_failed ? " The server stops here."
                                            : " The next call gets a new sandbox.");
    if (server->is_first_sent) {
        AUTO_BUFFER struct buffer text = {0};
        buffer_printf(&text,
                      text_starts_with(notice.data, REPORT_UNSAVED)
                          ? "%s This call did not finish."
                          : "This call did not finish. %s",
                      notice.data);
        report_output(result, &text);
        finish_call(server, 0, report_text(&text, true));
    }
    if (server->is_cell_used && !is_told && server->call_count == 0)
        buffer_puts(&server->loss, notice.data);
    if (!was_up || !keep_calls(server))
        fail_all_calls(server, notice.data);
    server->is_cell_used = server->ended_idle = false;
}

static void on_refusal(struct mcp_server *server, const json_t *refusal)
{
    const char *message = json_get_string(refusal, "message");
    if (server->is_first_sent) {
        finish_call(server, 0, report_error(message));
        return;
    }
    supervisor_reap(&server->supervisor);
    error_coded(server->err, ERROR_FAILED, "%s", message);
    server->has_failed = !server->has_had_cell;
    fail_all_calls(server, message);
}

static void hear_cell(struct mcp_server *server)
{
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    int received = ipc_msg_receive(server->supervisor.socket, &ipc_msg);
    /* A reset means that it left a message of ours unread. Its own are still there. */
    if (received < 0 && (errno == EAGAIN || errno == ECONNRESET))
        return;
    if (received > 0 && ipc_msg.kind == IPC_MSG_ANSWER) {
        const struct tool_call *call = &server->calls[0];
        if (server->is_first_sent) {
            server->is_cell_used |= !call->tool->only_reads;
            finish_call(server, 0, call->tool->make_result(call->arguments, &ipc_msg));
        }
        return;
    }
    if (received > 0 && ipc_msg.kind == IPC_MSG_CLOSE) {
        server->ended_idle = true;
        return;
    }
    AUTO_JSON *body = received > 0 ? ipc_msg_json(&ipc_msg) : NULL;
    if (body && ipc_msg.kind == IPC_MSG_READY) {
        server->ready = json_incref(body);
        server->has_had_cell = true;
        json_array_extend(server->notes, json_object_get(body, "notes"));
    } else if (body && ipc_msg.kind == IPC_MSG_REFUSAL) {
        on_refusal(server, body);
    } else {
        on_cell_end(server, body);
    }
}

/* The newest that is not newer than the client's, since a client knows the older ones. */
static const char *choose_version(const char *asked)
{
    for (size_t i = 0; i < COUNT_OF(versions); i++)
        if (strcmp(versions[i], asked) <= 0)
            return versions[i];
    return versions[0];
}

static void initialize(struct mcp_server *server, const struct rpc_message *message)
{
    const char *asked = json_get_string(message->params, "protocolVersion");
    if (!asked) {
        rpc_fail(&server->rpc, message->id, RPC_INVALID_PARAMS, "protocolVersion must be a string");
        return;
    }
    const struct mcp_settings *settings = &server->settings;
    bool has_network = settings->policy->network.count > 0 && !settings->request.forgoes_network;
    json_t *instructions = json_sprintf(
        "These tools work in a Linux sandbox, whose files are apart from the user's. Commands "
        "start in its workspace. %s The operator has fixed its policy, and no call can change "
        "that: if something that you need is denied, tell the user what the result says.",
        has_network ? "It can reach only the hosts that the policy names." : "It has no network.");
    server->is_initialized = true;
    rpc_answer(&server->rpc, message->id,
               json_pack("{s:s, s:{s:{}}, s:{s:s, s:s}, s:o}", "protocolVersion",
                         choose_version(asked), "capabilities", "tools", "serverInfo", "name",
                         "sealcell", "version", SEALCELL_VERSION, "instructions", instructions));
}

static void ping(struct mcp_server *server, const struct rpc_message *message)
{
    rpc_answer(&server->rpc, message->id, json_object());
}

static void list_tools(struct mcp_server *server, const struct rpc_message *message)
{
    rpc_answer(&server->rpc, message->id, tools_describe());
}

static void call_tool(struct mcp_server *server, const struct rpc_message *message)
{
    const char *name = record_name(message->params, "name");
    const struct tool *tool = tool_find(name);
    json_t *arguments = json_object_get(message->params, "arguments");
    if (!tool) {
        rpc_fail(&server->rpc, message->id, RPC_INVALID_PARAMS, "unknown tool '%.100s'",
                 name ? name : "");
    } else if (arguments && !json_is_object(arguments) && !json_is_null(arguments)) {
        rpc_fail(&server->rpc, message->id, RPC_INVALID_PARAMS, "arguments must be an object");
    } else if (server->call_count == MAX_WAITING_CALLS ||
               server->call_bytes + message->size > MAX_WAITING_BYTES) {
        rpc_answer(&server->rpc, message->id,
                   report_error("This call was not run: too many are waiting for their turn."));
    } else {
        server->calls[server->call_count++] = (struct tool_call){
            json_incref(message->id), tool,
            json_is_object(arguments) ? json_incref(arguments) : json_object(), message->size};
        server->call_bytes += message->size;
        advance(server);
    }
}

static void cancel_call(struct mcp_server *server, const json_t *id)
{
    for (size_t i = 0; i < server->call_count; i++) {
        struct tool_call *call = &server->calls[i];
        if (!json_equal(call->id, id))
            continue;
        json_decref(call->id);
        call->id = NULL;
        if (i == 0 && server->is_first_sent)
            ipc_msg_send(server->supervisor.socket, IPC_MSG_INTERRUPT, NULL, 0, NULL);
        else
            finish_call(server, i, NULL);
        return;
    }
}

static const struct method {
    const char *name;
    void (*serve)(struct mcp_server *server, const struct rpc_message *message);
    bool needs_session;
} methods[] = {
    {"initialize", initialize},
    {"ping", ping},
    {"tools/list", list_tools, true},
    {"tools/call", call_tool, true},
};

static void on_message(void *context, const struct rpc_message *message)
{
    struct mcp_server *server = context;
    const struct method *method = NULL;
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        method = text_equal(methods[i].name, message->method) ? &methods[i] : method;
    if (!message->id) {
        if (text_equal(message->method, "notifications/cancelled"))
            cancel_call(server, json_object_get(message->params, "requestId"));
    } else if (!method) {
        rpc_fail(&server->rpc, message->id, RPC_UNKNOWN_METHOD, "unknown method '%.100s'",
                 message->method);
    } else if (method->needs_session && !server->is_initialized) {
        rpc_fail(&server->rpc, message->id, RPC_INVALID_REQUEST, "send 'initialize' first");
    } else {
        method->serve(server, message);
    }
}

/* The client is not heard until the first cell is up, so that a bad setting stops it at once. */
static void serve_once(struct mcp_server *server)
{
    bool listens = server->has_had_cell && !server->is_closing;
    struct pollfd entries[] = {{server->supervisor.socket, POLLIN},
                               {listens ? server->rpc.in : -1, POLLIN},
                               {server->signals, POLLIN}};
    if (poll(entries, COUNT_OF(entries), -1) < 0 && errno != EINTR) {
        error_errno(server->err, "cannot wait for the client");
        server->has_failed = true;
    }
    if (entries[2].revents) {
        error_coded(server->err, ERROR_CANCELLED, "the server was told to stop");
        server->has_failed = true;
        return;
    }
    if (entries[0].revents)
        hear_cell(server);
    if (entries[1].revents && !server->has_failed)
        rpc_read(&server->rpc, on_message, server);
}

static void close_cell(struct mcp_server *server)
{
    server->is_closing = true;
    if (server->supervisor.socket >= 0 && !server->has_failed)
        ipc_msg_send(server->supervisor.socket, IPC_MSG_CLOSE, NULL, 0, NULL);
    for (size_t i = server->call_count; i-- > 0;)
        cancel_call(server, server->calls[i].id);
    while (server->supervisor.socket >= 0 && !server->has_failed)
        serve_once(server);
}

static int serve(struct mcp_server *server)
{
    open_cell(server);
    while (!server->rpc.has_ended && !server->has_failed) {
        advance(server);
        if (!server->rpc.has_ended && !server->has_failed)
            serve_once(server);
    }
    close_cell(server);
    if (server->supervisor.socket >= 0)
        supervisor_reap(&server->supervisor);
    while (server->call_count > 0)
        finish_call(server, 0, NULL);
    return server->has_failed ? -1 : 0;
}

static int serve_in_private_workspace(struct mcp_server *server)
{
    AUTO_ARENA struct arena arena = {0};
    struct mcp_settings *settings = &server->settings;
    struct error removal;
    if (state_dir_prepare(&arena, &settings->state_dir, server->err) < 0)
        return -1;
    settings->request.keep_ms = KEEP_FOREVER;
    settings->request.workspace =
        private_workspace_create(&arena, settings->state_dir, &settings->private_pin, server->err);
    int result = settings->request.workspace ? serve(server) : -1;
    temp_dir_close(&settings->private_pin);
    if (private_workspaces_sweep(settings->state_dir, true, &removal) == 0 || result < 0)
        return result;
    return error_coded(server->err, ERROR_CLEANUP_FAILED, "%.900s; 'sealcell recover' tries again",
                       removal.message);
}

/* They stay pending, and take effect once `usual` is restored. One that is ignored stays so. */
static int defer_stop_signals(sigset_t *usual)
{
    static const int numbers[] = {SIGTERM, SIGHUP, SIGINT};
    sigset_t deferred;
    sigemptyset(&deferred);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&deferred, numbers[i]);
    }
    sigprocmask(SIG_BLOCK, &deferred, usual);
    return signalfd(-1, &deferred, SFD_CLOEXEC);
}

int mcp_serve(int in, int out, const struct mcp_settings *settings, struct error *err)
{
    struct mcp_server server = {
        *settings, {in, out}, .supervisor.socket = -1, .notes = json_array(), .err = err};
    server.settings.private_pin = TEMP_DIR_NONE;
    server.signals = defer_stop_signals(&server.settings.signal_mask);
    int result = server.signals < 0            ? error_errno(err, "cannot watch for signals")
                 : settings->request.workspace ? serve(&server)
                                               : serve_in_private_workspace(&server);
    json_decref(server.ready);
    json_decref(server.notes);
    buffer_free(&server.loss);
    buffer_free(&server.rpc.line);
    fd_close(&server.signals);
    sigprocmask(SIG_SETMASK, &server.settings.signal_mask, NULL);
    return result;
}
