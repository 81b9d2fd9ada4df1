/* Lowers the grants to Landlock rules. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs/dir.h"
#include "base/fs/path.h"
#include "compiler/plan/etc.h"
#include "compiler/plan/guest.h"
#include "compiler/plan/project.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/remedy.h"

static const struct landlock_rule rootfs_rules[] = {
    {"/", .rights = RIGHT_LIST, .is_dir = true},
    {"/dev/pts", .rights = RIGHT_READ | RIGHT_WRITE | RIGHT_DEVICE, .is_dir = true},
    {ROOTFS_SHM, .rights = RIGHT_READ | RIGHT_WRITE, .is_dir = true},
    {"/proc", .rights = RIGHT_READ, .is_dir = true},
};

const char *landlock_path_in_rootfs(const struct landlock_rule *rule)
{
    return rule->path ? rule->path : rule->place == PLACE_TMP ? ROOTFS_TMP : ROOTFS_WORKSPACE;
}

static bool holds_a_denial(const struct plan *plan, const char *path)
{
    return PATH_LIST_BENEATH(plan->denied, path);
}

/* Landlock cannot deny part of a granted tree, so grant everything around the denied part. */
static int add_around_denials(struct plan *plan, struct landlock_rule rule)
{
    if (!plan_rights_on(plan, rule.path) || plan_workspace_covers(plan, rule.path))
        return 0;
    if (!holds_a_denial(plan, rule.path)) {
        LIST_PUSH(plan->arena, plan->landlock, rule);
        return 0;
    }
    string_list names;
    if (dir_list(plan->arena, AT_FDCWD, rule.path, &names) < 0)
        return rule.is_optional ? 0 : -1;
    LIST_EACH (name, names) {
        const char *member = path_join(plan->arena, rule.path, *name);
        struct stat status;
        if (lstat(member, &status) == 0 && !S_ISLNK(status.st_mode))
            add_around_denials(plan, (struct landlock_rule){member, PLACE_NONE, rule.rights,
                                                            S_ISDIR(status.st_mode), true});
    }
    return 0;
}

/* One rule for /etc is faster than one for each file, but would also cover what is denied there. */
static bool shares_one_rule_for_etc(const struct plan *plan)
{
    return plan->target.rootfs && !holds_a_denial(plan, "/etc");
}

static void add_etc(struct plan *plan)
{
    if (shares_one_rule_for_etc(plan)) {
        LIST_PUSH(plan->arena, plan->landlock, {"/etc", .rights = RIGHT_READ, .is_dir = true});
        return;
    }
    LIST_EACH (op, plan->mounts)
        if ((op->kind == MOUNT_FILE || op->kind == MOUNT_COVER || op->is_from_etc_view) &&
            path_is_within(op->target, "/etc"))
            LIST_PUSH(plan->arena, plan->landlock,
                      {op->target, .rights = RIGHT_READ, .is_dir = op->is_dir});
    env_rule_list variables = plan_etc_variables(plan);
    LIST_EACH (variable, variables)
        LIST_PUSH(plan->arena, plan->landlock, {variable->value, .rights = RIGHT_READ});
}

static void handle_missing_landlock(struct plan *plan, struct diagnostics *diags)
{
    const struct gap gap = {
        .rule = "filesystem",
        .span = plan->policy->isolation_span,
        .cause = "this kernel has no Landlock",
        .stand_in = "mounts alone confine the task's files",
        .remedy = REMEDY_LANDLOCK,
    };
    /* Only Landlock keeps a layer's task from renaming the folders above a grant. */
    if (plan->target.namespaces && !plan->has_layer) {
        plan_weaken_isolation(plan, gap, diags);
        return;
    }
    diagnostics_error(diags, gap.span, "the %s backend needs Landlock%s, and %s",
                      plan->target.backend, plan->has_layer ? " for 'writable image'" : "",
                      gap.cause);
    diagnostics_help(diags, "%s", gap.remedy);
}

