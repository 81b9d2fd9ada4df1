/*
 * Keeping one credential's secret fresh while its task runs: a file is read again when it changes,
 * and a command is run again at its `refresh` interval. Each attempt has a thread of its own, since
 * a command or a file system may hang and the supervisor has deadlines to keep.
 */
#pragma once

#include <sys/stat.h>

#include "base/digest.h"
#include "base/ipc/background.h"
#include "compiler/plan/plan.h"
#include "runtime/egress/secret.h"

struct refresh {
    const struct plan *plan;
    const struct journal *journal;
    const struct credential *credential;
    const char *file; /* NULL for a command */
    uint64_t due;     /* NO_DEADLINE where the secret is not refreshed */
    unsigned leases, changes, failures_in_a_row;
    char digest[SHA256_HEX_SIZE]; /* of the secret in use */
    struct error reported;        /* the latest failure, while it lasts */

    /* While an attempt is under way, only its thread uses the rest. */
    bool is_under_way;
    struct background attempt;
    int stop;
    const char *lease;
    struct stat read, seen; /* the file when it was last read, and at the last look */
    enum {
        ATTEMPT_UNCHANGED,
        ATTEMPT_UNSETTLED, /* the file may be half written */
        ATTEMPT_READ,
        ATTEMPT_FAILED
    } outcome;
    struct secret secret;
    struct error error;
};

/* Call this before the first secret is fetched, and refresh_start after. `out` must not move. */
void refresh_init(struct refresh *out, const struct plan *plan, const struct journal *journal,
                  const struct credential *credential);
void refresh_start(struct refresh *refresh, const struct secret *first);

/* When refresh_move must be called next, by clock_now_ms. */
uint64_t refresh_next_move(const struct refresh *refresh);
/*
 * Never blocks. Returns 1 with a new secret, which the caller frees; -1 for a failure that was not
 * reported before; and otherwise 0.
 */
int refresh_move(struct refresh *refresh, struct secret *out, struct error *err);
/* Ends any attempt, and discards its secret. Call it before the leases are revoked. */
void refresh_finish(struct refresh *refresh);
