/*
 * A spare's ledger and its `sandbox` records. The ledger is SPARES_DIR/ID in the state folder,
 * until a task claims the sandbox and it becomes that task's.
 */
#pragma once

#include "backends/backend.h"
#include "runtime/state/journal.h"

#define SPARES_DIR "spares"

/* Why a spare ended unused. */
#define SPARE_EXPIRED "expired"
#define SPARE_CLOSED "dismissed"
#define SPARE_OUTDATED "outdated"
#define SPARE_BROKE "failed"
#define SPARE_ORPHANED "crashed"

/* Makes the journal's ledger, which borrows `dir`: the caller closes that. */
int spare_ledger_create(struct journal *journal, const char *sandbox_id, const struct plan *plan,
                        int *dir, struct error *err);
/* What each of its records says; NULL for a task's ledger. */
json_t *spare_ledger_fields(const struct ledger *ledger);
int spare_ledger_record_prepared(struct journal *journal, struct error *err);
/* As teardown_finish, for a sandbox that no task has claimed. */
int spare_ledger_tear_down(const struct backend *backend, struct journal *journal, const char *why,
                           struct cleanup_proof *proof, struct error *err);
