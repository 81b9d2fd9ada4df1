#include "runtime/task/pausing.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>

#include "base/fs/fd.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "runtime/egress/leases.h"
#include "runtime/kept/layer.h"
#include "runtime/kept/lower.h"
#include "runtime/kept/tenant.h"
#include "runtime/task/task.h"
#include "runtime/workspace/lock.h"

enum kept_part pausing_count_parts(const struct task *task)
{
    return task->plan->has_layer ? KEPT_PART_COUNT : KEPT_LAYER;
}

void pausing_release_spare_inodes(struct pausing *pausing)
{
    while (pausing->spare_inode_count > 0)
        fd_close(&pausing->spare_inodes[--pausing->spare_inode_count]);
}

void pausing_free(struct pausing *pausing)
{
    pausing_release_spare_inodes(pausing);
    kept_cell_close(&pausing->cell);
    json_decref(pausing->settings.request);
    json_decref(pausing->origin);
    json_decref(pausing->earlier_ending);
}

const char *task_cell_id(const struct task *task)
{
    return task->request->pausing ? task->request->pausing->cell.id : task->id;
}

struct task_folder *pausing_folder(struct task *task, enum kept_part part)
{
    if (part == KEPT_LAYER)
        return &task->outputs.upper;
    return part == KEPT_TMP ? &task->outputs.tmp : &task->outputs.folder;
}

enum own_folder pausing_own_folder(enum kept_part part)
{
    return part == KEPT_TMP ? OWN_TMP : OWN_WORKSPACE;
}

struct kept_cell *pausing_stored_cell(const struct task *task)
{
    struct pausing *pausing = task->request->pausing;
    return pausing && pausing->cell.dir >= 0 ? &pausing->cell : NULL;
}

static int open_place(struct task *task, enum kept_part part, struct workspace *out,
                      struct error *err)
{
    const struct backend *backend = task->backend;
    if (part == KEPT_LAYER)
        return backend->open_upper(task->sandbox, out, err);
    return (part == KEPT_TMP ? backend->open_tmp : backend->open_workspace)(task->sandbox, out,
                                                                            err);
}

/* This saves first whatever an interrupted sandbox left. */
static int lock_part(struct task *task, enum kept_part part, struct error *err)
{
    struct workspace_store *store = &pausing_folder(task, part)->store;
    const struct workspace_claim claim = {task->id, KEEP_FOREVER, .creates = true};
    const char *name = kept_cell_locate_part(pausing_stored_cell(task), part, store, err);
    if (name && workspace_lock(store, name, &claim, err) == 0)
        return 0;
    workspace_store_close(store);
    return -1;
}

static json_t *name_checkpoints(struct task *task)
{
    json_t *parts = json_object();
    for (enum kept_part part = 0; part < pausing_count_parts(task); part++)
        json_object_set_new(parts, kept_part_names[part],
                            task_folder_name_checkpoint(pausing_folder(task, part)->store.record));
    return parts;
}

/* Only an overlay lets a cell grow past its disk, and then further with each resume. */
static int check_growth(struct task *task, struct kept_cell *cell, struct error *err)
{
    const struct limit *disk = &task->plan->limits[LIMIT_DISK];
    uint64_t bytes = (uint64_t)json_get_integer(task->outputs.folder.store.record, "bytes");
    if (cell->workspace || !disk->set || bytes <= disk->value)
        return 0;
    return kept_cells_check_quota(cell, 0, err);
}

/* Under a policy without a layer too, where the cell would otherwise start without its changes. */
static int check_layer(struct task *task, const struct kept_cell *cell, struct error *err)
{
    struct task_folder *upper = &task->outputs.upper;
    if (task->plan->has_layer)
        return kept_layer_check(cell, task->plan, upper, err);
    if (!cell->layer)
        return 0;
    int result =
        lock_part(task, KEPT_LAYER, err) < 0 ? -1 : kept_layer_check(cell, task->plan, upper, err);
    task_folder_release(upper);
    return result;
}

