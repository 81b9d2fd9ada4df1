/* One task's lines from an archive. Nothing here is trusted: a receipt's proofs vouch for them. */
#pragma once

#include "audit/store/store.h"

struct archived_task {
    struct arena arena;
    seq_list records; /* the task's, in order */
    json_t *lines;    /* by seq: those, and the erasure records for the task */
    size_t bytes;
};

#define AUTO_ARCHIVED_TASK __attribute__((cleanup(archived_task_free)))
void archived_task_free(struct archived_task *archived);

/* Fails unless the archive has as many of the task's records as the log knows of. */
int archived_task_read(struct store *store, const char *path, const char *tenant, const char *task,
                       struct archived_task *out, struct error *err);
/* The line of that record, or NULL if the archive gave none. A zeroed struct has none. */
const char *archived_task_line(const struct archived_task *archived, uint64_t seq);
