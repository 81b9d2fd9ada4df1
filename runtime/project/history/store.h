/*
 * A project's history: a workspace store (runtime/workspace/store.h) named by a digest of the
 * project's path. Each task and each undo is a step, which has two checkpoints in a row, with the
 * `role` "before" and "after". So what the user does between steps belongs to none of them.
 *
 * Beside the checkpoints, the file `project` has the path, and what left_out.h needs to remember.
 *
 * A git folder outside a project has a history for that project, named by the project's .git file.
 * So the tasks of a repository's several worktrees do not wait for each other.
 */
#pragma once

#include "runtime/workspace/store.h"

#define HISTORY_SIZE_VARIABLE "SEALCELL_PROJECT_HISTORY_SIZE"

struct project_step {
    unsigned number; /* of its first checkpoint */
    const char *id;  /* the task's, or one made up for an undo */
    json_t *before;  /* the checkpoints' records */
    json_t *after;   /* NULL while the step is unfinished */
};

struct project_store {
    struct workspace_store files;
    const char *known_as; /* the path that names it; `files.project` is the folder that it is of */
    uint64_t max_bytes;
    json_t *settings;                /* the file `project`; an empty object before the first task */
    LIST(struct project_step) steps; /* oldest first, once project_store_list_steps has run */
};

#define PROJECT_STORE_NONE ((struct project_store){.files = WORKSPACE_STORE_NONE})
#define AUTO_PROJECT_STORE __attribute__((cleanup(project_store_close)))
void project_store_close(struct project_store *store);

/* Call this first, then project_store_open to read or project_store_lock to write. */
int project_store_locate(struct project_store *store, struct arena *arena, const char *state_dir,
                         const char *path, struct error *err);
bool project_store_is_of_git_folder(const struct project_store *store);
bool project_store_exists(const char *state_dir, const char *path);
int project_store_open(struct project_store *store, struct error *err);
/* A task names itself, makes the history if need be, and has others refused. A command passes NULL.
 */
int project_store_lock(struct project_store *store, const char *task, struct error *err);

/* Reads the file `project` of any history that has been entered. Returns a new value, or NULL. */
json_t *project_store_read_settings(const struct workspace_store *files);
/* Sets these members, and takes the reference. */
int project_store_save_settings(struct project_store *store, json_t *members, struct error *err);

int project_store_list_steps(struct project_store *store, struct error *err);
/* The newest of that name among those listed, or NULL. */
const struct project_step *project_store_find_step(const struct project_store *store,
                                                   const char *id);
/* Whether the newest checkpoint begins a step. */
bool project_store_has_open_step(const struct project_store *store);
