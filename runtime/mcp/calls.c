#include "runtime/mcp/calls.h"

#include <string.h>

#include "audit/format/record.h"
#include "base/clock.h"
#include "base/text.h"
#include "runtime/mcp/report.h"
#include "runtime/mcp/revision.h"

enum {
    MAX_WAITING_BYTES = 2 * MAX_RPC_LINE_LENGTH,
    PROGRESS_INTERVAL_MS = 2000
};

static void enqueue(struct call_queue *queue, const struct rpc_message *message,
                    const struct tool *tool, bool is_stateless)
{
    json_t *arguments = json_object_get(message->params, "arguments");
    json_t *token = json_object_get(json_object_get(message->params, "_meta"), "progressToken");
    uint64_t now = clock_now_ms();
    queue->calls[queue->count++] = (struct tool_call){
        .id = json_incref(message->id),
        .tool = tool,
        .arguments = json_is_object(arguments) ? json_incref(arguments) : json_object(),
        .is_stateless = is_stateless,
        .was_repaired = message->was_repaired,
        .size = message->size,
        .progress_token =
            json_is_string(token) || json_is_integer(token) ? json_incref(token) : NULL,
        .came_at = now,
        .progress_at = now + PROGRESS_INTERVAL_MS};
    queue->bytes += message->size;
}

void calls_add(struct call_queue *queue, const struct rpc_message *message, bool is_stateless)
{
    const char *name = record_name(message->params, "name");
    const struct tool *tool = tool_find(name);
    const json_t *arguments = json_object_get(message->params, "arguments");
    if (!tool)
        rpc_fail(queue->rpc, message->id, RPC_INVALID_PARAMS, "unknown tool '%.100s'",
                 name ? name : "");
    else if (arguments && !json_is_object(arguments) && !json_is_null(arguments))
        rpc_fail(queue->rpc, message->id, RPC_INVALID_PARAMS, "arguments must be an object");
    else if (queue->count == MAX_WAITING_CALLS || queue->bytes + message->size > MAX_WAITING_BYTES)
        revision_answer(
            queue->rpc, message->id, is_stateless,
            report_error("This call was not run: too many are waiting for their turn."));
    else
        enqueue(queue, message, tool, is_stateless);
}

void calls_finish(struct call_queue *queue, size_t index, json_t *result)
{
    struct tool_call *call = &queue->calls[index];
    if (call->id && result) {
        if (call->was_repaired)
            json_array_append_new(
                queue->notes,
                json_string("the call held half a surrogate pair, which was read as U+FFFD"));
        report_add_notes(result, queue->notes);
        json_array_clear(queue->notes);
        revision_answer(queue->rpc, call->id, call->is_stateless, result);
    } else {
        json_decref(result);
    }
    json_decref(call->id);
    json_decref(call->arguments);
    json_decref(call->progress_token);
    buffer_free(&call->edited);
    queue->bytes -= call->size;
    queue->is_first_sent &= index > 0;
    memmove(call, call + 1, (--queue->count - index) * sizeof *call);
}

void calls_fail_all(struct call_queue *queue, const char *why)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text,
                  text_starts_with(why, REPORT_UNSAVED) ? "%s This call was not run."
                                                        : "This call was not run. %s",
                  why);
    while (queue->count > 0)
        calls_finish(queue, 0, report_text(&text, true));
}

bool calls_cancel(struct call_queue *queue, const json_t *id)
{
    for (size_t i = 0; i < queue->count; i++) {
        struct tool_call *call = &queue->calls[i];
        if (!json_equal(call->id, id))
            continue;
        json_decref(call->id);
        call->id = NULL;
        if (i == 0 && queue->is_first_sent)
            return true;
        calls_finish(queue, i, NULL);
        break;
    }
    return false;
}

/* The progress is the seconds since the call came, since nothing tells how much is left. */
int calls_send_progress(struct call_queue *queue)
{
    uint64_t now = clock_now_ms();
    int wait_ms = -1;
    for (size_t i = 0; i < queue->count; i++) {
        struct tool_call *call = &queue->calls[i];
        if (!call->id || !call->progress_token)
            continue;
        if (now >= call->progress_at) {
            const char *state = i > 0                  ? "waiting for an earlier call"
                                : queue->is_first_sent ? "running"
                                                       : "starting the sandbox";
            rpc_notify(queue->rpc, "notifications/progress",
                       json_pack("{s:O, s:I, s:s}", "progressToken", call->progress_token,
                                 "progress", (json_int_t)((now - call->came_at) / 1000), "message",
                                 state));
            call->progress_at = now + PROGRESS_INTERVAL_MS;
        }
        int left_ms = (int)(call->progress_at - now);
        wait_ms = wait_ms < 0 || left_ms < wait_ms ? left_ms : wait_ms;
    }
    return wait_ms;
}
