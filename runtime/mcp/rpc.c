#include "runtime/mcp/rpc.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "audit/format/record.h"
#include "base/fs/fd.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    READ_SIZE = 64 * 1024
};

/* Not in canonical form, which would round a large id. */
static void send_message(struct rpc *rpc, json_t *id, const char *key, json_t *value)
{
    AUTO_JSON *message = json_pack("{s:s, s:O?, s:o}", "jsonrpc", "2.0", "id", id, key, value);
    AUTO_FREE char *text = json_dumps(message, JSON_COMPACT);
    size_t length = text ? strlen(text) : 0;
    if (text)
        text[length++] = '\n';
    if (!text || fd_write_all(rpc->out, text, length) < 0)
        rpc->has_ended = true;
}

void rpc_answer(struct rpc *rpc, json_t *id, json_t *result)
{
    send_message(rpc, id, "result", result);
}

void rpc_fail(struct rpc *rpc, json_t *id, enum rpc_error code, const char *format, ...)
{
    AUTO_BUFFER struct buffer text = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&text, format, args);
    va_end(args);
    send_message(rpc, id, "error",
                 json_pack("{s:i, s:o}", "code", code, "message", json_message(text.data)));
}

static const char *find_fault(const json_t *object, const struct rpc_message *message)
{
    if (!json_is_object(object))
        return "a message is one object; batches are not supported";
    if (!text_equal(json_get_string(object, "jsonrpc"), "2.0"))
        return "'jsonrpc' must be \"2.0\"";
    if (json_object_get(object, "id") && !message->id)
        return "'id' must be a string or an integer";
    if (!message->method)
        return "'method' must be a string";
    return message->params && !json_is_object(message->params) ? "'params' must be an object"
                                                               : NULL;
}

static void take_line(struct rpc *rpc, rpc_handler *handle, void *context)
{
    const char *line = buffer_text(&rpc->line);
    size_t length = rpc->line.length;
    if (strspn(line, " \t\r") == length)
        return;
    if (json_count_values(line, length) > MAX_RPC_VALUES) {
        rpc_fail(rpc, NULL, RPC_INVALID_REQUEST, "a message holds at most %d values",
                 MAX_RPC_VALUES);
        return;
    }
    json_error_t syntax;
    AUTO_JSON *object = json_loadb(
        line, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &syntax);
    if (!object) {
        rpc_fail(rpc, NULL, RPC_PARSE_ERROR, "not JSON, at byte %d: %s", syntax.position,
                 syntax.text);
        return;
    }
    /* Responses are ignored: we send no requests, and answering one could loop for ever. */
    if (json_object_get(object, "result") || json_object_get(object, "error"))
        return;
    json_t *id = json_object_get(object, "id");
    const struct rpc_message message = {json_is_string(id) || json_is_integer(id) ? id : NULL,
                                        record_name(object, "method"),
                                        json_object_get(object, "params"), length};
    const char *fault = find_fault(object, &message);
    if (fault)
        rpc_fail(rpc, message.id, RPC_INVALID_REQUEST, "%s", fault);
    else
        handle(context, &message);
}

static void add_to_line(struct rpc *rpc, const char *bytes, size_t length)
{
    if (rpc->is_skipping)
        return;
    rpc->is_skipping = rpc->line.length + length > MAX_RPC_LINE_LENGTH;
    if (rpc->is_skipping)
        rpc_fail(rpc, NULL, RPC_INVALID_REQUEST, "a message is over the cap of %d MiB",
                 MAX_RPC_LINE_LENGTH >> 20);
    else
        buffer_append(&rpc->line, bytes, length);
}

void rpc_read(struct rpc *rpc, rpc_handler *handle, void *context)
{
    char bytes[READ_SIZE] __attribute__((uninitialized));
    ssize_t got = read(rpc->in, bytes, sizeof bytes);
    rpc->has_ended |= got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    for (size_t at = 0; got > 0 && at < (size_t)got;) {
        const char *newline = memchr(bytes + at, '\n', (size_t)got - at);
        size_t end = newline ? (size_t)(newline - bytes) : (size_t)got;
        add_to_line(rpc, bytes + at, end - at);
        at = end + 1;
        if (!newline)
            break;
        if (!rpc->is_skipping)
            take_line(rpc, handle, context);
        rpc->is_skipping = false;
        buffer_free(&rpc->line);
    }
}