int pausing_lock(struct task *task, struct error *err)
{
    struct pausing *pausing = task->request->pausing;
    struct kept_cell *cell = pausing_stored_cell(task);
    if (!cell)
        return pausing && task->request->auto_pause ? kept_cells_check_quota(&pausing->cell, 1, err)
                                                    : 0;
    EACH_OWN_PART (part, task)
        if (lock_part(task, part, err) < 0)
            return -1;
    if (check_growth(task, cell, err) < 0)
        return -1;
    if (check_layer(task, cell, err) < 0)
        return -1;
    pausing->origin =
        json_pack("{s:s, s:I, s:s*, s:O*, s:o}", "id", cell->id, "sandbox",
                  (json_int_t)cell->sandbox_count + 1, "previous", kept_cell_last_sandbox(cell),
                  "forked_from", cell->forked_from, "files", name_checkpoints(task));
    if (cell->has_outside_content)
        json_object_set_new(pausing->origin, "outside_content", json_true());
    if (!text_equal(cell->saw_all_under, task->plan->policy->sha256))
        cell->saw_all_under = NULL;
    /* An earlier sandbox's artifacts would pass for those of this one. */
    return tree_remove(task->request->artifacts.output, err);
}

json_t *pausing_created_fields(const struct task *task)
{
    json_t *origin = task->request->pausing->origin;
    json_t *fields = origin ? json_copy(origin) : json_object();
    if (task->request->auto_pause)
        json_object_set_new(fields, "auto_pause", json_true());
    return fields;
}

void pausing_inherit_evidence(const json_t *origin, json_t *evidence)
{
    if (json_is_true(json_object_get(origin, "outside_content")))
        json_object_set_new(evidence, "outside_content", json_true());
}

static bool can_receive_content(const struct plan *plan)
{
    return plan->network.is_on || plan->policy->listens.count > 0;
}

/* This comes before any change is saved. Once there are some, the image stays the same. */
static int bind_layer(struct task *task, struct kept_cell *cell, struct error *err)
{
    const struct task_folder *upper = &task->outputs.upper;
    if (!task->plan->has_layer || json_get_integer(upper->store.record, "files") > 0)
        return 0;
    kept_layer_describe(cell, task->plan, upper);
    return kept_layer_hold_image(cell, task->plan, err);
}

int pausing_load(struct task *task, struct error *err)
{
    struct kept_cell *cell = pausing_stored_cell(task);
    struct task_folder *workspace = &task->outputs.folder;
    if (!cell)
        return 0;
    /* The task has its ledger by now, so the log will have it even if this process is killed. */
    kept_cell_add_sandbox(cell, task->id);
    cell->has_outside_content |= can_receive_content(task->plan);
    if (bind_layer(task, cell, err) < 0 || kept_cell_write(cell, err) < 0)
        return -1;
    task->request->pausing->on_resume(task->request->pausing->context, task->id);
    EACH_OWN_PART (part, task)
        if (task_folder_load(pausing_folder(task, part), err) < 0)
            return -1;
    if (task->plan->has_layer && kept_layer_hide(cell, task->plan, &task->outputs.upper, err) < 0)
        return -1;
    if (cell->workspace)
        return 0;
    if (task_folder_wants_overlay(workspace, task->plan) &&
        kept_lower_attach(cell, task->plan, workspace, err) < 0)
        return -1;
    /* What the cell itself wrote at a denied path is no secret from it. */
    if (!cell->saw_all_under)
        task_folder_hide_denied(workspace, task->arena, task->plan->policy, &task->withheld);
    return 0;
}

void pausing_adapt_spec(struct task *task, struct sandbox_spec *spec)
{
    if (task->outputs.upper.base.entries.count == 0)
        return;
    struct plan *plan = arena_alloc(task->arena, sizeof *plan);
    *plan = *spec->plan;
    kept_layer_allow(&task->outputs.upper, plan);
    spec->plan = plan;
    spec->restores_layer = true;
}

int pausing_fill_layer(struct task *task, struct kept_trust *trust, struct error *err)
{
    struct workspace root;
    if (task->outputs.upper.base.entries.count == 0)
        return 0;
    AUTO_FD int overlay = task->backend->take_layer(task->sandbox, err);
    if (overlay < 0 || open_place(task, KEPT_LAYER, &root, err) < 0)
        return -1;
    root.dir = overlay;
    if (kept_trust_find(trust, &task->outputs.upper.base, task->plan, &root, err) < 0)
        return -1;
    return kept_layer_restore(&task->outputs.upper, task->plan, &root, task->signals, err);
}

