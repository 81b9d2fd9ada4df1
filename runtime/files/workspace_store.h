/*
 * Named workspaces, kept in STATE/workspaces/TENANT/NAME. Checkpoint N is the folder N there, and
 * never changes. The one writer stages the next checkpoint in a folder `hold-TOKEN`, which is also
 * its lock on the workspace. Renaming that folder away fences the writer out, whatever it is doing.
 */
#pragma once

#include "base/fs/dir_store.h"
#include "runtime/files/manifest.h"

#define KEEP_FOREVER UINT64_MAX
#define DEFAULT_KEEP_MS (UINT64_C(30) * 24 * 60 * 60 * 1000)

struct workspace_store {
    struct arena *arena;
    const char *state_dir, *tenant, *name;
    const json_t *caller;         /* for the audit log; NULL for this process's uid */
    struct dir_store workspaces;  /* the tenant's */
    struct dir_store checkpoints; /* this workspace's */
    unsigned newest;
    json_t *record; /* the newest checkpoint's; NULL while there is none */
    struct objects objects;

    struct temp_dir staged; /* its path is NULL unless this is the writer */
    int holder_file;
};

#define WORKSPACE_STORE_NONE                                                                       \
    ((struct workspace_store){.workspaces = DIR_STORE_NONE,                                        \
                              .checkpoints = DIR_STORE_NONE,                                       \
                              .objects = OBJECTS_NONE,                                             \
                              .staged = TEMP_DIR_NONE,                                             \
                              .holder_file = -1})
#define AUTO_WORKSPACE_STORE __attribute__((cleanup(workspace_store_close)))
/* Releases the lock too. It can be repeated. */
void workspace_store_close(struct workspace_store *store);

struct workspace_store_claim {
    const char *task;  /* NULL for a command */
    uint64_t lease_ms; /* how long until the holder counts as stale; may be KEEP_FOREVER */
    bool creates, forces;
};

enum removal_cause {
    REMOVED_BY_COMMAND,
    REMOVED_BY_EXPIRY
};

/* Call this first, then workspace_store_open to read or workspace_store_lock to write. */
int workspace_store_locate(struct workspace_store *store, struct arena *arena,
                           const char *state_dir, const char *tenant, struct error *err);
int workspace_store_open(struct workspace_store *store, const char *name, struct error *err);
int workspace_store_lock(struct workspace_store *store, const char *name,
                         const struct workspace_store_claim *claim, struct error *err);
int workspace_store_list_names(const struct workspace_store *store, string_list *names,
                               struct error *err);

bool workspace_store_has_expired(const struct workspace_store *store);
/* {task, until} of a holder that is alive and within its lease, as a new value; else NULL. */
json_t *workspace_store_live_holder(const struct workspace_store *store);
/* A new {v, checkpoint, tree, sha256, files, bytes, stored_bytes, time, keep_ms, expires, ...}. */
json_t *workspace_store_read_record(const struct workspace_store *store, unsigned number,
                                    struct error *err);
/* Checkpoint 0 is empty. */
int workspace_store_read_manifest(struct workspace_store *store, unsigned number,
                                  struct manifest *out, struct error *err);

/* For the writer: begin, add objects, then commit, which completes `record` and unlocks. */
int workspace_store_begin(struct workspace_store *store, struct error *err);
/* A `keep_ms` of 0 keeps the workspace's own. */
int workspace_store_commit(struct workspace_store *store, json_t *record, uint64_t keep_ms,
                           struct error *err);
bool workspace_store_was_fenced(const struct workspace_store *store, struct error *err);

/* These two are for the writer too, and are recorded in the audit log. */
int workspace_store_remove(struct workspace_store *store, enum removal_cause cause,
                           struct error *err);
/* Commits a copy of checkpoint `number`, and returns its record, or NULL. */
json_t *workspace_store_restore(struct workspace_store *store, unsigned number, uint64_t keep_ms,
                                struct error *err);

/* A temporary folder beside the workspaces, which the caller deletes with dir_store_delete. */
int workspace_store_make_scratch(const struct workspace_store *store, struct temp_dir *out,
                                 struct error *err);
/* Removes what a dead or stale holder had written, and leaves a live one alone. */
int workspace_store_drop_dead_locks(const struct workspace_store *store, struct error *err);
/* Removes what killed commands left among the tenant's workspaces. */
int workspace_store_sweep(const struct workspace_store *store, struct error *err);
