#include "runtime/task/project.h"

#include "runtime/project/project.h"
#include "runtime/task/task.h"

int task_project_prepare(struct task *task, struct error *err)
{
    if (!task->plan->project)
        return 0;
    task->project = arena_alloc(task->arena, sizeof *task->project);
    if (project_open(task->project, task->plan->project, err) < 0)
        return -1;
    return 0;
}

int task_project_begin(struct task *task, struct error *err)
{
    (void)err;
    if (!task->project)
        return 0;
    return 0;
}

int task_project_protect(struct task *task, struct error *err)
{
    (void)err;
    if (!task->project)
        return 0;
    return 0;
}

void task_project_end(struct task *task)
{
    if (!task->project)
        return;
}

void task_project_free(struct task *task)
{
    if (!task->project)
        return;
    project_close(task->project);
}

void task_project_recover(struct journal *journal, json_t *record)
{
    const json_t *created = json_object_get(journal->ledger->header, "created");
    const char *path = json_get_string(created, "project");
    (void)record;
    if (!path)
        return;
}
