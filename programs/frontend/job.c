#include "programs/frontend/job.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/text.h"

struct job *job_find(const struct tenant *tenant, const char *id)
{
    struct job *job;
    TAILQ_FOREACH (job, &tenant->jobs, in_tenant)
        if (text_equal(job->submission.id, id))
            return job;
    return NULL;
}

json_t *job_status(const struct job *job)
{
    return json_pack("{s:s, s:s, s:O*}", "task_id", job->submission.id, "state",
                     job->stage < JOB_SENT ? "queued" : "running", "labels",
                     json_object_get(job->submission.assignment, "labels"));
}

static void drop_request(struct job *job)
{
    job->tenant->held_bytes -= job->request.length;
    buffer_free(&job->request);
}

static void set_stage(struct job *job, enum job_stage stage)
{
    struct tenant *tenant = job->tenant;
    int64_t change = (stage == JOB_SENT || stage == JOB_ADMITTED) -
                     (job->stage == JOB_SENT || job->stage == JOB_ADMITTED);
    if (job->stage == JOB_QUEUED) {
        TAILQ_REMOVE(&tenant->queue, job, in_queue);
        tenant->queued--;
    }
    tenant->running += change;
    tenant->frontend->running += change;
    job->stage = stage;
}

void job_answer_from_past(struct http_conn *http_conn, enum job_wait_kind wait_kind)
{
    static const char *const fetches[] = {[WAIT_KIND_STDOUT] = "stdout",
                                          [WAIT_KIND_STDERR] = "stderr",
                                          [WAIT_KIND_ARTIFACT] = "artifact",
                                          [WAIT_KIND_RECEIPT] = "receipt"};
    fetch_send(http_conn, fetches[wait_kind] ? fetches[wait_kind] : "result");
}

/* Returns the worker that removes it from the stored queue, or NULL. */
static struct worker_conn *unstore(struct job *job, ipc_msg_handler *on_removed)
{
    struct worker_conn *worker_conn =
        worker_conn_spawn(job->tenant, ROLE_DEQUEUE, NULL, NULL, on_removed, job);
    AUTO_JSON *assignment = json_pack("{s:s, s:b, s:O}", "task_id", job->submission.id,
                                      "never_began", job->stage == JOB_LEAVING, "caller",
                                      json_object_get(job->submission.assignment, "caller"));
    job->is_stored = false;
    if (worker_conn)
        worker_conn_assign(worker_conn, assignment, &(struct buffer){0});
    return worker_conn;
}

/* Whoever submitted it gets the error. The rest get what is stored under its id. */
static void end(struct job *job, const json_t *error)
{
    for (struct http_conn *http_conn; (http_conn = TAILQ_FIRST(&job->http_conns));) {
        bool is_by_name = http_conn->now.name;
        http_conn->now.name = arena_strdup(&http_conn->now.arena, job->submission.id);
        if (http_conn->stage == HTTP_CONN_REPLYING)
            reply_cut_short(http_conn);
        else if (error && !is_by_name)
            reply_with_error(http_conn, error);
        else if (!is_by_name)
            fetch_send_owed(http_conn, "result");
        else
            job_answer_from_past(http_conn, (enum job_wait_kind)http_conn->now.wait_kind);
    }
    struct frontend *frontend = job->tenant->frontend;
    /* The log has its id, so it cannot run again, and nobody need wait for this. */
    if (job->is_stored)
        worker_conn_close(unstore(job, NULL));
    set_stage(job, JOB_FINISHED);
    drop_request(job);
    TAILQ_REMOVE(&job->tenant->jobs, job, in_tenant);
    worker_conn_close(job->worker_conn);
    submission_free(&job->submission);
    fd_close(&job->result);
    fd_close(&job->streams[0]);
    fd_close(&job->streams[1]);
    free(job);
    pools_refill_soon(frontend);
    frontend_stop_if_drained(frontend);
}

