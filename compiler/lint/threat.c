/* Whether a policy lives up to its threat level. docs/reference/policy.md defines the layers. */
#include <string.h>

#include "base/fs/path.h"
#include "compiler/lint/parts.h"
#include "compiler/plan/steps.h"
#include "compiler/seccomp/table.h"

enum {
    FEWEST_LAYERS = 3
};

const char *const layer_names[LAYER_COUNT] = {"kernel", "files", "network", "credentials",
                                              "lifecycle"};

static bool may_be_allowed(const struct policy *policy, const struct syscall *call)
{
    bool allowed = false;
    LIST_EACH (rule, policy->syscalls) {
        if (!syscall_set_has(syscall_set_named(rule->name), call))
            continue;
        if (rule->action != SYSCALL_ALLOW && !rule->condition)
            return false;
        allowed |= rule->action == SYSCALL_ALLOW;
    }
    return allowed;
}

static const char *kernel_gap(struct arena *arena, const struct policy *policy)
{
    static const char *const risky[] = {
        "bpf",        "finit_module",    "fsopen",  "init_module",       "io_uring_setup",
        "kexec_load", "kexec_file_load", "mount",   "open_by_handle_at", "perf_event_open",
        "setns",      "userfaultfd",     "unshare",
    };
    if (policy->isolation == ISOLATION_GVISOR ||
        (policy->isolation == ISOLATION_MICROVM && !policy->accept_emulation.set))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(risky); i++)
        if (may_be_allowed(policy, syscall_by_name(risky[i])))
            return arena_printf(arena, "it allows %s", risky[i]);
    return NULL;
}

static const char *files_gap(struct arena *arena, const struct policy *policy,
                             exposure_list exposures)
{
    if (exposures.count > 0)
        return arena_printf(arena, "'%s' %s", exposures.items->rule->path,
                            exposures.items->place.why);
    LIST_EACH (rule, policy->paths)
        if (rule->access == PATH_WRITE &&
            (plan_is_in_program_dir(rule->path) || path_is_within(rule->path, "/etc")))
            return arena_printf(arena, "it can write to '%s'", rule->path);
    return policy->accept_weaker_isolation.set ? "it accepts weaker isolation" : NULL;
}

static const char *network_gap(struct arena *arena, const struct policy *policy)
{
    LIST_EACH (rule, policy->network) {
        if (rule->is_denial)
            continue;
        if (text_equal(rule->host, "*"))
            return "'*' is every public host";
        if (*rule->host == '*' && !strchr(rule->host + 2, '.'))
            return arena_printf(arena, "'%s' is a whole top-level domain", rule->host);
        if (rule->at && text_equal(strchr(rule->at, '/'), "/0"))
            return arena_printf(arena, "'%s' may be at any address", rule->host);
    }
    return NULL;
}

static const char *credentials_gap(struct arena *arena, const struct policy *policy,
                                   exposure_list exposures)
{
    LIST_EACH (rule, policy->env)
        if (sensitive_variable(rule->name, rule->value))
            return arena_printf(arena, "the task can read %s", rule->name);
    LIST_EACH (exposure, exposures)
        if (exposure->place.kind != SENSITIVE_SOCKET)
            return arena_printf(arena, "the task can read '%s'", exposure->place.path);
    return NULL;
}

static const char *lifecycle_gap(struct arena *arena, const struct policy *policy)
{
    static const enum limit_id needed[] = {LIMIT_WALL, LIMIT_MEMORY, LIMIT_PIDS};
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        if (!policy->limits[needed[i]].set)
            return arena_printf(arena, "it has no %s limit", limit_kinds[needed[i]].name);
    return NULL;
}

struct layers policy_layers(struct arena *arena, const struct policy *policy)
{
    exposure_list exposures = find_exposures(arena, policy);
    struct layers layers = {.lacking = {
                                [LAYER_KERNEL] = kernel_gap(arena, policy),
                                [LAYER_FILES] = files_gap(arena, policy, exposures),
                                [LAYER_NETWORK] = network_gap(arena, policy),
                                [LAYER_CREDENTIALS] = credentials_gap(arena, policy, exposures),
                                [LAYER_LIFECYCLE] = lifecycle_gap(arena, policy),
                            }};
    for (size_t i = 0; i < LAYER_COUNT; i++)
        layers.count += !layers.lacking[i];
    return layers;
}

static struct span if_authored(struct span span)
{
    return is_authored(span) ? span : (struct span){0};
}

static void check_isolation(const struct policy *policy, struct diagnostics *diags)
{
    enum isolation least = threat_least_isolation(policy->threat);
    if (policy->isolation >= least)
        return;
    diagnostics_error(diags,
                      is_authored(policy->threat_span) ? policy->threat_span
                                                       : if_authored(policy->isolation_span),
                      "threat %s needs at least 'isolation %s', but the policy has '%s'",
                      threat_name(policy->threat), isolation_name(least),
                      isolation_name(policy->isolation));
    diagnostics_name(diags, "threat-isolation");
    diagnostics_help(diags, "write 'isolation %s', or state a lower threat", isolation_name(least));
}

static void check_layers(const struct policy *policy, struct diagnostics *diags)
{
    struct layers layers = policy_layers(diags->arena, policy);
    if (layers.count >= FEWEST_LAYERS)
        return;
    diagnostics_error(diags, if_authored(policy->threat_span),
                      "threat %s needs %d of the five layers, but the policy has %u",
                      threat_name(policy->threat), FEWEST_LAYERS, layers.count);
    diagnostics_name(diags, "threat-layers");
    AUTO_BUFFER struct buffer gaps = {0};
    for (size_t i = 0; i < LAYER_COUNT; i++)
        if (layers.lacking[i])
            buffer_printf(&gaps, "%s%s (%s)", gaps.length ? ", " : "", layer_names[i],
                          layers.lacking[i]);
    diagnostics_help(diags, "write 'threat low', or restore some of: %s", buffer_text(&gaps));
}

void lint_threat(const struct policy *policy, struct diagnostics *diags)
{
    check_isolation(policy, diags);
    if (policy->threat >= THREAT_MEDIUM)
        check_layers(policy, diags);
    if (policy->threat != THREAT_CRITICAL || !policy->accept_emulation.set)
        return;
    LINT(diags, "threat-emulation", policy->accept_emulation.span,
         "an emulated microVM is no security boundary");
    diagnostics_help(diags, "for threat critical, remove this line and use a host with KVM");
}
