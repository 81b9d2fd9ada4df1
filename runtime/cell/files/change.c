#include "runtime/cell/files/change.h"

#include <stdlib.h>

#define ENDED_FIRST "the cell ended first"

enum {
    MAX_CHANGES = 256 /* with those whose calls have ended */
};

static struct file_change **change_of(const struct cell_call *call)
{
    return call->state;
}

struct file_change *change_new(struct cell_call *call, const char *type, struct executor_job first)
{
    struct file_change *change = *change_of(call) = must_alloc(sizeof *change);
    *change = (struct file_change){call->cell, call, .type = type, .first = first,
                                   .caller = json_incref(call->caller)};
    change->first.path = arena_strdup(&change->arena, first.path);
    change->fields = json_pack("{s:o}", "path", json_text(*first.path ? first.path : "."));
    call->cell->busy_count++;
    return change;
}

/* `failure` is NULL if the change was made. */
static void finish(struct file_change *change, const struct error *failure)
{
    struct cell_call *call = change->call;
    if (call) {
        *change_of(call) = NULL;
        if (failure)
            call_refuse(call, failure);
        else
            call_answer_json(call, json_incref(change->fields));
    }
    change->cell->busy_count--;
    job_close(&change->job);
    json_decref(change->fields);
    json_decref(change->caller);
    arena_free(&change->arena);
    free(change);
}

static void leave_stage(struct file_change *change, enum change_stage next)
{
    if (change->stage == CHANGE_RECEIVING && change->stop_receiving)
        change->stop_receiving(change->call);
    change->has_record |= record_abandon(&change->record);
    change->stage = next;
}

/* `flag` names a member to set, or is NULL. */
static void record_failure(struct file_change *change, const char *message, const char *flag)
{
    if (!change->has_record && !change->has_sent_content)
        return;
    json_t *fields = json_deep_copy(change->fields);
    json_object_set_new(fields, "message", json_message(message));
    if (flag)
        json_object_set_new(fields, flag, json_true());
    record_later(change->cell, arena_printf(&change->arena, "%s_failed", change->type), fields,
                 change->caller);
}

void change_abort(struct file_change *change, const struct error *err)
{
    leave_stage(change, CHANGE_DISCARDING);
    record_failure(change, err->message, NULL);
    if (!change->job.cell || change->cell->has_stopped) {
        finish(change, err);
        return;
    }
    change->failure = *err;
    job_send(&change->job, (struct executor_job){JOB_DISCARD});
    job_expect_reply(&change->job);
}

static int hear_failure(struct file_change *change, const struct reply *reply)
{
    struct error err;
    if (!file_describe_failure(change->cell, change->type, change->first.path, reply, &err))
        return -1;
    if (change->stage == CHANGE_DISCARDING) {
        finish(change, &change->failure);
        return 0;
    }
    if (change->first.to)
        error_context(&err, "to '%.300s'", change->first.to);
    if (reply->is_partial)
        error_context(&err, "it was done only in part");
    leave_stage(change, CHANGE_DISCARDING);
    record_failure(change, err.message, reply->is_partial ? "partial" : NULL);
    finish(change, &err);
    return 0;
}

static int hear_change(void *owner, const struct reply *reply)
{
    struct file_change *change = owner;
    if (reply->kind == REPLY_DONE && change->stage == CHANGE_APPLYING)
        finish(change, NULL);
    else if (reply->kind != REPLY_CREDIT)
        return hear_failure(change, reply);
    else if (change->stage == CHANGE_RECEIVING)
        change->on_credit(change->call);
    else if (change->stage != CHANGE_RECORDING)
        job_expect_reply(&change->job);
    return 0;
}

int change_check_room(const struct cell *cell, struct error *err)
{
    size_t count = 0;
    const struct cell_job *job;
    TAILQ_FOREACH (job, &cell->executor.jobs, in_cell)
        count += job->hear == hear_change;
    if (count >= MAX_CHANGES)
        return error_coded(err, ERROR_FULL, "the cell has its cap of %d file changes in progress",
                           MAX_CHANGES);
    return record_check_room(cell, err);
}

void change_start_job(struct file_change *change)
{
    job_open(change->cell, &change->job, change->first, hear_change, change);
}

