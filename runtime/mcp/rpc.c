#include "runtime/mcp/rpc.h"

#include <ctype.h>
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

/* Not in canonical form, which would round a large id. Takes the reference. */
static void send_message(struct rpc *rpc, json_t *given)
{
    AUTO_JSON *message = given;
    AUTO_FREE char *text = json_dumps(message, JSON_COMPACT);
    size_t length = text ? strlen(text) : 0;
    if (text)
        text[length++] = '\n';
    if (!text || fd_write_all(rpc->out, text, length) < 0)
        rpc->has_ended = true;
}

void rpc_answer(struct rpc *rpc, json_t *id, json_t *result)
{
    send_message(rpc, json_pack("{s:s, s:O, s:o}", "jsonrpc", "2.0", "id", id, "result", result));
}

void rpc_notify(struct rpc *rpc, const char *method, json_t *params)
{
    send_message(
        rpc, json_pack("{s:s, s:s, s:o}", "jsonrpc", "2.0", "method", method, "params", params));
}

void rpc_send_error(struct rpc *rpc, json_t *id, json_t *error)
{
    send_message(rpc, json_pack("{s:s, s:O*, s:o}", "jsonrpc", "2.0", "id", id, "error", error));
}

void rpc_fail(struct rpc *rpc, json_t *id, enum rpc_error code, const char *format, ...)
{
    AUTO_BUFFER struct buffer text = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&text, format, args);
    va_end(args);
    rpc_send_error(rpc, id,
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

static json_t *id_of(const json_t *object)
{
    json_t *id = json_object_get(object, "id");
    return json_is_string(id) || json_is_integer(id) ? id : NULL;
}

static void add_to_outline(struct rpc_outline *outline, const char *bytes, size_t length)
{
    for (const char *at = bytes; at < bytes + length; at++) {
        bool is_syntax = !outline->is_in_string;
        outline->depth -= is_syntax && (*at == '}' || *at == ']') && outline->depth > 0;
        if (outline->depth <= 1 && !(is_syntax && *at == ' ') &&
            outline->length < sizeof outline->text)
            outline->text[outline->length++] = *at;
        outline->depth += is_syntax && (*at == '{' || *at == '[');
        outline->is_in_string ^= *at == '"' && !outline->is_escaped;
        outline->is_escaped = !is_syntax && *at == '\\' && !outline->is_escaped;
    }
}

/* Without the id, the client could not tell which request failed, and would wait for it. */
static void refuse_line(struct rpc *rpc, enum rpc_error code, const char *why)
{
    struct rpc_outline *outline = &rpc->outline;
    add_to_outline(outline, buffer_text(&rpc->line), rpc->line.length);
    AUTO_JSON *top = json_loadb(outline->text, outline->length, JSON_REJECT_DUPLICATES, NULL);
    rpc_fail(rpc, json_object_get(top, "method") ? id_of(top) : NULL, code, "%s", why);
}

/* Whether the text starts with the escape of a surrogate whose second digit is one of `digits`. */
static bool is_surrogate(const char *text, const char *digits)
{
    return text[0] == '\\' && text[1] == 'u' && (text[2] == 'd' || text[2] == 'D') &&
           strspn(text + 3, digits) > 0 && isxdigit((unsigned char)text[4]) &&
           isxdigit((unsigned char)text[5]);
}

/* JavaScript makes half a pair when it cuts a string short. UTF-8 has no form for that. */
static bool replace_lone_surrogates(char *line)
{
    static const char high[] = "89abAB", low[] = "cdefCDEF", replacement[] = "\\ufffd";
    const size_t escape_length = sizeof replacement - 1;
    bool has_replaced = false;
    for (char *at = line; (at = strchr(at, '\\')) && at[1]; at += 2) {
        if (is_surrogate(at, high) && is_surrogate(at + escape_length, low)) {
            at += escape_length;
        } else if (is_surrogate(at, high) || is_surrogate(at, low)) {
            memcpy(at, replacement, escape_length);
            has_replaced = true;
        }
    }
    return has_replaced;
}

static json_t *parse_line(struct rpc *rpc)
{
    struct error err;
    json_error_t syntax;
    if (rpc->is_skipping) {
        error_set(&err, "a message is over the cap of %d MiB", MAX_RPC_LINE_LENGTH >> 20);
        refuse_line(rpc, RPC_INVALID_REQUEST, err.message);
        return NULL;
    }
    if (json_count_values(rpc->line.data, rpc->line.length) > MAX_RPC_VALUES) {
        error_set(&err, "a message holds at most %d values", MAX_RPC_VALUES);
        refuse_line(rpc, RPC_INVALID_REQUEST, err.message);
        return NULL;
    }
    json_t *object = json_loadb(rpc->line.data, rpc->line.length,
                                JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &syntax);
    if (!object) {
        error_set(&err, "not JSON, at byte %d: %s", syntax.position, syntax.text);
        refuse_line(rpc, RPC_PARSE_ERROR, err.message);
    }
    return object;
}

static void take_line(struct rpc *rpc, rpc_handler *handle, void *context)
{
    if (!rpc->is_skipping && strspn(buffer_text(&rpc->line), " \t\r") == rpc->line.length)
        return;
    bool was_repaired = !rpc->is_skipping && replace_lone_surrogates(rpc->line.data);
    AUTO_JSON *object = parse_line(rpc);
    /* Responses are ignored: we send no requests, and answering one could loop for ever. */
    if (!object || json_object_get(object, "result") || json_object_get(object, "error"))
        return;
    const struct rpc_message message = {id_of(object), record_name(object, "method"),
                                        json_object_get(object, "params"), rpc->line.length,
                                        was_repaired};
    const char *fault = find_fault(object, &message);
    if (fault)
        rpc_fail(rpc, message.id, RPC_INVALID_REQUEST, "%s", fault);
    else
        handle(context, &message);
}

static void add_to_line(struct rpc *rpc, const char *bytes, size_t length)
{
    buffer_append(&rpc->line, bytes, length);
    rpc->is_skipping |= rpc->line.length > MAX_RPC_LINE_LENGTH;
    if (rpc->is_skipping) {
        add_to_outline(&rpc->outline, buffer_text(&rpc->line), rpc->line.length);
        buffer_free(&rpc->line);
    }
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
        take_line(rpc, handle, context);
        rpc->outline = (struct rpc_outline){0};
        rpc->is_skipping = false;
        buffer_free(&rpc->line);
    }
}
