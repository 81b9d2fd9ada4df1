/* The tools: how a call becomes a message for the cell, and its answer a result for a model. */
#pragma once

#include "runtime/ipc/ipc_msg.h"

struct cell_traits {
    int64_t wall_ms; /* 0 for no limit */
    bool uses_bash;
};

struct tool {
    const char *name;
    const char *description;
    const char *schema; /* of its arguments, as JSON */
    bool only_reads;
    const char *call; /* to the cell. But for "exec", its body starts with a path and a NUL. */
    int (*make_ipc_msg)(json_t *arguments, const struct cell_traits *cell, struct buffer *body,
                        struct error *err);
    json_t *(*make_result)(const json_t *arguments, const struct ipc_msg *answer);
    bool edits; /* the first answer is a file, which is edited and written; see edit.h */
};

const struct tool *tool_find(const char *name); /* or NULL */
json_t *tools_describe(void);                   /* the result of tools/list */
/* Checks the arguments' names, and then makes the message's body. */
int tool_make_ipc_msg(const struct tool *tool, json_t *arguments, const struct cell_traits *cell,
                      struct buffer *body, struct error *err);
/* Whether the call was a shell line, and its shell could not be started. */
bool tool_shell_is_missing(const json_t *arguments, const struct ipc_msg *answer);
