/* What the workspace's rules say of a path in the workspace, or in /input. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/walk.h"
#include "compiler/explain/kinds.h"
#include "compiler/policy/pattern.h"
#include "compiler/policy/workspace_rules.h"

/* A folder is given for the sake of anything in it that is tracked or allowed. */
static bool is_let_in(struct arena *arena, const struct query_model *model, const char *top,
                      const char *path)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, AT_FDCWD, path_join(arena, model->plan->input.path, path));
    for (int more = 1; more > 0; more = walk_next_in_tree(&walk)) {
        const char *member = path_join(arena, path, buffer_text(&walk.path));
        const struct workspace_rule *rule = workspace_rule_for(model->plan->policy, member, true);
        if (!workspace_rule_denies(rule) ||
            (rule->access != WORKSPACE_DENY && model->is_tracked(model->tracker, top, member)))
            return true;
        /* This fails for all but a folder, and the walk then moves on. */
        walk_enter(&walk, fd_open_dir(walk.dir, walk.name));
    }
    return false;
}

static const struct workspace_rule *find_denial(struct arena *arena,
                                                const struct query_model *model, const char *path)
{
    const struct policy *policy = model->plan->policy;
    const struct workspace_rule *rule = workspace_rule_for(policy, path, true);
    if (!workspace_rule_denies(rule))
        return NULL;
    if (rule->access == WORKSPACE_DENY || !model->is_tracked)
        return rule;
    const char *top = path;
    for (const char *slash = strchr(path, '/'); slash && top == path;
         slash = strchr(slash + 1, '/')) {
        const char *dir = arena_strndup(arena, path, (size_t)(slash - path));
        if (workspace_rule_covering(policy, WORKSPACE_DENY_UNTRACKED, dir))
            top = dir;
    }
    return is_let_in(arena, model, top, path) ? NULL : rule;
}

/* Without an input, any path may be there. */
static bool starts_with_a_match(struct arena *arena, const struct query_model *model,
                                const char *pattern, const char *path)
{
    const char *input = model->plan->input.path;
    for (const char *end = strchrnul(path, '/'); input; end = strchrnul(end + 1, '/')) {
        const char *part = arena_strndup(arena, path, (size_t)(end - path));
        struct stat status;
        if (pattern_matches(pattern, part) || !*end)
            return lstat(path_join(arena, input, part), &status) == 0 &&
                   !find_denial(arena, model, part);
    }
    return true;
}

static const struct workspace_rule *find_readonly(struct arena *arena,
                                                  const struct query_model *model, const char *path)
{
    const struct workspace_rule *found = NULL;
    LIST_EACH (rule, model->plan->policy->workspace) {
        if (rule->access != WORKSPACE_READONLY ||
            !(text_equal(rule->pattern, "**") || pattern_matches_or_holds(rule->pattern, path)))
            continue;
        if (readonly_holds_if_missing(rule))
            return rule;
        if (!found && starts_with_a_match(arena, model, rule->pattern, path))
            found = rule;
    }
    return found;
}

bool answer_by_workspace_rule(struct arena *arena, const struct query_model *model,
                              enum query_kind kind, const char *path, struct answer *answer)
{
    const struct workspace_rule *denial = find_denial(arena, model, path);
    const struct workspace_rule *rule =
        kind == QUERY_WRITE ? find_readonly(arena, model, path) : denial;
    if (!rule) {
        if (denial)
            answer->note = "the task is not given that file, but may make one of its own there";
        return false;
    }
    answer->verdict = ANSWER_DENIED;
    answer->rule = workspace_rule_text(arena, rule);
    answer->span = rule->span;
    answer->mechanism = kind == QUERY_WRITE ? "a read-only mount" : "it is left out of the copy";
    const char *line = arena_printf(arena, "remove %s", answer->rule);
    bool knows_input = model->plan->input.path;
    if (rule->access == WORKSPACE_DENY_UNTRACKED) {
        line = workspace_rule_text(arena, &(struct workspace_rule){WORKSPACE_ALLOW, path});
        answer->note = knows_input ? NULL : "unless git tracks it; --input would tell";
    } else if (kind == QUERY_WRITE && !readonly_holds_if_missing(rule) && !knows_input) {
        answer->note = "only if a match is there when the task starts; --input would tell";
    }
    answer->remedy = arena_printf(arena, "filesystem { %s }", line);
    return true;
}
