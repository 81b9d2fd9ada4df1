#include "runtime/task/named_workspace.h"

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "runtime/egress/leases.h"
#include "runtime/task/task.h"
#include "runtime/workspace/lock.h"
#include "runtime/workspace/prune.h"
#include "runtime/workspace/tree_cache.h"

/* --input only seeds a new workspace. The folder is still there for the task to read. */
static void set_input_aside(struct task *task)
{
    struct request *request = arena_alloc(task->arena, sizeof *request);
    *request = *task->request;
    request->inputs.dir = request->inputs.archive = NULL;
    task->request = request;
    json_object_set_new(task->outputs.named, "input_unused", json_true());
}

int named_workspace_lock(struct task *task, struct error *err)
{
    struct workspace_store *store = &task->outputs.folder.store;
    const struct limit *limits = task->plan->limits, wall = task_longest_wall(task);
    const char *name = task->request->workspace;
    struct workspace_claim claim = {task->id, KEEP_FOREVER, .creates = true};
    if (!name)
        return 0;
    if (wall.set)
        claim.lease_ms = wall.value + limits[LIMIT_GRACE].value + LEASE_MARGIN_MS;
    if (workspace_store_locate(store, task->arena, task->journal.state_dir, task->journal.tenant,
                               err) < 0 ||
        workspace_lock(store, name, &claim, err) < 0)
        return -1;
    store->caller = task->request->caller;
    if (workspace_store_has_expired(store))
        return error_coded(err, ERROR_WORKSPACE_EXPIRED,
                           "workspace '%s' has expired; 'sealcell workspace restore %s %u' renews "
                           "it, and 'sealcell workspace rm %s' frees the name",
                           name, name, store->newest, name);
    task->outputs.named = json_pack("{s:s, s:s, s:o}", "name", name, "owner", store->tenant,
                                    "before", task_folder_name_checkpoint(store->record));
    /* The seed of a first task that never began. */
    if (!store->record)
        return tree_remove(path_join(task->arena, store->checkpoints.path, "0"), err);
    if (task->request->inputs.dir || task->request->inputs.archive)
        set_input_aside(task);
    return 0;
}

int named_workspace_load(struct task *task, struct error *err)
{
    struct task_folder *folder = &task->outputs.folder;
    struct error unpacked_instead;
    if (!task->outputs.named || !folder->store.record)
        return 0;
    if (task_folder_load(folder, err) < 0)
        return -1;
    if (task_folder_wants_overlay(folder, task->plan))
        folder->lower = tree_cache_update(&folder->store, &folder->base, &unpacked_instead);
    task_folder_hide_denied(folder, task->arena, task->plan->policy, &task->withheld);
    return 0;
}

int named_workspace_fill(struct task *task, struct error *err)
{
    struct workspace place;
    if (!task->outputs.named)
        return 0;
    if (task->backend->open_workspace(task->sandbox, &place, err) < 0)
        return -1;
    return task_folder_fill(&task->outputs.folder, &place, task->signals, err);
}

static int keep_seed(struct task *task, struct error *err)
{
    struct task_folder *workspace = &task->outputs.folder;
    struct skips listed_at_the_end = {0};
    int result = workspace_store_save(&workspace->store, 0, workspace->files,
                                      (struct capture_options){.skips = &listed_at_the_end},
                                      &workspace->base, err);
    json_decref(listed_at_the_end.listed);
    AUTO_JSON *record = manifest_summary(&workspace->base);
    json_object_set_new(record, "seed", json_true());
    if (task->plan->input_origin)
        json_object_set_new(record, SEED_ORIGIN_KEY, json_text(task->plan->input_origin));
    if (result < 0 ||
        workspace_store_commit(&workspace->store, 0, record, task->request->keep_ms, err) < 0)
        return error_context(err, "cannot keep the workspace's seed");
    return 0;
}

