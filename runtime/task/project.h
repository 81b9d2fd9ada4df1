/* A task's project, at each step of the task. Each function does nothing for a task without one. */
#pragma once

#include "runtime/state/journal.h"

struct task;

/* Before the task is admitted: a failure is a refusal. It sets `task->project`. */
int task_project_prepare(struct task *task, struct error *err);
/* Before its sandbox is made. */
int task_project_begin(struct task *task, struct error *err);
/* Once the sandbox has a workspace, and before the project's covers are mounted. */
int task_project_protect(struct task *task, struct error *err);
/* While it runs: a descriptor to poll, or -1. If the handling fails, the task must not go on. */
int task_project_events(const struct task *task);
int task_project_handle(struct task *task, struct error *err);
/* Names new secrets on the task's terminal. One may have to wait for more of the task's output. */
void task_project_warn(struct task *task);
/* After the backend has collected, even if the task never began. It adds to `observed`. */
void task_project_end(struct task *task);
void task_project_free(struct task *task);

/*
 * For recovery, before the task's resources are removed. `record` is its `destroying` record, or
 * NULL where the log cannot be written, and then a later recovery calls this again.
 */
void task_project_recover(struct journal *journal, json_t *record);
