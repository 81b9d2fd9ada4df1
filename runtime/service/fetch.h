/* What the two files that answer the frontend's fetches share. fetch_run is in worker.h. */
#pragma once

#include "runtime/service/worker.h"

struct fetch {
    const struct worker *worker;
    const char *name, *spool;
    struct error *err;
};

/* Each takes over its last argument. */
int fetch_answer_with_file(const struct fetch *fetch, int owned);
int fetch_answer_with_json(const struct fetch *fetch, json_t *owned);

/* Runs an errand that concerns the tenant's workspaces. Any other is an error. */
int fetch_from_workspaces(const struct fetch *fetch, const char *errand);
