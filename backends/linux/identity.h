/* Who a task runs as. Root's tasks each get a uid that no concurrent task has. */
#pragma once

#include "backends/ledger.h"
#include "backends/linux/child/privileges.h"
#include "base/memory.h"

#define RESERVATIONS "/run/sealcell"

struct uid_range {
    uid_t first;
    unsigned count;
};

/* Leaves the range empty for an ordinary user. Fails for a root that cannot change uid. */
int identity_find_range(struct uid_range *range, struct error *err);
int identity_prepare_reservations(struct arena *arena, const char **dir, struct error *err);
/* Reserves a uid, by a link that holds the sandbox's id, or returns the caller's identity. */
int identity_reserve(struct uid_range range, const char *sandbox_id, struct ledger *ledger,
                     struct identity *out, struct error *err);
/* 1 if the link exists and is this sandbox's, 0 if not, -1 if that cannot be told. */
int identity_is_reserved(const char *link, const char *sandbox_id);
/* Likewise, whether some other sandbox has reserved the uid since. */
int identity_has_passed_on(uid_t uid, const char *sandbox_id);
