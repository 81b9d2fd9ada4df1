/* What outlives a task's own copy of its workspace. */
#pragma once

#include "runtime/files/artifacts.h"
#include "runtime/task/named_workspace.h"
#include "runtime/task/pausing.h"

struct task;

struct outputs {
    int workspace;              /* held from before the start until the files are taken */
    const char *workspace_path; /* as the task sees it */
    int layer;                  /* the same, for an image's build */
    struct secret_scan secret_scan;
    struct artifacts artifacts;
    struct task_folder folder; /* the workspace, where it is named or is a kept cell's */
    struct task_folder tmp;    /* of a kept cell */
    struct task_folder upper;  /* the same, if it has a writable layer */
    string_list trust_notes;   /* of the trust stores in that layer */
    json_t *named;             /* {name, owner, before}; NULL without a named workspace */
    bool is_incomplete;        /* an artifact was withheld: the run fails, but can be recorded */
    bool has_lost_changes;     /* a guest took some that were to be kept with it */
    bool has_failed;
    struct error error;
};

#define OUTPUTS_NONE                                                                               \
    ((struct outputs){.workspace = -1,                                                             \
                      .layer = -1,                                                                 \
                      .artifacts = ARTIFACTS_NONE,                                                 \
                      .folder = TASK_FOLDER_NONE,                                                  \
                      .tmp = TASK_FOLDER_NONE,                                                     \
                      .upper = TASK_FOLDER_NONE})

/* Whether it has a named workspace, artifacts, a project or a write grant. */
bool outputs_outlive_task(const struct task *task);
/* Before the task is admitted: a failure is a refusal. */
int outputs_prepare(struct task *task, struct error *err);
/* As struct write_back's `keep`, on any backend. */
int outputs_keep_folder(struct task *task, enum own_folder folder, int *sync_channel,
                        struct error *err);
/* Before the inputs are staged. */
int outputs_begin(struct task *task, struct error *err);
/* After the backend has collected, and before the teardown. It adds to `observed`. */
void outputs_finish(struct task *task);
/* Whether changes that were to be kept are in no checkpoint. `error` then says so. */
bool outputs_are_unsaved(const struct outputs *outputs);
void outputs_free(struct outputs *outputs);