/* It has no records of its own, so its status is kept here for whoever asks later. */
static void end_refused(struct job *job, json_t *owned_error)
{
    AUTO_JSON *error = owned_error;
    json_t *refusals = job->tenant->refusals;
    /* A client that got 202 knows the id, even one that we made up. */
    if (job->is_detached)
        json_object_set_new(job->submission.described, "task_id", json_string(job->submission.id));
    refusals_count(job->tenant->frontend, job->tenant, json_get_error_code(error),
                   job->submission.described);
    json_object_set(refusals, job->submission.id, error);
    if (json_object_size(refusals) > MAX_REMEMBERED_REFUSALS)
        json_object_del(refusals, json_object_iter_key(json_object_iter(refusals)));
    end(job, error);
}

/* `cause` is NULL if it was removed. */
static void end_leaving(struct job *job, const char *cause)
{
    json_t *error = job->refusal;
    if (cause) {
        json_object_set_new(error, "message",
                            json_sprintf("%s; but it may still run after a restart: %s",
                                         json_get_string(error, "message"), cause));
        json_object_set_new(error, "code", json_string(error_code_name(ERROR_STATE_UNAVAILABLE)));
    }
    end_refused(job, error);
}

static void on_unstored(void *job, struct ipc_msg *ipc_msg)
{
    AUTO_JSON *error = ipc_msg && ipc_msg->kind == IPC_MSG_REFUSAL ? ipc_msg_json(ipc_msg) : NULL;
    end_leaving(job, ipc_msg ? json_get_string(error, "message") : "the worker died");
}

/* Nobody is told that it will never run while a restart would still run it. */
static void refuse(struct job *job, json_t *owned_error)
{
    if (!job->is_stored) {
        end_refused(job, owned_error);
        return;
    }
    set_stage(job, JOB_LEAVING);
    job->refusal = owned_error;
    worker_conn_close(job->worker_conn);
    job->worker_conn = unstore(job, on_unstored);
    if (!job->worker_conn)
        end_leaving(job, "no worker could be started");
}

static void refuse_as(struct job *job, enum error_code code, const char *message)
{
    refuse(job, json_pack("{s:s, s:s}", "code", error_code_name(code), "message", message));
}

static void withdraw(struct job *job)
{
    refuse_as(job, ERROR_WITHDRAWN, "the task was cancelled before it began");
}

static void answer_all(struct job *job);

static void on_stored(void *owner, struct ipc_msg *ipc_msg)
{
    struct job *job = owner;
    struct frontend *frontend = job->tenant->frontend;
    worker_conn_close(job->worker_conn);
    job->worker_conn = NULL;
    /* A worker that died may have got that far. */
    job->is_stored = !ipc_msg || ipc_msg->kind == IPC_MSG_ANSWER;
    if (!ipc_msg) {
        refuse_as(job, ERROR_BACKEND_UNAVAILABLE, "the worker died");
    } else if (ipc_msg->kind == IPC_MSG_RESULT) {
        end(job, NULL); /* a repeat of one that is in the spool */
    } else if (!job->is_stored) {
        refuse(job, ipc_msg_json(ipc_msg));
    } else if (job->is_cancelled) {
        withdraw(job);
    } else {
        answer_all(job);
        job_keep_for_restart(job);
    }
    queue_advance(frontend);
    frontend_stop_if_drained(frontend);
}

