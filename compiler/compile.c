#include "compiler/compile.h"

#include "compiler/compare/compare.h"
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

const struct policy *policy_load(struct arena *arena, const char *name_or_path,
                                 const string_list *with, struct diagnostics *diags)
{
    const struct policy *policy = policy_resolve(arena, name_or_path, with, diags);
    return policy && check_ceilings(policy, diags) == 0 ? policy : NULL;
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
