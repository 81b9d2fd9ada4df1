/* Lints of the rules about the workspace. */
#include "compiler/lint/parts.h"
#include "compiler/policy/pattern.h"
#include "compiler/policy/workspace_rules.h"

/* Every pair is compared, so a larger policy goes without these lints. */
enum {
    MAX_LINTED_RULES = 1000
};

static const struct workspace_rule *find_wider(const struct policy *policy,
                                               const struct workspace_rule *rule,
                                               enum workspace_access access)
{
    bool needs_name = access == WORKSPACE_READONLY && readonly_holds_if_missing(rule);
    LIST_EACH (other, policy->workspace)
        if (other != rule && other->access == access && can_blame(rule->span, other->span) &&
            (!needs_name || readonly_holds_if_missing(other)) &&
            pattern_covers_or_holds(other->pattern, rule->pattern))
            return other;
    return NULL;
}

static void lint_rule(const struct policy *policy, const struct workspace_rule *rule,
                      struct diagnostics *diags)
{
    struct arena *arena = diags->arena;
    const struct workspace_rule *denial =
        rule->access == WORKSPACE_READONLY ? NULL : find_wider(policy, rule, WORKSPACE_DENY);
    const struct workspace_rule *wider = denial ? denial : find_wider(policy, rule, rule->access);
    if (denial && rule->access == WORKSPACE_ALLOW) {
        LINT(diags, "dead-rule", rule->span, "this allows nothing: %s has %s",
             span_place(arena, denial->span), workspace_rule_text(arena, denial));
        diagnostics_help(diags, "'allow' lifts only 'deny untracked'; narrow that rule");
    } else if (wider) {
        LINT(diags, "redundant-rule", rule->span, "this adds nothing: %s has %s",
             span_place(arena, wider->span), workspace_rule_text(arena, wider));
        diagnostics_help(diags, "a pattern covers all beneath its matches; remove one of the two");
    } else if (rule->access == WORKSPACE_ALLOW && is_authored(rule->span) &&
               !rule->span.source->is_fragment &&
               !workspace_rule_first(policy, WORKSPACE_DENY_UNTRACKED)) {
        LINT(diags, "dead-rule", rule->span, "this allows nothing: no rule says 'deny untracked'");
        diagnostics_help(diags, "the task has its whole workspace already; remove this rule");
    }
}

static void lint_project(const struct policy *policy, struct diagnostics *diags)
{
    struct span forbid = policy->forbids_project.span;
    LIST_EACH (rule, policy->project_allows) {
        if (!policy->forbids_project.set || !can_blame(rule->span, forbid))
            continue;
        LINT(diags, "dead-rule", rule->span, "this allows nothing: %s forbids a project",
             span_place(diags->arena, forbid));
        diagnostics_help(diags, "remove one of the two");
    }
}

void lint_workspace(const struct policy *policy, struct diagnostics *diags)
{
    lint_project(policy, diags);
    LIST_EACH (rule, policy->workspace)
        if (policy->workspace.count <= MAX_LINTED_RULES)
            lint_rule(policy, rule, diags);
}
