/* Single values, and the lists that are compared by name: env, commands, artifacts and project. */

#include "compiler/compare/steps.h"
#include "compiler/policy/pattern.h"

#include <string.h>

void compare_quantity(struct comparison *comparison, const char *name, enum limit_id unit_of,
                      struct limit granted, struct limit bound)
{
    if (!bound.set || (granted.set && granted.value <= bound.value))
        return;
    char ours[LIMIT_TEXT_SIZE], theirs[LIMIT_TEXT_SIZE];
    add_excess(comparison, granted.span, bound.span, "%s %s, above %s", name,
               granted.set ? limit_format(unit_of, granted.value, ours) : "unlimited",
               limit_format(unit_of, bound.value, theirs));
}

static void compare_permission(struct comparison *comparison, const char *line,
                               struct policy_flag ours, struct policy_flag bound)
{
    if (ours.set && !bound.set)
        add_excess(comparison, ours.span, bound.span, "%s", line);
}

static void compare_restriction(struct comparison *comparison, const char *line,
                                struct policy_flag ours, struct policy_flag bound)
{
    if (!ours.set && bound.set)
        add_excess(comparison, ours.span, bound.span, "running without '%s'", line);
}

void compare_limits(struct comparison *comparison)
{
    const struct policy *policy = comparison->policy, *bound = comparison->bound;
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++) {
        struct limit ours = policy->limits[id], theirs = bound->limits[id];
        if (id == LIMIT_GRACE)
            ours.set = theirs.set = true; /* no grace is 0s */
        compare_quantity(comparison, limit_kinds[id].name, id, ours, theirs);
    }
    if (policy->limits[LIMIT_OUTPUT].set && !bound->limits[LIMIT_OUTPUT].set)
        compare_quantity(comparison, "captured output", LIMIT_OUTPUT, policy->limits[LIMIT_OUTPUT],
                         (struct limit){true, DEFAULT_CAPTURE_LIMIT});
    compare_restriction(comparison, "output kill", policy->output_kills, bound->output_kills);
}

void compare_settings(struct comparison *comparison)
{
    const struct policy *policy = comparison->policy, *bound = comparison->bound;
    if (policy->isolation < bound->isolation)
        add_excess(comparison, policy->isolation_span, bound->isolation_span,
                   "isolation %s, weaker than %s", isolation_name(policy->isolation),
                   isolation_name(bound->isolation));
    compare_permission(comparison, "accept weaker limits", policy->accept_weaker_limits,
                       bound->accept_weaker_limits);
    compare_permission(comparison, "accept weaker isolation", policy->accept_weaker_isolation,
                       bound->accept_weaker_isolation);
    compare_permission(comparison, "accept emulation", policy->accept_emulation,
                       bound->accept_emulation);

    comparison->area = "image";
    if (policy->image != bound->image && !text_equal(policy->image, bound->image))
        add_excess(comparison, policy->image_span, bound->image_span, "%s%s",
                   policy->image ? "the image " : "the host's system folders",
                   policy->image ? policy->image : "")
            ->doubt = "what different roots hold is not compared";
    compare_permission(comparison, "writable image", policy->writable_image, bound->writable_image);
    compare_permission(comparison, "user root", policy->appears_as_root, bound->appears_as_root);

    /* Either way someone sees less: a digest hides the command, and plain text shows secrets. */
    comparison->area = "audit";
    compare_permission(comparison, "a digest in the log, in place of the command",
                       policy->digest_command, bound->digest_command);
    compare_restriction(comparison, "command digest", policy->digest_command,
                        bound->digest_command);

    comparison->area = "terminal";
    compare_permission(comparison, "the clipboard", policy->allows_clipboard,
                       bound->allows_clipboard);

    comparison->area = "filesystem";
    compare_restriction(comparison, "noexec workspace", policy->noexec_workspace,
                        bound->noexec_workspace);
    compare_restriction(comparison, "noexec tmp", policy->noexec_tmp, bound->noexec_tmp);
}

