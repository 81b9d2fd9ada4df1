/* What is likely a mistake in a valid policy. Only `policy check` asks. */
#pragma once

#include "compiler/policy/policy.h"

/* Adds warnings, and errors where the policy falls short of its threat level. */
void policy_lint(const struct policy *policy, struct diagnostics *diags);
/* Adds errors for what `run` refuses on every host, and warnings for what it would refuse here. */
void policy_check_refusals(const struct policy *policy, struct diagnostics *diags);

enum layer {
    LAYER_KERNEL,
    LAYER_FILES,
    LAYER_NETWORK,
    LAYER_CREDENTIALS,
    LAYER_LIFECYCLE,
    LAYER_COUNT
};

extern const char *const layer_names[LAYER_COUNT];

/* As docs/reference/policy.md defines them. */
struct layers {
    const char *lacking[LAYER_COUNT]; /* why the policy lacks each, or NULL where it has it */
    unsigned count;                   /* of those that it has */
};

struct layers policy_layers(struct arena *arena, const struct policy *policy);