static int fill_part(struct task *task, enum kept_part part, struct error *err)
{
    struct workspace place;
    if (open_place(task, part, &place, err) < 0)
        return -1;
    if (part == KEPT_LAYER)
        return task_folder_hold(&task->outputs.upper, &place, err);
    return task_folder_fill(pausing_folder(task, part), &place, task->signals, err);
}

/* Otherwise the cell could fill those too, and its next restore would again lack them. */
static int use_up_spare_inodes(struct task *task, struct error *err)
{
    struct pausing *pausing = task->request->pausing;
    const struct task_folder *upper = &task->outputs.upper;
    if (upper->base.entries.count == 0 || task->plan->disk != DISK_TMPFS)
        return 0;
    while (pausing->spare_inode_count < LAYER_SPARE_INODES) {
        int file = openat(upper->files, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0);
        if (file < 0)
            return errno == ENOSPC ? 0 : error_errno(err, "cannot limit the task's files");
        pausing->spare_inodes[pausing->spare_inode_count++] = file;
    }
    return 0;
}

int pausing_fill(struct task *task, struct error *err)
{
    const struct kept_cell *cell = pausing_stored_cell(task);
    if (!cell)
        return 0;
    EACH_OWN_PART (part, task)
        if (fill_part(task, part, err) < 0)
            return -1;
    return use_up_spare_inodes(task, err);
}

static const char *policy_if_all_is_seen(const struct task *task)
{
    return task->outputs.named || task->outputs.folder.hidden ? NULL : task->plan->policy->sha256;
}

static int store_cell(struct task *task, struct error *err)
{
    struct pausing *pausing = task->request->pausing;
    struct kept_cell *cell = &pausing->cell;
    AUTO_TEMP_DIR struct temp_dir staged = TEMP_DIR_NONE;
    AUTO_FD int reserved = kept_cells_reserve(cell, 1, err);
    if (reserved < 0)
        return -1;
    if (cell->sandbox_count == 0) {
        cell->settings = pausing->settings;
        json_incref(cell->settings.request);
        kept_cell_add_sandbox(cell, task->id);
    }
    cell->is_kept = task->request->auto_pause;
    cell->has_outside_content = can_receive_content(task->plan);
    cell->expiry_ms = cell->quota.expiry_ms;
    cell->saw_all_under = policy_if_all_is_seen(task);
    if (task->plan->has_layer)
        kept_layer_describe(cell, task->plan, &task->outputs.upper);
    if (kept_cell_stage(cell, KEPT_TO_RUN, &staged, err) == 0 &&
        (!task->plan->has_layer || kept_layer_hold_image(cell, task->plan, err) == 0) &&
        kept_cell_commit(cell, &staged, err) == 0)
        return 0;
    dir_store_delete(&cell->cells, &staged, &(struct error){0});
    fd_close(&cell->dir);
    fd_close(&cell->usage_file);
    return -1;
}

/* After a failure, a later call takes up the steps that are missing. */
static int start_saver(struct task *task, enum kept_part part, struct error *err)
{
    struct task_folder *folder = pausing_folder(task, part);
    AUTO_FD int sync_channel = -1;
    struct workspace place;
    if (folder->saver.channel >= 0)
        return 0;
    if (part != KEPT_LAYER &&
        outputs_keep_folder(task, pausing_own_folder(part), &sync_channel, err) < 0)
        return -1;
    const struct folder_protection protection = {task->id,
                                                 task->plan,
                                                 task->backend->death_notice(task->sandbox),
                                                 KEEP_FOREVER,
                                                 .saves_on_request = !task->request->auto_pause,
                                                 .sync_channel = sync_channel};
    if ((!folder->store.lock.path && lock_part(task, part, err) < 0) ||
        (folder->files < 0 && fill_part(task, part, err) < 0) ||
        open_place(task, part, &place, err) < 0 ||
        task_folder_protect(folder, &place, protection, err) < 0)
        return -1;
    return leases_add_saver(&task->journal, folder->saver.pid, NULL, err);
}

int pausing_start_savers(struct task *task, struct error *err)
{
    if (!pausing_stored_cell(task) && store_cell(task, err) < 0)
        return -1;
    EACH_OWN_PART (part, task)
        if (start_saver(task, part, err) < 0)
            return -1;
    return 0;
}

