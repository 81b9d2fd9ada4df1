/* Lints of filesystem rules. Links are followed as this machine has them, as `run` would. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs/path.h"
#include "compiler/lint/parts.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/text.h"

struct located_rule {
    const struct path_rule *rule;
    const char *spelled, *real; /* with "~" expanded; and with links resolved too */
};

struct paths {
    struct arena *arena;
    const char *home; /* may be NULL */
    LIST(struct located_rule) rules;
    rule_index by_path;
};

static const char *spell_out(const struct paths *paths, const char *path)
{
    return *path == '~' && paths->home ? path_join(paths->arena, paths->home, path + 1 + !!path[1])
                                       : path;
}

/* Cuts off the last name in place. False at the top. */
static bool go_up(char *path)
{
    char *slash = strrchr(path, '/');
    if (!slash || !path[1])
        return false;
    slash[slash == path] = '\0';
    return true;
}

static const char *resolve_links(struct arena *arena, const char *path)
{
    if (*path != '/')
        return path;
    char real[PATH_MAX];
    AUTO_FREE char *known = must_strdup(path);
    while (!realpath(known, real))
        if (!go_up(known))
            return path;
    const char *rest = path + strlen(known);
    return path_join(arena, real, rest + (*rest == '/'));
}

static struct paths locate_rules(struct arena *arena, const struct policy *policy)
{
    const char *home = getenv("HOME");
    struct paths paths = {arena, home && *home == '/' ? resolve_links(arena, home) : NULL};
    LIST_EACH (rule, policy->paths) {
        const char *spelled = spell_out(&paths, rule->path);
        LIST_PUSH(arena, paths.rules, {rule, spelled, resolve_links(arena, spelled)});
    }
    LIST_EACH (each, paths.rules)
        rule_index_add(arena, &paths.by_path, each->real, each);
    rule_index_sort(&paths.by_path);
    return paths;
}

typedef bool rule_test(const struct located_rule *subject, const struct located_rule *other);

/* A rule on `path` or a folder above it that passes the test. */
static const struct path_rule *find_above(const struct paths *paths, const char *path,
                                          const struct located_rule *subject, rule_test *test)
{
    AUTO_FREE char *dir = must_strdup(path);
    do {
        rule_index found = rule_index_find(&paths->by_path, dir);
        LIST_EACH (entry, found) {
            const struct located_rule *other = entry->rule;
            if (other != subject && test(subject, other))
                return other->rule;
        }
    } while (go_up(dir));
    return NULL;
}

static bool is_deny(const struct located_rule *subject, const struct located_rule *other)
{
    (void)subject;
    return other->rule->access == PATH_DENY;
}

static bool is_write(const struct located_rule *subject, const struct located_rule *other)
{
    (void)subject;
    return other->rule->access == PATH_WRITE;
}

static bool overrules(const struct located_rule *subject, const struct located_rule *other)
{
    return is_deny(subject, other) && can_blame(subject->rule->span, other->rule->span);
}

/* A grant of "/" skips the folders that the task has its own of. No folder's grant opens devices.
 */
static bool is_left_out_of(const char *path, const char *dir)
{
    struct stat status;
    if (!dir[1] && (path_is_within(path, ROOTFS_TMP) || path_is_within(path, "/dev")))
        return true;
    return !text_equal(path, dir) && stat(path, &status) == 0 &&
           (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode));
}

static bool says_as_much(const struct located_rule *subject, const struct located_rule *other)
{
    const struct path_rule *rule = subject->rule;
    const struct path_rule *wider = other->rule;
    if (!path_is_within(rule->path, wider->path) || !can_blame(rule->span, wider->span))
        return false;
    if (rule->access == PATH_DENY)
        return wider->access == PATH_DENY && wider->span.source == rule->span.source;
    if (is_left_out_of(subject->real, other->real))
        return false;
    return wider->access == rule->access ||
           (rule->access == PATH_READ && wider->access != PATH_DENY);
}

static const struct sensitive_place *first_exposed(const struct paths *paths, const char *path)
{
    sensitive_place_list places = sensitive_places(paths->arena, path, paths->home);
    LIST_EACH (place, places) {
        const char *real = resolve_links(paths->arena, spell_out(paths, place->path));
        if (!find_above(paths, real, NULL, is_deny))
            return place;
    }
    return NULL;
}

static exposure_list exposures_among(const struct paths *paths)
{
    exposure_list exposures = {0};
    LIST_EACH (each, paths->rules) {
        if (each->rule->access == PATH_DENY)
            continue;
        const struct sensitive_place *place = first_exposed(paths, each->rule->path);
        if (!place && !text_equal(each->real, each->rule->path))
            place = first_exposed(paths, each->real);
        if (place)
            LIST_PUSH(paths->arena, exposures, {each->rule, *place});
    }
    return exposures;
}

