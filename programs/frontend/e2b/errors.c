/* Errors in E2B's two forms: {code: STATUS, message}, and Connect's {code: WORD, message}. */
#include <string.h>

#include "base/text.h"
#include "programs/frontend/e2b/connect_message.h"
#include "programs/frontend/e2b/e2b.h"

static const struct {
    const char *word;
    int status;
    enum error_code ours[10];
} codes[] = {
    [E2B_INVALID_ARGUMENT] = {"invalid_argument",
                              400,
                              {ERROR_INVALID_REQUEST, ERROR_INVALID_USAGE, ERROR_MALFORMED_HTTP,
                               ERROR_FILE_ERROR, ERROR_CANNOT_ENFORCE}},
    [E2B_UNAUTHENTICATED] = {"unauthenticated", 401, {ERROR_UNAUTHORIZED}},
    [E2B_PERMISSION_DENIED] = {"permission_denied",
                               403,
                               {ERROR_WIDENS_POLICY, ERROR_COMMAND_DENIED, ERROR_WORKSPACE_QUOTA,
                                ERROR_CELL_QUOTA, ERROR_TIME_USED_UP}},
    [E2B_NOT_FOUND] = {"not_found", 404, {ERROR_NOT_FOUND, ERROR_UNKNOWN_POLICY, ERROR_NOT_KEPT}},
    [E2B_ALREADY_EXISTS] = {"already_exists", 409, {ERROR_DUPLICATE_TASK}},
    [E2B_FAILED_PRECONDITION] = {"failed_precondition",
                                 400,
                                 {ERROR_NOT_RUNNING, ERROR_INPUT_CLOSED}},
    [E2B_RESOURCE_EXHAUSTED] = {"resource_exhausted", 429, {ERROR_FULL, ERROR_RATE_LIMITED}},
    [E2B_OUT_OF_SPACE] = {"resource_exhausted", 507},
    [E2B_DEADLINE_EXCEEDED] = {"deadline_exceeded", 504},
    [E2B_UNIMPLEMENTED] = {"unimplemented", 501, {ERROR_UNSUPPORTED}},
    [E2B_UNAVAILABLE] = {"unavailable",
                         503,
                         {ERROR_DRAINING, ERROR_BACKEND_UNAVAILABLE, ERROR_AUDIT_UNAVAILABLE,
                          ERROR_STATE_UNAVAILABLE, ERROR_CELL_RUNNING}},
    [E2B_SANDBOX_GONE] = {"unavailable", 502, {ERROR_CELL_ENDED, ERROR_CELL_PAUSED}},
    [E2B_INTERNAL] = {"internal", 500},
};

static enum e2b_code code_of(enum error_code ours)
{
    for (enum e2b_code code = 0; code < COUNT_OF(codes); code++)
        for (size_t i = 0; i < COUNT_OF(codes[code].ours); i++)
            if (ours && codes[code].ours[i] == ours)
                return code;
    bool is_over_a_cap = ours == ERROR_TOO_LARGE || ours == ERROR_HEAD_TOO_LARGE;
    return is_over_a_cap ? E2B_INVALID_ARGUMENT : E2B_INTERNAL;
}

/* The SDKs know a dead sandbox by the words "was not found". */
static json_t *message_of(const struct http_conn *http_conn, const json_t *error)
{
    const char *message = json_get_string(error, "message");
    if (code_of(json_get_error_code(error)) == E2B_SANDBOX_GONE && http_conn->now.name)
        return json_sprintf("the sandbox %s was not found: it has ended, or is paused",
                            http_conn->now.name);
    return json_message(message ? message : "");
}

/* An RPC's path is /package.Service/Method. */
static bool is_rpc(const struct http_conn *http_conn)
{
    const char *target = http_conn->now.target;
    return http_conn->now.api == &e2b_api && *target == '/' &&
           target[1 + strcspn(target + 1, "./?")] == '.';
}

static void reply_with_end_of_stream(struct http_conn *http_conn, json_t *owned_error)
{
    AUTO_BUFFER struct buffer frame = {0};
    connect_append_outcome(&frame, owned_error);
    reply_bytes(http_conn, 200, E2B_STREAM_TYPE, &frame);
}

static void send_error(struct http_conn *http_conn, enum e2b_code code, int status,
                       json_t *owned_message)
{
    bool in_rpc = is_rpc(http_conn);
    const char *type = in_rpc ? http_conn_field(http_conn, "content-type") : NULL;
    json_t *error = json_pack("{s:o, s:o}", "code",
                              in_rpc ? json_string(codes[code].word) : json_integer(status),
                              "message", owned_message);
    if (type && text_starts_with(type, E2B_STREAM_TYPE))
        reply_with_end_of_stream(http_conn, error);
    else
        reply_json(http_conn, status, error);
}

void e2b_reply_error(struct http_conn *http_conn, enum e2b_code code, const char *format, ...)
{
    AUTO_BUFFER struct buffer message = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&message, format, args);
    va_end(args);
    send_error(http_conn, code, codes[code].status, json_message(buffer_text(&message)));
}

json_t *e2b_rpc_error(const struct http_conn *http_conn, const json_t *error)
{
    return json_pack("{s:s, s:o}", "code", codes[code_of(json_get_error_code(error))].word,
                     "message", message_of(http_conn, error));
}

void e2b_reply_with_error(struct http_conn *http_conn, int status, const json_t *error)
{
    enum error_code ours = json_get_error_code(error);
    enum e2b_code code = code_of(ours);
    /* The control plane has no sandbox to reach, only one to look up. */
    if (code == E2B_SANDBOX_GONE && !http_conn->now.is_for_one_sandbox)
        code = E2B_NOT_FOUND;
    bool keeps_status = code == E2B_INTERNAL || ours == ERROR_TOO_LARGE;
    send_error(http_conn, code, keeps_status ? status : codes[code].status,
               message_of(http_conn, error));
}
