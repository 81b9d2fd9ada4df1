/*
 * What `run` would refuse. The policy is lowered for a host that has every mechanism, so these are
 * the plan's own refusals. One that the policy's text settles is an error. One that depends on this
 * machine's files is a warning, since a policy is often checked on one machine and used on another.
 */
#include <string.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "compiler/explain/explain.h"
#include "compiler/lint/parts.h"
#include "compiler/plan/guest.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"

#define EVERYWHERE "refused"
#define HERE "refused-here"

static void report_obstacles(const struct diagnostics *obstacles, bool is_certain,
                             struct diagnostics *diags)
{
    LIST_EACH (obstacle, obstacles->list) {
        if (!obstacle->is_error)
            continue;
        if (is_certain) {
            diagnostics_error(diags, obstacle->span, "%s", obstacle->message);
            diagnostics_name(diags, EVERYWHERE);
        } else {
            LINT(diags, HERE, obstacle->span, "'run' would refuse this here: %s",
                 obstacle->message);
        }
        if (obstacle->help)
            diagnostics_help(diags, "%s", obstacle->help);
    }
}

/* A `process` task may have no mounts of its own, and then /workspace is a folder like any other.
 */
static bool is_refused_by_name(const struct policy *policy, const struct path_rule *rule)
{
    return (*rule->path == '/' && rule->path[1] &&
            !path_is_worth_suggesting(rule->access, rule->path)) ||
           (policy->isolation > ISOLATION_PROCESS && path_is_within(rule->path, ROOTFS_WORKSPACE));
}

/* Leaves out all that the plan would look up on the host. */
static void check_text(struct arena *arena, const struct policy *policy, struct diagnostics *diags)
{
    struct policy part = *policy;
    part.paths = (__typeof__(part.paths)){0};
    part.credentials.count = part.within.count = 0;
    LIST_EACH (rule, policy->paths) {
        struct path_rule copy = *rule;
        copy.optional = true;
        if (is_refused_by_name(policy, rule))
            LIST_PUSH(arena, part.paths, copy);
    }
    part.readonly_paths = (__typeof__(part.readonly_paths)){0};
    LIST_EACH (rule, policy->readonly_paths)
        if (is_refused_by_name(policy, rule))
            LIST_PUSH(arena, part.readonly_paths, {rule->access, rule->path, true, rule->span});
    report_obstacles(&query_model_build(arena, &part, NULL)->obstacles, true, diags);
}

static void check_command(const struct policy *policy, string_list words, struct span span,
                          struct diagnostics *diags)
{
    if (words.count == 0 || *words.items[0] != '/' || strstr(words.items[0], "/../"))
        return;
    LIST_EACH (rule, policy->paths) {
        /* A grant of "/" leaves some folders out. */
        if (rule->access != PATH_WRITE || rule->optional || !rule->path[1] ||
            !path_is_within(words.items[0], rule->path))
            continue;
        diagnostics_error(diags, span,
                          "the task could write '%s', which a command uses on the host",
                          words.items[0]);
        diagnostics_name(diags, EVERYWHERE);
        diagnostics_help(diags, "keep it outside the write grant of %s",
                         span_place(diags->arena, rule->span));
        return;
    }
}

static void check_commands(const struct policy *policy, struct diagnostics *diags)
{
    LIST_EACH (credential, policy->credentials) {
        if (text_equal(credential->source.kind, "command"))
            check_command(policy, credential->source.words, credential->span, diags);
        check_command(policy, credential->revoke, credential->span, diags);
    }
}

static void check_guest(struct plan plan, int landlock_abi, bool is_certain,
                        struct diagnostics *diags)
{
    struct diagnostics obstacles = {.arena = plan.arena};
    plan.target.guest = &(struct plan_guest){.landlock_abi = landlock_abi};
    plan_guest_gaps(&plan, &obstacles);
    report_obstacles(&obstacles, is_certain, diags);
}

/* Missing paths have a lint of their own. */
static bool can_be_planned(struct arena *arena, const struct path_rule *rule)
{
    const char *path = expand_home(arena, rule->path);
    return path &&
           (rule->optional || access(path, F_OK) == 0 || path_is_within(path, ROOTFS_WORKSPACE));
}

static void check_this_machine(struct arena *arena, const struct policy *policy,
                               struct diagnostics *diags)
{
    struct policy part = *policy;
    part.paths = (__typeof__(part.paths)){0};
    part.readonly_paths = (__typeof__(part.readonly_paths)){0};
    LIST_EACH (rule, policy->paths)
        if (can_be_planned(arena, rule))
            LIST_PUSH(arena, part.paths, *rule);
    LIST_EACH (rule, policy->readonly_paths)
        if (can_be_planned(arena, rule))
            LIST_PUSH(arena, part.readonly_paths, *rule);
    const struct query_model *model = query_model_build(arena, &part, NULL);
    report_obstacles(&model->obstacles, false, diags);

    /* A device is one on every host that has it, and no guest can be given it. */
    size_t errors_before = diags->error_count;
    if (policy->isolation >= ISOLATION_GVISOR)
        check_guest(*model->plan, LANDLOCK_UNIX_PATH_ABI, true, diags);
    if (policy->isolation == ISOLATION_GVISOR && diags->error_count == errors_before)
        check_guest(*model->plan, 0, false, diags);
}

static void check_input_paths(const struct policy *policy, struct diagnostics *diags)
{
    LIST_EACH (rule, policy->paths) {
        if (!path_is_within(rule->path, ROOTFS_INPUT))
            continue;
        LINT(diags, HERE, rule->span,
             "'run' would refuse this with --input: '%s' lies in the input", rule->path);
        diagnostics_help(diags, "path rules name the host's files; write the path on the host");
    }
}

void policy_check_refusals(const struct policy *policy, struct diagnostics *diags)
{
    AUTO_ARENA struct arena scratch = {0};
    size_t errors_before = diags->error_count;
    check_text(&scratch, policy, diags);
    check_commands(policy, diags);
    check_input_paths(policy, diags);
    if (diags->error_count == errors_before && policy->paths.count > 0)
        check_this_machine(&scratch, policy, diags);
}
