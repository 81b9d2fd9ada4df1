#include "runtime/task/project.h"

#include <string.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "runtime/project/guard/guard.h"
#include "runtime/project/history/changes.h"
#include "runtime/project/history/history.h"
#include "runtime/project/project.h"
#include "runtime/project/view/git_dirs.h"
#include "runtime/project/view/git_settings.h"
#include "runtime/project/view/rules.h"
#include "runtime/state/registry.h"
#include "runtime/streams/notice.h"
#include "runtime/task/task.h"
#include "runtime/workspace/lock.h"

static const char *dot_git_of(struct arena *arena, const char *project)
{
    return path_join(arena, project, ".git");
}

static int open_history(struct task *task, const char *known_as, const char *path,
                        struct project_history **out, struct error *err)
{
    *out = arena_alloc(task->arena, sizeof **out);
    return project_history_open(*out, task->arena, task->journal.state_dir, known_as, path,
                                task->id, err);
}

int task_project_prepare(struct task *task, struct error *err)
{
    if (!task->plan->project)
        return 0;
    struct project *project = task->project = arena_alloc(task->arena, sizeof *project);
    if (project_open(project, task->plan->project, err) < 0 ||
        open_history(task, project->path, project->path, &project->history, err) < 0)
        return -1;
    const struct project_git *git = task->plan->target.project_git;
    if (git && (plan_rights_on(task->plan, git->common) & RIGHT_WRITE)) {
        LIST_PUSH(task->arena, project->git_dirs, git->common);
        if (open_history(task, dot_git_of(task->arena, project->path), git->common,
                         &project->git_history, err) < 0)
            return -1;
    }
    return project_apply_rules(project, task->plan, task->journal.state_dir, &task->withheld, err);
}

static int begin_git_history(struct task *task, struct error *err)
{
    struct project *project = task->project;
    const struct project_git *git = task->plan->target.project_git;
    if (!project->git_history)
        return 0;
    string_list left_out = project_git_list_foreign(task->arena, project->path, git);
    if (path_is_within(project->path, git->common))
        LIST_PUSH(task->arena, left_out, project->path);
    LIST_EACH (cover, project->covers)
        if (cover->kind == COVER_HIDDEN && path_is_within(cover->path, git->common))
            LIST_PUSH(task->arena, left_out, cover->path);
    LIST_EACH (path, left_out)
        *path += strlen(git->common) + 1;
    return project_history_begin(project->git_history, task->plan->policy, &left_out, task->signals,
                                 err);
}

/* Adds what happened in the git folder outside to `changes`. Takes the reference to `of_git`. */
static json_t *with_git_folder(json_t *changes, json_t *of_git)
{
    json_t *error = json_object_get(of_git, "error");
    if (changes && error && !json_object_get(changes, "error"))
        json_object_set(changes, "error", error);
    if (changes && json_array_size(json_object_get(of_git, "paths")) > 0)
        json_object_set_new(changes, "git_folder", changes_count(of_git));
    json_decref(of_git);
    return changes;
}

static json_t *finish_histories(const char *state_dir, const char *path, const char *task,
                                bool has_just_ended)
{
    AUTO_ARENA struct arena arena = {0};
    json_t *of_git =
        project_history_finish(state_dir, dot_git_of(&arena, path), task, has_just_ended);
    return with_git_folder(project_history_finish(state_dir, path, task, has_just_ended), of_git);
}

static int begin_guarding(struct task *task, struct error *err)
{
    struct project *project = task->project;
    struct guard_setup setup = {task->journal.state_dir,
                                registry_name(task->arena, task->journal.tenant, task->id),
                                project->path,
                                project->git_dirs,
                                task->plan,
                                project->hidden,
                                project->let_in};
    return guard_begin(task->arena, &setup, &project->covers, &project->guard, err);
}

int task_project_begin(struct task *task, struct error *err)
{
    if (!task->project)
        return 0;
    if (project_history_begin(task->project->history, task->plan->policy, &task->project->hidden,
                              task->signals, err) < 0 ||
        begin_git_history(task, err) < 0)
        return -1;
    return begin_guarding(task, err);
}

/* In the watcher. If the supervisor dies, others wait for the last sweep and checkpoint. */
static int share_history_locks(void *context)
{
    const struct project *project = ((const struct task *)context)->project;
    if (project->git_history && workspace_lock_share(&project->git_history->store.files) < 0)
        return -1;
    return workspace_lock_share(&project->history->store.files);
}

static int lock_of(const struct project_history *history)
{
    return history ? history->store.files.holder_file : -1;
}

