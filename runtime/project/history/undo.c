/*
 * If the project's folder is gone or empty, all of it is restored as it was before the last step.
 * An interrupted undo is finished by the next one. Tracked files come back with the present time,
 * so that builds notice them, and others with their old time. Under root, a file takes the owner of
 * the one that it replaces, or of its folder.
 *
 * In a git folder, undo restores branches, the index and lost objects. It keeps the objects that
 * the user has added since, and another worktree's index and branch. A fetch that the user made
 * during the task is undone with it.
 */
#include "runtime/project/history/undo.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "runtime/project/history/expiry.h"
#include "runtime/project/history/history.h"
#include "runtime/project/history/restore.h"
#include "runtime/project/history/worktrees.h"
#include "runtime/workspace/acts.h"

enum {
    UNDO_ID_DIGITS = 16
};

struct undoing {
    struct project_store *store;
    const struct project_step *step;
    const char *id;
    bool forces;
    const json_t *killed; /* the first record of the undo that this one takes up; or NULL */
    bool restores_all;    /* the folder is gone or empty, so nothing in it can be lost */
    struct project_checkpoint before, after, now;
};

static void undoing_free(struct undoing *undoing)
{
    project_checkpoint_free(&undoing->before);
    project_checkpoint_free(&undoing->after);
    project_checkpoint_free(&undoing->now);
}

static bool says(const json_t *record, const char *key)
{
    return json_is_true(json_object_get(record, key));
}

/* An undo that finishes a killed one counts from where that began, even if little was left to do.
 */
static bool has_changed(const struct project_step *step)
{
    return says(step->after, "changed") || json_object_get(step->before, "continues");
}

static const struct project_step *default_step(const struct project_store *store)
{
    const struct project_step *chosen = NULL;
    LIST_EACH (step, store->steps)
        if (step->after && (!chosen || has_changed(step) || !has_changed(chosen)))
            chosen = step;
    return chosen;
}

unsigned project_step_start(const struct project_store *store, const struct project_step *step)
{
    unsigned start = (unsigned)json_get_integer(step->before, "continues");
    return start && workspace_store_has_checkpoint(&store->files, start) ? start : step->number;
}

const struct project_step *project_choose_step(const struct project_store *store, const char *id,
                                               struct error *err)
{
    const struct project_step *step = id ? project_store_find_step(store, id) : default_step(store);
    if (step && step->after)
        return step;
    if (step)
        error_coded(err, ERROR_STILL_RUNNING, "the task '%s' has not ended yet", id);
    else if (id)
        error_coded(err, ERROR_NO_CHECKPOINT,
                    "the history of %s has no task '%.200s'; 'sealcell project log' lists them",
                    store->files.project, id);
    else
        error_coded(err, ERROR_NO_CHECKPOINT, "no task has ended in %s yet", store->files.project);
    return NULL;
}

static bool is_gone_or_empty(const char *path)
{
    AUTO_DIR struct dir_reader reader = {0};
    return dir_open(&reader, AT_FDCWD, path) < 0 ? errno == ENOENT : dir_next(&reader) == 0;
}

static int choose(struct undoing *undoing, const char *id, struct error *err)
{
    const struct project_store *store = undoing->store;
    const struct project_step *newest =
        store->steps.count ? &store->steps.items[store->steps.count - 1] : NULL;
    const char *unfinished = newest && says(newest->after, "interrupted")
                                 ? json_get_string(newest->before, "undoes")
                                 : NULL;
    undoing->restores_all = is_gone_or_empty(store->files.project);
    if (!id && unfinished) {
        id = unfinished;
        undoing->killed = newest->before;
        undoing->restores_all |= says(newest->before, "restores_all");
    } else if (!id && newest && undoing->restores_all &&
               json_get_integer(newest->after, "files") > 0) {
        id = newest->id;
    }
    if (!(undoing->step = project_choose_step(store, id, err)))
        return -1;
    if (says(undoing->step->after, "late") && !undoing->forces && !undoing->restores_all &&
        !undoing->killed && says(undoing->step->after, "changed"))
        return error_coded(err, ERROR_CHECKPOINT_FAILED,
                           "%s was interrupted and its changes were recorded later, so they may "
                           "include yours; see 'sealcell project diff', then undo with --force",
                           undoing->step->id);
    return 0;
}

