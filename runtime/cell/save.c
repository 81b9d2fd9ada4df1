#include "base/clock.h"
#include "base/fs/fd.h"
#include "runtime/cell/session.h"

enum {
    RETRY_INTERVAL_MS = 50,
    WRITE_BACK_CHECK_MS = 5
};

void save_release(struct cell_call *call)
{
    if (call->cell->saves.call == call)
        call->cell->saves.call = NULL;
}

struct loop *saves_active_loop(struct cell *cell)
{
    return cell->saves.frozen_at ? &cell->saves.frozen_loop : &cell->loop;
}

static int freeze(struct cell *cell, struct error *err)
{
    if (loop_open(&cell->saves.frozen_loop) < 0)
        return error_errno(err, "cannot wait for the cell's files to be saved");
    cell->saves.frozen_at = clock_now_ms();
    cell->task->backend->pause(cell->task->sandbox, true);
    return 0;
}

static void thaw(struct cell *cell)
{
    struct cell_saves *saves = &cell->saves;
    if (saves->writes_back)
        cell->task->backend->write_back->end(cell->task->sandbox);
    saves->writes_back = false;
    if (!saves->frozen_at)
        return;
    cell->task->backend->pause(cell->task->sandbox, false);
    loop_postpone_timers(&cell->loop, clock_now_ms() - saves->frozen_at);
    saves->frozen_at = 0;
    fd_close(&saves->frozen_loop.epoll);
}

void saves_stop(struct cell *cell)
{
    struct cell_saves *saves = &cell->saves;
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++)
        loop_unwatch(&saves->parts[part].done);
    loop_stop_timer(&saves->write_back_check);
    thaw(cell);
    loop_stop_timer(&saves->retry);
    pausing_end_claim(cell->task);
    cell->busy_count -= saves->kind != NULL;
    json_decref(saves->caller);
    json_decref(saves->saved);
    saves->caller = saves->saved = NULL;
    saves->kind = NULL;
    saves->call = NULL;
}

static void finish_if_done(struct cell *cell)
{
    struct cell_saves *saves = &cell->saves;
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++)
        if (saves->parts[part].done.loop)
            return;
    /* The workspace has this checkpoint, whatever became of the rest, and of the caller. */
    json_t *of_workspace = json_object_get(saves->saved, kept_part_names[KEPT_WORKSPACE]);
    if (of_workspace && cell->task->outputs.named) {
        json_object_set(of_workspace, "name", json_object_get(cell->task->outputs.named, "name"));
        record_later(cell, "workspace_saved", json_pack("{s:O}", "saved", of_workspace),
                     saves->caller);
    }
    thaw(cell);
    saves->kind->finish(cell, saves->call, saves->has_failed ? NULL : saves->saved,
                        &saves->failure);
    saves_stop(cell);
}

static void note_failure(struct cell_saves *saves, const struct error *err)
{
    if (!saves->has_failed)
        saves->failure = *err;
    saves->has_failed = true;
}

static void on_part_saved(void *owner)
{
    struct save_part *part = owner;
    struct cell *cell = part->cell;
    struct error err;
    loop_unwatch(&part->done);
    json_t *made = task_folder_read_checkpoint(pausing_folder(cell->task, part->part), &err);
    if (made)
        json_object_set_new(cell->saves.saved, kept_part_names[part->part], made);
    else
        note_failure(&cell->saves, &err);
    finish_if_done(cell);
}

static void ask_saver(struct cell *cell, enum kept_part id)
{
    const struct saver *saver = &pausing_folder(cell->task, id)->saver;
    struct save_part *part = &cell->saves.parts[id];
    struct error err;
    *part = (struct save_part){cell, id};
    if (saver_ask_for_checkpoint(saver, &err) < 0)
        note_failure(&cell->saves, &err);
    else
        loop_watch(saves_active_loop(cell), &part->done, saver->channel, EPOLLIN, on_part_saved,
                   part);
}

static void ask_savers(struct cell *cell)
{
    bool is_whole = cell->saves.kind->is_whole;
    ask_saver(cell, KEPT_WORKSPACE);
    if (is_whole)
        ask_saver(cell, KEPT_TMP);
    if (is_whole && cell->task->plan->has_layer)
        ask_saver(cell, KEPT_LAYER);
    finish_if_done(cell);
}

static void await_write_back(void *owner)
{
    struct cell *cell = owner;
    struct cell_saves *saves = &cell->saves;
    const struct task *task = cell->task;
    struct error err;
    int result = task->backend->write_back->check(task->sandbox, &err);
    if (result == 0) {
        loop_set_timer(saves_active_loop(cell), &saves->write_back_check,
                       clock_now_ms() + WRITE_BACK_CHECK_MS, await_write_back, cell);
    } else if (result < 0) {
        error_classify(&err, ERROR_CHECKPOINT_FAILED);
        note_failure(saves, &err);
        finish_if_done(cell);
    } else {
        if (saves->frozen_at)
            task->backend->pause(task->sandbox, true);
        ask_savers(cell);
    }
}

static void begin_write_back(struct cell *cell)
{
    const struct task *task = cell->task;
    bool is_frozen = cell->saves.frozen_at != 0;
    cell->saves.writes_back = true;
    task->backend->write_back->begin(task->sandbox, is_frozen);
    if (is_frozen)
        task->backend->pause(task->sandbox, false);
    await_write_back(cell);
}

/* The sandbox is frozen first, since preparing may wait for the disk, and nothing is watched then.
 */
static int begin_save(struct cell_call *call, const struct save_kind *kind, struct error *err)
{
    struct cell *cell = call->cell;
    const struct request *request = cell->task->request;
    bool may_begin = (!kind->is_whole || freeze(cell, err) == 0) &&
                     (!request->check_quota || request->check_quota(request, err) == 0);
    int prepared = may_begin ? kind->prepare(call, err) : -1;
    if (prepared != 0) {
        saves_stop(cell);
        return prepared;
    }
    cell->saves.kind = kind;
    cell->saves.call = call;
    cell->saves.caller = json_incref(call->caller);
    cell->saves.saved = json_object();
    cell->saves.has_failed = false;
    cell->busy_count++;
    if (cell->task->backend->write_back)
        begin_write_back(cell);
    else
        ask_savers(cell);
    return 0;
}

/* The turn of the loop is enough, since saves_advance follows it. */
static void wake(void *owner)
{
    (void)owner;
}

void saves_advance(struct cell *cell)
{
    if (!cell->executor.has_said_hello || cell->has_stopped || cell->saves.retry.loop)
        return;
    for (struct cell_call *call = TAILQ_FIRST(&cell->calls), *next;
         call && !cell->saves.kind && !cell->is_over; call = next) {
        struct save_turn *turn = call->state;
        struct error err;
        next = TAILQ_NEXT(call, in_cell);
        if (call->kind->release != save_release || !turn->kind)
            continue;
        const struct save_kind *kind = turn->kind;
        turn->kind = NULL;
        int begun = begin_save(call, kind, &err);
        if (begun < 0)
            call_refuse(call, &err);
        if (begun == SAVE_LATER) {
            turn->kind = kind;
            loop_set_timer(&cell->loop, &cell->saves.retry, clock_now_ms() + RETRY_INTERVAL_MS,
                           wake, cell);
            return;
        }
    }
}
