/* Finishing the tasks whose supervisor died. */
#pragma once

#include "base/json.h"

enum recovery_scope {
    RECOVER_ORPHANS, /* what every run does first: ledgers that have lost their owner */
    RECOVER_ALL,     /* also quarantined tasks, and those whose ledger a power cut took */
};

/* A quick look, which opens no log: false only if every ledger has its owner. */
bool recovery_has_work(const char *state_dir, int registry);

/*
 * Appends {task_id, tenant, state, cleanup} to `results` for each task that it took up, or
 * {task_id, tenant, error} where that failed. One task's failure does not stop the rest. For a
 * spare, `task_id` is the sandbox's id, and `spare` is true.
 */
int recovery_run(const char *state_dir, enum recovery_scope scope, json_t *results,
                 struct error *err);

/* Waits for a task that is ending, and recovers it if it must. Only the log says how that went. */
int recovery_await_task(const char *state_dir, const char *tenant, const char *task,
                        struct error *err);
