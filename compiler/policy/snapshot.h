/* The resolved policy as canonical JSON. Its SHA-256 identifies the policy in the audit log. */
#pragma once

#include "compiler/policy/policy.h"

/* Fills in `snapshot` and `sha256`. */
void policy_take_snapshot(struct arena *arena, struct policy *policy);
