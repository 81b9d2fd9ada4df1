/*
 * The task's stdin, stdout and stderr. It never holds a descriptor of the caller's: it gets pipes
 * or a terminal of its own, and the supervisor relays, counts and cuts, without ever blocking.
 */
#pragma once

#include <poll.h>

#include "backends/backend.h"
#include "runtime/request/request.h"
#include "runtime/streams/capture.h"
#include "runtime/streams/escape_filter.h"
#include "runtime/streams/input.h"
#include "runtime/streams/terminal.h"

struct output_stream {
    int from; /* ours; -1 once it has ended */
    int to;   /* the caller's, or -1 to capture */
    struct capture capture;
    struct buffer pending;
    size_t written; /* of `pending` */
    bool has_ended; /* `from` was read to its end: it was not given up, or taken by a cell */
    bool can_splice, is_blocked, has_grown;
    bool is_to_terminal;
    struct escape_filter filter; /* for that */
    /* Those on one terminal use the first one's filter and `pending`: a sequence could span them.
     */
    size_t queue;
};

enum {
    OUTPUT_SHARED_TERMINAL = 2, /* after stdout and stderr: what the task writes to /dev/tty */
    OUTPUT_COUNT = TASK_OUTPUT_COUNT,
    STREAM_POLL_COUNT = 1 + OUTPUT_COUNT
};

struct streams {
    struct terminal terminal;
    struct input_stream input;
    struct output_stream outputs[OUTPUT_COUNT];
    uint64_t limit, total; /* bytes of output */
    bool truncated;
    bool is_incomplete;       /* a guest was lost while it held output for a stalled reader */
    bool ran_out_of_room;     /* captured output was cut to leave the state folder room */
    uint64_t keys_wait_until; /* the terminal is not read before then */
    int loss_errno;           /* input or output was lost, other than to a closed pipe */

    const struct task_watcher *watcher; /* may be NULL */

    bool copies; /* for a recording: what is relayed is captured too, and there is no terminal */
    uint64_t room_for_copies;
    int copy_errno; /* a copy is incomplete */
};

void streams_init(struct streams *streams, const char *spill_dir);
/* Fills the spec's stdio and terminal. Close the task's ends once the sandbox has them. */
int streams_open(struct streams *streams, const struct request *request, const struct plan *plan,
                 struct sandbox_spec *spec, struct error *err);
/* The whole of a stdin that was left open. The bytes are borrowed. */
void streams_give_input(struct streams *streams, const char *bytes, size_t length);
void streams_close_task_ends(struct sandbox_spec *spec);
/* Takes the master of the task's terminal. */
int streams_attach_terminal(struct streams *streams, int master, struct error *err);

/* Returns when to ask again, or NO_DEADLINE. */
uint64_t streams_want(const struct streams *streams, struct pollfd entries[STREAM_POLL_COUNT]);
void streams_move(struct streams *streams, const struct pollfd entries[STREAM_POLL_COUNT]);

/* Once the task is dead: takes in what it wrote last, and undoes its terminal modes. Never blocks.
 */
void streams_drain(struct streams *streams, const struct sandbox_report *report);
/* Whether the state folder could take `bytes` more, and still have room for the log. */
bool streams_have_room(const struct streams *streams, uint64_t bytes);
/* Once it is drained: cuts large captured output, if the state folder lacks room for `bytes` more.
 */
void streams_make_room(struct streams *streams, uint64_t bytes);
/* Delivers the rest, however long the caller takes to read it. */
void streams_flush(struct streams *streams);
void streams_free(struct streams *streams);