exposure_list find_exposures(struct arena *arena, const struct policy *policy)
{
    struct paths paths = locate_rules(arena, policy);
    return exposures_among(&paths);
}

static void report_exposure(const struct exposure *exposure, struct diagnostics *diags)
{
    static const char *const names[] = {
        [SENSITIVE_HOME] = "home-grant",
        [SENSITIVE_KEYS] = "key-grant",
        [SENSITIVE_SOCKET] = "socket-grant",
    };
    const struct path_rule *rule = exposure->rule;
    const struct sensitive_place *place = &exposure->place;
    LINT(diags, names[place->kind], rule->span, "'%s' %s", rule->path, place->why);
    AUTO_BUFFER struct buffer literal = {0};
    policy_append_string(&literal, place->path);
    if (!text_equal(place->path, rule->path) && path_is_within(place->path, rule->path))
        diagnostics_help(diags, "grant only what the task needs, or add: deny %s optional",
                         buffer_text(&literal));
    else if (place->kind == SENSITIVE_HOME)
        diagnostics_help(diags, "grant only the folders in it that the task needs");
    else if (place->kind == SENSITIVE_KEYS)
        diagnostics_help(diags, "remove the rule; a 'credential' block lets a task use a secret "
                                "without holding it");
    else
        diagnostics_help(diags, "remove the rule; through that socket a task can act on the host");
}

/* A deny is never dead, even where no rule grants its path: --input may name that folder. */
static void lint_rule(const struct paths *paths, const struct located_rule *each,
                      struct diagnostics *diags)
{
    const struct path_rule *rule = each->rule;
    bool denies = rule->access == PATH_DENY;
    const struct path_rule *other = denies ? NULL : find_above(paths, each->real, each, overrules);
    if (other) {
        LINT(diags, "dead-rule", rule->span, "this grants nothing: %s denies '%s'",
             span_place(diags->arena, other->span), other->path);
        diagnostics_help(diags, "'deny' beats any grant beneath it; narrow the deny, or remove "
                                "this rule");
    } else if ((other = find_above(paths, each->real, each, says_as_much))) {
        LINT(diags, "redundant-rule", rule->span, "this adds nothing: %s has %s '%s'",
             span_place(diags->arena, other->span), path_access_name(other->access), other->path);
        if (rule->access == PATH_READ && find_above(paths, each->real, each, is_write))
            diagnostics_help(diags, "the task can still write there; to stop that, write: %s",
                             path_rule_text(diags->arena, PATH_READONLY, rule->path));
        else
            diagnostics_help(diags, "a rule covers all beneath its path; remove one of the two");
    }
}

/* Only a warning, since a policy is often checked on one machine and used on another. */
static void warn_if_missing(const struct located_rule *each, struct diagnostics *diags)
{
    struct stat status;
    /* These are refused, and 'optional' would not help. */
    if (path_is_within(each->spelled, ROOTFS_WORKSPACE) ||
        !path_is_worth_suggesting(each->rule->access, each->spelled))
        return;
    if (each->rule->optional || *each->spelled == '~' || stat(each->spelled, &status) == 0 ||
        (errno != ENOENT && errno != ENOTDIR))
        return;
    LINT(diags, "missing-path", each->rule->span, "'%s' does not exist on this machine",
         each->spelled);
    diagnostics_help(diags,
                     "'sealcell run' refuses a missing path, unless the rule ends in 'optional'");
}

static void lint_readonly(const struct paths *paths, const struct path_rule *rule,
                          struct diagnostics *diags)
{
    const char *spelled = spell_out(paths, rule->path);
    const struct located_rule each = {rule, spelled, resolve_links(paths->arena, spelled)};
    /* Only the policy that includes a fragment knows what is granted. */
    bool may_matter = rule->optional || !is_authored(rule->span) || rule->span.source->is_fragment;
    LIST_EACH (other, paths->rules)
        may_matter |= is_write(&each, other) && (path_is_within(other->real, each.real) ||
                                                 path_is_within(each.real, other->real));
    if (!may_matter) {
        LINT(diags, "dead-rule", rule->span,
             "this changes nothing: no rule lets the task write '%s'", rule->path);
        diagnostics_help(diags, "'readonly' grants nothing; to let the task read it, write: %s",
                         path_rule_text(diags->arena, PATH_READ, rule->path));
    }
    warn_if_missing(&each, diags);
}

void lint_paths(const struct policy *policy, struct diagnostics *diags)
{
    AUTO_ARENA struct arena scratch = {0};
    struct paths paths = locate_rules(&scratch, policy);
    exposure_list exposures = exposures_among(&paths);
    LIST_EACH (exposure, exposures)
        report_exposure(exposure, diags);
    LIST_EACH (each, paths.rules)
        lint_rule(&paths, each, diags);
    LIST_EACH (each, paths.rules)
        warn_if_missing(each, diags);
    LIST_EACH (rule, policy->readonly_paths)
        lint_readonly(&paths, rule, diags);
}
