/*
 * Work that the executor does for the supervisor. A job lives in its owner, and a zeroed one is
 * closed. Replies that still come for a closed job are dropped.
 */
#pragma once

#include "runtime/cell/loop.h"
#include "runtime/cell/protocol/executor.h"

enum {
    /* For a step that ought to take no time. An emulated guest needs much of this. */
    EXECUTOR_TIMEOUT_MS = 60000
};

struct cell;

/*
 * Returns -1 for a reply that is out of turn, which ends the cell. The reply lasts for the call.
 * The job has been given any `credit` that the reply has. It may close the job, and free its owner.
 */
typedef int job_listener(void *owner, const struct reply *reply);

struct cell_job {
    struct cell *cell; /* NULL while it is closed */
    TAILQ_ENTRY(cell_job) in_cell;
    uint64_t id;
    job_listener *hear;
    void *owner;
    uint64_t credit;  /* how many bytes job_send_data may send */
    uint64_t granted; /* how many the executor may send; more than that ends the cell */
    bool is_finished; /* the executor has sent its last reply */
    struct loop_timer timeout;
};

/* Sends the frame that starts a job, whose `credit` is the first grant. job_expect_reply holds. */
void job_open(struct cell *cell, struct cell_job *job, struct executor_job first,
              job_listener *hear, void *owner);
/* Cancels a job that has not finished. It can be repeated. */
void job_close(struct cell_job *job);

/* These fill in the frame's id, never block, and do nothing for a closed job. */
void job_send(struct cell_job *job, struct executor_job frame);
void job_send_data(struct cell_job *job, const char *bytes, size_t length); /* within `credit` */
void job_grant(struct cell_job *job, uint64_t bytes);
/* The cell ends as crashed unless the job's next reply comes within EXECUTOR_TIMEOUT_MS. */
void job_expect_reply(struct cell_job *job);

/* The supervisor's end of the executor's two pipes. The functions are for cell.c. */
struct executor_link {
    int to, from;
    struct loop_watch to_watch, from_watch;
    struct loop_timer timeout; /* for its HELLO, or for the backend to say why it has gone */
    struct buffer outbox, inbox;
    size_t sent; /* of `outbox` */
    bool has_said_hello;
    TAILQ_HEAD(, cell_job) jobs;
    uint64_t last_id;
};

/* Takes over the task's stdin, with a spare's late command if that is unsent, and its stdout. */
void executor_link_open(struct cell *cell);
void executor_link_close(struct cell *cell);
