/*
 * Kept cells: what lasts of a cell between its sandboxes, in STATE/cells/TENANT/ID.
 *
 *   cell.json   what a new sandbox needs, and how the last one ended. It is replaced whole.
 *   usage       the time that its sandboxes have had, and when that was written. It is overwritten
 *               in place, so it needs no free space. The cell's lock is on this file.
 *   commands    see command_ids.h
 *   workspace/  stores of checkpoints, laid out as named workspaces are. A cell that has a named
 *   tmp/        workspace uses that one instead of the first.
 *   layer/      the same for its changes to a writable image, which `image` holds: see layer.h
 *
 * Nothing stored says whether the cell is running. It runs while a supervisor holds its lock, and
 * is paused otherwise, so a crash at any step leaves a paused cell and nothing to repair.
 */
#pragma once

#include "runtime/files/store_record.h"
#include "runtime/workspace/store.h"

#define KEPT_CELLS_DIR "cells"

enum kept_part {
    KEPT_WORKSPACE,
    KEPT_TMP,
    KEPT_LAYER,
    KEPT_PART_COUNT
};
extern const char *const kept_part_names[KEPT_PART_COUNT];

struct kept_usage {
    uint64_t wall_ms, cpu_ms;
};

struct kept_quota {
    uint64_t cells, bytes, expiry_ms;
};

/* What a sandbox is started with. */
struct kept_settings {
    const char *policy; /* its name among the tenant's */
    json_t *request;    /* that opened the cell, without its id and files */
};

struct kept_cell {
    struct arena *arena;
    const char *state_dir, *tenant, *id;
    const json_t *caller;    /* for the audit log; NULL for this process's uid */
    struct kept_quota quota; /* the tenant's, where anything is to be stored */
    struct dir_store cells;  /* the tenant's; opened when first needed */
    int dir, usage_file;     /* -1 while the cell is not stored */

    struct kept_settings settings;
    const char *workspace; /* the name of its named one, or NULL */
    bool is_kept;          /* else it is stored only for its forks, and goes with its sandbox */
    uint64_t expiry_ms;    /* from `active_at`; 0 for never */
    /* The digest of a policy under which it had every file of its own workspace; or NULL. */
    const char *saw_all_under;
    /*
     * Whether outside content may be in its files. It is set while a sandbox that could receive any
     * is running, for the sake of forks and crashes, and is corrected when that sandbox ends.
     */
    bool has_outside_content;
    uint64_t sandbox_count;
    json_t *sandboxes;   /* the task ids of the newest ones, in order */
    json_t *layer;       /* see layer.h; NULL if it never had one */
    json_t *forked_from; /* {cell_id, task_id}, or NULL */
    json_t *ending; /* {cause, skipped, error, workspace}; NULL if the last sandbox left none */

    struct kept_usage used;
    time_t active_at;
};

#define AUTO_KEPT_CELL __attribute__((cleanup(kept_cell_close)))
/* `id` may be NULL, for what concerns all of the tenant's. It touches no file. */
struct kept_cell kept_cell_named(struct arena *arena, const char *state_dir, const char *tenant,
                                 const char *id);
void kept_cell_close(struct kept_cell *cell); /* releases the lock too; it can be repeated */

/* Opens `cells`. Unless it `creates`, a tenant that never had one gives ERROR_NOT_FOUND. */
int kept_cell_open_store(struct kept_cell *cell, bool creates, struct error *err);
/* Reads the cell, or fails with ERROR_NOT_FOUND. A damaged one opens, with an error in `ending`. */
int kept_cell_open(struct kept_cell *cell, struct error *err);

enum kept_role {
    KEPT_TO_RUN,    /* others are then refused, with ERROR_CELL_RUNNING */
    KEPT_TO_CHANGE, /* others wait */
    KEPT_IF_FREE    /* the same, but it never waits itself */
};

/* Opens and locks. */
int kept_cell_lock(struct kept_cell *cell, enum kept_role role, struct error *err);
bool kept_cell_is_running(const struct kept_cell *cell); /* in another process */
bool kept_cell_has_expired(const struct kept_cell *cell);
const char *kept_cell_last_sandbox(const struct kept_cell *cell); /* NULL if it has had none */
void kept_cell_add_sandbox(struct kept_cell *cell, const char *task);
void kept_cell_drop_last_sandbox(struct kept_cell *cell);

/* The bytes that a save under way may add: see kept_cells_claim. 0 ends it. The first sets errno.
 */
int kept_cell_set_claim(const struct kept_cell *cell, uint64_t bytes);
uint64_t kept_cell_read_claim(const struct kept_cell *all, const char *id);

/*
 * Storing a new cell. The first makes and locks its folder under a temporary name, and the caller
 * deletes that with dir_store_delete. The second fails with ERROR_DUPLICATE_TASK for a used id.
 */
int kept_cell_stage(struct kept_cell *cell, enum kept_role role, struct temp_dir *staged,
                    struct error *err);
int kept_cell_commit(struct kept_cell *cell, struct temp_dir *staged, struct error *err);

/* For the lock's holder. The first two are durable when they return. */
int kept_cell_write(const struct kept_cell *cell, struct error *err);
int kept_cell_remove(struct kept_cell *cell, const char *cause, struct error *err);
void kept_cell_write_usage(struct kept_cell *cell, struct kept_usage used,
                           enum dir_store_sync sync);

/* Locates the store of a part, and returns its name there, or NULL. */
const char *kept_cell_locate_part(const struct kept_cell *cell, enum kept_part part,
                                  struct workspace_store *store, struct error *err);
bool kept_cell_owns(const struct kept_cell *cell, enum kept_part part);
/* Opens a part to read. If nothing of it was ever saved, the store has no `record`. */
int kept_cell_open_part(const struct kept_cell *cell, enum kept_part part,
                        struct workspace_store *store, struct error *err);
/* A new object with the {checkpoint, sha256, files, bytes} of each part that it owns. */
json_t *kept_cell_summarize(const struct kept_cell *cell);
/* Takes the reference to `act`. */
void kept_cell_add_act(const struct kept_cell *cell, struct store_record *logged, json_t *act);
int kept_cell_refuse_unknown(const struct kept_cell *cell, struct error *err);
int kept_cell_fail(const struct kept_cell *cell, struct error *err); /* from errno */
