/* What a guest changes in the task's plan, and the half of that plan that is applied in it. */
#include "compiler/plan/guest.h"

#include <sys/stat.h>

#include "base/disk/ext4.h"
#include "base/fs/path.h"
#include "compiler/plan/project.h"
#include "compiler/plan/steps.h"

/* The guest has devices of its own under these names; any other would have to be the host's. */
static void refuse_host_devices(const struct plan *plan, struct diagnostics *diags)
{
    LIST_EACH (grant, plan->grants) {
        if (!grant->rule || !(grant->rights & RIGHT_DEVICE) || plan_is_usual_device(grant->path))
            continue;
        diagnostics_error(diags, grant->rule->span,
                          "the %s backend cannot give the task the host's device '%s'",
                          plan->target.backend, grant->path);
        diagnostics_help(diags, "remove the rule, or use the namespace backend");
    }
}

static bool is_protected(const struct plan *plan, const char *path)
{
    LIST_EACH (dir, plan->target.protected_dirs)
        if (text_equal(*dir, path))
            return true;
    return false;
}

/* A mask disappears if the host replaces the file. In a read grant, Landlock still denies it. */
static void weaken_denied_files(struct plan *plan, struct diagnostics *diags)
{
    LIST_EACH (denied, plan->denied) {
        const struct grant *grant = plan_grant_covering(plan, denied->path);
        struct stat status;
        if (denied->is_dir || !grant || (grant->rights & RIGHT_WRITE) ||
            is_protected(plan, denied->path) ||
            (stat(denied->path, &status) == 0 && S_ISSOCK(status.st_mode)))
            continue;
        const struct gap gap = {
            .rule = arena_printf(plan->arena, "deny %s", denied->path),
            .span = grant->rule ? grant->rule->span : plan->policy->isolation_span,
            .cause = "the guest's kernel has no Landlock",
            .stand_in =
                "if the host creates or replaces it, the task can read it until it is ended",
            .remedy = "deny a folder that holds it",
        };
        plan_weaken_isolation(plan, gap, diags);
    }
}

void plan_guest_gaps(struct plan *plan, struct diagnostics *diags)
{
    refuse_host_devices(plan, diags);
    if (plan->target.guest->landlock_abi == 0)
        weaken_denied_files(plan, diags);
    const struct gap gap = {
        .rule = "hardware virtualisation",
        .span = plan->policy->isolation_span,
        .cause = plan->target.guest->why_emulated,
        .stand_in = "the processor is emulated, which is no security boundary",
        .remedy = "use a host with KVM",
    };
    if (gap.cause)
        plan_weaken_to_emulation(plan, gap, diags);
}

json_t *plan_guest_json(const struct plan *plan)
{
    if (!plan->target.guest)
        return NULL;
    json_t *facts = json_object();
    LIST_EACH (fact, plan->target.guest->facts)
        json_object_set_new(facts, fact->name, json_message(fact->value));
    return facts;
}

/* A project's private copies stay on the host, which reads them when the task has ended. */
static bool is_on_guest_disk(const struct plan *plan, const char *own_place)
{
    return plan->guest_disk.exists && !text_equal(own_place, ROOTFS_COPIES);
}

static struct mount_op as_the_guest_mounts(const struct plan *plan, struct mount_op op)
{
    struct arena *arena = plan->arena;
    op.idmap = NULL;
    const char *shared = op.kind == MOUNT_WORKSPACE ? op.source : op.target;
    bool is_own = op.kind == MOUNT_OWN || op.kind == MOUNT_WORKSPACE;
    if (is_own) {
        op.kind = MOUNT_BIND;
        op.is_from_policy = true;
    }
    if (is_own && is_on_guest_disk(plan, shared))
        op.source = plan_guest_disk_dir(arena, shared);
    else if (op.is_from_image)
        op.source = path_join(arena, GUEST_ROOT, op.target + 1);
    else if (op.is_from_policy && !(op.rights & RIGHT_DEVICE))
        op.source = path_join(arena, GUEST_FUSE_MOUNT, shared + 1);
    return op;
}

/* The jail has made the links and mount points in the task's own places, and the guest gets them.
 */
