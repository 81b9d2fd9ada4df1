/* Keeping what a task was given and what came of it, whole or not at all
 * (docs/reference/replay.md). */
#pragma once

#include "base/secret_scan.h"
#include "runtime/replay/recording_store.h"

#define DEFAULT_RECORD_LIMIT (UINT64_C(1) << 30)

struct journal;
struct task;

struct recorder {
    struct recording_store recording_store;
    struct objects objects;
    struct secret_scan secrets;
    json_t *contents; /* NULL unless the task is being recorded */
    int tape;
    bool has_failed;
    struct error error;
};

#define RECORDER_NONE                                                                              \
    ((struct recorder){RECORDING_STORE_NONE, OBJECTS_NONE, {.passes_keys = true}, .tape = -1})

/* These do nothing unless the request asks for a recording. */

/* Before the task is admitted: a failure is a refusal. */
int recorder_prepare(struct task *task, struct error *err);
/* A staging_options.after_dir for a task: a request's files may replace some of the folder's. */
int recorder_keep_input_dir(void *context, struct error *err);
/* Once the inputs are staged. */
int recorder_begin(struct task *task, struct error *err);
/* Once the artifacts are taken. It adds `recording` to `observed`. */
void recorder_finish(struct task *task);
void recorder_free(struct recorder *recorder);

/*
 * A new {sha256, bytes} of the recording that a killed supervisor had stored, or NULL. `created` is
 * the time of the task's first record: an older recording is of another task with the same id.
 */
json_t *recorder_recover(const struct journal *journal, const char *created);

/* A new {reason, exit_code, signal, artifacts}: what a replay must repeat, besides the output. */
json_t *recorder_outcome(const struct task *task);