static void plan_noexec(struct plan *plan, struct policy_flag flag, const char *rule,
                        struct diagnostics *diags)
{
    const struct gap gap = {rule, flag.span, "the task has no mounts of its own",
                            "Landlock stops execve, but not the dynamic loader",
                            "use the namespace backend"};
    if (flag.set && plan->target.rootfs)
        plan_note(plan, flag.span, rule, "a noexec mount");
    else if (flag.set)
        plan_weaken_isolation(plan, gap, diags);
}

void plan_landlock(struct plan *plan, struct diagnostics *diags)
{
    plan_noexec(plan, plan->policy->noexec_workspace, "noexec workspace", diags);
    plan_noexec(plan, plan->policy->noexec_tmp, "noexec tmp", diags);
    const struct plan_guest *guest = plan->target.guest;
    if (guest && guest->landlock_abi == 0) {
        plan_note(plan, (struct span){0}, "filesystem", guest->files);
        return;
    }
    if (guest && guest->host_landlock_abi == 0)
        plan_weaken_isolation(plan,
                              (struct gap){"the monitor's files", plan->policy->isolation_span,
                                           "this kernel has no Landlock",
                                           "mounts alone confine them", REMEDY_LANDLOCK},
                              diags);
    if (plan->target.landlock_abi == 0) {
        handle_missing_landlock(plan, diags);
        return;
    }
    plan_note(plan, (struct span){0}, "filesystem",
              arena_printf(plan->arena, "%sLandlock ABI %d",
                           plan->has_layer       ? "a root of its own, and "
                           : plan->target.rootfs ? "a read-only root of its own, and "
                                                 : "",
                           plan->target.landlock_abi));
    for (size_t i = 0; plan->target.rootfs && i < COUNT_OF(rootfs_rules); i++)
        LIST_PUSH(plan->arena, plan->landlock, rootfs_rules[i]);
    add_etc(plan);
    if (plan->shows_limits && plan->target.rootfs)
        LIST_PUSH(plan->arena, plan->landlock,
                  {ROOTFS_CGROUP, .rights = RIGHT_READ, .is_dir = true});
    if (plan->network.bundle_path)
        LIST_PUSH(plan->arena, plan->landlock, {plan->network.bundle_path, .rights = RIGHT_READ});
    if (plan->input.path && plan->target.rootfs)
        LIST_PUSH(plan->arena, plan->landlock,
                  {ROOTFS_INPUT, .rights = RIGHT_READ, .is_dir = true});
    LIST_PUSH(plan->arena, plan->landlock,
              {plan->project ? ROOTFS_COPIES : NULL, PLACE_WORKSPACE,
               plan_own_rights(plan, PLACE_WORKSPACE), true});
    LIST_PUSH(plan->arena, plan->landlock,
              {NULL, PLACE_TMP, plan_own_rights(plan, PLACE_TMP), true});

    LIST_EACH (op, plan->mounts)
        if (op->is_from_image && !op->is_in_layer)
            LIST_PUSH(plan->arena, plan->landlock,
                      {op->target, PLACE_NONE, op->rights, op->is_dir});
    if (plan->has_layer)
        plan_allow_layer(plan);
    LIST_EACH (grant, plan->grants) {
        const struct landlock_rule rule = {grant->path, PLACE_NONE, grant->rights,
                                           S_ISDIR(grant->mode)};
        /*
         * A mask disappears if the host replaces the file, so Landlock denies the path too. That is
         * not done in a write grant, where the task could then create nothing beside the denied
         * path.
         */
        if (plan->target.rootfs && (grant->rights & RIGHT_WRITE))
            LIST_PUSH(plan->arena, plan->landlock, rule);
        else if (add_around_denials(plan, rule) < 0)
            diagnostics_error(diags, grant->rule ? grant->rule->span : (struct span){0},
                              "cannot list '%s' to leave out what is denied in it: %s", grant->path,
                              strerror(errno));
    }
}
