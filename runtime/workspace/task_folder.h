/*
 * One of a task's own folders, tied to a store of checkpoints: it starts from the newest, has a
 * saver beside it, and ends in a new one. That is a named workspace, or the workspace, the tmp
 * folder or the layer of a kept cell. session.h says how the work in it outlives a crash.
 */
#pragma once

#include "backends/backend.h"
#include "runtime/files/path_filter.h"
#include "runtime/workspace/saver.h"

enum {
    LEASE_MARGIN_MS = 30 * 60 * 1000 /* time to unpack and to store, on top of a task's own */
};

struct task_folder {
    struct workspace_store store; /* locked while the folder is tied to it */
    struct manifest base;         /* what the task started from */
    int base_pin;   /* keeps that from the saver's pruning, since saves reuse its objects; or -1 */
    json_t *hidden; /* the set of paths that were dropped from it; NULL if none was */
    const char *lower;        /* a tree for an overlay, or NULL */
    struct manifest in_lower; /* what that holds, unless it is `base`; it may borrow entries */
    int lower_dir;            /* that tree; -1 if there is no overlay */
    int files;                /* the task's, held until they are saved */
    bool has_session;
    struct saver saver;
    struct skips left_out;
    bool is_unsaved; /* its changes are in no checkpoint */
    bool is_kept;    /* but its files are still there, for recovery to save */
    bool is_on_host; /* its files are in a folder there, which outlasts the saver */
};

#define TASK_FOLDER_NONE                                                                           \
    ((struct task_folder){.store = WORKSPACE_STORE_NONE,                                           \
                          .base_pin = -1,                                                          \
                          .lower_dir = -1,                                                         \
                          .files = -1,                                                             \
                          .saver = SAVER_NONE})
void task_folder_free(struct task_folder *folder);

/* A new {checkpoint, sha256, recovered} for a record, or null for NULL. */
json_t *task_folder_name_checkpoint(const json_t *record);

/* These three come before the sandbox is made. The first reads the newest checkpoint, if any. */
int task_folder_load(struct task_folder *folder, struct error *err);
bool task_folder_wants_overlay(const struct task_folder *folder, const struct plan *plan);
/* Keeps from the task what the policy denies in a workspace, and appends that to `withheld`. */
void task_folder_hide_denied(struct task_folder *folder, struct arena *arena,
                             const struct policy *policy, withheld_list *withheld);
void task_folder_add_hidden(struct task_folder *folder, const char *path);

/* Holds the task's folder open, and puts the checkpoint's files in it. */
int task_folder_fill(struct task_folder *folder, const struct workspace *place, int interrupt,
                     struct error *err);
/* For a caller that puts the files there itself: the first step, and the wording of a failure. */
int task_folder_hold(struct task_folder *folder, const struct workspace *place, struct error *err);
int task_folder_fail_to_fill(const struct task_folder *folder, struct error *err);

struct folder_protection {
    const char *task;
    const struct plan *plan;
    int death_notice;
    uint64_t keep_ms;
    bool saves_on_request; /* and makes no autosaves */
    int sync_channel;      /* as in struct saver_setup */
};

/* Begins the session, and starts the saver. */
int task_folder_protect(struct task_folder *folder, const struct workspace *place,
                        struct folder_protection protection, struct error *err);
/* The saver's answer to a request for a checkpoint: a new {checkpoint, sha256, skipped} or NULL. */
json_t *task_folder_read_checkpoint(struct task_folder *folder, struct error *err);

/*
 * Once the task has ended, one of the first two, and then the third. Where a save fails, the flags
 * say what is left. If the folder `is_lost` with its guest, the checkpoint is what was saved last.
 */
int task_folder_save(struct task_folder *folder, bool is_live, bool is_lost, struct error *err);
void task_folder_discard(struct task_folder *folder);
void task_folder_release(struct task_folder *folder);

/*
 * For recovery: saves what `task` left unsaved in the store `name`, given a located `store`.
 * Returns its last checkpoint there, or null, or NULL if there is no such store. It sets
 * `keeps_files` if they are still needed, and never clears it.
 */
json_t *task_folder_recover(struct workspace_store *store, const char *name, const char *task,
                            bool *keeps_files);
