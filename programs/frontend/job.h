/* A job: a task from its submission until its worker has gone. */
#pragma once

#include "programs/frontend/frontend.h"

enum job_stage {
    JOB_QUEUED,
    JOB_KEPT,    /* the service is stopping, and leaves it in the stored queue */
    JOB_LEAVING, /* it will never begin, and is being removed from the stored queue */
    JOB_SENT,    /* a worker has it, and may still refuse it */
    JOB_ADMITTED,
    JOB_FINISHED /* its result is here, and on its way to the spool */
};

enum job_wait_kind {
    WAIT_KIND_STDOUT,
    WAIT_KIND_STDERR,
    WAIT_KIND_RESULT,
    WAIT_KIND_ADMISSION,
    /* These wait until the worker has filled the spool and gone. */
    WAIT_KIND_ARTIFACT,
    WAIT_KIND_RECEIPT
};

struct job {
    struct tenant *tenant;
    TAILQ_ENTRY(job) in_tenant, in_queue;
    struct submission submission;
    struct buffer request; /* until it is admitted */
    enum job_stage stage;
    uint64_t queued_at, started_at;
    struct worker_conn *worker_conn; /* before it is sent, one that stores it or removes it */
    bool is_stored;                  /* it would run after a restart */
    json_t *refusal;                 /* while it is leaving */
    bool has_spare, spare_is_ready;
    bool is_detached; /* it goes on though nobody waits for it */
    bool is_cancelled;
    int result, streams[2];
    struct http_conn_list http_conns;
};

struct job *job_find(const struct tenant *tenant, const char *id);
/*
 * Takes the submission and the request, whose bytes the tenant must already hold. queue_advance
 * starts the job when its turn comes.
 */
struct job *job_create(struct tenant *tenant, struct submission *submission,
                       struct buffer *request);
void job_start(struct job *job);            /* it may free the job */
void job_keep_for_restart(struct job *job); /* if it is stored, and still queued */
bool queue_has_room(const struct tenant *tenant);
/* Replies now if it can, and else when it can. It may free the job. */
void job_wait(struct job *job, struct http_conn *http_conn, enum job_wait_kind wait_kind);
/* It may free the job. */
void job_cancel(struct job *job);
void job_cancel_for(struct job *job, struct http_conn *http_conn); /* which gets its result */
/* The same for a task that is no longer a job in memory. */
void job_answer_from_past(struct http_conn *http_conn, enum job_wait_kind wait_kind);
json_t *job_status(const struct job *job);
