/*
 * A task that is one sandbox of a cell which can be paused: see runtime/kept/store.h. A cell gets
 * its store and its savers only when it first needs them, so one that is never paused or forked
 * pays nothing. Each function does nothing for a task whose request has no `pausing`.
 */
#pragma once

#include "runtime/kept/store.h"
#include "runtime/kept/trust.h"
#include "runtime/state/journal.h"
#include "runtime/workspace/task_folder.h"

struct task;

struct pausing {
    struct kept_cell cell;         /* stored and locked already if this sandbox resumes it */
    struct kept_settings settings; /* this sandbox's. They are the cell's once it has started. */
    bool resumes;
    /* If it resumes: called once `task` is the cell's newest sandbox. */
    void (*on_resume)(void *context, const char *task);
    void *context;
    const char *started_at; /* in UTC, as this sandbox's description has it; NULL until then */
    const char *cause;      /* of REASON_PAUSED: "request", "idle" or "drain" */

    /* The rest is for pausing.c. */
    uint64_t sampled_cpu_ms;
    int spare_inodes[LAYER_SPARE_INODES]; /* unnamed files on the task's disk */
    size_t spare_inode_count;
    json_t *origin;         /* for the `created` record */
    json_t *earlier_ending; /* the cell's `ending`, once this sandbox has started */
};

#define PAUSING_NONE                                                                               \
    ((struct pausing){.cell = {.cells = DIR_STORE_NONE, .dir = -1, .usage_file = -1}})
#define AUTO_PAUSING __attribute__((cleanup(pausing_free)))
void pausing_free(struct pausing *pausing);

/* The id that the task's clients know, which later sandboxes of a cell share with the first. */
const char *task_cell_id(const struct task *task);
struct task_folder *pausing_folder(struct task *task, enum kept_part part);
enum own_folder pausing_own_folder(enum kept_part part); /* for any part but the layer */

/* A new object, for `cell` in the first record. */
json_t *pausing_created_fields(const struct task *task);
/* Sets `outside_content` if the cell's files came with some. `origin` is that `cell`, or NULL. */
void pausing_inherit_evidence(const json_t *origin, json_t *evidence);

/* Once the cell is loaded: prepares the sandbox for a layer that is to be restored. */
void pausing_adapt_spec(struct task *task, struct sandbox_spec *spec);
/* Before anything else is put on the task's disk. */
int pausing_fill_layer(struct task *task, struct kept_trust *trust, struct error *err);

/* Each of these follows the step of named_workspace.h that has its name. */
int pausing_lock(struct task *task, struct error *err);
int pausing_load(struct task *task, struct error *err);
int pausing_fill(struct task *task, struct error *err);
int pausing_protect(struct task *task, struct error *err);
/* It adds `kept` to `observed`, if the cell is paused now. Else the caller removes what it stored.
 */
int pausing_save(struct task *task, struct error *err);

void pausing_note_start(struct task *task); /* the executor has answered */
/* Appends what its user must be told of the files that a resumed cell has. */
void pausing_add_notes(const struct task *task, struct arena *arena, string_list *notes);
/* Gives a running cell its store and savers, unless it has them. The quota may refuse that. */
int pausing_start_savers(struct task *task, struct error *err);
/* Whether the cell's files are to outlast this sandbox, however that ends. */
int pausing_set_kept(struct task *task, bool is_kept, struct error *err);
void pausing_end_claim(struct task *task); /* of kept_cells_claim, if it has one */
/* The log will never have this task, so no later record may name it. */
void pausing_forget_sandbox(struct task *task);
/* Notes the time used so far, for which a killed supervisor leaves no other account. */
void pausing_note_usage(struct task *task);

/* For recovery, as named_workspace_recover. Returns a new `kept`, or NULL. */
json_t *pausing_recover(struct journal *journal);

/* For pausing_save.c. */

#define EACH_OWN_PART(part, task)                                                                  \
    for (enum kept_part part = (task)->request->pausing->cell.workspace ? KEPT_TMP                 \
                                                                        : KEPT_WORKSPACE;          \
         (part) < pausing_count_parts(task); (part)++)

enum kept_part pausing_count_parts(const struct task *task);
/* NULL unless the task is a sandbox of a cell that has a store. */
struct kept_cell *pausing_stored_cell(const struct task *task);
void pausing_release_spare_inodes(struct pausing *pausing);