static void on_recorded(void *owner, const struct error *failure, bool stands)
{
    struct file_change *change = owner;
    change->has_record = stands;
    if (failure) {
        change_abort(change, failure);
        return;
    }
    change->stage = CHANGE_APPLYING;
    if (change->job.cell)
        job_send(&change->job, (struct executor_job){JOB_DATA_END});
    else
        change_start_job(change);
    job_expect_reply(&change->job);
}

void change_record(struct file_change *change)
{
    leave_stage(change, CHANGE_RECORDING);
    record_first(change->cell, &change->record, change->type, json_deep_copy(change->fields),
                 change->caller, on_recorded, change);
}

static bool is_pending(const struct file_change *change)
{
    return change->stage == CHANGE_RECEIVING || change->stage == CHANGE_RECORDING;
}

void change_release(struct cell_call *call)
{
    struct file_change *change = *change_of(call);
    struct error err;
    if (!change)
        return;
    bool was_pending = is_pending(change);
    if (was_pending)
        leave_stage(change, CHANGE_DISCARDING);
    change->call = NULL;
    error_set(&err, call->cell->has_stopped ? ENDED_FIRST : "its client hung up first");
    if (was_pending)
        change_abort(change, &err);
}

/* A change that has a job lasts until that replies, so none leaves the list here. */
bool file_changes_discard_pending(struct cell *cell)
{
    bool has_any = false;
    struct error err;
    struct cell_job *job;
    error_coded(&err, ERROR_CELL_ENDED, ENDED_FIRST);
    TAILQ_FOREACH (job, &cell->executor.jobs, in_cell) {
        has_any |= job->hear == hear_change;
        if (job->hear == hear_change && is_pending(job->owner))
            change_abort(job->owner, &err);
    }
    return has_any;
}

/* Their calls have ended, so each that is left waits for the executor. */
void file_changes_stop(struct cell *cell)
{
    for (struct cell_job *job = TAILQ_FIRST(&cell->executor.jobs), *next; job; job = next) {
        struct file_change *change = job->owner;
        next = TAILQ_NEXT(job, in_cell);
        if (job->hear != hear_change)
            continue;
        if (change->stage == CHANGE_APPLYING)
            record_failure(change, "the cell ended before it was known whether the change was made",
                           "uncertain");
        finish(change, NULL);
    }
}

static int begin_mkdir(struct cell_call *call, struct error *err)
{
    struct executor_job first = {JOB_MKDIR};
    if (file_require_path(call, "path", &first.path, err) < 0 ||
        change_check_room(call->cell, err) < 0)
        return -1;
    change_record(change_new(call, "mkdir", first));
    return 0;
}

static int begin_move(struct cell_call *call, struct error *err)
{
    struct executor_job first = {JOB_MOVE};
    const char *to;
    if (file_require_path(call, "path", &first.path, err) < 0 ||
        file_require_path(call, "to", &to, err) < 0 || change_check_room(call->cell, err) < 0)
        return -1;
    if (file_allows_syscall(call->cell, "symlinkat") &&
        file_allows_syscall(call->cell, "utimensat"))
        first.flags = FILE_MAY_COPY;
    first.flags |= file_link_flag(call->cell);
    struct file_change *change = change_new(call, "move", first);
    change->first.to = arena_strdup(&change->arena, to);
    json_object_set_new(change->fields, "to", json_text(to));
    change_record(change);
    return 0;
}

static int begin_delete(struct cell_call *call, struct error *err)
{
    struct executor_job first = {JOB_DELETE};
    bool is_recursive;
    if (file_require_path(call, "path", &first.path, err) < 0 ||
        file_take_switch(call, "recursive", &is_recursive, err) < 0 ||
        change_check_room(call->cell, err) < 0)
        return -1;
    first.flags = is_recursive ? FILE_IS_RECURSIVE : 0;
    struct file_change *change = change_new(call, "delete", first);
    json_object_set_new(change->fields, "recursive", json_boolean(is_recursive));
    change_record(change);
    return 0;
}

const struct call_kind mkdir_call = {"mkdir", sizeof(void *), begin_mkdir, change_release};
const struct call_kind move_call = {"move", sizeof(void *), begin_move, change_release};
const struct call_kind delete_call = {"delete", sizeof(void *), begin_delete, change_release};
