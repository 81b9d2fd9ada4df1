/*
 * A call to a cell, as its supervisor serves it; runtime/ipc/call.h has the caller's side. A kind
 * of call is a `struct call_kind` in a file of its own, and a row in call_kinds.c.
 *
 * A call ends with its answer, its refusal, its caller's hang-up or the cell's end. `release` runs
 * at that moment, inside the function that ended it. The call's memory lasts until the loop's turn
 * is over, and answering a call that has ended does nothing. An open call keeps the cell from being
 * idle.
 */
#pragma once

#include "base/memory.h"
#include "runtime/cell/loop.h"
#include "runtime/ipc/ipc_msg.h"

enum {
    MAX_OPEN_CALLS = 256
};

struct cell;
struct cell_call;
typedef void call_callback(struct cell_call *call);

struct call_kind {
    const char *name;
    size_t state_size;
    /* It answers now or later, or fails with the refusal. */
    int (*begin)(struct cell_call *call, struct error *err);
    /* The rest may be NULL. This one stops what the call started, even if `begin` failed. */
    call_callback *release;
    call_callback *on_whole;     /* the rest of a streamed body is in `upload` */
    call_callback *on_interrupt; /* only MCP sends one */
    /*
     * Runs at the cell's end, once its commands are over. If the call is then streaming, `on_room`
     * goes on for a few seconds after the sandbox has gone. Without this, the call just ends.
     */
    call_callback *on_cell_end;
};

struct cell_call {
    struct cell *cell;
    const struct call_kind *kind;
    void *state; /* the kind's own; zeroed at first */
    struct arena arena;
    json_t *args;   /* may be NULL. The frontend is not relied on, so check each one. */
    json_t *caller; /* checked; NULL outside the service */
    const char *body;
    size_t body_length;
    int upload; /* a streamed body's pipe, which does not block; or -1. It closes with the call. */
    bool is_upload_whole;
    bool has_ended;

    /* The rest is for call.c. */
    TAILQ_ENTRY(cell_call) in_cell;
    struct buffer message;
    int socket, pipe;
    struct loop_watch socket_watch, pipe_watch;
    struct buffer backlog; /* what the pipe has not taken yet */
    size_t backlog_sent;
    call_callback *on_room;
    bool has_written, is_complete, is_cut, is_released;
};

const struct call_kind *call_kind_find(const char *name); /* or NULL */
/* How many calls of this kind are open, or of any for NULL. It counts one that is in `begin`. */
size_t call_count(const struct cell *cell, const struct call_kind *kind);
/* Frees `body` early. */
void call_drop_body(struct cell_call *call);

/* Each of these ends the call. A long answer is streamed, so that call ends only once it is sent.
 */
void call_answer(struct cell_call *call, const void *bytes, size_t length);
void call_answer_json(struct cell_call *call, json_t *owned);
/* After a stream has begun, this cuts it. */
void call_refuse(struct cell_call *call, const struct error *err);

/*
 * Begins a streamed answer. `owned_head` may be NULL; with a `length`, exactly that much must
 * follow. `on_room` runs each time that the pipe can take more, until one run writes nothing; the
 * next write starts that again. Returns false if the call has ended instead.
 */
bool call_begin_stream(struct cell_call *call, json_t *owned_head, call_callback *on_room);
/* Never blocks: what the pipe does not take is kept. So write little while there is a backlog. */
void call_write(struct cell_call *call, const void *bytes, size_t length);
size_t call_backlog(const struct cell_call *call);
/* The stream is whole. The call ends once its backlog is sent, and `on_room` is over. */
void call_end_stream(struct cell_call *call);
void call_cut_stream(struct cell_call *call); /* the same, but it is not whole */
/* Answers with a descriptor, which is borrowed. The call stays open until its caller hangs up. */
void call_pass_descriptor(struct cell_call *call, json_t *owned_head, int fd);

/* For cell.c. The first takes the message's descriptors. */
void calls_accept(struct cell *cell, struct ipc_msg *ipc_msg);
/* The cell's end, in order: before its commands stop, after that, and once the sandbox has gone. */
void calls_stop(struct cell *cell);
void calls_announce_end(struct cell *cell);
void calls_finish_streams(struct cell *cell);
void calls_free_ended(struct cell *cell);
