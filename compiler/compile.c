#include "compiler/compile.h"

#include "compiler/compare/compare.h"
#include "compiler/policy/sensitive.h"
#include "compiler/resolve/load.h"

/* A ceiling may have ceilings of its own, and is valid only if it stays within them. */
static int check_ceilings(const struct policy *policy, struct diagnostics *diags)
{
    int result = 0;
    LIST_EACH (ceiling, policy->within)
        if (ceiling->policy && check_ceilings(ceiling->policy, diags) < 0)
            result = -1;
    return result < 0 ? -1 : policy_check_ceilings(policy, diags);
}

/* A value that is set becomes part of the snapshot, which the audit log keeps for ever. */
static int refuse_secrets(const struct policy *policy, struct diagnostics *diags)
{
    int result = 0;
    LIST_EACH (rule, policy->env) {
        const char *why = rule->value ? sensitive_value(rule->name, rule->value) : NULL;
        if (!why)
            continue;
        result = diagnostics_error(diags, rule->span,
                                   "'set' would keep %s in the audit log, and %s", rule->name, why);
        diagnostics_hide_line(diags);
        diagnostics_help(diags,
                         "export it and write: pass \"%s\"; or keep it from the task too: "
                         "credential NAME { from env \"%s\"; ... }",
                         rule->name, rule->name);
    }
    return result;
}

const struct policy *policy_load(struct arena *arena, const char *name_or_path,
                                 const string_list *with, struct diagnostics *diags)
{
    const struct policy *policy = policy_resolve(arena, name_or_path, with, diags);
    if (!policy || refuse_secrets(policy, diags) < 0 || check_ceilings(policy, diags) < 0)
        return NULL;
    return policy;
}

const struct plan *plan_build(struct arena *arena, const struct policy *policy,
                              const struct limit limits[LIMIT_COUNT],
                              const struct plan_target *target, struct diagnostics *diags)
{
    size_t earlier_errors = diags->error_count;
    const struct plan *plan = plan_lower(arena, policy, limits, target, diags);
    if (plan)
        plan_check_ceilings(plan, diags);
    return diags->error_count > earlier_errors ? NULL : plan;
}
