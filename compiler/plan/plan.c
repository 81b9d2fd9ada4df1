#include "compiler/plan/plan.h"

#include <unistd.h>

#include <string.h>

#include "base/fs/path.h"
#include "compiler/etc/view.h"
#include "compiler/plan/guest.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/remedy.h"

void plan_note(struct plan *plan, struct span span, const char *rule, const char *mechanism)
{
    LIST_PUSH(plan->arena, plan->enforcement, {rule, mechanism, span});
}

static bool weaken(struct plan *plan, struct gap gap, bool accepted, const char *line,
                   struct diagnostics *diags)
{
    if (accepted) {
        const char *reason = arena_printf(plan->arena, "%s, so %s", gap.cause, gap.stand_in);
        LIST_PUSH(plan->arena, plan->weakened, {gap.rule, reason});
        plan_note(plan, gap.span, gap.rule,
                  arena_printf(plan->arena, "weakened: %s", gap.stand_in));
        return true;
    }
    diagnostics_error(diags, gap.span, "cannot enforce '%s' on the %s backend here: %s", gap.rule,
                      plan->target.backend, gap.cause);
    diagnostics_help(diags, "%s%sadd '%s' to the policy (then %s)", gap.remedy ? gap.remedy : "",
                     gap.remedy ? ", or " : "", line, gap.stand_in);
    return false;
}

bool plan_weaken_limit(struct plan *plan, struct gap gap, struct diagnostics *diags)
{
    return weaken(plan, gap, plan->policy->accept_weaker_limits.set, "accept weaker limits", diags);
}

bool plan_weaken_isolation(struct plan *plan, struct gap gap, struct diagnostics *diags)
{
    return weaken(plan, gap, plan->policy->accept_weaker_isolation.set, "accept weaker isolation",
                  diags);
}

bool plan_weaken_to_emulation(struct plan *plan, struct gap gap, struct diagnostics *diags)
{
    return weaken(plan, gap, plan->policy->accept_emulation.set, "accept emulation", diags);
}

unsigned plan_own_rights(const struct plan *plan, enum own_place place)
{
    const struct policy *policy = plan->policy;
    bool noexec = place == PLACE_WORKSPACE ? policy->noexec_workspace.set : policy->noexec_tmp.set;
    return RIGHT_LIST | RIGHT_READ | RIGHT_WRITE | (noexec ? 0 : RIGHT_EXEC);
}

static void check_backend_fits(const struct plan *plan, struct diagnostics *diags)
{
    const struct policy *policy = plan->policy;
    if (plan->target.isolation < policy->isolation) {
        diagnostics_error(diags, policy->isolation_span,
                          "the %s backend is weaker than 'isolation %s'", plan->target.backend,
                          isolation_name(policy->isolation));
        diagnostics_help(diags, "use --backend %s, or a policy that says 'isolation %s'",
                         isolation_name(policy->isolation), plan->target.backend);
    } else if (plan->target.isolation < threat_least_isolation(policy->threat)) {
        diagnostics_error(diags, policy->threat_span, "the %s backend is too weak for 'threat %s'",
                          plan->target.backend, threat_name(policy->threat));
        diagnostics_help(diags, "use --backend %s, or state a lower threat",
                         isolation_name(threat_least_isolation(policy->threat)));
    }
    if (policy->image && !(plan->target.image && plan->target.rootfs)) {
        diagnostics_error(diags, policy->image_span,
                          "cannot enforce 'image' on the %s backend here: the task has no mounts "
                          "of its own",
                          plan->target.backend);
        diagnostics_help(diags, "use the namespace backend");
    }
    plan_check_root_and_layer(plan, diags);
}

/* What a task without mounts of its own shares with the host. */
static void weaken_for_missing_rootfs(struct plan *plan, struct diagnostics *diags)
{
    const struct plan_target *target = &plan->target;
    struct gap gap = {
        .span = plan->policy->isolation_span,
        .cause = "without CAP_SYS_ADMIN the task has no mounts of its own",
        .remedy = "use the namespace backend",
        .rule = "private /dev/shm",
        .stand_in = "it shares the host's /dev/shm",
    };
    plan_weaken_isolation(plan, gap, diags);
    if (target->own_uid)
        return;
    gap.rule = "terminals";
    gap.stand_in = "it can open the caller's other terminals";
    plan_weaken_isolation(plan, gap, diags);
    gap.rule = "file metadata";
    gap.stand_in = "it can change the modes, times and attributes of the caller's files";
    plan_weaken_isolation(plan, gap, diags);
}