/* Only the user can move a hidden file, and then any new secret may be that file's only copy. */
static bool hidden_file_has_gone(const struct undoing *undoing)
{
    size_t next = 0;
    LIST_EACH (entry, undoing->before.manifest.entries)
        if (manifest_left_out(entry) == LEFT_OUT_HIDDEN &&
            !manifest_seek(&undoing->after.manifest, &next, entry->path))
            return true;
    return false;
}

static int take_checkpoints(struct undoing *undoing, struct error *err)
{
    struct project_store *store = undoing->store;
    unsigned number = undoing->step->number;
    if (project_checkpoint_load(store, project_step_start(store, undoing->step), &undoing->before,
                                err) < 0 ||
        project_checkpoint_load(store, number + 1, &undoing->after, err) < 0)
        return -1;
    const struct checkpoint_order order = {
        .newest = number + 1 == store->files.newest ? &undoing->after : NULL,
        .left_out = {.precedents = {&undoing->before.manifest, &undoing->after.manifest},
                     .finds_caches = !project_store_is_of_git_folder(store),
                     .stores_new_secrets = !hidden_file_has_gone(undoing)}};
    return project_checkpoint_take(store, order, &undoing->now, err);
}

/* The mode that the project's own folder is to have, or -1 if it was not there either. */
static int wanted_root_mode(const struct undoing *undoing)
{
    const json_t *before = json_object_get(undoing->before.record, "mode");
    const json_t *now =
        json_object_get(undoing->killed ? undoing->killed : undoing->now.record, "mode");
    bool is_unchanged = json_equal(before, json_object_get(undoing->after.record, "mode"));
    const json_t *mode = !before || (now && is_unchanged) ? now : before;
    return mode ? (int)json_integer_value(mode) : -1;
}

static int make_root(const struct undoing *undoing)
{
    struct arena *arena = undoing->store->files.arena;
    const char *path = undoing->store->files.project, *name = path_basename(path);
    const json_t *record = undoing->before.record;
    if (path_make_dirs(AT_FDCWD, path_parent(arena, path), 0777) < 0)
        return -1;
    AUTO_FD int parent = project_open_root(path_parent(arena, path));
    if (parent < 0 || mkdirat(parent, name, S_IRWXU) < 0)
        return -1;
    return geteuid() != 0 ? 0
                          : fchownat(parent, name, (uid_t)json_get_integer(record, "uid"),
                                     (gid_t)json_get_integer(record, "gid"), AT_SYMLINK_NOFOLLOW);
}