int named_workspace_protect(struct task *task, struct error *err)
{
    struct task_folder *folder = &task->outputs.folder;
    const struct inputs *inputs = &task->request->inputs;
    struct workspace place;
    if (!task->outputs.named)
        return 0;
    AUTO_FD int sync_channel = -1;
    if (outputs_keep_folder(task, OWN_WORKSPACE, &sync_channel, err) < 0)
        return -1;
    const struct folder_protection protection = {
        task->id, task->plan, task->backend->death_notice(task->sandbox), task->request->keep_ms,
        .sync_channel = sync_channel};
    if (((inputs->dir || inputs->archive) && keep_seed(task, err) < 0) ||
        task->backend->open_workspace(task->sandbox, &place, err) < 0 ||
        task_folder_protect(folder, &place, protection, err) < 0)
        return -1;
    return leases_add_saver(&task->journal, folder->saver.pid, folder->store.name, err);
}

string_list named_workspace_notes(struct arena *arena, const json_t *summary)
{
    string_list notes = {0};
    const char *name = json_get_string(summary, "name");
    const json_t *before = json_object_get(summary, "before");
    const json_t *recovered = json_object_get(before, "recovered");
    const char *when = json_get_string(recovered, "time");
    long long number = json_get_integer(before, "checkpoint");
    long long skipped = json_get_integer(recovered, "skipped");
    const char *files =
        skipped
            ? arena_printf(arena, "what it had written, but for paths that cannot be kept (%lld)",
                           skipped)
        : text_equal(json_get_string(recovered, "from"), "files") ? "all that it had written"
        : when ? arena_printf(arena, "its files as of %s, and later changes are lost", when)
               : "nothing of what it had written";
    if (recovered)
        LIST_PUSH(arena, notes,
                  arena_printf(arena,
                               "the task before this one in workspace '%s' was interrupted; "
                               "checkpoint %lld has %s",
                               name, number, files));
    if (json_object_get(summary, "input_unused"))
        LIST_PUSH(arena, notes,
                  arena_printf(arena,
                               "workspace '%s' exists, so this task went on from its checkpoint "
                               "%lld, and not from --input",
                               name, number));
    return notes;
}

static int explain_unsaved(struct task *task, struct error *err)
{
    error_context(err, "the task's changes were not saved");
    if (err->code == ERROR_WORKSPACE_FENCED)
        return -1;
    task->ledger.keeps_files |= task->outputs.folder.is_kept;
    if (!task->outputs.folder.is_kept)
        return error_remedy(err, "only its last autosave is left");
    return error_remedy(err,
                        "its files are kept, and once that is put right, 'sealcell recover' or "
                        "the next task in the workspace saves them");
}

int named_workspace_save(struct task *task, struct error *err)
{
    struct task_folder *folder = &task->outputs.folder;
    if (!task->outputs.named)
        return 0;
    bool has_run = task->started_at && task->outcome.reason != REASON_FAILED;
    const json_t *before = json_object_get(task->outputs.named, "before");
    int result = 0;
    if (!has_run)
        task_folder_discard(folder);
    else if (task_folder_save(folder, !task->report.all_dead, task->report.lost.in[OWN_WORKSPACE],
                              err) < 0)
        result = explain_unsaved(task, err);
    else
        workspace_prune_if_due(&folder->store, (unsigned)json_get_integer(before, "checkpoint"));
    json_t *summary = json_copy(task->outputs.named);
    json_object_set_new(
        summary, "after",
        task_folder_name_checkpoint(has_run && result == 0 ? folder->store.record : NULL));
    skips_report(&folder->left_out, "", summary);
    json_object_set_new(task->observed, "workspace", summary);
    task_folder_release(folder);
    return result;
}

json_t *named_workspace_recover(struct journal *journal, const json_t *running)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    struct error err;
    const char *name = leases_workspace(journal);
    if (!name && !(name = json_get_string(json_object_get(running, "workspace"), "name")))
        return NULL;
    if (workspace_store_locate(&store, &arena, journal->state_dir, journal->tenant, &err) < 0) {
        journal->ledger->keeps_files = true;
        return NULL;
    }
    json_t *after = task_folder_recover(&store, name, journal->task, &journal->ledger->keeps_files);
    return after ? json_pack("{s:s, s:s, s:o}", "name", name, "owner", journal->tenant, "after",
                             after)
                 : NULL;
}
