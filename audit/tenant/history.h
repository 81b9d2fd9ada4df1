/* One tenant's tasks, past and present, a page at a time. The indexes find them. */
#pragma once

#include "audit/store/store.h"

enum {
    USUAL_HISTORY_PAGE = 100,
    MAX_HISTORY_PAGE = 1000,
    MAX_HISTORY_PAGE_BYTES = 4 * 1024 * 1024 /* of records read; a page ends early after that */
};

/*
 * A new {tasks, next, archived}: up to `limit` tasks that were created before record `before`, the
 * newest first. `next` is the `before` of the next page, or null on the last.
 */
int tenant_history(struct store *store, const char *tenant, uint64_t before, uint64_t limit,
                   json_t **out, struct error *err);

/* The task id of a cell's later sandbox is this stem, a dot, a number, a dash and hex digits. */
const char *sandbox_id_stem(struct arena *arena, const char *cell);
/* Whether `task` is such an id with the stem ?1. '/' follows '.' in ASCII. */
#define SQL_IS_SANDBOX_ID "task > ?1 || '.' AND task < ?1 || '/' AND task GLOB '*.[0-9]*-[0-9a-f]*'"

/* Appends the task id of the newest sandbox that resumed `cell`, if the log has one. */
int tenant_newest_sandbox(struct store *store, const char *tenant, const char *cell,
                          struct buffer *task, struct error *err);
