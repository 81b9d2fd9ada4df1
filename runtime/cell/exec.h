/*
 * A cell's commands. Each is a resource of its own, which calls follow: it outlives them, and its
 * result and output are kept for a while after it has ended.
 *
 *   admit.c         which requests can be a command
 *   exec.c          a command's life, from its record to its end
 *   exec_calls.c    the calls that start a command and wait for it
 *   exec_list.c     finding, describing, following and forgetting commands
 *   exec_output.c   what is kept of the output, and the call that reads it
 *   exec_events.c   the call that streams a command's start, both outputs and its end
 *   exec_input.c    stdin, and the call that adds to it
 *   exec_keys.c     the record that single keys share
 *   exec_control.c  signals and resizing
 *   observe.c       which command a denial or a memory kill belongs to
 *   exec_end.c      the outcome, the last record and the result
 */
#pragma once

#include "runtime/cell/session.h"
#include "runtime/cell/stream_store.h"

enum {
    MAX_LIVE_EXECS = 64,
    MAX_ENDED_EXECS = 256,
    MAX_TERMINALS = 16,
    MAX_OUTPUT_READERS = 128,
    ROLLING_OUTPUT_KEPT = 16 * 1024 * 1024, /* of each stream */
    ROLLING_OUTPUT_WINDOW = 512 * 1024
};

enum exec_stage {
    EXEC_RECORDING, /* its record is not on the disk yet */
    EXEC_STARTING,
    EXEC_RUNNING,
    EXEC_ENDED
};

struct denial_lists {
    json_t *refusals, *syscalls; /* the proxy's and the backend's, by identity; NULL for none */
    bool had_oom_kill;
};

/* Keys that a terminal has been given, and that have no record yet. A zeroed one has none. */
struct key_run {
    uint64_t number, size, count;
    json_t *caller;
    char salt[SALT_SIZE];
    struct digest digest;
    struct loop_timer due;
};

/* What a command needs only until it has ended. */
struct live_exec {
    struct arena request_arena; /* has the request's large parts, so it is freed early */
    struct arena arena;
    struct request request;
    struct plan plan; /* the cell's, with this command's limits and arena */
    struct record_wait record;
    char salt[SALT_SIZE]; /* as a task's */
    struct cell_job job;
    struct loop_timer deadline;
    uint64_t started_at;
    uint64_t exited_at;    /* 0 unless it has exited, and only its last output is still to come */
    enum reason cut_short; /* why the supervisor signalled it, or REASON_NONE */
    bool was_killed, was_sent_sigkill; /* by the supervisor, and by a client */

    uint64_t received; /* bytes of output, whether or not they were kept */
    bool is_rolling, is_over_quota;
    struct digest digests[2];

    struct stored_stream input;
    uint64_t input_sent, input_count;
    bool input_is_complete, input_is_closed;
    struct key_run keys;

    struct denial_lists own, shared; /* from when it ran alone, and from when it did not */
};

/* A call that follows a command, which is kept until that call has ended. It starts the state. */
struct exec_follower {
    struct cell_exec *exec;
    TAILQ_ENTRY(exec_follower) in_exec;
    struct cell_call *call;
    call_callback *on_change; /* it may end its own call, and no other */
    bool awaits_result;       /* the last such hang-up kills a command that is not detached */
    bool reads[2];            /* nothing of such a stream is dropped from its offset on */
    uint64_t offsets[2];
};

struct cell_exec {
    struct cell *cell;
    TAILQ_ENTRY(cell_exec) in_cell;
    TAILQ_HEAD(, exec_follower) followers;
    enum exec_stage stage;
    char *id;
    bool is_named;                        /* its id is the request's task_id */
    bool is_detached;                     /* it goes on though nobody waits for it */
    bool was_cut;                         /* by the cell's end, so its output is not whole */
    char request_sha256[SHA256_HEX_SIZE]; /* of a named one, to know a retry by */
    uint64_t number;                      /* in the log */
    uint64_t end_order;
    int pid;       /* in the sandbox; 0 unless it has started */
    char *summary; /* of its request, as JSON, which takes less memory as text */
    struct stored_stream output[2];
    struct live_exec *live; /* NULL once it has ended */
    char *result;           /* and then a JSON object, without the output */
};

struct cell_execs {
    TAILQ_HEAD(, cell_exec) list; /* oldest first */
    uint64_t next_number, end_count;
    json_t *used_ids;
    struct stream_store store;
    json_t *told_denials; /* how many of each have been given to some command */
    bool told_of_pids;
};

