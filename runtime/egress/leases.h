/*
 * A task's leases: its egress proxy, and each credential that was fetched for it. Like a backend's
 * resources they are in the ledger, and are ended and checked from it alone.
 */
#pragma once

#include "backends/proof.h"
#include "base/ipc/spawn.h"
#include "compiler/policy/policy.h"
#include "runtime/state/journal.h"

enum {
    CREDENTIAL_COMMAND_TIMEOUT_MS = 30000
};

/* Makes the folder for the evidence and lease files. Returns the evidence file, open to append. */
int leases_open_evidence(const struct journal *journal, struct error *err);
int leases_open_evidence_to_read(const struct journal *journal); /* or -1 with errno */
bool leases_have_proxy(const struct journal *journal);
int leases_add_proxy(const struct journal *journal, pid_t proxy, struct error *err);
/*
 * Call this before the secret is fetched. The first `lease` has the credential's name, and those
 * of refreshes are NAME.2, NAME.3 and so on.
 */
int leases_add_credential(const struct journal *journal, const struct credential *credential,
                          const char *lease, struct error *err);
/* After a source has failed: nothing needs revoking, unless it wrote to its lease file. */
void leases_note_unissued(const struct journal *journal, const char *lease);
/* How a credential's source or revoke command is run. */
struct spawn leases_command(struct arena *arena, const struct journal *journal, const char *lease,
                            string_list argv);

/* A saver holds the task's files, so the proof covers it too. A kept cell's has no `workspace`. */
int leases_add_saver(const struct journal *journal, pid_t saver, const char *workspace,
                     struct error *err);
const char *leases_workspace(const struct journal *journal); /* the named one, or NULL */
/* Does nothing while the ledger keeps the files. */
void leases_end_savers(const struct journal *journal);

/* Waits for the proxy to exit, once its control socket has closed. */
void leases_end_proxy(const struct journal *journal);
/* Runs each revoke command that has not yet succeeded, but gives up on one that hangs. */
int leases_revoke(const struct journal *journal, struct error *err);
void leases_verify(const struct journal *journal, struct cleanup_proof *proof);
/* Removes the folder and the ledger, once the log holds all that they say. */
int leases_forget_with_ledger(const struct journal *journal, struct error *err);
