/*
 * Named workspaces, kept in STATE/workspaces/TENANT/NAME.
 *
 * Checkpoint N exists if the folder N there has a `record`. That folder also holds the packs that
 * were written for it, which later checkpoints may use too. Checkpoint 0 is the seed; without one
 * it is empty. Any number of processes may read a workspace. To write one, see lock.h.
 */
#pragma once

#include "base/fs/dir_store.h"
#include "runtime/checkpoint/capture.h"

#define KEEP_FOREVER UINT64_MAX
#define DEFAULT_KEEP_MS (UINT64_C(30) * 24 * 60 * 60 * 1000)
#define PRIVATE_WORKSPACE_PREFIX ".mcp-" /* see private.h */
#define WORKSPACE_LOCK_PREFIX "hold-"
#define CELL_LAYER_STORE "layer" /* of a kept cell's stores, the one for an upper folder */
#define SEED_ORIGIN_KEY "origin"

struct workspace_store {
    struct arena *arena;
    const char *state_dir, *tenant, *name;
    const char *project;          /* the folder whose history this is; NULL for a named workspace */
    bool is_cells;                /* it holds a folder of a kept cell, and is no named workspace */
    const json_t *caller;         /* for the audit log; NULL for this process's uid */
    struct dir_store workspaces;  /* the tenant's */
    struct dir_store checkpoints; /* this workspace's */
    unsigned newest;
    json_t *record; /* the newest checkpoint's; NULL while there is none but the seed */
    struct objects objects;
    LIST(int) pins; /* on the checkpoints that a reader has read, which keep them from pruning */

    struct temp_dir lock; /* its path is NULL unless this is the writer */
    int holder_file;
};

#define WORKSPACE_STORE_NONE                                                                       \
    ((struct workspace_store){.workspaces = DIR_STORE_NONE,                                        \
                              .checkpoints = DIR_STORE_NONE,                                       \
                              .objects = OBJECTS_NONE,                                             \
                              .lock = TEMP_DIR_NONE,                                               \
                              .holder_file = -1})
#define AUTO_WORKSPACE_STORE __attribute__((cleanup(workspace_store_close)))
/* Releases the lock too. It can be repeated. */
void workspace_store_close(struct workspace_store *store);

typedef LIST(unsigned) number_list;

/* Call this first, then workspace_store_open to read or workspace_lock to write. */
int workspace_store_locate(struct workspace_store *store, struct arena *arena,
                           const char *state_dir, const char *tenant, struct error *err);
/* The same among the histories of projects, which have the same layout, in STATE/project-history.
 */
int workspace_store_locate_project(struct workspace_store *store, struct arena *arena,
                                   const char *state_dir, const char *project, struct error *err);
/* The same beside `other`, of which only the names and paths are read. It makes no folder. */
int workspace_store_locate_like(struct workspace_store *store, struct arena *arena,
                                const struct workspace_store *other, struct error *err);
int workspace_store_open(struct workspace_store *store, const char *name, struct error *err);
int workspace_store_list_names(const struct workspace_store *store, string_list *names,
                               struct error *err);
/* The two steps of opening. The second can be repeated, to see what others have committed. */
int workspace_store_enter(struct workspace_store *store, const char *name, bool creates,
                          struct error *err);
int workspace_store_find_newest(struct workspace_store *store, struct error *err);

/* In ascending order: the numbered folders, and of those the checkpoints, with any seed. */
int workspace_store_list_dirs(const struct workspace_store *store, number_list *out,
                              struct error *err);
int workspace_store_list_checkpoints(const struct workspace_store *store, number_list *out,
                                     struct error *err);
bool workspace_store_has_checkpoint(const struct workspace_store *store, unsigned number);
bool workspace_store_has_expired(const struct workspace_store *store);
/* A new {v, checkpoint, tree, sha256, files, bytes, stored_bytes, time, keep_ms, expires, ...}. */
json_t *workspace_store_read_record(const struct workspace_store *store, unsigned number,
                                    struct error *err);
/* The host folder that the seed was copied from, or NULL. The record above leaves it out. */
const char *workspace_store_read_origin(const struct workspace_store *store);
int workspace_store_read_manifest(struct workspace_store *store, unsigned number,
                                  struct manifest *out, struct error *err);
/* The top piece of the manifest that a record or a manifest_summary names. Sets errno. */
int workspace_store_find_tree(struct workspace_store *store, const json_t *record,
                              struct object *out);

/*
 * For the writer. Saving makes a tree's objects durable in the folder of checkpoint `number`, which
 * is the next one, or 0 for the seed. Committing completes `record`, which has the manifest's
 * summary, and makes it that checkpoint. A `keep_ms` of 0 keeps the workspace's own.
 */
int workspace_store_save(struct workspace_store *store, unsigned number, int root,
                         struct capture_options options, struct manifest *out, struct error *err);
/* The same for a manifest of another workspace's. */
int workspace_store_save_copy(struct workspace_store *store, unsigned number,
                              struct objects *source, const struct manifest *manifest,
                              struct manifest *out, struct error *err);
int workspace_store_commit(struct workspace_store *store, unsigned number, json_t *record,
                           uint64_t keep_ms, struct error *err);
/* Writes a small file of the workspace's whole. It fails once the writer has been fenced out. */
int workspace_store_publish(const struct workspace_store *store, const char *path,
                            const json_t *content, enum dir_store_sync sync, struct error *err);
bool workspace_store_was_fenced(const struct workspace_store *store, struct error *err);

/* A temporary folder beside the workspaces, which the caller deletes with dir_store_delete. */
int workspace_store_make_scratch(const struct workspace_store *store, struct temp_dir *out,
                                 struct error *err);
/* Removes what killed commands left among the tenant's workspaces. */
int workspace_store_sweep(const struct workspace_store *store, struct error *err);

/* For the other files of this folder. */

int workspace_store_fail(const struct workspace_store *store, struct error *err); /* from errno */
/* A new value, or NULL with errno. `file` may be the -1 of a failed open. */
json_t *workspace_read_json(int file);
json_t *workspace_store_read_json(const struct workspace_store *store, const char *path);
/* Times are in RFC 3339, which sorts as text. null stands for never. */
json_t *workspace_time_after(uint64_t milliseconds);
bool workspace_time_has_passed(const char *when);
int workspace_store_drop_lock(const struct workspace_store *store, const char *name);
