/* --trust, as `audit verify` and `audit report` share it: its options, and its verdict in words. */
#pragma once

#include "audit/witness/witnessed.h"
#include "programs/sealcell/cli/command.h"

// clang-format off
#define TRUST_OPTIONS \
    {"trust", "FILE", "require that a quorum of this file's witnesses cosigned every record"}, \
    {"allow-unwitnessed", NULL, "with --trust, accept newest records that are not yet cosigned"}, \
    {"stolen", "CHECKPOINT", "with --trust, distrust the log's key after this cosigned checkpoint", true}
// clang-format on

bool audit_is_trust_option(const char *name);
/* `out` is NULL without --trust. */
int audit_read_trust(const struct invocation *invocation, struct trust **out, struct error *err);
/* Where `key` is NULL, it becomes the trust file's key, if that lists just one log. */
int audit_choose_key(const struct trust *trust, const struct verifier_key **key, struct error *err);

/* Sentences that hold other people's text, so whoever shows them escapes them. */
string_list audit_witnessed_notes(struct arena *arena, const struct witnessed *witnessed);
void audit_print_witnessed(const struct witnessed *witnessed);
/* Prints a checkpoint that checkpoint_parse accepts. */
void audit_print_note(const char *note);
