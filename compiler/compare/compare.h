/* What one policy grants beyond another: the engine of `policy diff` and of `within`. */
#pragma once

#include "compiler/plan/plan.h"

/* One thing that a policy grants and its bound does not. */
struct excess {
    const char *area; /* "filesystem", "limits" */
    const char *what; /* a phrase that follows "grants" */
    struct span span; /* the policy's line; no place where the cause is a line that it lacks */
    struct span bound_span; /* the bound's line, if one forbids it */
    const char *doubt;      /* why it may not really be an excess; NULL where it is certain */
    const char *remedy;     /* where keeping to the bound would not help; else NULL */
    string_list query;      /* an example, in the words that `policy explain` takes; may be empty */
};

typedef LIST(struct excess) excess_list;

/* Empty only if `policy` is certain to grant nothing beyond `bound`. Links are looked up here. */
excess_list policy_excesses(struct arena *arena, const struct policy *policy,
                            const struct policy *bound);
/* "equal", "narrower", "wider" or "neither", from the excesses of each of two over the other. */
const char *excesses_verdict(excess_list gained, excess_list lost);

/* Reports each excess as an error. `named_at` stands in where the policy has no line to blame. */
int policy_check_ceiling(const struct policy *policy, const struct policy *ceiling,
                         struct span named_at, struct diagnostics *diags);
/* The same for every `within` of the policy. */
int policy_check_ceilings(const struct policy *policy, struct diagnostics *diags);
/* Checks the paths that the plan will really use: a link may have changed since the last look. */
void plan_check_ceilings(const struct plan *plan, struct diagnostics *diags);
