/* The end of every task, whether its supervisor or a later recovery gets there. */
#pragma once

#include "backends/backend.h"
#include "runtime/state/journal.h"

/*
 * From `destroying`: destroys what the ledger lists, verifies it, and commits `destroyed` or
 * `quarantined`. Fails only if that commit does; the ledger is then kept for recovery.
 */
int teardown_finish(const struct backend *backend, struct journal *journal,
                    struct cleanup_proof *proof, struct error *err);

/* Its steps before and after the commit. The first returns whether all is gone. */
bool teardown_destroy(const struct backend *backend, struct journal *journal,
                      struct cleanup_proof *proof, struct buffer *leftovers);
/* `leftovers` is NULL if all is gone. Returns `committed`, the commit's result. */
int teardown_conclude(struct journal *journal, const char *leftovers, int committed);

/*
 * Removes what the state folder holds for recovery, once the log has all that it says. The ledger
 * goes last, since nothing else leads a recovery to the rest.
 */
int teardown_forget(const struct journal *journal, struct error *err);
