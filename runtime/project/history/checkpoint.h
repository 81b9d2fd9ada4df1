/*
 * Taking a project's checkpoint, in a locked store. The stamps of the newest one are kept in the
 * file `stamps`, so a file that has not changed is not read again. That file is only a cache.
 */
#pragma once

#include "runtime/project/history/left_out.h"
#include "runtime/project/history/store.h"

struct project_checkpoint {
    struct manifest manifest;
    json_t *record; /* its summary, and the folder's own mode, uid and gid */
};

#define AUTO_PROJECT_CHECKPOINT __attribute__((cleanup(project_checkpoint_free)))
void project_checkpoint_free(struct project_checkpoint *checkpoint);

/* Reads checkpoint `number`, with its stamps if they are kept. */
int project_checkpoint_load(struct project_store *store, unsigned number,
                            struct project_checkpoint *out, struct error *err);

struct checkpoint_order {
    const struct project_checkpoint *newest; /* the store's, if the caller has it loaded */
    const struct manifest *also_stored;      /* may be NULL */
    struct left_out_rules left_out;
    const int *interrupt; /* may be NULL */
};

/* Stores what the project holds now. A folder that has gone holds nothing. */
int project_checkpoint_take(struct project_store *store, struct checkpoint_order order,
                            struct project_checkpoint *out, struct error *err);
/* Removes what that has stored, where it will not be committed. */
void project_checkpoint_discard(const struct project_store *store);
/* Fails if it lacks files only because there are too many, or there was no room for them. */
int project_checkpoint_check_whole(const struct project_store *store,
                                   const struct project_checkpoint *checkpoint, struct error *err);
/* Makes it the store's newest, with `fields` in its record. Takes the reference to those. */
int project_checkpoint_commit(struct project_store *store, struct project_checkpoint *checkpoint,
                              json_t *fields, struct error *err);
/* A new {sha256, files, bytes}. */
json_t *project_checkpoint_digest(const json_t *record);

/* Opens the project with O_PATH, through no link. Sets errno. */
int project_open_root(const char *path);
