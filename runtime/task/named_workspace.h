/*
 * A task's named workspace: it starts from the newest checkpoint, has a saver beside it, and ends
 * in a new checkpoint. runtime/workspace/session.h says how its work outlives a crash. Each
 * function does nothing for a task without one.
 */
#pragma once

#include "runtime/state/journal.h"
#include "runtime/workspace/saver.h"

struct task;

struct named_workspace {
    struct workspace_store store;
    struct manifest base;  /* what the task started from */
    struct manifest whole; /* borrows the entries that it had with the hidden ones */
    json_t *hidden;        /* the set of paths that were dropped from it; NULL if none was */
    const char *lower;     /* that as a tree for an overlay, or NULL */
    int lower_dir;         /* the same, once the overlay is mounted; else -1 */
    int files;             /* the task's, held from before its start until they are saved */
    bool has_session;
    struct saver saver;
    json_t *summary; /* {name, owner, before}; NULL without a named workspace */
    struct skips left_out;
    bool is_unsaved; /* its changes are in no checkpoint */
    bool is_kept;    /* but its files are still there, for recovery to save */
    bool is_on_host; /* its files are in a folder there, which outlasts the saver */
};

#define NAMED_WORKSPACE_NONE                                                                       \
    ((struct named_workspace){                                                                     \
        .store = WORKSPACE_STORE_NONE, .lower_dir = -1, .files = -1, .saver = SAVER_NONE})
void named_workspace_free(struct named_workspace *workspace);

/* Before the task is admitted: a failure is a refusal. */
int named_workspace_lock(struct task *task, struct error *err);
/* Before its sandbox is made. It sets `lower`. */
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
 * A checkpoint while the task runs. The first returns a descriptor that is readable when the second
 * would not block. The second returns a new {name, checkpoint, sha256, skipped}, or NULL.
 */
int named_workspace_begin_checkpoint(struct task *task, struct error *err);
json_t *named_workspace_end_checkpoint(struct task *task, struct error *err);

/*
 * For recovery, before anything is removed: saves the files of a task whose supervisor has gone.
 * Returns a new {name, owner, after} or NULL. If they cannot be saved, the ledger keeps them.
 * `running` is the task's record of that state, or NULL.
 */
json_t *named_workspace_recover(struct journal *journal, const json_t *running);
