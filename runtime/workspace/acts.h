/* What a writer does to a workspace as a whole. Each act is recorded in the audit log. */
#pragma once

#include "runtime/files/store_record.h"
#include "runtime/workspace/store.h"

enum removal_cause {
    REMOVED_BY_COMMAND,
    REMOVED_BY_EXPIRY,
    REMOVED_WITH_OWNER /* a private one */
};

/* Lock it with `leaves_session`: an interrupted task's files go too. */
int workspace_remove(struct workspace_store *store, enum removal_cause cause, struct error *err);
/* Until a project's next checkpoint, a removal is recorded without its path. It must be locked. */
int workspace_mark_erased(const struct workspace_store *store, struct error *err);
/* Commits a copy of checkpoint `number`, and returns its record, or NULL. */
json_t *workspace_restore(struct workspace_store *store, unsigned number, uint64_t keep_ms,
                          struct error *err);

struct clone_request {
    const char *name;
    unsigned number;
    uint64_t keep_ms; /* 0 for the source's */
    uint64_t lease_ms;
};

/* Makes and locks `clone`, which has only been located. It gets the source's seed too. */
int workspace_clone(struct workspace_store *source, struct workspace_store *clone,
                    struct clone_request request, struct error *err);

/* A new {checkpoint, sha256, files, bytes}. A damaged one has no `record`, so only its number. */
json_t *workspace_summarize(unsigned number, const json_t *record);
/* Takes the reference to `act`. */
void workspace_add_act(const struct workspace_store *store, struct store_record *logged,
                       json_t *act);