int pausing_protect(struct task *task, struct error *err)
{
    return task->request->pausing && task->request->auto_pause ? pausing_start_savers(task, err)
                                                               : 0;
}

int pausing_set_kept(struct task *task, bool is_kept, struct error *err)
{
    struct kept_cell *cell = pausing_stored_cell(task);
    if (cell->is_kept == is_kept)
        return 0;
    cell->is_kept = is_kept;
    pausing_note_usage(task);
    if (kept_cell_write(cell, err) == 0)
        return 0;
    cell->is_kept = !is_kept;
    return -1;
}

void pausing_end_claim(struct task *task)
{
    if (pausing_stored_cell(task))
        kept_cell_set_claim(pausing_stored_cell(task), 0);
}

void pausing_forget_sandbox(struct task *task)
{
    struct kept_cell *cell = pausing_stored_cell(task);
    if (!cell || !text_equal(kept_cell_last_sandbox(cell), task->id))
        return;
    kept_cell_drop_last_sandbox(cell);
    cell->has_outside_content =
        json_is_true(json_object_get(task->request->pausing->origin, "outside_content"));
    kept_cell_write(cell, &(struct error){0});
}

void pausing_add_notes(const struct task *task, struct arena *arena, string_list *notes)
{
    const struct pausing *pausing = task->request->pausing;
    if (!pausing || !pausing->resumes)
        return;
    const json_t *files = json_object_get(pausing->origin, "files");
    EACH_OWN_PART (part, task) {
        const char *name = kept_part_names[part];
        const json_t *recovered = json_object_get(json_object_get(files, name), "recovered");
        const char *when = json_get_string(recovered, "time");
        if (recovered && !text_equal(json_get_string(recovered, "from"), "files"))
            LIST_PUSH(arena, *notes,
                      arena_printf(arena,
                                   "the cell was interrupted; its %s folder is as of %s, and later "
                                   "changes are lost",
                                   name, when ? when : "its start"));
    }
    const json_t *left_at = json_object_get(pausing->earlier_ending, "workspace");
    const json_t *found_at = json_object_get(files, kept_part_names[KEPT_WORKSPACE]);
    if (json_is_object(left_at) &&
        !json_equal(json_object_get(left_at, "sha256"), json_object_get(found_at, "sha256")))
        LIST_PUSH(arena, *notes,
                  arena_printf(arena,
                               "workspace '%s' changed while the cell was paused at its checkpoint "
                               "%lld; the cell goes on from checkpoint %lld",
                               pausing->cell.workspace,
                               (long long)json_get_integer(left_at, "checkpoint"),
                               (long long)json_get_integer(found_at, "checkpoint")));
    if (task->outputs.folder.hidden)
        LIST_PUSH(arena, *notes,
                  arena_printf(arena,
                               "the policy denies %zu of the workspace's paths, such as '%.200s'; "
                               "they are kept, but are not in the cell",
                               json_object_size(task->outputs.folder.hidden),
                               task->withheld.items[0].path));
    LIST_EACH (note, task->outputs.trust_notes)
        LIST_PUSH(arena, *notes, *note);
    json_t *covered = task->outputs.upper.hidden;
    if (covered)
        LIST_PUSH(arena, *notes,
                  arena_printf(
                      arena,
                      "the policy denies or covers %zu of the paths that the cell changed "
                      "in its image, such as '/%.200s'; they are kept, but are not in the cell",
                      json_object_size(covered), json_object_iter_key(json_object_iter(covered))));
}

/* If the write fails, the stored cell has its old settings and stays kept, which loses nothing. */
void pausing_note_start(struct task *task)
{
    struct pausing *pausing = task->request->pausing;
    if (!pausing || !pausing->resumes)
        return;
    struct kept_cell *cell = &pausing->cell;
    json_decref(cell->settings.request);
    cell->settings = pausing->settings;
    json_incref(cell->settings.request);
    cell->is_kept = task->request->auto_pause;
    cell->saw_all_under = policy_if_all_is_seen(task);
    if (task->plan->has_layer)
        kept_layer_describe(cell, task->plan, &task->outputs.upper);
    pausing->earlier_ending = cell->ending;
    cell->ending = NULL;
    kept_cell_write(cell, &(struct error){0});
}
