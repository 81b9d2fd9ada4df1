/* The tools: how a call becomes a message for the cell, and its answer a result for a model. */
#pragma once

#include "runtime/ipc/ipc_msg.h"

struct tool {
    const char *name;
    const char *description;
    const char *schema; /* of its arguments, as JSON */
    bool only_reads;
    enum ipc_msg_kind kind;
    /* `ready` is what the cell said of itself. */
    int (*make_ipc_msg)(json_t *arguments, const json_t *ready, struct buffer *body,
                        struct error *err);
    json_t *(*make_result)(const json_t *arguments, const struct ipc_msg *answer);
};

const struct tool *tool_find(const char *name); /* or NULL */
json_t *tools_describe(void);                   /* the result of tools/list */
/* Checks the arguments' names, and then makes the message's body. */
int tool_make_ipc_msg(const struct tool *tool, json_t *arguments, const json_t *ready,
                      struct buffer *body, struct error *err);