static void add_mounts_inside(const struct plan *plan, struct plan *inner)
{
    const char *own_place = NULL;
    LIST_EACH (op, plan->mounts) {
        /* The jail masks these, or shows a snapshot of the input that lacks them. */
        if (op->kind == MOUNT_MASK && plan->input.path && path_is_within(op->target, ROOTFS_INPUT))
            continue;
        struct mount_op inside = as_the_guest_mounts(plan, *op);
        if (op->kind == MOUNT_OWN) {
            own_place = op->target;
        } else if (own_place && path_is_within(op->target, own_place)) {
            if (op->kind == MOUNT_SYMLINK)
                continue;
            inside.target_exists = true;
        }
        LIST_PUSH(plan->arena, inner->mounts, inside);
    }
}

static void limit_inside(const struct plan *plan, struct plan *inner)
{
    static const enum limit_id shown[] = {LIMIT_WALL, LIMIT_GRACE, LIMIT_MEMORY, LIMIT_PIDS};
    struct diagnostics unused = {.arena = plan->arena};
    if (plan->target.guest->has_cgroups) {
        inner->target.cgroup_version[CGROUP_MEMORY] = inner->target.cgroup_version[CGROUP_PIDS] = 2;
        inner->limits[LIMIT_MEMORY] = plan->limits[LIMIT_MEMORY];
        inner->limits[LIMIT_PIDS] = plan->limits[LIMIT_PIDS];
        inner->survives_oom = plan->survives_oom;
    }
    plan_limits(inner, &unused);
    /* Runtimes count the CPUs that they may run on. The jail enforces the share. */
    if (plan->limits[LIMIT_CPUS].set)
        inner->cpu_affinity = (unsigned)((plan->limits[LIMIT_CPUS].value + 999) / 1000);
    inner->enforcement.count = 0;
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        inner->limits[shown[i]] = plan->limits[shown[i]];
}

/* The host's read-only mounts do not cover the guest's copy, so the guest repeats them. */
static void add_disk_inside(const struct plan *plan, struct plan *inner)
{
    inner->guest_disk = plan->guest_disk;
    LIST_EACH (op, plan->mounts)
        if (op->kind == MOUNT_OWN && is_on_guest_disk(plan, op->target))
            LIST_PUSH(plan->arena, inner->guest_disk.dirs, op->target);
    /* The links and mount points in those places are not the task's work. */
    LIST_EACH (op, plan->mounts)
        LIST_EACH (dir, inner->guest_disk.dirs)
            if (!op->target_exists && op->kind != MOUNT_OWN && path_is_within(op->target, *dir)) {
                inner->guest_disk.exempt_files++;
                inner->guest_disk.exempt_bytes += op->is_dir ? EXT4_BLOCK : 0;
            }
    inner->limits[LIMIT_DISK] = plan->limits[LIMIT_DISK];
    inner->limits[LIMIT_FILES] = plan->limits[LIMIT_FILES];
    inner->readonly_patterns = plan->readonly_patterns;
    inner->workspace_also_at = plan->workspace_also_at;
}

const struct plan *plan_inside_guest(const struct plan *plan)
{
    static const struct image guest_root = {.root = GUEST_ROOT, .dir = -1};
    const struct plan_target *target = &plan->target;
    struct plan *inner = arena_alloc(plan->arena, sizeof *inner);
    *inner = (struct plan){
        .arena = plan->arena,
        .target = {target->backend, target->isolation, .namespaces = true, .rootfs = true,
                   .own_uid = true, .idmap = true, .landlock_abi = target->landlock_abi,
                   .seccomp_listener = target->seccomp_listener, .cache_dir = -1,
                   .image = target->image ? &guest_root : NULL},
        .disk = DISK_TMPFS,
        .appears_as_root = plan->appears_as_root,
        .project = plan->project,
        .home.path = plan->home.path,
        .landlock = plan->landlock,
        .network = plan->network,
        .is_cell = plan->is_cell,
        .syscalls = plan->syscalls,
        .first_guard = plan->first_guard,
        .seccomp = plan->seccomp,
    };
    add_mounts_inside(plan, inner);
    limit_inside(plan, inner);
    if (plan->guest_disk.exists)
        add_disk_inside(plan, inner);
    return inner;
}
