#include "programs/executor/jobs.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fs/fd.h"

extern const struct job_type command_job, read_job, write_job, list_job, stat_job, pack_job,
    unpack_job, mkdir_job, move_job, delete_job, watch_job;

static const struct job_type *const job_types[JOB_KIND_COUNT] = {
    [JOB_RUN] = &command_job,   [JOB_READ] = &read_job,   [JOB_WRITE] = &write_job,
    [JOB_LIST] = &list_job,     [JOB_STAT] = &stat_job,   [JOB_PACK] = &pack_job,
    [JOB_UNPACK] = &unpack_job, [JOB_MKDIR] = &mkdir_job, [JOB_MOVE] = &move_job,
    [JOB_DELETE] = &delete_job, [JOB_WATCH] = &watch_job,
};

static TAILQ_HEAD(, active_job) jobs = TAILQ_HEAD_INITIALIZER(jobs);
static struct buffer inbox, outbox;
static bool is_closed;

/* The supervisor always reads, so this blocks only for a moment. */
static void send_reply(const struct reply *reply)
{
    reply_encode(reply, &outbox);
    if (!is_closed && fd_write_all(STDOUT_FILENO, outbox.data, outbox.length) < 0)
        is_closed = true;
    frames_consume(&outbox, outbox.length);
}

void jobs_say_hello(void)
{
    send_reply(&(struct reply){REPLY_HELLO});
}

void job_reply(struct active_job *job, struct reply reply)
{
    if (job->is_over)
        return;
    reply.id = job->id;
    job->is_over = reply.kind >= REPLY_FIRST_FINAL;
    send_reply(&reply);
}

void job_reply_data(struct active_job *job, int stream, const char *bytes, size_t length)
{
    job->credit -= length;
    job_reply(job, (struct reply){REPLY_DATA, .stream = stream, .bytes = bytes, .length = length});
}

void job_reply_credit(struct active_job *job, uint64_t bytes)
{
    job_reply(job, (struct reply){REPLY_CREDIT, .credit = bytes});
}

void job_reply_file_error(struct active_job *job, size_t file)
{
    job_reply(job, (struct reply){REPLY_FAILED, .step = STEP_FILE, .errnum = errno, .file = file});
}

static void start_job(const struct workspace_root *root, const struct executor_job *first)
{
    struct active_job *job = must_alloc(sizeof *job);
    *job = (struct active_job){job_types[first->kind], .root = root, .credit = first->credit,
                               .id = first->id};
    job->state = arena_alloc(&job->arena, job->type->state_size);
    TAILQ_INSERT_TAIL(&jobs, job, in_executor);
    job->type->start(job, first);
}

static void pass_to_job(const struct executor_job *frame)
{
    struct active_job *job;
    TAILQ_FOREACH (job, &jobs, in_executor)
        if (job->id == frame->id)
            break;
    if (!job || job->is_over)
        return;
    job->credit += frame->credit;
    if (frame->kind == JOB_CANCEL)
        job->is_over = true;
    else if (frame->kind != JOB_CREDIT && job->type->hear)
        job->type->hear(job, frame);
}

void jobs_take_frames(const struct workspace_root *root)
{
    size_t taken = 0;
    ssize_t size = frames_read(STDIN_FILENO, &inbox);
    is_closed |= size <= 0;
    while (size > 0) {
        AUTO_ARENA struct arena arena = {0};
        struct executor_job frame;
        size = job_decode(&arena, inbox.data + taken, inbox.length - taken, &frame);
        is_closed |= size < 0;
        if (size <= 0)
            break;
        taken += (size_t)size;
        if (job_types[frame.kind])
            start_job(root, &frame);
        else
            pass_to_job(&frame);
    }
    frames_consume(&inbox, taken);
}

bool jobs_can_come(void)
{
    return !is_closed;
}

size_t jobs_count(void)
{
    size_t count = 0;
    const struct active_job *job;
    TAILQ_FOREACH (job, &jobs, in_executor)
        count++;
    return count;
}

size_t jobs_want(struct pollfd *entries, bool *has_work)
{
    size_t count = 0;
    struct active_job *job;
    TAILQ_FOREACH (job, &jobs, in_executor) {
        for (size_t i = 0; i < JOB_POLL_COUNT; i++)
            job->entries[i] = (struct pollfd){.fd = -1};
        job->has_work = job->type->want && job->type->want(job, job->entries);
        *has_work |= job->has_work;
        for (size_t i = 0; i < JOB_POLL_COUNT; i++)
            if (job->entries[i].fd >= 0)
                entries[count++] = job->entries[i];
    }
    return count;
}

void jobs_step(const struct pollfd *entries)
{
    struct active_job *job;
    TAILQ_FOREACH (job, &jobs, in_executor) {
        bool is_due = job->has_work;
        for (size_t i = 0; i < JOB_POLL_COUNT; i++) {
            if (job->entries[i].fd >= 0)
                job->entries[i] = *entries++;
            is_due |= job->entries[i].revents != 0;
        }
        if (is_due && !job->is_over)
            job->type->step(job, job->entries);
    }
}

void jobs_release_ended(void)
{
    for (struct active_job *job = TAILQ_FIRST(&jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, in_executor);
        if (!job->is_over && !is_closed)
            continue;
        job->is_over = true;
        if (job->type->release)
            job->type->release(job);
        TAILQ_REMOVE(&jobs, job, in_executor);
        arena_free(&job->arena);
        free(job);
    }
}
