/* What the state folder keeps of a task outside the audit log, for an erasure to remove. */
#pragma once

#include "base/json.h"

struct erased_tasks {
    const char *state_dir, *tenant;
    json_t *ids;          /* an object: by each task's id, that of its cell or its own */
    uint64_t deadline_ms; /* for a supervisor that is still finishing */
};

/* Fails with ERROR_TASK_UNFINISHED while one has a ledger, or is a sandbox of a stored cell. */
int task_files_check_unused(const struct erased_tasks *tasks, struct error *err);
/* Appends a {kind, name} to `removed` for each spool entry and recording. It can be repeated. */
int task_files_erase(const struct erased_tasks *tasks, json_t *removed, struct error *err);
/*
 * A project's history stays, since only it can undo a task. This keeps its later removal, by
 * `project forget` or by expiry, from writing the folder's path into the log again.
 */
int task_files_mark_projects(const struct erased_tasks *tasks, const json_t *paths,
                             struct error *err);
