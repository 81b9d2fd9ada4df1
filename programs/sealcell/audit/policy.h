/* The policies that the log, receipts and tenants' exports hold, found by their digests. */
#pragma once

#include "audit/query/snapshots.h"
#include "programs/sealcell/cli/command.h"

// clang-format off
#define SNAPSHOT_SOURCE_OPTIONS \
    {"receipt", "FILE", "find digests in this receipt, not in the local log", true}, \
    {"tenant-export", "FILE", "find digests in this export of one tenant", true}
// clang-format on

extern const struct command audit_policy_command;

/* Looks in the files that those options name, or else in the local log. Fails if it finds none. */
int audit_find_snapshot(const struct invocation *invocation, struct snapshot_search *search,
                        struct error *err);
