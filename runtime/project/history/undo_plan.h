/*
 * Deciding what an undo does, from three checkpoints: before the step, after it, and now. Only what
 * the step changed goes back. Where such a path has changed again since, that is a conflict.
 */
#pragma once

#include "runtime/project/history/changes.h"

/* One path. An entry is NULL where the path is absent. */
struct undo_row {
    const char *path;
    const struct manifest_entry *before, *after, *now;
    const struct manifest_entry *wanted; /* is `now` itself where nothing is to be done */
    size_t parent;                       /* its position, or NO_PARENT */
    bool leads_to_work;                  /* something beneath it is to change */
};

#define NO_PARENT SIZE_MAX

struct undo_plan {
    struct arena arena;
    LIST(struct undo_row) rows; /* in path order */
    bool has_work;
    /* {conflicts, not_undone, secrets_removed}: capped lists of {path, reason}. The rows overrule
     * each conflict. */
    json_t *report;
};

#define AUTO_UNDO_PLAN __attribute__((cleanup(undo_plan_free)))
void undo_plan_free(struct undo_plan *plan);

struct undo_inputs {
    struct objects *objects;
    const struct manifest *before, *after, *now;
    bool is_resumed; /* an undo of the same step was killed, and its traces are no conflicts */
    bool is_of_git_folder;          /* the paths are those of a git folder outside the project */
    const string_list *others_work; /* see worktrees.h */
};

void undo_plan_make(struct undo_inputs inputs, struct undo_plan *out);
