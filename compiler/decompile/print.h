/* A resolved policy in the policy language, one rule a line. */
#pragma once

#include "compiler/policy/policy.h"

struct printed_rule {
    const char *block; /* such as "network" or "credential forge"; "" at the top level */
    const char *text;
};
typedef LIST(struct printed_rule) printed_rule_list;

/*
 * The policy may be restored from a snapshot that nobody has checked: whatever it holds, each rule
 * is one statement, though perhaps not a valid one. A ceiling is only a digest, and so a comment.
 */
printed_rule_list policy_print_rules(struct arena *arena, const struct policy *policy);
/* Appends the rules in their blocks. */
void policy_append_rules(struct buffer *out, printed_rule_list rules);
