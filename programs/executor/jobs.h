/*
 * The executor's jobs. A kind of job is a `struct job_type` in a file of its own, and a row in the
 * table in jobs.c. Nothing that a job does may block, and long work goes in steps between polls.
 */
#pragma once

#include <poll.h>
#include <sys/queue.h>

#include "programs/executor/workspace.h"

enum {
    JOB_POLL_COUNT = 3
};

struct active_job;

struct job_type {
    size_t state_size;
    /* The frame lasts only for this call. */
    void (*start)(struct active_job *job, const struct executor_job *first);
    /* The rest may be NULL. This one gets the later frames, but for CREDIT and CANCEL. */
    void (*hear)(struct active_job *job, const struct executor_job *frame);
    /* Sets the entries that it needs. Returns true if `step` must run even when none is ready. */
    bool (*want)(struct active_job *job, struct pollfd entries[JOB_POLL_COUNT]);
    void (*step)(struct active_job *job, const struct pollfd entries[JOB_POLL_COUNT]);
    /* Runs once, between steps: after its last reply, a CANCEL, or the supervisor's going. */
    void (*release)(struct active_job *job);
};

struct active_job {
    const struct job_type *type;
    void *state; /* the type's own; zeroed at first */
    struct arena arena;
    const struct workspace_root *root;
    uint64_t credit; /* how many bytes job_reply_data may send */

    /* The rest is for jobs.c. */
    TAILQ_ENTRY(active_job) in_executor;
    uint64_t id;
    bool is_over, has_work;
    struct pollfd entries[JOB_POLL_COUNT];
};

/* These fill in the reply's id. A final reply ends the job, and nothing is sent after it. */
void job_reply(struct active_job *job, struct reply reply);
/* At most `credit` bytes, and at most MAX_DATA_SIZE. */
void job_reply_data(struct active_job *job, int stream, const char *bytes, size_t length);
void job_reply_credit(struct active_job *job, uint64_t bytes);
/* Fails the job at STEP_FILE, with errno. */
void job_reply_file_error(struct active_job *job, size_t file);

/* For main.c. */
void jobs_say_hello(void);
/* Reads the supervisor's pipe once. */
void jobs_take_frames(const struct workspace_root *root);
bool jobs_can_come(void); /* false once the supervisor has closed the pipes */
size_t jobs_count(void);
/* Lists the descriptors to poll, in room for JOB_POLL_COUNT a job. Returns their number. */
size_t jobs_want(struct pollfd *entries, bool *has_work);
/* Takes that list, once it has been polled. */
void jobs_step(const struct pollfd *entries);
void jobs_release_ended(void);
