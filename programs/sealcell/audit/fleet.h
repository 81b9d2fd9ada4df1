/* --fleet, as `audit verify` and `audit report` share it: its options, and its verdict in words. */
#pragma once

#include "audit/verify/fleet.h"
#include "programs/sealcell/cli/command.h"

// clang-format off
#define FLEET_OPTIONS \
    {"fleet", "DIR", "use each NODE.jsonl and NODE.checkpoint in this folder instead"}, \
    {"keys", "FILE", "the fleet's trusted keys, a line 'NODE KEY' each"}
// clang-format on

bool audit_wants_fleet(const struct invocation *invocation);
/* Checks the options and lists the nodes. The caller has set `earlier_dir`. */
int audit_read_fleet(const struct invocation *invocation, struct fleet *fleet, struct error *err);
int audit_fleet_exit_status(const struct fleet *fleet);
int audit_verify_fleet(const struct invocation *invocation); /* returns the exit status */

/* These hold other people's text, so whoever shows them escapes them. */
const char *fleet_heading(const struct fleet *fleet);
const char *fleet_tally(struct arena *arena, const struct fleet *fleet);
const char *fleet_totals_in_words(struct arena *arena, const struct fleet *fleet);
const char *fleet_rollback_warning(struct arena *arena, const struct fleet *fleet); /* or NULL */
/* What is wrong with a node; or for a sound one, how far a rollback would have shown. */
const char *fleet_node_note(struct arena *arena, const struct fleet_node *node);