static void weaken_for_callers_processes(struct plan *plan, struct diagnostics *diags)
{
    const struct plan_target *target = &plan->target;
    struct gap gap = {
        .span = plan->policy->isolation_span,
        .cause = "the task has the caller's uid and pid namespace",
        .remedy = "use the namespace backend",
        .rule = "scheduling",
        .stand_in = "it can lower the priority of the caller's processes",
    };
    plan_weaken_isolation(plan, gap, diags);
    if (target->landlock_abi >= LANDLOCK_SCOPES_ABI)
        return;
    gap.rule = "signals";
    gap.cause = "Landlock confines signals only from Linux 6.12";
    gap.stand_in = "the task can signal the caller's processes";
    plan_weaken_isolation(plan, gap, diags);
}

static void plan_boundary(struct plan *plan, struct diagnostics *diags)
{
    const struct plan_target *target = &plan->target;
    const char *boundary = target->namespaces ? "user, mount, pid, net, ipc, uts and cgroup "
                                                "namespaces"
                           : !target->rootfs  ? "no namespaces"
                           : plan->policy->listens.count > 0 ? "mount and net namespaces"
                                                             : "a mount namespace";
    if (target->guest)
        boundary = arena_printf(plan->arena, "%s, itself in %s", target->guest->boundary, boundary);
    plan_note(plan, plan->policy->isolation_span,
              arena_printf(plan->arena, "isolation %s", isolation_name(plan->policy->isolation)),
              arena_printf(plan->arena, "%s; %s uid; no capabilities", boundary,
                           target->own_uid ? "its own" : "the caller's"));
    if (plan->appears_as_root)
        plan_note(plan, plan->policy->appears_as_root.span, "user root",
                  "uid 0 of its user namespace; no capabilities");
    if (!target->rootfs)
        weaken_for_missing_rootfs(plan, diags);
    if (!target->own_uid && !target->namespaces)
        weaken_for_callers_processes(plan, diags);
    if (target->core_handler_is_unavoidable)
        plan_weaken_isolation(plan,
                              (struct gap){
                                  .rule = "core dumps",
                                  .cause = "no core size limit can stop this host's handler",
                                  .stand_in = "a crashing task's memory reaches that handler",
                                  .remedy = REMEDY_CORE_HANDLER,
                              },
                              diags);
}

static void note_supervisor_rules(struct plan *plan)
{
    const struct policy *policy = plan->policy;
    plan_note(plan, (struct span){0}, "env", "a new environment; no descriptor but 0, 1 and 2");
    if (policy->commands.count > 0)
        plan_note(plan, policy->commands.items[0].span, "commands",
                  "the supervisor checks the requested program; not a boundary");
}

/* Without the index, a rule on a path in /etc would seem to match nothing. */
static void check_etc_index(const struct etc_view *view, struct diagnostics *diags)
{
    if (!view || !view->lost_index)
        return;
    diagnostics_error(diags, (struct span){0}, "cannot read the index of the cached copy of /etc");
    diagnostics_help(diags, "remove %s, and it is made again", view->copy);
}

void plan_access(struct plan *plan, struct diagnostics *diags)
{
    const struct plan_target *target = &plan->target;
    plan->appears_as_root = plan->policy->appears_as_root.set;
    plan->has_layer = plan->policy->writable_image.set && target->image;
    plan_boundary(plan, diags);
    plan_network(plan, diags);
    plan_paths(plan, diags);
    if (plan->policy->workspace_is_home)
        plan_make_workspace_home(plan, diags);
    plan_readonly_workspace(plan, diags);
    if (target->guest)
        plan_guest_gaps(plan, diags);
    plan->shows_limits = plan_can_show_limits(plan);
    if (target->rootfs)
        plan_mounts(plan, diags);
    plan_landlock(plan, diags);
    plan_refuse_movable_secrets(plan, diags);
    plan_syscalls(plan, diags);
    check_etc_index(target->etc, diags);
}

const struct plan *plan_lower(struct arena *arena, const struct policy *policy,
                              const struct limit limits[LIMIT_COUNT],
                              const struct plan_target *target, struct diagnostics *diags)
{
    size_t earlier_errors = diags->error_count;
    struct plan *plan = arena_alloc(arena, sizeof *plan);
    *plan = (struct plan){
        .arena = arena, .policy = policy, .target = *target, .project = target->project};
    memcpy(plan->limits, limits, sizeof plan->limits);

    check_backend_fits(plan, diags);
    if (diags->error_count > earlier_errors)
        return NULL;
    plan_access(plan, diags);
    if (policy->executor)
        plan_executor(plan, diags);
    plan_limits(plan, diags);
    plan_disk(plan, diags);
    note_supervisor_rules(plan);
    return plan;
}

const char *plan_target_protect(struct arena *arena, struct plan_target *target, const char *path)
{
    path = resolve_existing_part(arena, path_from_here(arena, path));
    if (access(path, F_OK) < 0)
        return NULL;
    LIST_PUSH(arena, target->protected_dirs, path);
    return path;
}
