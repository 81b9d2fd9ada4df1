#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "runtime/cell/session.h"

enum {
    LAST_WORDS_MS = 10000 /* how long the backend gets to say why the executor has gone */
};

static void on_silence(void *cell)
{
    cell_break(cell, "stopped answering");
}

static void set_timeout(struct cell *cell, struct loop_timer *timer, uint64_t delay_ms)
{
    loop_set_timer(&cell->loop, timer, clock_now_ms() + delay_ms, on_silence, cell);
}

/* If the executor has gone, its other pipe shows that. */
static void send_outbox(void *owner)
{
    struct cell *cell = owner;
    struct executor_link *link = &cell->executor;
    size_t unsent = link->outbox.length - link->sent;
    ssize_t written = write(link->to, link->outbox.data + link->sent, unsent);
    size_t taken = written >= 0 ? (size_t)written : errno == EAGAIN ? 0 : unsent;
    link->sent += taken;
    if (link->sent >= unsent - taken) {
        frames_consume(&link->outbox, link->sent);
        link->sent = 0;
    }
    if (link->outbox.length == 0)
        loop_unwatch(&link->to_watch);
    else
        loop_watch(&cell->loop, &link->to_watch, link->to, EPOLLOUT, send_outbox, cell);
}

void job_send(struct cell_job *job, struct executor_job frame)
{
    if (!job->cell || job->cell->executor.to < 0)
        return;
    struct executor_link *link = &job->cell->executor;
    frame.id = job->id;
    job->granted += frame.credit;
    job_encode(&frame, &link->outbox);
    if (!link->to_watch.loop)
        send_outbox(job->cell);
}

void job_send_data(struct cell_job *job, const char *bytes, size_t length)
{
    job->credit -= length;
    for (size_t at = 0; at < length; at += MAX_DATA_SIZE)
        job_send(job, (struct executor_job){JOB_DATA, .bytes = bytes + at,
                                            .length = MIN(length - at, MAX_DATA_SIZE)});
}

void job_grant(struct cell_job *job, uint64_t bytes)
{
    job_send(job, (struct executor_job){JOB_CREDIT, .credit = bytes});
}

void job_expect_reply(struct cell_job *job)
{
    if (job->cell && !job->is_finished)
        set_timeout(job->cell, &job->timeout, EXECUTOR_TIMEOUT_MS);
}

void job_open(struct cell *cell, struct cell_job *job, struct executor_job first,
              job_listener *hear, void *owner)
{
    *job = (struct cell_job){cell, .id = ++cell->executor.last_id, .hear = hear, .owner = owner};
    TAILQ_INSERT_TAIL(&cell->executor.jobs, job, in_cell);
    job_send(job, first);
    job_expect_reply(job);
}

void job_close(struct cell_job *job)
{
    if (!job->cell)
        return;
    if (!job->is_finished)
        job_send(job, (struct executor_job){JOB_CANCEL});
    loop_stop_timer(&job->timeout);
    TAILQ_REMOVE(&job->cell->executor.jobs, job, in_cell);
    *job = (struct cell_job){0};
}

static struct cell_job *find_job(const struct executor_link *link, uint64_t id)
{
    struct cell_job *job;
    TAILQ_FOREACH (job, &link->jobs, in_cell)
        if (job->id == id)
            return job;
    return NULL;
}

static int hear_hello(struct cell *cell)
{
    if (cell->executor.has_said_hello)
        return -1;
    cell->executor.has_said_hello = true;
    loop_stop_timer(&cell->executor.timeout);
    cell_announce(cell);
    return 0;
}

static int deliver(struct cell *cell, const struct reply *reply)
{
    const struct executor_link *link = &cell->executor;
    if (reply->kind == REPLY_HELLO)
        return hear_hello(cell);
    if (!link->has_said_hello || reply->id == 0 || reply->id > link->last_id)
        return -1;
    struct cell_job *job = find_job(link, reply->id);
    if (!job)
        return 0;
    uint64_t spent = reply->kind == REPLY_DATA ? reply->length : 0;
    if (job->is_finished || spent > job->granted || reply->credit > MAX_CREDIT - job->credit)
        return -1;
    job->granted -= spent;
    job->credit += reply->credit;
    job->is_finished = reply->kind >= REPLY_FIRST_FINAL;
    loop_stop_timer(&job->timeout);
    return job->hear(job->owner, reply);
}

/* Returns the size of the reply that it took, or 0. */
static size_t take_reply(struct cell *cell, size_t offset)
{
    AUTO_ARENA struct arena arena = {0};
    const struct buffer *inbox = &cell->executor.inbox;
    struct reply reply;
    ssize_t size = reply_decode(&arena, inbox->data + offset, inbox->length - offset, &reply);
    if (size == 0 || (size > 0 && deliver(cell, &reply) == 0))
        return (size_t)size;
    cell_break(cell, size < 0 ? "sent a malformed message" : "sent a message out of turn");
    return 0;
}

static void hear_executor(void *owner)
{
    struct cell *cell = owner;
    struct executor_link *link = &cell->executor;
    ssize_t got = frames_read(link->from, &link->inbox);
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        cell_stop_work(cell, "the cell's executor has gone");
        set_timeout(cell, &link->timeout, LAST_WORDS_MS);
        return;
    }
    size_t taken = 0;
    for (size_t size = 1; size > 0 && !cell->is_over; taken += size)
        size = take_reply(cell, taken);
    frames_consume(&link->inbox, taken);
}

void executor_link_open(struct cell *cell)
{
    struct executor_link *link = &cell->executor;
    struct input_stream *input = &cell->task->streams.input;
    link->to = fd_take(&input->to);
    link->from = fd_take(&cell->task->streams.outputs[0].from);
    if (input->pending_length > 0) {
        buffer_append(&link->outbox, input->pending, input->pending_length);
        input->pending_length = 0;
        send_outbox(cell);
    }
    loop_watch(&cell->loop, &link->from_watch, link->from, EPOLLIN, hear_executor, cell);
    set_timeout(cell, &link->timeout, EXECUTOR_TIMEOUT_MS);
}

void executor_link_close(struct cell *cell)
{
    struct executor_link *link = &cell->executor;
    loop_unwatch(&link->to_watch);
    loop_unwatch(&link->from_watch);
    loop_stop_timer(&link->timeout);
    fd_close(&link->to);
    fd_close(&link->from);
    buffer_free(&link->outbox);
    link->sent = 0;
}
