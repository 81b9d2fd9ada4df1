/* A live cell, as its supervisor sees it. */
#pragma once

#include "runtime/cell/cell.h"
#include "runtime/cell/protocol/executor.h"
#include "runtime/task/driver.h"

enum {
    /* For a job that ought to take no time. An emulated guest needs much of this. */
    EXECUTOR_TIMEOUT_MS = 60000
};

struct cell;

/* One kind of message, from its arrival to its answer. */
struct cell_service {
    /* Sends the executor a job, or calls cell_record_first, or fails with the refusal. */
    int (*begin)(struct cell *cell, const struct buffer *body, struct error *err);
    /* Returns 1 once it has answered, 0 if more is to come, and -1 for a reply out of turn. */
    int (*hear)(struct cell *cell, const struct reply *reply);
    /* These two may be NULL. `expire` returns false if the executor has had its last chance. */
    bool (*expire)(struct cell *cell);
    void (*interrupt)(struct cell *cell);
    /* After cell_record_first. Its record is on the disk; returns as `hear` does. */
    int (*proceed)(struct cell *cell);
    /* Or else: that record stands, so this adds one which says that the job never began. */
    void (*abandon)(struct cell *cell, const char *why);
};

extern const struct cell_service exec_service, read_service, write_service, list_service;
extern const struct cell_service checkpoint_service;

struct cell_command {
    struct request request;
    struct plan plan; /* the cell's, with this command's limits and arena */
    uint64_t seq;     /* of its record */
    uint64_t started_at, kept_bytes;
    enum reason cut_short; /* why it was signalled, or REASON_NONE */
    bool was_killed;
};

struct cell {
    struct task_driver driver;
    struct task *task;
    int socket;
    struct ipc_msg early; /* one that came before the last was answered */
    bool has_early;
    json_t *caller; /* of the current message; NULL outside the service */

    int to_executor, from_executor;
    struct buffer outbox, inbox;
    size_t sent; /* of `outbox` */

    const struct cell_service *serving; /* NULL while it is idle */
    struct arena scratch;               /* lasts for one message */
    uint64_t deadline;                  /* of the job, or of the idle time */
    uint64_t commit_by;                 /* for records that no later command has carried */
    int commit_done;                    /* readable when the commit under way has ended; or -1 */
    enum {
        RECORD_NOT_NEEDED,
        RECORD_PENDING,
        RECORD_UNDER_WAY
    } record;               /* the job's own */
    struct ipc_msg message; /* that is being served */
    int checkpoint_done;    /* the saver's, while it makes a checkpoint; or -1 */
    struct input_file file;
    struct cell_command command;

    uint64_t command_count;
    json_t *used_ids;
    json_t *told_denials; /* how many of each the answers have had */
    bool told_of_pids;
    bool was_drained; /* the service closed it, not its user */

    enum reason end; /* as the cell itself decided; REASON_NONE if it has not */
};

void cell_send_job(struct cell *cell, const struct executor_job *job);
void cell_answer(struct cell *cell, const void *body, size_t length);
void cell_refuse(struct cell *cell, const struct error *err);
/* Holds the job back until this record is on the disk. Takes the reference to `fields`. */
void cell_record_first(struct cell *cell, const char *type, json_t *fields);

/* Once `checkpoint_done` is readable: records the checkpoint and answers, or refuses. */
void cell_end_checkpoint(struct cell *cell);

/* Describes a FAILED reply to a file job. `verb` is "read", say. Returns -1. */
int cell_file_error(const char *verb, const char *path, int errnum, struct error *err);
int cell_check_file(const struct input_file *file, struct error *err);
json_t *cell_describe_file(const struct input_file *file); /* {path, size, sha256} */

/* Reads a task request into `cell->command`, and refuses what one command cannot have. */
int cell_admit_command(struct cell *cell, const struct buffer *body, struct error *err);
/*
 * What happened since it was last called. The caller owns `report->denials`, the syscalls', and the
 * result, a {denials, denials_observed} that has the proxy's first.
 */
json_t *cell_observe(struct cell *cell, bool checks_limits, struct sandbox_report *report);
