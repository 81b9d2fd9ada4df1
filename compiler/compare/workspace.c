/* Workspace rules only restrict, so a policy gains where it lacks one that the bound has. */
#include <string.h>

#include "base/fs/path.h"
#include "compiler/compare/steps.h"
#include "compiler/policy/pattern.h"
#include "compiler/policy/workspace_rules.h"

static bool spend_on_pair(struct comparison *comparison, const char *left, const char *right)
{
    return spend_steps(comparison, 1 + strlen(left) * strlen(right) / 256);
}

/* False also when the steps run out. */
static bool is_covered(struct comparison *comparison, const struct policy *policy,
                       enum workspace_access access, const char *pattern, bool also_if_missing)
{
    LIST_EACH (rule, policy->workspace) {
        if (!spend_on_pair(comparison, rule->pattern, pattern))
            return false;
        if (rule->access == access && (!also_if_missing || readonly_holds_if_missing(rule)) &&
            pattern_covers_or_holds(rule->pattern, pattern))
            return true;
    }
    return false;
}

/* False only if no path lies at or beneath a match of both. */
static bool may_overlap(struct arena *arena, const char *left, const char *right)
{
    char *lefts = arena_strdup(arena, left), *rights = arena_strdup(arena, right);
    while (lefts && rights) {
        const char *one = strsep(&lefts, "/"), *other = strsep(&rights, "/");
        if (text_equal(one, "**") || text_equal(other, "**"))
            return true;
        if ((pattern_is_literal(one) && !pattern_matches(other, one)) ||
            (pattern_is_literal(other) && !pattern_matches(one, other)))
            return false;
    }
    return true;
}

static bool shows_gain(struct comparison *comparison, const struct workspace_rule *limit,
                       const char *path)
{
    const struct policy *policies[] = {comparison->policy, comparison->bound};
    for (size_t i = 0; i < COUNT_OF(policies); i++)
        LIST_EACH (rule, policies[i]->workspace)
            if (!spend_on_pair(comparison, rule->pattern, path))
                return false;
    if (!pattern_matches_or_holds(limit->pattern, path))
        return false;
    if (limit->access == WORKSPACE_READONLY)
        return !workspace_rule_covering(comparison->policy, WORKSPACE_READONLY, path);
    return !workspace_rule_denies(workspace_rule_for(comparison->policy, path, true)) &&
           workspace_rule_denies(workspace_rule_for(comparison->bound, path, true));
}

static const char *find_example(struct comparison *comparison, const struct workspace_rule *limit,
                                const struct workspace_rule *allowing)
{
    static const char *const fillings[] = {"x", "other/x9", "other.x9"};
    struct arena *arena = comparison->arena;
    for (size_t i = 0; i < COUNT_OF(fillings) && comparison->steps_left; i++) {
        const char *limited = pattern_fill_stars(arena, limit->pattern, fillings[i]);
        const char *allowed =
            allowing ? pattern_fill_stars(arena, allowing->pattern, fillings[i]) : "other";
        const char *paths[] = {allowed, limited, path_join(arena, allowed, limited),
                               path_join(arena, limited, allowed)};
        for (size_t at = !allowing; at < COUNT_OF(paths); at++)
            if (shows_gain(comparison, limit, paths[at]))
                return paths[at];
    }
    return NULL;
}

/* `allowing` is the policy's line that lifts the bound's `limit`, or NULL if it lacks the rule. */
static void add_gain(struct comparison *comparison, const struct workspace_rule *limit,
                     const struct workspace_rule *allowing)
{
    struct span span = allowing ? allowing->span : (struct span){0};
    const char *path = find_example(comparison, limit, allowing);
    const char *verb = limit->access == WORKSPACE_READONLY ? "write" : "read";
    if (path) {
        const char *whole = path_join(comparison->arena, ROOTFS_WORKSPACE, path);
        add_query(comparison, span, limit->span, (const char *[]){verb, whole, NULL});
        return;
    }
    add_excess(comparison, span, limit->span, "%s%s", allowing ? "" : "no ",
               workspace_rule_text(comparison->arena, allowing ? allowing : limit))
        ->doubt = comparison->steps_left ? "no one pattern covers it in every case" : OUT_OF_STEPS;
}

/* Each `allow` of the policy's is judged against the first of the bound's rules that it lifts. */
static void judge_allow(struct comparison *comparison, const struct workspace_rule *allowing)
{
    const struct policy *policy = comparison->policy, *bound = comparison->bound;
    if (is_covered(comparison, bound, WORKSPACE_ALLOW, allowing->pattern, false) ||
        is_covered(comparison, policy, WORKSPACE_DENY, allowing->pattern, false))
        return;
    const struct workspace_rule *lifted = NULL;
    LIST_EACH (limit, bound->workspace) {
        AUTO_ARENA struct arena scratch = {0};
        if (!spend_on_pair(comparison, limit->pattern, allowing->pattern)) {
            lifted = limit;
            break;
        }
        if (limit->access != WORKSPACE_DENY_UNTRACKED ||
            !may_overlap(&scratch, limit->pattern, allowing->pattern) ||
            is_covered(comparison, bound, WORKSPACE_ALLOW, limit->pattern, false) ||
            is_covered(comparison, policy, WORKSPACE_DENY, limit->pattern, false))
            continue;
        /* One that names the allowed path itself gives the plainest example. */
        if (!lifted || pattern_covers_or_holds(limit->pattern, allowing->pattern))
            lifted = limit;
    }
    if (lifted)
        add_gain(comparison, lifted, allowing);
}

static bool is_kept(struct comparison *comparison, const struct workspace_rule *limit)
{
    const struct policy *policy = comparison->policy;
    const char *pattern = limit->pattern;
    if (limit->access == WORKSPACE_READONLY)
        return is_covered(comparison, policy, WORKSPACE_READONLY, pattern,
                          readonly_holds_if_missing(limit));
    if (is_covered(comparison, policy, WORKSPACE_DENY, pattern, false))
        return true;
    return limit->access == WORKSPACE_DENY_UNTRACKED &&
           (is_covered(comparison, policy, WORKSPACE_DENY_UNTRACKED, pattern, false) ||
            is_covered(comparison, comparison->bound, WORKSPACE_ALLOW, pattern, false));
}

void compare_workspace(struct comparison *comparison)
{
    LIST_EACH (limit, comparison->bound->workspace)
        if (limit->access != WORKSPACE_ALLOW && !is_kept(comparison, limit))
            add_gain(comparison, limit, NULL);
    LIST_EACH (rule, comparison->policy->workspace)
        if (rule->access == WORKSPACE_ALLOW)
            judge_allow(comparison, rule);
}
