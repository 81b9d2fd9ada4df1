/* JSON-RPC 2.0, one message to a line. */
#pragma once

#include "base/json.h"

enum {
    MAX_RPC_LINE_LENGTH = 32 * 1024 * 1024,
    MAX_RPC_VALUES = 100000
};

enum rpc_error {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_UNKNOWN_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_UNSUPPORTED_VERSION = -32022
};

/* A line's top level, with each nested value emptied. It gives the id of a line that is refused. */
struct rpc_outline {
    char text[1024];
    size_t length, depth;
    bool is_in_string, is_escaped;
};

struct rpc {
    int in, out;
    bool has_ended;   /* the input has, or nobody reads the output */
    bool is_skipping; /* the rest of a line that is too long */
    struct buffer line;
    struct rpc_outline outline;
};

struct rpc_message {
    json_t *id; /* NULL for a notification */
    const char *method;
    json_t *params;    /* an object, or NULL */
    size_t size;       /* of its line */
    bool was_repaired; /* half a surrogate pair became U+FFFD */
};

typedef void rpc_handler(void *context, const struct rpc_message *message);

/* Reads once, and passes on each request or notification. It answers what is malformed itself. */
void rpc_read(struct rpc *rpc, rpc_handler *handle, void *context);
/* These three take the reference to their last argument. */
void rpc_answer(struct rpc *rpc, json_t *id, json_t *result);
void rpc_notify(struct rpc *rpc, const char *method, json_t *params);
void rpc_send_error(struct rpc *rpc, json_t *id, json_t *error);
/* MCP forbids a null id, so the answer has none if `id` is NULL. */
PRINTF(4) void rpc_fail(struct rpc *rpc, json_t *id, enum rpc_error code, const char *format, ...);
