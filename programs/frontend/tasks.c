/* /v1/tasks. A task that is no longer a job in memory is fetched from the spool by a worker. */
#include "base/text.h"
#include "programs/frontend/job.h"

static bool waits(const struct http_conn *http_conn, bool by_default)
{
    const char *wait = json_get_string(http_conn->now.parameters, "wait");
    return wait ? text_equal(wait, "true") : by_default;
}

static void join(struct http_conn *http_conn, struct job *job, const struct submission *submission)
{
    if (text_equal(json_get_string(job->submission.assignment, "digest"),
                   json_get_string(submission->assignment, "digest")))
        job_wait(job, http_conn, waits(http_conn, true) ? WAIT_KIND_RESULT : WAIT_KIND_ADMISSION);
    else
        reply_refusal(http_conn, ERROR_DUPLICATE_TASK,
                      "the task id '%s' is in use for another request", submission->id);
}

static void enqueue(struct http_conn *http_conn, struct submission *submission)
{
    struct tenant *tenant = http_conn->now.tenant;
    if (!http_conn->frontend->is_draining && !queue_has_room(tenant)) {
        reply_refusal(http_conn, ERROR_FULL,
                      "the tenant has %jd tasks running, and its queue is full",
                      (intmax_t)tenant->running);
        return;
    }
    if (!tenant_may_begin(http_conn))
        return;
    struct job *job = job_create(tenant, submission, &http_conn->now.body);
    http_conn->now.reserved = 0;
    /* One that starts at once is accepted only when its worker has, so a refusal is this reply. */
    job_wait(job, http_conn, WAIT_KIND_RESULT);
    queue_advance(http_conn->frontend);
    if (http_conn->now.list && !waits(http_conn, true))
        job_wait(job, http_conn, WAIT_KIND_ADMISSION);
}

void tasks_submit(struct http_conn *http_conn)
{
    struct submission submission;
    if (!submission_read(http_conn, false, &submission))
        return;
    struct job *job = job_find(http_conn->now.tenant, submission.id);
    if (job)
        join(http_conn, job, &submission);
    else
        enqueue(http_conn, &submission);
    submission_free(&submission);
}

void tasks_list(struct http_conn *http_conn)
{
    json_t *tasks = json_array();
    const struct job *job;
    TAILQ_FOREACH (job, &http_conn->now.tenant->jobs, in_tenant)
        if (job->stage != JOB_FINISHED && submission_matches(&job->submission, http_conn))
            json_array_append_new(tasks, job_status(job));
    reply_json(http_conn, 200, json_pack("{s:o}", "tasks", tasks));
}

static struct job *job_of(const struct http_conn *http_conn)
{
    return job_find(http_conn->now.tenant, http_conn->now.name);
}

static void follow(struct http_conn *http_conn, enum job_wait_kind wait_kind)
{
    struct job *job = job_of(http_conn);
    if (job)
        job_wait(job, http_conn, wait_kind);
    else
        job_answer_from_past(http_conn, wait_kind);
}

void tasks_status(struct http_conn *http_conn)
{
    const struct job *job = job_of(http_conn);
    if (job && job->stage != JOB_FINISHED && !waits(http_conn, false))
        reply_json(http_conn, 200, job_status(job));
    else
        follow(http_conn, WAIT_KIND_RESULT);
}

void tasks_cancel(struct http_conn *http_conn)
{
    struct job *job = job_of(http_conn);
    if (job)
        job_cancel_for(job, http_conn);
    else
        job_answer_from_past(http_conn, WAIT_KIND_RESULT);
}

void tasks_stdout(struct http_conn *http_conn)
{
    follow(http_conn, WAIT_KIND_STDOUT);
}

void tasks_stderr(struct http_conn *http_conn)
{
    follow(http_conn, WAIT_KIND_STDERR);
}

static void fetch_when_finished(struct http_conn *http_conn, enum job_wait_kind wait_kind)
{
    const struct job *job = job_of(http_conn);
    if (job && job->stage != JOB_FINISHED)
        reply_refusal(http_conn, ERROR_NOT_FINISHED, "task '%s' has not finished",
                      http_conn->now.name);
    else
        follow(http_conn, wait_kind);
}

void tasks_artifact(struct http_conn *http_conn)
{
    fetch_when_finished(http_conn, WAIT_KIND_ARTIFACT);
}

void tasks_receipt(struct http_conn *http_conn)
{
    fetch_when_finished(http_conn, WAIT_KIND_RECEIPT);
}