/* In the watcher. The user's later edits must not be taken for the task's. */
static void finish_history(void *context)
{
    const struct task *task = context;
    json_decref(finish_histories(task->journal.state_dir, task->project->path, task->id, true));
}

int task_project_protect(struct task *task, struct error *err)
{
    struct project *project = task->project;
    struct workspace workspace;
    if (!project)
        return 0;
    const struct guard_heir heir = {
        .locks = {lock_of(project->history), lock_of(project->git_history)},
        .prepare = share_history_locks,
        .take_over = finish_history,
        .context = task};
    project_git_add_covers(task->arena, project->path, task->plan->target.project_git,
                           &project->covers);
    if (task->backend->open_workspace(task->sandbox, &workspace, err) < 0 ||
        git_settings_write(task->arena, project, &workspace, err) < 0 ||
        guard_start(project->guard, &workspace, task->backend->death_notice(task->sandbox), heir,
                    err) < 0)
        return -1;
    return denial_watch_add_covers(&task->denial_watch, task->plan, &project->covers, err);
}

int task_project_events(const struct task *task)
{
    return task->project ? guard_events(task->project->guard) : -1;
}

static int cover_again(void *context, size_t cover, struct error *err)
{
    struct task *task = context;
    if (task->backend->cover_again(task->sandbox, cover, err) >= 0)
        return 0;
    error_context(err, "the task was ended, because %s was replaced and cannot be covered again",
                  task->project->covers.items[cover].path);
    return error_classify(err, ERROR_CANNOT_ENFORCE);
}

int task_project_handle(struct task *task, struct error *err)
{
    return guard_handle(task->project->guard, cover_again, task, err);
}

void task_project_warn(struct task *task)
{
    struct project *project = task->project;
    if (!project || task->streams.terminal.use == TERMINAL_UNUSED)
        return;
    const string_list paths = guard_new_secrets(project->guard);
    for (; project->warnings_shown < paths.count; project->warnings_shown++) {
        AUTO_BUFFER struct buffer text = {0};
        buffer_puts(&text, "sealcell: the task can read the new file ");
        /* The task may have chosen the name. */
        for (const char *at = paths.items[project->warnings_shown]; *at; at++)
            buffer_putc(&text, (char)(*at > ' ' && *at <= '~' ? *at : '?'));
        if (!notice_show(&task->streams, text.data))
            return;
    }
}

/* Takes the reference to `report`, which may be NULL. An error in it fails the run. */
static void add_report(struct task *task, const char *name, json_t *report)
{
    const json_t *error = json_object_get(report, "error");
    if (error && !task->outputs.has_failed) {
        task->outputs.has_failed = true;
        error_coded(&task->outputs.error, json_get_error_code(error), "%s",
                    json_get_string(error, "message"));
    }
    if (report)
        json_object_set_new(task->observed, name, report);
}

void task_project_end(struct task *task)
{
    if (!task->project)
        return;
    if (task->project->guard)
        add_report(task, "protected", guard_finish(task->project->guard));
    json_t *of_git =
        task->project->git_history ? project_history_end(task->project->git_history) : NULL;
    add_report(task, "changes",
               with_git_folder(project_history_end(task->project->history), of_git));
    if (task->project->guard)
        guard_dismiss(task->project->guard);
}

void task_project_free(struct task *task)
{
    if (!task->project)
        return;
    if (task->project->guard)
        guard_free(task->project->guard);
    if (task->project->history)
        project_history_close(task->project->history);
    if (task->project->git_history)
        project_history_close(task->project->git_history);
    project_close(task->project);
}

static void recover_guard(struct journal *journal, const char *backend_name, json_t *record)
{
    AUTO_ARENA struct arena arena = {0};
    struct error ignored;
    const struct backend *backend = backend_find(backend_name ? backend_name : "", &ignored);
    /* Only a keeper can die before the task's processes do. */
    bool may_have_outlived_init = text_equal(backend_name, "process") && !journal->ledger->emptied;
    /* Nothing may write in the project after its last sweep. The teardown reports any failure. */
    if (backend)
        backend->destroy(journal->ledger, &ignored);
    AUTO_JSON *report =
        guard_recover(journal->state_dir, registry_name(&arena, journal->tenant, journal->task),
                      may_have_outlived_init);
    if (record && report)
        json_object_set(record, "protected", report);
}

void task_project_recover(struct journal *journal, json_t *record)
{
    const json_t *created = json_object_get(journal->ledger->header, "created");
    const char *path = json_get_string(created, "project");
    if (!path)
        return;
    recover_guard(journal, json_get_string(created, "backend"), record);
    AUTO_JSON *changes = finish_histories(journal->state_dir, path, journal->task, false);
    if (record && changes)
        json_object_set(record, "changes", changes);
}
