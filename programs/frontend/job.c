#include "programs/frontend/job.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/fs/fd.h"
#include "base/text.h"

enum {
    WHOLE_TURN = 1000 * 1000
};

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
    return json_pack("{s:s, s:s}", "task_id", job->submission.id, "state",
                     job->stage == JOB_QUEUED ? "queued" : "running");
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
        worker_conn_close(job->worker_conn);
        job->worker_conn = NULL;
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
static void refuse(struct job *job, json_t *owned_error)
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

static void refuse_as(struct job *job, enum error_code code, const char *message)
{
    refuse(job, json_pack("{s:s, s:s}", "code", error_code_name(code), "message", message));
}

static void withdraw(struct job *job)
{
    refuse_as(job, ERROR_WITHDRAWN, "the task was cancelled before it began");
}

static void answer_all(struct job *job);

static void on_noted(void *owner, struct ipc_msg *ipc_msg)
{
    struct job *job = owner;
    worker_conn_close(job->worker_conn);
    job->worker_conn = NULL;
    job->is_noted = ipc_msg && ipc_msg->kind == IPC_MSG_ANSWER;
    if (job->is_noted)
        answer_all(job);
    else if (!ipc_msg)
        refuse_as(job, ERROR_BACKEND_UNAVAILABLE, "the worker died");
    else if (ipc_msg->kind == IPC_MSG_RESULT)
        end(job, NULL); /* a repeat of one that is in the spool */
    else
        refuse(job, ipc_msg_json(ipc_msg));
}

/* It may free the job. */
static void have_noted(struct job *job)
{
    if (job->worker_conn)
        return;
    job->worker_conn = worker_conn_spawn(job->tenant, ROLE_FETCH, NULL, NULL, on_noted, job);
    if (!job->worker_conn) {
        refuse_as(job, ERROR_BACKEND_UNAVAILABLE, "no worker could be started");
        return;
    }
    AUTO_JSON *assignment =
        json_pack("{s:s, s:s, s:O, s:O*}", "errand", "queued", "name", job->submission.id, "caller",
                  json_object_get(job->submission.assignment, "caller"), "digest",
                  json_object_get(job->submission.assignment, "digest"));
    worker_conn_assign(job->worker_conn, assignment, &(struct buffer){0});
}

static void answer(struct job *job, struct http_conn *http_conn)
{
    enum job_wait_kind wait_kind = (enum job_wait_kind)http_conn->now.wait_kind;
    if (wait_kind <= WAIT_KIND_STDERR && job->stage >= JOB_ADMITTED) {
        reply_stream(http_conn, job->streams[wait_kind], job->stage != JOB_FINISHED);
    } else if (job->stage == JOB_FINISHED && wait_kind < WAIT_KIND_ARTIFACT) {
        reply_file(http_conn, JSON_TYPE, job->result);
    } else if (wait_kind == WAIT_KIND_ADMISSION && job->stage == JOB_QUEUED && !job->is_noted) {
        have_noted(job);
    } else if (wait_kind == WAIT_KIND_ADMISSION && job->stage != JOB_SENT) {
        job->is_detached = true;
        buffer_printf(&http_conn->now.headers, "Location: /v1/tasks/%s\r\n", job->submission.id);
        reply_json(http_conn, 202, job_status(job));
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

static void on_result(struct job *job, struct ipc_msg *ipc_msg)
{
    AUTO_JSON *summary = ipc_msg_json(ipc_msg);
    if (job->stage != JOB_ADMITTED) {
        end(job, NULL); /* a repeat of one that is in the spool */
        return;
    }
    tenant_count_result(job->tenant, "tasks", summary);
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

struct job *job_create(struct http_conn *http_conn, struct submission *submission)
{
    struct tenant *tenant = http_conn->now.tenant;
    struct job *job = must_alloc(sizeof *job);
    *job = (struct job){tenant, .submission = *submission, .request = http_conn->now.body,
                        .result = -1, .streams = {-1, -1}};
    *submission = (struct submission){0};
    http_conn->now.body = (struct buffer){0};
    http_conn->now.reserved = 0;
    TAILQ_INIT(&job->http_conns);
    TAILQ_INSERT_TAIL(&tenant->jobs, job, in_tenant);
    TAILQ_INSERT_TAIL(&tenant->queue, job, in_queue);
    json_object_del(tenant->refusals, job->submission.id);
    /* Time spent idle earns no turns. */
    if (tenant->queued++ == 0)
        tenant->turn = MAX(tenant->turn, tenant->frontend->turn);
    return job;
}

void job_cancel(struct job *job)
{
    job->is_cancelled = true;
    if (job->stage == JOB_QUEUED)
        withdraw(job);
    else
        worker_conn_cancel(job->worker_conn);
}

void jobs_forget_shapes(struct tenant *tenant)
{
    struct job *job;
    TAILQ_FOREACH (job, &tenant->queue, in_queue) {
        json_decref(job->submission.shape);
        job->submission.shape = NULL;
    }
}

void jobs_cancel_all(struct tenant *tenant)
{
    for (struct job *job = TAILQ_FIRST(&tenant->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, in_tenant);
        job_cancel(job);
    }
}

/* Weights apply only when a slot frees up, so the last few slots are kept for idle tenants. */
static bool may_start(const struct tenant *tenant)
{
    const json_t *settings = tenant->frontend->settings;
    int64_t places = json_get_integer(settings, "running");
    int64_t others = (int64_t)json_object_size(json_object_get(settings, "tenants")) - 1;
    if (tenant->running > 0 && others > 0)
        places -= MIN(others, places / RESERVED_PART);
    return tenant->running < tenant_quota(tenant, "running") && tenant->frontend->running < places;
}

bool queue_has_room(const struct tenant *tenant)
{
    return may_start(tenant) || tenant->queued < tenant_quota(tenant, "queued");
}

static int64_t share_of(const struct tenant *tenant)
{
    return json_get_integer(tenant->settings, "share");
}

/* Weighted fair queuing: fewest running tasks relative to `share` first, then the lowest `turn`. */
static bool goes_before(const struct tenant *tenant, const struct tenant *other)
{
    int64_t lead = other->running * share_of(tenant) - tenant->running * share_of(other);
    return lead != 0 ? lead > 0 : tenant->turn < other->turn;
}

void queue_advance(struct frontend *frontend)
{
    for (;;) {
        struct tenant *tenant, *next = NULL;
        TAILQ_FOREACH (tenant, &frontend->tenants, in_frontend)
            if (tenant->queued > 0 && may_start(tenant) && (!next || goes_before(tenant, next)))
                next = tenant;
        if (!next)
            return;
        struct job *job = TAILQ_FIRST(&next->queue);
        frontend->turn = MAX(frontend->turn, next->turn);
        next->turn += WHOLE_TURN / (uint64_t)share_of(next);
        set_stage(job, JOB_SENT);
        send_to_worker(job, true);
    }
}
