/*
 * The queue: whose job starts next, and what becomes of the rest when the service stops.
 *
 * Halfway through a drain, the queued tasks that got 202 are left for the next start.
 */
#include <string.h>
#include <sys/param.h>

#include "programs/frontend/job.h"

enum {
    WHOLE_TURN = 1000 * 1000
};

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
        if (job->stage != JOB_KEPT)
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
    return (tenant->queued == 0 && may_start(tenant)) ||
           tenant->queued < tenant_quota(tenant, "queued");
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

/* A job waits while it is being stored, or its entry could appear after it had been removed. */
static bool has_job_ready(const struct tenant *tenant)
{
    return tenant->queued > 0 && !TAILQ_FIRST(&tenant->queue)->worker_conn;
}

void queue_advance(struct frontend *frontend)
{
    for (;;) {
        struct tenant *tenant, *next = NULL;
        TAILQ_FOREACH (tenant, &frontend->tenants, in_frontend)
            if (has_job_ready(tenant) && may_start(tenant) && (!next || goes_before(tenant, next)))
                next = tenant;
        if (!next)
            return;
        struct job *job = TAILQ_FIRST(&next->queue);
        frontend->turn = MAX(frontend->turn, next->turn);
        next->turn += WHOLE_TURN / (uint64_t)share_of(next);
        job_start(job);
    }
}

/* It starts cold, and its worker checks it against the tenant's policy as that is now. */
void queue_restore(struct frontend *frontend, const struct buffer *entry)
{
    AUTO_ARENA struct arena arena = {0};
    const char *text = buffer_text(entry);
    const char *line = strchr(text, '\n');
    const char *end = line ? strchr(line + 1, '\n') : NULL;
    AUTO_JSON *header = end ? json_loadb(line, (size_t)(end - line), 0, NULL) : NULL;
    struct tenant *tenant =
        header ? tenant_find(frontend, arena_strndup(&arena, text, (size_t)(line - text))) : NULL;
    json_t *assignment = json_object_get(header, "assignment");
    const char *id = json_get_string(assignment, "task_id");
    if (!tenant || !id || job_find(tenant, id))
        return;
    struct submission submission = {.assignment = json_incref(assignment),
                                    .described = json_incref(json_object_get(header, "described")),
                                    .id = id,
                                    .policy = json_get_string(assignment, "policy")};
    struct buffer request = {0};
    buffer_append(&request, end + 1, entry->length - (size_t)(end + 1 - text));
    tenant->held_bytes += request.length;
    struct job *job = job_create(tenant, &submission, &request);
    job->is_stored = job->is_detached = true;
}

void queue_keep_for_restart(struct frontend *frontend)
{
    struct tenant *tenant;
    struct job *job;
    frontend->keeps_queue = true;
    TAILQ_FOREACH (tenant, &frontend->tenants, in_frontend)
        TAILQ_FOREACH (job, &tenant->jobs, in_tenant)
            job_keep_for_restart(job);
}

bool jobs_are_settled(const struct tenant *tenant)
{
    const struct job *job;
    TAILQ_FOREACH (job, &tenant->jobs, in_tenant)
        if (job->stage != JOB_KEPT)
            return false;
    return true;
}
