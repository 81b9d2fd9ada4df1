/*
 * Recordings, kept in STATE/recordings/TENANT/TASK. Each is filled in a staging folder and appears
 * whole by a rename. It holds `summary`, for listings, and its objects in `1`. A replay uses a
 * staging folder for its temporary files.
 */
#pragma once

#include "base/fs/dir_store.h"
#include "runtime/checkpoint/objects.h"

enum {
    RECORDING_FORMAT = 2
};

struct recording_store {
    const char *state_dir, *tenant;
    struct dir_store recordings;
    struct temp_dir staged; /* its path is NULL until one is made */
    int input_tmp;          /* pins it, against a sweep in a copy of the state folder */
};

#define RECORDING_STORE_NONE                                                                       \
    ((struct recording_store){                                                                     \
        .recordings = DIR_STORE_NONE, .staged = TEMP_DIR_NONE, .input_tmp = -1})
#define AUTO_RECORDING_STORE __attribute__((cleanup(recording_store_close)))
/* Deletes the staging folder too. It can be repeated. */
void recording_store_close(struct recording_store *store);
/* Also deletes the staging folders that killed commands left. */
int recording_store_open(struct recording_store *store, struct arena *arena, const char *state_dir,
                         const char *tenant, struct error *err);

int recording_store_make_staging_dir(struct recording_store *store, struct error *err);
/* An unnamed file in the staging folder. Returns its descriptor or -1. */
int recording_store_make_file(const struct recording_store *store, int flags, struct error *err);
/* A folder outside the state folder, so that a task may read it. Deleted with the staging one. */
const char *recording_store_make_input_tmp(struct recording_store *store, struct error *err);

/* Objects are added between these two. */
int recording_store_begin(struct recording_store *store, struct objects *objects,
                          struct error *err);
int recording_store_commit(struct recording_store *store, const char *task, struct objects *objects,
                           const json_t *summary, struct error *err);
/* The objects added so far, end to end. Returns a descriptor, or -1 and sets errno. */
int recording_store_read_back(const struct recording_store *store);

bool recording_store_has(const struct recording_store *store, const char *task);
/* The same without opening the store, which would make its folder. */
bool recording_store_exists(const char *state_dir, const char *tenant, const char *task);
/* Returns the recording's folder, or -1. */
int recording_store_find(const struct recording_store *store, const char *task, struct error *err);
/* A new {task, time, bytes, sha256}, with only `task` if the recording is damaged or missing. */
json_t *recording_store_describe(const struct recording_store *store, const char *task);
/* Appends that for each recording. */
int recording_store_list(const struct recording_store *store, json_t *rows, struct error *err);
/* The audit log records it. */
int recording_store_remove(struct recording_store *store, const char *task, struct error *err);