static int restore(const struct undoing *undoing, const struct undo_plan *plan, struct error *err)
{
    const char *path = undoing->store->files.project;
    const json_t *found = json_object_get(undoing->now.record, "mode");
    mode_t mode = found ? (mode_t)json_integer_value(found) : S_IRWXU;
    int wanted = wanted_root_mode(undoing);
    if ((!found && make_root(undoing) < 0) ||
        ((mode & S_IRWXU) != S_IRWXU &&
         fchmodat(AT_FDCWD, path, mode | S_IRWXU, AT_SYMLINK_NOFOLLOW) < 0))
        return error_errno(err, "cannot write in %s", path);
    if (restore_tree(plan, &undoing->store->files.objects, path, undoing->id, err) < 0)
        return -1;
    if (wanted >= 0 && (mode_t)wanted != (mode | S_IRWXU) &&
        fchmodat(AT_FDCWD, path, (mode_t)wanted, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "cannot put the mode of %s back", path);
    return 0;
}

/* A failure ends the step too, as an interrupted one, so that the next undo takes it up. */
static json_t *take_step(struct undoing *undoing, const struct undo_plan *plan, int *result,
                         struct error *err)
{
    struct error later;
    json_t *fields = json_pack("{s:s, s:s, s:s, s:b}", "role", "before", "task", undoing->id,
                               "undoes", undoing->step->id, "restores_all", undoing->restores_all);
    if (undoing->killed) {
        json_t *first = json_object_get(undoing->killed, "continues");
        json_object_set(fields, "continues",
                        first ? first : json_object_get(undoing->killed, "checkpoint"));
    }
    if ((*result = project_checkpoint_commit(undoing->store, &undoing->now, fields, err)) < 0)
        return NULL;
    if ((*result = restore(undoing, plan, err)) < 0)
        error_remedy(err, "the undo is unfinished, and 'sealcell project undo' takes it up again");
    json_t *changes = project_step_end(undoing->store, &undoing->now, &undoing->before.manifest,
                                       json_pack("{s:b}", "interrupted", *result < 0),
                                       *result < 0 ? &later : err);
    if (!changes && *result == 0)
        *result = error_context(err, "the files are back, but that cannot be recorded");
    return changes;
}

static int carry_out(struct undoing *undoing, const struct undo_plan *plan, json_t *report,
                     struct error *err)
{
    struct workspace_store *files = &undoing->store->files;
    AUTO_STORE_RECORD struct store_record logged = {files->state_dir};
    char digits[UNDO_ID_DIGITS + 1];
    random_hex(digits, sizeof digits);
    undoing->id = arena_printf(files->arena, "u-%s", digits);
    json_t *act =
        json_pack("{s:s, s:s, s:s, s:s, s:b, s:{s:o}}", "action", "undo", "cause", "command",
                  "undo", undoing->id, "undone", undoing->step->id, "forced", undoing->forces,
                  "changes", "before", project_checkpoint_digest(undoing->now.record));
    workspace_add_act(files, &logged, act);
    if (store_record_begin(&logged, err) < 0)
        return -1;
    int result;
    AUTO_JSON *changes = take_step(undoing, plan, &result, err);
    if (changes) {
        json_object_set(act, "changes", changes);
        json_object_update_new(report,
                               json_pack("{s:s, s:O}", "undo", undoing->id, "changes", changes));
    }
    return store_record_end(&logged, result == 0, result, err);
}

int project_undo(struct project_store *store, const char *id, bool forces, json_t *report,
                 struct error *err)
{
    static const struct manifest empty;
    __attribute__((cleanup(undoing_free))) struct undoing undoing = {store, .forces = forces};
    AUTO_UNDO_PLAN struct undo_plan plan = {0};
    if (project_history_catch_up(store, err) < 0 || project_store_list_steps(store, err) < 0 ||
        choose(&undoing, id, err) < 0 || take_checkpoints(&undoing, err) < 0)
        return -1;
    const struct manifest *after = undoing.restores_all ? &empty : &undoing.after.manifest;
    string_list others_work = worktrees_list_others_work(store, &undoing.before.manifest, after);
    undo_plan_make((struct undo_inputs){&store->files.objects, &undoing.before.manifest, after,
                                        &undoing.now.manifest, undoing.killed != NULL,
                                        project_store_is_of_git_folder(store), &others_work},
                   &plan);
    json_object_update(report, plan.report);
    json_object_set_new(report, "undone", json_string(undoing.step->id));
    const json_t *mode = json_object_get(undoing.now.record, "mode");
    bool has_work = plan.has_work || undoing.killed ||
                    wanted_root_mode(&undoing) != (mode ? json_integer_value(mode) : -1);
    if (!has_work || (json_array_size(json_object_get(report, "conflicts")) > 0 && !forces)) {
        project_checkpoint_discard(store);
        json_object_set_new(report, "secrets_removed", json_array());
        json_object_del(report, "secrets_removed_unlisted");
        return 0;
    }
    if (carry_out(&undoing, &plan, report, err) < 0)
        return -1;
    project_history_expire(store, undoing.now.record);
    return 0;
}
