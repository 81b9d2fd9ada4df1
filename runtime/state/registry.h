/* The tasks of a state folder that are not yet destroyed, found by their ledgers. */
#pragma once

#include "backends/ledger.h"
#include "base/memory.h"

int registry_open(const char *state_dir, struct error *err); /* returns the folder, or -1 */
const char *registry_name(struct arena *arena, const char *tenant, const char *task);
/* False for a file name that registry_name did not make. */
bool registry_split_name(struct arena *arena, const char *name, const char **tenant,
                         const char **task);
int registry_names(struct arena *arena, int dir, string_list *out, struct error *err);

/* A new array of {task_id, tenant, state, backend, policy, command, started, supervisor}. */
int registry_list(const char *state_dir, json_t **out, struct error *err);
/* Asks the task's supervisor to end it, and waits. Returns 1, or 0 if it has no supervisor. */
int registry_cancel(const char *state_dir, const char *tenant, const char *task, struct error *err);
