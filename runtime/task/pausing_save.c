/* What a kept cell stores of a sandbox: the time that it used, and its files when it ends. */
#include <sys/param.h>

#include "base/clock.h"
#include "runtime/task/pausing.h"
#include "runtime/task/task.h"
#include "runtime/workspace/prune.h"

static struct kept_usage usage_with(const struct task *task, uint64_t cpu_ms)
{
    const struct kept_usage *before = &task->request->pausing->cell.used;
    uint64_t wall_ms = task->started_at ? clock_now_ms() - task->started_at : 0;
    return (struct kept_usage){before->wall_ms + wall_ms, before->cpu_ms + cpu_ms};
}

void pausing_note_usage(struct task *task)
{
    struct kept_cell *cell = pausing_stored_cell(task);
    if (!cell)
        return;
    uint64_t cpu_ms = task->backend->sampled_cpu_ms(task->sandbox);
    task->request->pausing->sampled_cpu_ms = cpu_ms;
    kept_cell_write_usage(cell, usage_with(task, cpu_ms), DIR_STORE_NO_SYNC);
}

/* A limit that ended the sandbox is used up, even if the measurement falls a little short. */
static struct kept_usage final_usage(const struct task *task)
{
    uint64_t at_least = task->outcome.reason == REASON_CPU_TIME
                            ? task->plan->limits[LIMIT_CPU].value
                            : task->request->pausing->sampled_cpu_ms;
    return usage_with(task, (uint64_t)MAX(task->report.cpu_time_ms, (int64_t)at_least));
}

static int save_part(struct task *task, enum kept_part part, json_t *kept, struct error *err)
{
    struct task_folder *folder = pausing_folder(task, part);
    bool is_lost = part != KEPT_LAYER && task->report.lost.in[pausing_own_folder(part)];
    int result = task_folder_save(folder, !task->report.all_dead, is_lost, err);
    json_object_set_new(kept, kept_part_names[part],
                        task_folder_name_checkpoint(result == 0 ? folder->store.record : NULL));
    if (result == 0) {
        workspace_prune(&folder->store, (struct retention){.newest = 1});
        return 0;
    }
    task->ledger.keeps_files |= folder->is_kept;
    error_context(err, "the last changes to the cell's %s folder are not saved yet",
                  kept_part_names[part]);
    return error_remedy(err, folder->is_kept ? "they are held, and are saved once that is put right"
                                             : "only what was saved before is left");
}

/* The paths are the tenant's alone to see, so they are in no record. */
static json_t *describe_ending(struct task *task, const struct error *failure)
{
    const struct pausing *pausing = task->request->pausing;
    enum reason reason = task->outcome.reason;
    json_t *skipped = json_object();
    EACH_OWN_PART (part, task) {
        json_t *of_part = json_object();
        skips_report(&pausing_folder(task, part)->left_out, "", of_part);
        json_object_set_new(skipped, kept_part_names[part], of_part);
    }
    return json_pack("{s:s*, s:s, s:o, s:o*, s:O*}", "started_at", pausing->started_at, "cause",
                     reason == REASON_PAUSED ? pausing->cause : reason_name(reason), "left_out",
                     skipped, "error", failure ? json_from_error(failure) : NULL, "workspace",
                     json_object_get(json_object_get(task->observed, "workspace"), "after"));
}

static int save_cell(struct task *task, struct kept_cell *cell, struct error *err)
{
    const struct kept_usage used = final_usage(task);
    json_t *kept =
        json_pack("{s:O*}", kept_part_names[KEPT_WORKSPACE],
                  json_object_get(json_object_get(task->observed, "workspace"), "after"));
    int result = 0;
    kept_cell_write_usage(cell, used, DIR_STORE_SYNC);
    EACH_OWN_PART (part, task)
        result |= save_part(task, part, kept, result == 0 ? err : &(struct error){0});
    json_object_set_new(task->observed, "kept", kept);
    if (!json_is_false(json_object_get(cell->settings.request, "auto_pause")))
        json_object_set_new(cell->settings.request, "auto_pause", json_true());
    cell->expiry_ms = cell->quota.expiry_ms;
    json_decref(cell->ending);
    cell->ending = describe_ending(task, task->outputs.folder.is_unsaved && cell->workspace
                                             ? &task->outputs.error
                                         : result < 0 ? err
                                                      : NULL);
    return result;
}

int pausing_save(struct task *task, struct error *err)
{
    struct kept_cell *cell = pausing_stored_cell(task);
    if (!cell)
        return 0;
    struct pausing *pausing = task->request->pausing;
    pausing_release_spare_inodes(pausing);
    bool has_run = task->started_at && task->outcome.reason != REASON_FAILED;
    bool was_kept = cell->is_kept, had_outside_content = cell->has_outside_content;
    cell->has_outside_content = !json_is_false(json_object_get(task->observed, "outside_content"));
    /* Only a cell that its user has closed ends as `exited`. */
    cell->is_kept &= task->outcome.reason != REASON_EXITED && (has_run || pausing->resumes);
    bool saves = cell->is_kept && has_run && task->outputs.tmp.has_session;
    int result = saves ? save_cell(task, cell, err) : 0;
    /* If this fails, it is only taken for a cell whose supervisor was killed. */
    if (saves || was_kept != cell->is_kept || had_outside_content != cell->has_outside_content)
        kept_cell_write(cell, &(struct error){0});
    EACH_OWN_PART (part, task) {
        if (!saves)
            task_folder_discard(pausing_folder(task, part));
        task_folder_release(pausing_folder(task, part));
    }
    return result;
}

json_t *pausing_recover(struct journal *journal)
{
    AUTO_ARENA struct arena arena = {0};
    const json_t *origin =
        json_object_get(json_object_get(journal->ledger->header, "created"), "cell");
    const char *id = json_get_string(origin, "id");
    AUTO_KEPT_CELL struct kept_cell cell =
        kept_cell_named(&arena, journal->state_dir, journal->tenant, id ? id : journal->task);
    bool *keeps_files = &journal->ledger->keeps_files;
    struct error err;
    if (!origin)
        return NULL;
    if (kept_cell_open(&cell, &err) < 0) {
        *keeps_files |= err.code != ERROR_NOT_FOUND;
        return NULL;
    }
    json_t *kept = cell.is_kept ? json_object() : NULL;
    for (enum kept_part part = 0; part < KEPT_PART_COUNT && kept; part++) {
        AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
        const char *name = kept_cell_locate_part(&cell, part, &store, &err);
        json_t *after = name ? task_folder_recover(&store, name, journal->task, keeps_files) : NULL;
        if (after || part != KEPT_LAYER)
            json_object_set_new(kept, kept_part_names[part], after ? after : json_null());
    }
    return kept;
}