/* A variable that a credential reads is never passed. */
static keyed_list variables_of(struct arena *arena, const struct policy *policy)
{
    keyed_list secrets = {0}, variables = {0};
    LIST_EACH (credential, policy->credentials)
        if (text_equal(credential->source.kind, "env"))
            LIST_PUSH(arena, secrets, {credential->source.words.items[0], credential});
    keyed_sort(&secrets);
    LIST_EACH (rule, policy->env)
        if (rule->value || !keyed_first(secrets, rule->name))
            LIST_PUSH(arena, variables, {rule->name, rule});
    keyed_sort(&variables);
    return variables;
}

/* `pass` admits any value, so it covers a `set`. */
void compare_env(struct comparison *comparison)
{
    keyed_list ours = variables_of(comparison->arena, comparison->policy);
    keyed_list theirs = variables_of(comparison->arena, comparison->bound);
    LIST_EACH (entry, ours) {
        const struct env_rule *rule = entry->item, *bound = keyed_first(theirs, entry->key);
        if (bound && (!bound->value || text_equal(bound->value, rule->value)))
            continue;
        /* A value of its own shows nothing of the host, and any request may set one. */
        if (!bound && rule->value && comparison->is_ceiling)
            continue;
        struct span bound_span = bound ? bound->span : (struct span){0};
        if (rule->value)
            add_excess(comparison, rule->span, bound_span, "%s=%s", rule->name, rule->value);
        else
            add_excess(comparison, rule->span, bound_span, "the caller's %s", rule->name);
    }
}

static keyed_list commands_of(struct arena *arena, const struct policy *policy, bool allow)
{
    keyed_list programs = {0};
    LIST_EACH (rule, policy->commands)
        if (rule->allow == allow)
            LIST_PUSH(arena, programs, {rule->program, rule});
    keyed_sort(&programs);
    return programs;
}

static struct span first_place(keyed_list commands)
{
    return commands.count ? ((const struct command_rule *)commands.items->item)->span
                          : (struct span){0};
}

/* Empty where the policy leaves PATH alone. */
static const char *search_path_rule(struct arena *arena, const struct policy *policy)
{
    LIST_EACH (rule, policy->env)
        if (text_equal(rule->name, "PATH"))
            return rule->value ? arena_printf(arena, "set %s", rule->value) : "pass";
    return "";
}

void compare_commands(struct comparison *comparison)
{
    struct arena *arena = comparison->arena;
    const struct span none = {0};
    keyed_list allowed = commands_of(arena, comparison->policy, true);
    keyed_list denied = commands_of(arena, comparison->policy, false);
    keyed_list bound_allowed = commands_of(arena, comparison->bound, true);
    keyed_list bound_denied = commands_of(arena, comparison->bound, false);
    if (bound_allowed.count && !allowed.count)
        add_excess(comparison, none, first_place(bound_allowed), "commands that are not listed");
    LIST_EACH (entry, allowed)
        if (bound_allowed.count && !keyed_first(bound_allowed, entry->key) &&
            !keyed_first(denied, entry->key))
            add_excess(comparison, ((const struct command_rule *)entry->item)->span,
                       first_place(bound_allowed), "the command %s", entry->key);
    LIST_EACH (entry, bound_denied) {
        if (keyed_first(denied, entry->key))
            continue;
        struct excess *excess =
            add_excess(comparison, none, ((const struct command_rule *)entry->item)->span,
                       "the command %s", entry->key);
        if (allowed.count && !keyed_first(allowed, entry->key))
            excess->doubt = "an allowed command may be a link to it";
    }
    if (comparison->bound->commands.count &&
        !text_equal(search_path_rule(arena, comparison->policy),
                    search_path_rule(arena, comparison->bound)))
        add_excess(comparison, none, comparison->bound->commands.items->span,
                   "commands on another PATH")
            ->doubt = "a name may find another program there";
}

