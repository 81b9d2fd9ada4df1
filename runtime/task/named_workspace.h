/* A task's named workspace. Each function does nothing for a task without one. */
#pragma once

#include "runtime/state/journal.h"
#include "runtime/workspace/task_folder.h"

struct task;

/* Before the task is admitted: a failure is a refusal. */
int named_workspace_lock(struct task *task, struct error *err);
/* Before its sandbox is made. It sets the folder's `lower`. */
int named_workspace_load(struct task *task, struct error *err);
/* Before the inputs are staged. */
int named_workspace_fill(struct task *task, struct error *err);
/* After that, and before any user code: keeps the seed, and starts the saver. */
int named_workspace_protect(struct task *task, struct error *err);
/* After the backend has collected. It adds `workspace` to `observed`, also when it fails. */
int named_workspace_save(struct task *task, struct error *err);

/* What a person or a model must be told of where a task started, from its `summary` or NULL. */
string_list named_workspace_notes(struct arena *arena, const json_t *summary);

/*
 * For recovery, before anything is removed: saves the files of a task whose supervisor has gone.
 * Returns a new {name, owner, after} or NULL. If they cannot be saved, the ledger keeps them.
 * `running` is the task's record of that state, or NULL.
 */
json_t *named_workspace_recover(struct journal *journal, const json_t *running);
