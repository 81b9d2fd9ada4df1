/*
 * The records that are the service's own. The server's loop must not wait for the log, so it queues
 * them here, and a child commits them. They stay queued until the log has them.
 */
#pragma once

#include "base/json.h"

/* Each stamps its records with the time, and appends them to the array `queue`. */
void service_log_add_event(json_t *queue, const char *event, json_t *owned_fields); /* or NULL */
/* Of the frontend's batch, only what has the shape of a `refused` record. */
void service_log_add_refusals(json_t *queue, const json_t *batch);

/*
 * Commits the whole queue, and empties it once the log has the records, even if the sync then
 * fails. The log is closed again, because SQLite's handles must not cross a fork.
 */
int service_log_commit(const char *state_dir, json_t *queue, struct error *err);
/* Whether a task could be recorded now. It adds nothing to the log. */
int service_log_check(const char *state_dir, struct error *err);
