/*
 * The audit log's "store" records: removals and restores of workspaces, images and recordings.
 *
 * A rename and a commit to the log cannot be one step, so each act has two records. The first says
 * that it was begun, and is on the disk before anything changes. The second says whether it
 * happened. So a crash between them leaves no act unrecorded, and no record untrue.
 */
#pragma once

#include "audit/store/log.h"

struct store_record {
    const char *state_dir;
    const json_t *caller; /* NULL for this process's uid */
    json_t *acts;
    struct audit_log *log;
};

#define AUTO_STORE_RECORD __attribute__((cleanup(store_record_close)))
void store_record_close(struct store_record *record);

/* Takes the reference to {kind, action, name, cause, ...}. Several acts may share one outcome. */
void store_record_add(struct store_record *record, json_t *act);
/* If this fails, the caller must not act. With no act added, this and the next do nothing. */
int store_record_begin(struct store_record *record, struct error *err);
/*
 * `result` and `err` are the act's. It can fail and still have happened, if only its sync failed.
 * Returns -1 if the act or its record failed.
 */
int store_record_end(struct store_record *record, bool has_happened, int result, struct error *err);
