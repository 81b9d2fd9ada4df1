/*
 * Pausing a cell, and saving it for a fork. A pause ends the sandbox only once its files are
 * stored, so a cell that cannot be saved stays as it was. Its processes then get SIGTERM and the
 * grace period, and the task saves once more when they are dead. That adds what they wrote as they
 * ended, and what a live save cannot read.
 *
 * If a sandbox ends by itself and its files cannot be saved, the cell is paused with an error and
 * its task is quarantined. A resume is refused until there is room to save them. A cell without
 * `auto_pause` is lost if the service is killed before its save begins.
 */
#include <sys/param.h>

#include "base/clock.h"
#include "runtime/cell/exec.h"
#include "runtime/kept/command_ids.h"
#include "runtime/kept/tenant.h"

enum {
    USAGE_INTERVAL_MS = 5000, /* what a killed supervisor's cell may go uncharged for */
    MAX_ANSWERED_SKIP_BYTES = MAX_INLINE_IPC_MSG_SIZE / 4
};

static void note_usage(void *owner)
{
    struct cell *cell = owner;
    pausing_note_usage(cell->task);
    loop_set_timer(&cell->loop, &cell->usage_timer, clock_now_ms() + USAGE_INTERVAL_MS, note_usage,
                   cell);
}

void pause_track_usage(struct cell *cell)
{
    const struct pausing *pausing = cell->task->request->pausing;
    if (pausing && pausing->cell.is_kept)
        note_usage(cell);
}

void pause_load_ids(struct cell *cell)
{
    const struct pausing *pausing = cell->task->request->pausing;
    if (pausing)
        kept_ids_read(&pausing->cell, cell->execs->used_ids);
}

void pause_mark_id(struct cell *cell, const char *id, bool is_used)
{
    const struct pausing *pausing = cell->task->request->pausing;
    if (is_used)
        json_object_set_new(cell->execs->used_ids, id, json_true());
    else
        json_object_del(cell->execs->used_ids, id);
    if (pausing)
        kept_ids_note(&pausing->cell, id, is_used);
}

static void end_paused(struct cell *cell, const char *cause)
{
    if (cell->is_over || cell->closes_as != REASON_NONE)
        return;
    cell->task->request->pausing->cause = cause;
    cell->task->outcome.hint =
        arena_printf(cell->task->arena,
                     "the cell was paused, which ended its processes; until it is deleted or "
                     "expires, its files are kept, and POST /v1/cells/%s/resume starts it again",
                     task_cell_id(cell->task));
    cell_close(cell, REASON_PAUSED);
}

bool pause_instead_of_closing(struct cell *cell, const char *cause)
{
    const struct pausing *pausing = cell->task->request->pausing;
    if (!pausing || !pausing->cell.is_kept)
        return false;
    end_paused(cell, cause);
    return true;
}

static void record_save(struct cell *cell, const char *purpose, json_t *saved)
{
    json_t *parts = json_object();
    const char *name;
    const json_t *part;
    json_object_foreach (saved, name, part)
        json_object_set_new(parts, name, task_folder_name_checkpoint(part));
    record_later(cell, "cell_saved", json_pack("{s:s, s:o}", "for", purpose, "saved", parts),
                 cell->saves.caller);
}

static void refuse_unsaved(struct cell_call *call, struct error *failure)
{
    error_context(failure, "the cell's files were not saved, and it is still running");
    if (call)
        call_refuse(call, failure);
}

/* Without a claim, any number of saves at once would each find the same room in the quota. */
static int claim_room(struct task *task, struct error *err)
{
    const struct limit *disk = &task->plan->limits[LIMIT_DISK];
    int claimed =
        kept_cells_claim(&task->request->pausing->cell, disk->set ? disk->value : UINT64_MAX, err);
    return claimed < 0 ? -1 : claimed ? 0 : SAVE_LATER;
}

/* After this, even a killed supervisor leaves a paused cell. One that is kept needs no room. */
static int prepare_pause(struct cell_call *call, struct error *err)
{
    struct task *task = call->cell->task;
    struct kept_cell *kept = &task->request->pausing->cell;
    int result = pausing_start_savers(task, err);
    if (result == 0 && !kept->is_kept)
        result = claim_room(task, err);
    if (result == 0) {
        kept_ids_write(kept, call->cell->execs->used_ids);
        result = pausing_set_kept(task, true, err);
    }
    return result < 0 ? error_context(err, "the cell was not paused") : result;
}

static void finish_pause(struct cell *cell, struct cell_call *call, json_t *saved,
                         struct error *failure)
{
    if (!saved) {
        pausing_set_kept(cell->task, cell->task->request->auto_pause, &(struct error){0});
        refuse_unsaved(call, failure);
        return;
    }
    record_save(cell, "pause", saved);
    end_paused(cell, "request");
    if (call)
        call_answer_json(call, json_object());
}

static int prepare_fork(struct cell_call *call, struct error *err)
{
    struct task *task = call->cell->task;
    struct kept_cell *kept = &task->request->pausing->cell;
    uint64_t count = (uint64_t)MAX(json_get_integer(call->args, "count"), 0);
    bool has_store = kept_cells_check_quota(kept, count + (kept->dir < 0), err) == 0 &&
                     pausing_start_savers(task, err) == 0;
    int result = has_store ? claim_room(task, err) : -1;
    return result < 0 ? error_context(err, "the cell was not forked") : result;
}

/* The frontend reads this answer, so it must fit in one message. */
static void shorten_skips(json_t *part)
{
    AUTO_BUFFER struct buffer text = {0};
    const json_t *skipped = json_object_get(part, "skipped");
    json_t *listed = json_array();
    for (size_t i = 0; i < json_array_size(skipped); i++) {
        json_append_canonical(&text, json_array_get(skipped, i));
        if (text.length <= MAX_ANSWERED_SKIP_BYTES)
            json_array_append(listed, json_array_get(skipped, i));
    }
    json_int_t unlisted = json_get_integer(part, "skipped_unlisted") +
                          (json_int_t)(json_array_size(skipped) - json_array_size(listed));
    if (unlisted > 0)
        json_object_set_new(part, "skipped_unlisted", json_integer(unlisted));
    json_object_set_new(part, "skipped", listed);
}

static void finish_fork(struct cell *cell, struct cell_call *call, json_t *saved,
                        struct error *failure)
{
    if (!saved) {
        refuse_unsaved(call, failure);
        return;
    }
    record_save(cell, "fork", saved);
    json_t *answer = json_deep_copy(saved);
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++)
        shorten_skips(json_object_get(answer, kept_part_names[part]));
    if (call)
        call_answer_json(call, json_incref(answer));
    json_decref(answer);
}

static int take_turn(struct cell_call *call, const struct save_kind *kind, struct error *err)
{
    if (!call->cell->task->request->pausing)
        return error_coded(err, ERROR_UNSUPPORTED, "only the service's cells are kept");
    ((struct save_turn *)call->state)->kind = kind;
    return 0;
}

static int begin_pause(struct cell_call *call, struct error *err)
{
    static const struct save_kind kind = {true, prepare_pause, finish_pause};
    return take_turn(call, &kind, err);
}

static int begin_fork(struct cell_call *call, struct error *err)
{
    static const struct save_kind kind = {true, prepare_fork, finish_fork};
    return take_turn(call, &kind, err);
}

const struct call_kind pause_call = {"pause", sizeof(struct save_turn), begin_pause, save_release};
const struct call_kind fork_call = {"fork", sizeof(struct save_turn), begin_fork, save_release};
