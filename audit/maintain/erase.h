/* Carrying out an erasure in the database and in archives. See docs/reference/erasure.md. */
#pragma once

#include "audit/maintain/erase_plan.h"
#include "audit/store/log.h"

enum {
    MAX_ERASURE_REASON = 1024
};

/*
 * Commits an erasure record with the stubs of each task, then replaces each archive. Appends a
 * {record, task, stubs, archive, snapshot} to `done` for each. The old text is still in the
 * database's files until audit_log_wipe. After an interruption, a new plan finds what is left.
 */
int audit_erase(struct audit_log *log, struct erase_plan *plan, json_t *done, struct error *err);
