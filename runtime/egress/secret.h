/* Fetching a credential's secret from its source. No message ever holds any part of it. */
#pragma once

#include "runtime/egress/leases.h"

struct secret {
    char *bytes; /* in libsodium's guarded memory */
    size_t length;
    bool may_be_issued; /* even by a source that failed */
};

/* Enters the credential's lease first. `interrupt` cuts a command short. Free it either way. */
int secret_fetch(const struct journal *journal, const struct credential *credential, int interrupt,
                 struct secret *out, struct error *err);
/* The same for a lease that the ledger has already. It may run on another thread. */
int secret_read(const struct journal *journal, const struct credential *credential,
                const char *lease, int interrupt, struct secret *out, struct error *err);
/* Reads a variable or a regular file, which has no effect on anything. False for any other source,
 * or on failure. Free it either way. */
bool secret_peek(const struct credential *credential, struct secret *out);
/* For a replay, which sends nothing anywhere: a random one, with no lease. */
int secret_make_up(struct secret *out, struct error *err);
void secret_free(struct secret *secret);
