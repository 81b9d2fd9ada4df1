/* What the files that answer the frontend's fetches share. fetch_run is in worker.h. */
#pragma once

#include "runtime/service/worker.h"
#include "runtime/workspace/store.h"

struct fetch {
    const struct worker *worker;
    const char *name, *spool;
    struct error *err;
};

/* Each takes over its last argument. */
int fetch_answer_with_file(const struct fetch *fetch, int owned);
int fetch_answer_with_json(const struct fetch *fetch, json_t *owned);

const char *fetch_parameter(const struct fetch *fetch, const char *name); /* or NULL */
/* If that task's supervisor has died, waits until it is recovered. */
void fetch_await_recovery(const struct fetch *fetch, const char *task);
json_t *fetch_logged_result(const struct fetch *fetch, const char *task); /* new, or NULL */
/* These two answer: with the named task's result, and with a checkpoint as a tar. */
int fetch_result(const struct fetch *fetch);
int fetch_export(const struct fetch *fetch, struct workspace_store *store);

int fetch_audit_export(const struct fetch *fetch);
int fetch_audit_tasks(const struct fetch *fetch);

/* Each runs an errand that concerns the tenant's workspaces or cells. Any other is an error. */
int fetch_from_workspaces(const struct fetch *fetch, const char *errand);
int fetch_from_cells(const struct fetch *fetch, const char *errand);