struct exec_options {
    bool detaches;
    const char *cwd;     /* in place of the request's, and anywhere in the sandbox; may be NULL */
    uint64_t timeout_ms; /* or 0. Unlike the request's limit, it may be more than the cell has. */
};

/* exec.c. Admits the call's request and has it recorded, or finds the command that it retries. */
struct cell_exec *exec_submit(struct cell_call *call, struct exec_options options,
                              struct error *err);
void exec_cancel(struct cell_exec *exec);
void execs_stop(struct cell *cell, const char *why);

/* exec_list.c. execs_close needs execs_stop first. */
void execs_open(struct cell *cell);
void execs_close(struct cell *cell);
bool exec_is_in_sandbox(const struct cell_exec *exec);
struct exec_counts {
    size_t live, in_sandbox, terminals, ended;
};
struct exec_counts execs_count(const struct cell *cell);
struct cell_exec *exec_find(const struct cell *cell, const char *id); /* either may be NULL */
/*
 * These two find the command that has the call's `exec_id`, `pid` or `label`, or return NULL with
 * the refusal. Of several, they take the newest that is running, or else the newest.
 */
struct cell_exec *exec_of_call(const struct cell_call *call, struct error *err);
struct cell_exec *running_exec_of_call(const struct cell_call *call, struct error *err);

enum {
    FORGET_WITH_OUTPUT = 1,
    FORGET_DELIVERED = 2 /* its client waited for it, and cannot retry it */
};
/* Forgets the command that ended first, of those that nothing follows and that meet the filter. */
bool execs_forget_one(struct cell *cell, unsigned filter);
void exec_forget(struct cell_exec *exec); /* one that has ended */

void exec_follow(struct cell_exec *exec, struct exec_follower *follower, struct cell_call *call,
                 call_callback *on_change);
call_callback exec_release_follower;
void exec_notify(struct cell_exec *exec);

char *exec_summarise(const struct request *request);
/* New objects: {cell_id, exec_id, task_id, state}; the whole status; {rows, cols}, or NULL. */
json_t *exec_identity(const struct cell_exec *exec);
json_t *exec_describe(const struct cell_exec *exec);
json_t *exec_describe_terminal(const struct cell_exec *exec);

/* admit.c. The first reads a request into `live`; the second refuses what it cannot have now. */
int exec_parse(const struct cell_call *call, struct live_exec *live, struct error *err);
int exec_admit(struct cell *cell, struct live_exec *live, bool detaches, struct error *err);
int exec_refuse_input_size(const struct cell *cell, size_t size, struct error *err);

/* exec_calls.c: for a call whose read of the store has failed with errno. */
void exec_refuse_unreadable(struct cell_call *call);

/* exec_output.c. The first is for a call that will stream output, and is in its `begin`. */
int execs_check_readers(const struct cell *cell, struct error *err);
bool execs_make_room(struct cell *cell, uint64_t bytes);
void exec_keep_output(struct cell_exec *exec, const struct reply *reply);
/* Drops old output and grants credit, as far as its readers allow. */
void exec_roll_output(struct cell_exec *exec);
/* Copies its output to where a task's own would be, for the result of a cell that is ending. */
void exec_give_output_to_task(const struct cell_exec *exec);

/* exec_input.c */
void exec_send_input(struct cell_exec *exec);
void exec_close_input(struct cell_exec *exec);

/* exec_keys.c. The call's body is the key. */
bool exec_is_key(const struct live_exec *live, const struct cell_call *call);
const struct key_run *exec_note_key(struct cell_exec *exec, const struct cell_call *call);
/* Records any run of keys. Call it before another record of the command's input, or its end. */
void exec_record_keys(struct cell_exec *exec);

/*
 * observe.c: gives what has happened since the last call to the commands that are in the sandbox.
 * Call it before that set changes. It fills `reached` of the report, and returns a new array of the
 * kinds of denial that are watched.
 */
json_t *execs_observe(struct cell *cell, bool checks_limits, struct sandbox_report *report);
void denial_lists_add(struct denial_lists *lists, const struct denial_lists *more);
json_t *denial_lists_join(const struct denial_lists *lists); /* a new array, the proxy's first */
void denial_lists_free(struct denial_lists *lists);

/* exec_end.c. These two record its end, and return its result as a new object. */
json_t *exec_conclude(struct cell_exec *exec, const struct reply *reply);
json_t *exec_conclude_unbegun(struct cell_exec *exec, const struct outcome *outcome,
                              const char *why);
/* The result of one that the cell's end cuts short, which has no such record. */
json_t *exec_describe_cut(struct cell_exec *exec, const char *why);
