/*
 * The task's stdin: the bytes of a request, or a relay from our own stdin.
 *
 * The relay leaves what the task does not read for the next reader. A pipe or a socket is peeked
 * at: the task is offered a copy of its first bytes, and they are removed only once the task has
 * read them. A file is read ahead, and its offset is put back at the end.
 *
 * A run has the turn at a pipe or a socket for as long as its copy is on offer. To give way, it
 * takes the copy back. What a guest or a recording was given cannot be taken back, so those do not.
 */
#pragma once

#include <poll.h>

#include "backends/backend.h"
#include "runtime/streams/capture.h"

enum input_source {
    SOURCE_READ_AHEAD,
    SOURCE_PIPE,
    SOURCE_SOCKET
};

struct input_stream {
    int from, to; /* `from` is -1 once it has ended; we own `to` */
    enum input_source source;
    int task_end;    /* a copy, to learn how much the task has left unread */
    int reads;       /* a signalfd that is readable once the task has read; -1 for a guest */
    int peeked[2];   /* the pipe that tee(2) copies into */
    bool is_guests;  /* its reads are known only from what the guest reports */
    bool stays_open; /* after the request's bytes */
    bool is_typed;   /* `from` is a terminal */
    bool is_recorded;
    bool takes_turns;
    bool has_grown;
    uint64_t wake_at;        /* when to ask for the turn again, or to consider giving way */
    uint64_t read_at_review; /* how much the task had read when that was last considered */
    const char *pending;     /* still to be written to `to` */
    size_t pending_length;
    struct buffer window;  /* the bytes of `from` that follow the first `consumed` */
    struct buffer removed; /* scratch, for what is removed from a source that was peeked at */
    uint64_t offered;      /* how much of `from` went into `to` */
    uint64_t withdrawn;    /* what was taken out of `to` again, which `offered` leaves out */
    uint64_t consumed;     /* how much of `offered` the task is known to have read */
    uint64_t reported;     /* the same by a guest's last word, which may be ahead of that */
    struct digest consumed_digest;
    struct capture given; /* for a recording: a copy of what was offered */
    int loss_errno;
};

void input_init(struct input_stream *input, const char *spill_dir);
/* These return -1 and set errno. `bytes` are borrowed; if NULL, our stdin is relayed. */
int input_open(struct input_stream *input, const char *bytes, size_t length, int *task_end);
int input_open_terminal(struct input_stream *input, int master);
/* The whole of an input that was left open. The bytes are borrowed. */
void input_give(struct input_stream *input, const char *bytes, size_t length);

struct pollfd input_wants(const struct input_stream *input);
/* Whether `wake_at` has come, so that a move is needed whatever poll says. */
bool input_is_due(const struct input_stream *input);
/* Whether the next move would read from `from`. */
bool input_is_idle(const struct input_stream *input);
/* Never blocks. Returns how many bytes of `from` it has just offered; they end at `pending`. */
size_t input_move(struct input_stream *input);
/* A guest's task has read this much in all. */
void input_note_read(struct input_stream *input, uint64_t total);
/* Once the task is dead: settles `consumed`, and leaves the rest to the next reader. */
void input_finish(struct input_stream *input, const struct sandbox_report *report);
void input_free(struct input_stream *input);
