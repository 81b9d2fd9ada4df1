/* A task's step in the history of its project: a checkpoint before it, and one after. */
#pragma once

#include "runtime/project/history/checkpoint.h"

struct project_history {
    struct project_store store;
    const char *task;
    struct project_checkpoint before;
    bool has_begun;
};

/*
 * Locks the history that `known_as` names, of the folder `path`, for this task. Call
 * project_history_close even if it fails.
 */
int project_history_open(struct project_history *history, struct arena *arena,
                         const char *state_dir, const char *known_as, const char *path,
                         const char *task, struct error *err);
void project_history_close(struct project_history *history);

/* `hidden` are the paths that the task is denied. If this fails, the task must not run. */
int project_history_begin(struct project_history *history, const struct policy *policy,
                          const string_list *hidden, int interrupt, struct error *err);
/* Returns a new changes_describe, or {before, error}; NULL if the step never began. */
json_t *project_history_end(struct project_history *history);

/*
 * The same for a task whose supervisor has died. It can be repeated. Unless the task has only just
 * ended, the user may have edited files since, so the step is marked as `late`.
 */
json_t *project_history_finish(const char *state_dir, const char *path, const char *task,
                               bool has_just_ended);

/* In a locked store: finishes a step that nobody else will, if there is one. */
int project_history_catch_up(struct project_store *store, struct error *err);
/*
 * Takes and commits a step's second checkpoint, with `fields`, whose reference it takes. `restored`
 * is what an undo has put back, or NULL. Returns a new changes_describe, or NULL.
 */
json_t *project_step_end(struct project_store *store, const struct project_checkpoint *before,
                         const struct manifest *restored, json_t *fields, struct error *err);
