#include "runtime/project/history/history.h"

#include "base/text.h"
#include "runtime/project/guard/guard.h"
#include "runtime/project/history/changes.h"
#include "runtime/project/history/expiry.h"
#include "runtime/project/history/restore.h"
#include "runtime/state/journal.h"
#include "runtime/state/registry.h"
#include "runtime/workspace/acts.h"

json_t *project_step_end(struct project_store *store, const struct project_checkpoint *before,
                         const struct manifest *restored, json_t *fields, struct error *err)
{
    AUTO_JSON *more = fields;
    AUTO_PROJECT_CHECKPOINT struct project_checkpoint after = {0};
    const struct checkpoint_order order = {
        .newest = before,
        .also_stored = restored,
        .left_out.precedents = {restored ? restored : &before->manifest, &before->manifest}};
    if (project_checkpoint_take(store, order, &after, err) < 0)
        return NULL;
    AUTO_JSON *changes = changes_describe(&store->files.objects, before, &after);
    json_object_update_new(more, changes_count(changes));
    json_object_update_new(more, json_pack("{s:s, s:O}", "role", "after", "task",
                                           json_object_get(before->record, "task")));
    if (project_checkpoint_commit(store, &after, json_incref(more), err) < 0)
        return NULL;
    return json_incref(changes);
}

static int end_open_step(struct project_store *store, bool is_late, struct error *err)
{
    AUTO_PROJECT_CHECKPOINT struct project_checkpoint before = {0};
    if (project_checkpoint_load(store, store->files.newest, &before, err) < 0)
        return -1;
    if (json_object_get(before.record, "undoes"))
        restore_remove_draft(store->files.project, json_get_string(before.record, "task"));
    AUTO_JSON *changes = project_step_end(
        store, &before, NULL, json_pack("{s:b, s:b}", "interrupted", true, "late", is_late), err);
    return changes ? 0 : -1;
}

/*
 * The step's watcher is dead, or it would hold the lock. Recovery sweeps in its place, but may be
 * under way in another process, and the next task would take a planted file for the user's.
 */
static int sweep_open_step(const struct project_store *store, struct error *err)
{
    const struct workspace_store *files = &store->files;
    const char *task = json_get_string(files->record, "task");
    if (!task)
        return 0;
    AUTO_JSON *report =
        guard_recover(files->state_dir, registry_name(files->arena, DEFAULT_TENANT, task), false);
    const json_t *error = json_object_get(report, "error");
    return error ? error_set(err, "%s", json_get_string(error, "message")) : 0;
}

int project_history_catch_up(struct project_store *store, struct error *err)
{
    if (!project_store_has_open_step(store) ||
        (sweep_open_step(store, err) == 0 && end_open_step(store, true, err) == 0))
        return 0;
    error_context(err, "cannot record what an interrupted task did in %s", store->files.project);
    return error_classify(err, ERROR_CHECKPOINT_FAILED);
}

int project_history_open(struct project_history *history, struct arena *arena,
                         const char *state_dir, const char *known_as, const char *path,
                         const char *task, struct error *err)
{
    *history = (struct project_history){PROJECT_STORE_NONE, task};
    if (project_store_locate(&history->store, arena, state_dir, known_as, err) < 0 ||
        project_store_lock(&history->store, task, err) < 0 ||
        project_history_catch_up(&history->store, err) < 0)
        return -1;
    struct workspace_store *files = &history->store.files;
    /* The name stood for another folder, whose steps must never be undone in this one. */
    if (files->record && !text_equal(files->project, path)) {
        if (workspace_remove(files, REMOVED_BY_EXPIRY, err) < 0)
            return -1;
        project_history_close(history);
        return project_history_open(history, arena, state_dir, known_as, path, task, err);
    }
    files->project = path;
    return 0;
}

void project_history_close(struct project_history *history)
{
    project_checkpoint_free(&history->before);
    project_store_close(&history->store);
}

int project_history_begin(struct project_history *history, const struct policy *policy,
                          const string_list *hidden, int interrupt, struct error *err)
{
    struct project_store *store = &history->store;
    const struct checkpoint_order order = {
        .left_out = {.hidden = hidden, .finds_caches = !project_store_is_of_git_folder(store)},
        .interrupt = &interrupt};
    history->has_begun =
        project_store_save_settings(
            store, json_pack("{s:o}", "patterns", left_out_patterns_of(policy)), err) == 0 &&
        project_checkpoint_take(store, order, &history->before, err) == 0 &&
        project_checkpoint_check_whole(store, &history->before, err) == 0 &&
        project_checkpoint_commit(store, &history->before,
                                  json_pack("{s:s, s:s}", "role", "before", "task", history->task),
                                  err) == 0;
    if (history->has_begun)
        return 0;
    err->code = ERROR_CHECKPOINT_FAILED;
    return error_context(err, "cannot take the checkpoint of %s that undo needs",
                         store->files.project);
}

static json_t *describe_failure(const json_t *before, struct error *err)
{
    err->code = ERROR_CHECKPOINT_FAILED;
    error_context(err, "cannot record what the task changed");
    return json_pack("{s:o*, s:o}", "before", before ? project_checkpoint_digest(before) : NULL,
                     "error", json_from_error(err));
}

json_t *project_history_end(struct project_history *history)
{
    struct error err;
    if (!history->has_begun)
        return NULL;
    json_t *changes =
        project_step_end(&history->store, &history->before, NULL, json_object(), &err);
    if (changes)
        project_history_expire(&history->store, history->before.record);
    else
        changes = describe_failure(history->before.record, &err);
    /* The next task need not wait for this one's teardown. */
    project_history_close(history);
    history->has_begun = false;
    return changes;
}

static json_t *describe_stored(struct project_store *store, const char *task, struct error *err)
{
    AUTO_PROJECT_CHECKPOINT struct project_checkpoint before = {0};
    AUTO_PROJECT_CHECKPOINT struct project_checkpoint after = {0};
    if (project_store_list_steps(store, err) < 0)
        return describe_failure(NULL, err);
    const struct project_step *step = project_store_find_step(store, task);
    if (!step)
        return NULL;
    if (project_checkpoint_load(store, step->number, &before, err) < 0 ||
        project_checkpoint_load(store, step->number + 1, &after, err) < 0)
        return describe_failure(step->before, err);
    json_t *changes = changes_describe(&store->files.objects, &before, &after);
    if (json_is_true(json_object_get(step->after, "late")))
        json_object_set_new(changes, "late", json_true());
    return changes;
}

static bool is_open_step_of(const struct project_store *store, const char *task)
{
    return project_store_has_open_step(store) &&
           text_equal(json_get_string(store->files.record, "task"), task);
}

json_t *project_history_finish(const char *state_dir, const char *path, const char *task,
                               bool has_just_ended)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_PROJECT_STORE struct project_store store = PROJECT_STORE_NONE;
    struct error err;
    if (project_store_locate(&store, &arena, state_dir, path, &err) < 0 ||
        project_store_open(&store, &err) < 0)
        return err.code == ERROR_NO_CHECKPOINT ? NULL : describe_failure(NULL, &err);
    /* Whoever holds the lock may have ended the step by the time that we get it. */
    if (is_open_step_of(&store, task) &&
        (project_store_lock(&store, NULL, &err) < 0 ||
         (is_open_step_of(&store, task) && end_open_step(&store, !has_just_ended, &err) < 0)))
        return describe_failure(is_open_step_of(&store, task) ? store.files.record : NULL, &err);
    return describe_stored(&store, task, &err);
}
