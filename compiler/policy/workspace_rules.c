#include "compiler/policy/workspace_rules.h"

#include "base/text.h"
#include "compiler/policy/pattern.h"

const char *const workspace_access_names[] = {
    [WORKSPACE_DENY] = "deny workspace",
    [WORKSPACE_DENY_UNTRACKED] = "deny untracked workspace",
    [WORKSPACE_ALLOW] = "allow workspace",
    [WORKSPACE_READONLY] = "readonly workspace",
};

const struct workspace_rule *workspace_rule_covering(const struct policy *policy,
                                                     enum workspace_access access, const char *path)
{
    LIST_EACH (rule, policy->workspace)
        if (rule->access == access && pattern_matches_or_holds(rule->pattern, path))
            return rule;
    return NULL;
}

const struct workspace_rule *workspace_rule_for(const struct policy *policy, const char *path,
                                                bool is_untracked)
{
    const struct workspace_rule *rule = workspace_rule_covering(policy, WORKSPACE_DENY, path);
    if (rule)
        return rule;
    rule = is_untracked ? workspace_rule_covering(policy, WORKSPACE_DENY_UNTRACKED, path) : NULL;
    if (rule && !workspace_rule_covering(policy, WORKSPACE_ALLOW, path))
        return rule;
    return workspace_rule_covering(policy, WORKSPACE_READONLY, path);
}

const struct workspace_rule *workspace_rule_first(const struct policy *policy,
                                                  enum workspace_access access)
{
    LIST_EACH (rule, policy->workspace)
        if (rule->access == access)
            return rule;
    return NULL;
}

bool readonly_holds_if_missing(const struct workspace_rule *rule)
{
    return pattern_is_literal(rule->pattern) || text_equal(rule->pattern, "**");
}

bool workspace_rule_denies(const struct workspace_rule *rule)
{
    return rule && (rule->access == WORKSPACE_DENY || rule->access == WORKSPACE_DENY_UNTRACKED);
}

const char *workspace_rule_text(struct arena *arena, const struct workspace_rule *rule)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "%s ", workspace_access_names[rule->access]);
    policy_append_string(&text, rule->pattern);
    return arena_strdup(arena, text.data);
}

const char *project_allow_text(struct arena *arena, const char *path)
{
    /* A task chooses the name. Unescaped, one called "**" would have the user lift everything. */
    AUTO_BUFFER struct buffer pattern = {0};
    for (const char *at = path; *at; at++) {
        if (strchr("*?[\\", *at) || (at == path && *at == '~'))
            buffer_putc(&pattern, '\\');
        buffer_putc(&pattern, *at);
    }
    AUTO_BUFFER struct buffer text = {0};
    buffer_puts(&text, "project { allow ");
    policy_append_string(&text, buffer_text(&pattern));
    return arena_printf(arena, "%s }", text.data);
}
