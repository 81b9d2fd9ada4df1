/* Runs every lint, and holds the small ones: repeats, commands, artifacts and env. */
#include <stdlib.h>
#include <string.h>

#include "base/fs/path.h"
#include "compiler/lint/parts.h"

static void lint_repeats(const struct policy *policy, struct diagnostics *diags)
{
    const struct repeated_rule *last = NULL;
    LIST_EACH (repeat, policy->repeats) {
        if (last && last->again.source == repeat->again.source &&
            last->again.offset == repeat->again.offset)
            continue;
        last = repeat;
        LINT(diags, "redundant-rule", repeat->again, "this repeats a rule of line %u",
             repeat->first.line);
        diagnostics_help(diags, "keep one of the two");
    }
}

/* A deny of a name also stops every path that ends in it. */
static const struct command_rule *find_command_deny(const rule_index *denies,
                                                    const struct command_rule *rule)
{
    const char *keys[] = {rule->program, path_basename(rule->program)};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        rule_index found = rule_index_find(denies, keys[i]);
        const struct command_rule *deny = found.items && found.count ? found.items->rule : NULL;
        if (deny && deny != rule && can_blame(rule->span, deny->span))
            return deny;
    }
    return NULL;
}

static void lint_commands(const struct policy *policy, struct diagnostics *diags)
{
    rule_index denies = {0};
    LIST_EACH (rule, policy->commands)
        if (!rule->allow)
            rule_index_add(diags->arena, &denies, rule->program, rule);
    rule_index_sort(&denies);
    LIST_EACH (rule, policy->commands) {
        const struct command_rule *deny = rule->allow ? find_command_deny(&denies, rule) : NULL;
        if (!deny)
            continue;
        LINT(diags, "dead-rule", rule->span, "'%s' can never start: %s denies it", rule->program,
             span_place(diags->arena, deny->span));
        diagnostics_help(diags, "'deny' beats 'allow'; remove the deny, or allow another program");
    }
}

static const struct artifact_rule *other_artifact_rule(const rule_index *index, const char *pattern,
                                                       const struct artifact_rule *rule)
{
    rule_index found = rule_index_find(index, pattern);
    const struct artifact_rule *other = found.count ? found.items->rule : NULL;
    return other && other != rule && can_blame(rule->span, other->span) ? other : NULL;
}

/* Knows the usual wider patterns: all beneath a folder, all in it, and all with one extension. */
static const struct artifact_rule *find_wider_pattern(const rule_index *index,
                                                      const struct artifact_rule *rule)
{
    AUTO_ARENA struct arena scratch = {0};
    const char *pattern = rule->pattern;
    const char *name = pattern;
    const struct artifact_rule *wider;
    for (;; name = strchr(name, '/') + 1) {
        const char *tree = arena_printf(&scratch, "%.*s**", (int)(name - pattern), pattern);
        if ((wider = other_artifact_rule(index, tree, rule)))
            return wider;
        if (!strchr(name, '/'))
            break;
    }
    if (text_equal(name, "**"))
        return NULL;
    const char *any = arena_printf(&scratch, "%.*s*", (int)(name - pattern), pattern);
    const char *extension = strrchr(name, '.');
    wider = other_artifact_rule(index, any, rule);
    if (wider || !extension || strpbrk(name, "[\\"))
        return wider;
    return other_artifact_rule(index, arena_printf(&scratch, "%s%s", any, extension), rule);
}

static void lint_patterns(artifact_rule_list rules, const char *verb, struct diagnostics *diags)
{
    rule_index index = {0};
    LIST_EACH (rule, rules)
        rule_index_add(diags->arena, &index, rule->pattern, rule);
    rule_index_sort(&index);
    LIST_EACH (rule, rules) {
        const struct artifact_rule *wider = find_wider_pattern(&index, rule);
        if (!wider)
            continue;
        LINT(diags, "redundant-rule", rule->span, "'%s' adds nothing: %s %ss '%s'", rule->pattern,
             span_place(diags->arena, wider->span), verb, wider->pattern);
        AUTO_BUFFER struct buffer literal = {0};
        policy_append_string(&literal, wider->pattern);
        if (wider->span.source == rule->span.source)
            diagnostics_help(diags, "remove one of the two");
        else
            diagnostics_help(diags, "rules add up; to narrow, first write: remove %s %s", verb,
                             buffer_text(&literal));
    }
}

static void lint_env(const struct policy *policy, struct diagnostics *diags)
{
    LIST_EACH (rule, policy->env) {
        const char *why = sensitive_variable(rule->name, rule->value);
        if (!why)
            continue;
        LINT(diags, "secret-in-env", rule->span, "the task can read %s, and %s", rule->name, why);
        diagnostics_help(diags,
                         "%sa credential lets the task use a secret without holding it: "
                         "credential NAME { from env \"%s\"; ... }",
                         rule->value ? "a 'set' value is also kept in the audit log; " : "",
                         rule->name);
    }
}

void policy_lint(const struct policy *policy, struct diagnostics *diags)
{
    /* The gravest come first, since only so many are shown. */
    lint_threat(policy, diags);
    lint_env(policy, diags);
    lint_paths(policy, diags);
    lint_workspace(policy, diags);
    lint_syscalls(policy, diags);
    lint_network(policy, diags);
    lint_commands(policy, diags);
    lint_patterns(policy->artifacts, "allow", diags);
    lint_patterns(policy->artifact_releases, "release", diags);
    lint_patterns(policy->project_allows, "allow", diags);
    lint_repeats(policy, diags);
}

void rule_index_add(struct arena *arena, rule_index *index, const char *key, const void *rule)
{
    LIST_PUSH(arena, *index, {key, rule, index->count});
}

static int compare_keys(const void *left_entry, const void *right_entry)
{
    const struct keyed_rule *left = left_entry;
    const struct keyed_rule *right = right_entry;
    int order = strcmp(left->key, right->key);
    return order ? order : (left->order > right->order) - (left->order < right->order);
}

void rule_index_sort(rule_index *index)
{
    if (index->items)
        qsort(index->items, index->count, sizeof *index->items, compare_keys);
}

static size_t count_before(const rule_index *index, struct keyed_rule bound)
{
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_keys(&index->items[middle], &bound) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

rule_index rule_index_find(const rule_index *index, const char *key)
{
    size_t first = count_before(index, (struct keyed_rule){key, .order = 0});
    size_t end = count_before(index, (struct keyed_rule){key, .order = SIZE_MAX});
    return (rule_index){first < end ? index->items + first : NULL, end - first};
}
