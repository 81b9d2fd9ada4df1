/* The service's part in kept cells: their settings, what they may start with, and their end. */
#pragma once

#include "runtime/service/worker.h"
#include "runtime/task/task.h"

/* The worker's tenant's cell of that id, with its quota and the caller. It is not opened. */
struct kept_cell pausable_cell(const struct worker *worker, const char *id);

/* For a new cell, whose `request` is the worker's. */
int pausable_prepare_new(const struct worker *worker, const struct tenant_policy *entry,
                         struct request *request, struct pausing *out, struct error *err);
/*
 * The same for the paused cell that the assignment names, which it locks. It fills `request`, and
 * `entry` with a policy whose `wall` and `cpu` are what the cell has left.
 */
int pausable_prepare_resumed(const struct worker *worker, struct tenant_policy *entry,
                             struct request *request, struct pausing *out, struct error *err);
/* Once the sandbox is gone: removes what is not to be kept, and releases the cell. */
void pausable_conclude(struct pausing *pausing);

/* The cell's settings, with the worker's request laid over them, and any policy that it names. */
int pausable_change_settings(const struct worker *worker, const struct kept_cell *cell,
                             const char *policy, struct kept_settings *out, struct error *err);
