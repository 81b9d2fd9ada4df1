#include "runtime/task/project.h"

#include "runtime/project/history/history.h"
#include "runtime/project/project.h"
#include "runtime/project/view/git_dirs.h"
#include "runtime/project/view/git_settings.h"
#include "runtime/project/view/rules.h"
#include "runtime/task/task.h"

int task_project_prepare(struct task *task, struct error *err)
{
    if (!task->plan->project)
        return 0;
    task->project = arena_alloc(task->arena, sizeof *task->project);
    if (project_open(task->project, task->plan->project, err) < 0)
        return -1;
    task->project->history = arena_alloc(task->arena, sizeof *task->project->history);
    if (project_history_open(task->project->history, task->arena, task->journal.state_dir,
                             task->project->path, task->id, err) < 0)
        return -1;
    if (task->plan->target.project_git)
        LIST_PUSH(task->arena, task->project->git_dirs, task->plan->target.project_git->common);
    return project_apply_rules(task->project, task->plan, task->journal.state_dir, &task->withheld,
                               err);
}

int task_project_begin(struct task *task, struct error *err)
{
    if (!task->project)
        return 0;
    if (project_history_begin(task->project->history, task->plan->policy, &task->project->hidden,
                              task->signals, err) < 0)
        return -1;
    return 0;
}

int task_project_protect(struct task *task, struct error *err)
{
    struct project *project = task->project;
    struct workspace workspace;
    if (!project)
        return 0;
    if (task->plan->target.project_git)
        project_git_add_covers(task->arena, task->plan->target.project_git, &project->covers);
    if (task->backend->open_workspace(task->sandbox, &workspace, err) < 0 ||
        git_settings_write(task->arena, project, &workspace, err) < 0)
        return -1;
    return denial_watch_add_covers(&task->denial_watch, task->plan, &project->covers, err);
}

static void note_changes(struct task *task)
{
    json_t *changes = project_history_end(task->project->history);
    const json_t *error = json_object_get(changes, "error");
    if (error) {
        task->outputs.has_failed = true;
        error_coded(&task->outputs.error, json_get_error_code(error), "%s",
                    json_get_string(error, "message"));
    }
    if (changes)
        json_object_set_new(task->observed, "changes", changes);
}

void task_project_end(struct task *task)
{
    if (!task->project)
        return;
    note_changes(task);
}

void task_project_free(struct task *task)
{
    if (!task->project)
        return;
    if (task->project->history)
        project_history_close(task->project->history);
    project_close(task->project);
}

void task_project_recover(struct journal *journal, json_t *record)
{
    const json_t *created = json_object_get(journal->ledger->header, "created");
    const char *path = json_get_string(created, "project");
    if (!path)
        return;
    AUTO_JSON *changes = project_history_finish(journal->state_dir, path, journal->task, false);
    if (record && changes)
        json_object_set(record, "changes", changes);
}