/* It may free the job. */
static void store(struct job *job)
{
    const struct submission *submission = &job->submission;
    char now[TIMESTAMP_SIZE];
    if (job->worker_conn)
        return;
    job->worker_conn = worker_conn_spawn(job->tenant, ROLE_FETCH, NULL, NULL, on_stored, job);
    if (!job->worker_conn) {
        refuse_as(job, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
        return;
    }
    clock_timestamp(now);
    AUTO_JSON *assignment = json_pack(
        "{s:s, s:s, s:O, s:O*, s:{s:O, s:O, s:s}}", "errand", "queued", "name", submission->id,
        "caller", json_object_get(submission->assignment, "caller"), "digest",
        json_object_get(submission->assignment, "digest"), "entry", "assignment",
        submission->assignment, "described", submission->described, "queued_at", now);
    worker_conn_assign(job->worker_conn, assignment, &job->request);
}

static void answer(struct job *job, struct http_conn *http_conn)
{
    enum job_wait_kind wait_kind = (enum job_wait_kind)http_conn->now.wait_kind;
    if (wait_kind <= WAIT_KIND_STDERR && job->stage >= JOB_ADMITTED) {
        reply_stream(http_conn, job->streams[wait_kind], job->stage != JOB_FINISHED);
    } else if (job->stage == JOB_FINISHED && wait_kind < WAIT_KIND_ARTIFACT) {
        reply_file(http_conn, JSON_TYPE, job->result);
    } else if (wait_kind == WAIT_KIND_ADMISSION && job->stage == JOB_QUEUED && !job->is_stored) {
        store(job);
    } else if (wait_kind == WAIT_KIND_ADMISSION && job->stage != JOB_SENT &&
               job->stage != JOB_LEAVING) {
        job->is_detached = true;
        buffer_printf(&http_conn->now.headers, "Location: /v1/tasks/%s\r\n", job->submission.id);
        reply_json(http_conn, 202, job_status(job));
    } else if (job->stage == JOB_KEPT && !job->is_cancelled) {
        reply_refusal(http_conn, ERROR_DRAINING,
                      "the service is stopping; task '%s' stays queued, and runs after a restart",
                      job->submission.id);
    }
}

static void answer_all(struct job *job)
{
    for (struct http_conn *http_conn = TAILQ_FIRST(&job->http_conns), *next; http_conn;
         http_conn = next) {
        next = TAILQ_NEXT(http_conn, now.in_list);
        answer(job, http_conn);
    }
}

static void on_hang_up(void *owner, struct http_conn *http_conn)
{
    struct job *job = owner;
    struct frontend *frontend = http_conn->frontend;
    if (!job->is_detached && !http_conn_first_waiting_for(&job->http_conns, WAIT_KIND_RESULT) &&
        !http_conn_first_waiting_for(&job->http_conns, WAIT_KIND_ADMISSION))
        job_cancel(job);
    queue_advance(frontend);
}

void job_wait(struct job *job, struct http_conn *http_conn, enum job_wait_kind wait_kind)
{
    http_conn_wait(http_conn, &job->http_conns, (int)wait_kind, on_hang_up, job);
    answer(job, http_conn);
}

static void on_ipc_msg(void *owner, struct ipc_msg *ipc_msg);

static void send_to_worker(struct job *job, bool may_take_spare)
{
    worker_conn_close(job->worker_conn);
    job->worker_conn = may_take_spare ? pool_take(job->tenant, job->submission.policy,
                                                  job->submission.shape, &job->spare_is_ready)
                                      : NULL;
    job->has_spare = job->worker_conn;
    if (!job->worker_conn)
        job->worker_conn = worker_conn_spawn(job->tenant, ROLE_TASK, job->submission.policy, NULL,
                                             on_ipc_msg, job);
    if (!job->worker_conn) {
        refuse_as(job, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
        return;
    }
    job->worker_conn->on_ipc_msg = on_ipc_msg;
    job->worker_conn->owner = job;
    worker_conn_assign(job->worker_conn, job->submission.assignment, &job->request);
}

static void count_latency(const struct job *job, const json_t *summary)
{
    struct histogram *latencies = job->tenant->latencies;
    uint64_t now = clock_now_ms();
    uint64_t taken = now - job->started_at;
    uint64_t ran = (uint64_t)json_get_integer(json_object_get(summary, "usage"), "wall_time_ms");
    histogram_add(&latencies[LATENCY_TASK], now - job->queued_at);
    histogram_add(&latencies[LATENCY_OVERHEAD], taken > ran ? taken - ran : 0);
}

static void on_result(struct job *job, struct ipc_msg *ipc_msg)
{
    AUTO_JSON *summary = ipc_msg_json(ipc_msg);
    if (job->stage != JOB_ADMITTED) {
        end(job, NULL); /* a repeat of one that is in the spool */
        return;
    }
    tenant_count_result(job->tenant, "tasks", summary);
    count_latency(job, summary);
    job->result = fd_take(&ipc_msg->fds[0]);
    set_stage(job, JOB_FINISHED);
    answer_all(job);
}

/*
 * Retrying is safe: a failed spare has run nothing, and if it was admitted, the log refuses the id.
 */
static void on_no_admission(struct job *job, const struct ipc_msg *ipc_msg)
{
    bool is_refusal = ipc_msg && ipc_msg->kind == IPC_MSG_REFUSAL;
    if (job->is_cancelled)
        withdraw(job);
    else if (job->has_spare && !(is_refusal && job->spare_is_ready))
        send_to_worker(job, false);
    else if (is_refusal)
        refuse(job, ipc_msg_json(ipc_msg));
    else
        refuse_as(job, ERROR_BACKEND_UNAVAILABLE, "the task's worker died before the task began");
}

static void on_ipc_msg(void *owner, struct ipc_msg *ipc_msg)
{
    struct job *job = owner;
    struct frontend *frontend = job->tenant->frontend;
    enum ipc_msg_kind kind = ipc_msg ? ipc_msg->kind : IPC_MSG_CLOSE;
    if (kind == IPC_MSG_READY) {
        job->spare_is_ready = true;
    } else if (kind == IPC_MSG_ADMITTED) {
        drop_request(job);
        set_stage(job, JOB_ADMITTED);
        answer_all(job);
    } else if (kind == IPC_MSG_OUTPUT) {
        int *stream = &job->streams[*buffer_text(&ipc_msg->body) != 0];
        *stream = *stream < 0 ? fd_take(&ipc_msg->fds[0]) : *stream;
        answer_all(job);
    } else if (kind == IPC_MSG_RESULT) {
        on_result(job, ipc_msg);
    } else if (job->stage == JOB_SENT) {
        on_no_admission(job, ipc_msg);
    } else {
        if (job->stage == JOB_ADMITTED)
            tenant_count_result(job->tenant, "tasks", NULL);
        end(job, NULL);
    }
    queue_advance(frontend);
}

struct job *job_create(struct tenant *tenant, struct submission *submission, struct buffer *request)
{
    struct job *job = must_alloc(sizeof *job);
    *job = (struct job){tenant,       .submission = *submission, .request = *request,
                        .result = -1, .streams = {-1, -1},       .queued_at = clock_now_ms()};
    *submission = (struct submission){0};
    *request = (struct buffer){0};
    TAILQ_INIT(&job->http_conns);
    TAILQ_INSERT_TAIL(&tenant->jobs, job, in_tenant);
    TAILQ_INSERT_TAIL(&tenant->queue, job, in_queue);
    json_object_del(tenant->refusals, job->submission.id);
    /* Time spent idle earns no turns. */
    if (tenant->queued++ == 0)
        tenant->turn = MAX(tenant->turn, tenant->frontend->turn);
    return job;
}

void job_start(struct job *job)
{
    job->started_at = clock_now_ms();
    histogram_add(&job->tenant->latencies[LATENCY_QUEUE], job->started_at - job->queued_at);
    set_stage(job, JOB_SENT);
    send_to_worker(job, true);
}

void job_keep_for_restart(struct job *job)
{
    if (!job->tenant->frontend->keeps_queue || job->stage != JOB_QUEUED || !job->is_stored)
        return;
    set_stage(job, JOB_KEPT);
    drop_request(job);
    answer_all(job);
}

void job_cancel_for(struct job *job, struct http_conn *http_conn)
{
    job->is_cancelled = true;
    job_wait(job, http_conn, WAIT_KIND_RESULT);
    job_cancel(job);
}

/* A worker that stores the job, or removes it, is left to finish. */
void job_cancel(struct job *job)
{
    job->is_cancelled = true;
    if (job->stage >= JOB_SENT)
        worker_conn_cancel(job->worker_conn);
    else if (!job->worker_conn)
        withdraw(job);
}
