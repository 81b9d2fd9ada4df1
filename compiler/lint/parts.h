/* Shared by the lints. Private to them. */
#pragma once

#include "compiler/lint/lint.h"
#include "compiler/policy/sensitive.h"
#include "policy-lang/ignore.h"

/* Warns under a stable name, unless a comment silences it. Help follows as for any diagnostic. */
#define LINT(diags, name, span, ...)                                                               \
    (ignores_cover(span, name)                                                                     \
         ? (void)((diags)->newest_was_dropped = true)                                              \
         : (diagnostics_warn(diags, span, __VA_ARGS__), diagnostics_name(diags, name)))

static inline bool is_authored(struct span span)
{
    return span.source && !span.source->is_built_in;
}

/*
 * A rule answers to its own file and to what that inherits or includes. A later layer may narrow it
 * freely. A fragment answers only to itself, since it cannot know what it is included with.
 */
static inline bool can_blame(struct span rule, struct span cause)
{
    return is_authored(rule) &&
           (rule.source->is_fragment ? cause.source == rule.source
                                     : cause.source->depth >= rule.source->depth);
}

/* Rules by a text key, to keep the lints from comparing every pair. */
struct keyed_rule {
    const char *key;
    const void *rule;
    size_t order;
};

typedef LIST(struct keyed_rule) rule_index;

void rule_index_add(struct arena *arena, rule_index *index, const char *key, const void *rule);
void rule_index_sort(rule_index *index);
/* The entries with this key, in the order added. */
rule_index rule_index_find(const rule_index *index, const char *key);

/* A sensitive place that a grant gives and no deny takes back; the first, for each grant. */
struct exposure {
    const struct path_rule *rule;
    struct sensitive_place place;
};

typedef LIST(struct exposure) exposure_list;
exposure_list find_exposures(struct arena *arena, const struct policy *policy);

void lint_paths(const struct policy *policy, struct diagnostics *diags);
void lint_workspace(const struct policy *policy, struct diagnostics *diags);
void lint_syscalls(const struct policy *policy, struct diagnostics *diags);
void lint_network(const struct policy *policy, struct diagnostics *diags);
void lint_threat(const struct policy *policy, struct diagnostics *diags);
