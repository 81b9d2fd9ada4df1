/* The tool calls that have no answer yet, in order, and their progress notifications. */
#pragma once

#include "runtime/mcp/rpc.h"
#include "runtime/mcp/tools.h"

enum {
    MAX_WAITING_CALLS = 64
};

struct tool_call {
    json_t *id; /* NULL once it has been cancelled */
    const struct tool *tool;
    json_t *arguments;
    bool is_stateless, was_repaired;
    size_t size;
    json_t *progress_token; /* or NULL */
    uint64_t came_at, progress_at;
    struct buffer edited; /* for an edit that has read its file: the message that writes it */
    bool has_missed_a_cell;
};

struct call_queue {
    struct rpc *rpc;
    struct tool_call calls[MAX_WAITING_CALLS];
    size_t count, bytes;
    bool is_first_sent; /* the cell is working on calls[0] */
    json_t *notes;      /* strings, which the next result carries */
};

/* Answers at once if the call is malformed, or the queue is full. */
void calls_add(struct call_queue *queue, const struct rpc_message *message, bool is_stateless);
/* Takes the reference to `result`, which may be NULL for a cancelled call. */
void calls_finish(struct call_queue *queue, size_t index, json_t *result);
void calls_fail_all(struct call_queue *queue, const char *why);
/* Returns true if the cell is working on that call, which then stays until the cell answers. */
bool calls_cancel(struct call_queue *queue, const json_t *id);
/* Sends those that are due. Returns the milliseconds until the next, or -1 if there is none. */
int calls_send_progress(struct call_queue *queue);