/* The text is a path, or for pattern_covers a pattern. */
static bool is_taken(struct comparison *comparison, keyed_list bound, const char *text,
                     bool (*takes)(const char *pattern, const char *text))
{
    keyed_list candidates = {0};
    keyed_find_prefixes(comparison, bound, text, 0, &candidates);
    LIST_EACH (candidate, candidates)
        if (spend_steps(comparison, 1 + strlen(candidate->item) * strlen(text) / 256) &&
            takes(candidate->item, text))
            return true;
    return false;
}

static const char *example_file(struct comparison *comparison, keyed_list bound,
                                const char *pattern)
{
    static const char *const fillings[] = {"x", "other/x9", "other.x9"};
    for (size_t i = 0; i < COUNT_OF(fillings); i++) {
        const char *path = pattern_fill_stars(comparison->arena, pattern, fillings[i]);
        if (spend_steps(comparison, strlen(pattern) * strlen(path) / 256) &&
            pattern_matches(pattern, path) && !is_taken(comparison, bound, path, pattern_matches) &&
            comparison->steps_left)
            return path;
    }
    return NULL;
}

static struct limit size_of(const struct policy *policy)
{
    return policy->artifact_size.set ? policy->artifact_size
                                     : (struct limit){true, DEFAULT_ARTIFACT_BYTES};
}

static void compare_patterns(struct comparison *comparison, artifact_rule_list rules,
                             artifact_rule_list bounding, const char *what)
{
    struct arena *arena = comparison->arena;
    const struct artifact_rule *first = bounding.items;
    keyed_list bound = {0};
    LIST_EACH (rule, bounding)
        LIST_PUSH(
            arena, bound,
            {arena_strndup(arena, rule->pattern, strcspn(rule->pattern, "*?[\\")), rule->pattern});
    keyed_sort(&bound);
    LIST_EACH (rule, rules) {
        if (is_taken(comparison, bound, rule->pattern, pattern_covers))
            continue;
        const char *path = example_file(comparison, bound, rule->pattern);
        struct excess *excess =
            add_excess(comparison, rule->span, first ? first->span : (struct span){0}, "%s %s",
                       what, path ? path : rule->pattern);
        if (!path)
            excess->doubt = comparison->steps_left ? "no one pattern covers it" : OUT_OF_STEPS;
    }
}

void compare_artifacts(struct comparison *comparison)
{
    const struct policy *policy = comparison->policy, *bound = comparison->bound;
    compare_patterns(comparison, policy->artifacts, bound->artifacts, "the artifact");
    compare_patterns(comparison, policy->artifact_releases, bound->artifact_releases,
                     "keys in the artifact");
    if (comparison->policy->artifacts.count > 0)
        compare_quantity(comparison, "artifacts of size", LIMIT_OUTPUT, size_of(comparison->policy),
                         size_of(comparison->bound));
}

void compare_project(struct comparison *comparison)
{
    const struct policy *policy = comparison->policy, *bound = comparison->bound;
    if (policy->forbids_project.set)
        return;
    if (bound->forbids_project.set) {
        add_excess(comparison, policy->forbids_project.span, bound->forbids_project.span,
                   "--project, for lack of 'project { forbid }'");
        return;
    }
    keyed_list allowed = {0};
    LIST_EACH (rule, bound->project_allows)
        LIST_PUSH(comparison->arena, allowed, {"", rule->pattern});
    LIST_EACH (rule, policy->project_allows) {
        if (is_taken(comparison, allowed, rule->pattern, pattern_covers_or_holds))
            continue;
        struct excess *excess = add_excess(comparison, rule->span, (struct span){0},
                                           "a project's %s, unprotected", rule->pattern);
        if (!comparison->steps_left)
            excess->doubt = OUT_OF_STEPS;
        else if (allowed.count && !pattern_is_literal(rule->pattern))
            excess->doubt = "no one pattern covers it";
    }
}
