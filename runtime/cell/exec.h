/*
 * A cell's commands. Each is a resource of its own, which calls follow: it outlives them, and its
 * result and output are kept for a while after it has ended.
 *
 *   admit.c        which requests can be a command
 *   exec.c         the list of commands, and each one's life
 *   exec_output.c  what is kept of the output, under the cell's quota
 *   exec_input.c   its stdin
 *   observe.c      which command a denial or a memory kill belongs to
 *   exec_end.c     its outcome, last record and result
 *   exec_calls.c   the calls that start commands and wait for them
 */
#pragma once

#include "runtime/cell/session.h"
#include "runtime/cell/stream_store.h"

enum {
    MAX_LIVE_EXECS = 64,
    MAX_ENDED_EXECS = 256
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

/* What a command needs only until it has ended. */
struct live_exec {
    struct arena request_arena; /* has the request's large parts, so it is freed early */
    struct arena arena;
    struct request request;
    struct plan plan; /* the cell's, with this command's limits and arena */
    struct record_wait record;
    struct cell_job job;
    struct loop_timer deadline;
    uint64_t started_at;
    enum reason cut_short; /* why the supervisor signalled it, or REASON_NONE */
    bool was_killed;

    uint64_t received; /* bytes of output, whether or not they were kept */
    bool is_over_quota;
    struct digest digests[2];

    struct stored_stream input;
    uint64_t input_sent;
    bool input_is_complete, input_is_closed;

    struct denial_lists own, shared; /* from when it ran alone, and from when it did not */
};

/* A call that follows a command, which is kept until that call has ended. */
struct exec_follower {
    struct cell_exec *exec;
    TAILQ_ENTRY(exec_follower) in_exec;
    struct cell_call *call;
    call_callback *on_change; /* it may end its own call, and no other */
    bool awaits_result;       /* the last such hang-up kills a command that is not detached */
};

struct cell_exec {
    struct cell *cell;
    TAILQ_ENTRY(cell_exec) in_cell;
    TAILQ_HEAD(, exec_follower) followers;
    enum exec_stage stage;
    uint64_t number; /* in the log */
    char *task_id;   /* or NULL */
    struct stored_stream output[2];
    struct live_exec *live; /* NULL once it has ended */
    char *result;           /* and then a JSON object, without the output */
};

struct cell_execs {
    TAILQ_HEAD(, cell_exec) list; /* oldest first */
    uint64_t next_number;
    json_t *used_ids;
    struct stream_store store;
    json_t *told_denials; /* how many of each have been given to some command */
    bool told_of_pids;
};

/* exec.c. The first three are for cell.c. */
void execs_open(struct cell *cell);
void execs_stop(struct cell *cell, const char *why);
void execs_close(struct cell *cell);
/* Admits the call's request and has it recorded. Returns NULL with the refusal. */
struct cell_exec *exec_create(struct cell_call *call, struct error *err);
bool exec_is_in_sandbox(const struct cell_exec *exec);
void exec_cancel(struct cell_exec *exec);
/* Forgets one command that has ended and that nothing follows. Returns false if there is none. */
bool execs_forget_one(struct cell *cell, bool needs_bytes);
void exec_follow(struct cell_exec *exec, struct exec_follower *follower, struct cell_call *call,
                 call_callback *on_change);
void exec_unfollow(struct exec_follower *follower); /* takes one that follows nothing */
void exec_notify(struct cell_exec *exec);

/* admit.c: reads a request into `live`, and refuses what one command cannot have. */
int exec_admit(struct cell *cell, struct live_exec *live, const struct cell_call *call,
               struct error *err);

/* exec_output.c */
bool execs_make_room(struct cell *cell, uint64_t bytes);
void exec_keep_output(struct cell_exec *exec, const struct reply *reply);
/* Copies its output to where a task's own would be, for the result of a cell that is ending. */
void exec_give_output_to_task(const struct cell_exec *exec);

/* exec_input.c */
void exec_send_input(struct cell_exec *exec);
void exec_close_input(struct cell_exec *exec);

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
