/* The half of a guest's plan that the host applies, around the relay and the monitor. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/disk/ext4.h"
#include "base/fs/path.h"
#include "compiler/plan/guest.h"
#include "compiler/plan/project.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"
#include "compiler/resolve/load.h"

#define LOADER_CACHE "/etc/ld.so.cache"

enum {
    READ_AND_WRITE = RIGHT_LIST | RIGHT_READ | RIGHT_WRITE,
    /* The kernel's inode and name for a file on a tmpfs, and its place in a sync's index. */
    MEMORY_FOR_A_FILE = 1536
};

static const struct mount_op fixtures[] = {
    {MOUNT_SYMLINK, "/dev/fd", "/proc/self/fd"},
    {MOUNT_SYMLINK, "/dev/ptmx", "pts/ptmx"},
    {MOUNT_DEVPTS, "/dev/pts", .is_dir = true},
    {MOUNT_PROC, "/proc", .is_dir = true},
    {MOUNT_SCRATCH, JAIL_SCRATCH, .rights = READ_AND_WRITE, .is_dir = true},
};

static const struct landlock_rule fixture_rules[] = {
    {"/", .rights = RIGHT_LIST, .is_dir = true},
    {"/proc", .rights = RIGHT_READ, .is_dir = true},
    {JAIL_SCRATCH, .rights = READ_AND_WRITE, .is_dir = true},
};

/* The guest's kernel brings its own /proc and terminals, and a machine has the image as a disk. */
static void add_task_mounts(const struct plan *task, struct plan *jail)
{
    LIST_EACH (op, task->mounts) {
        if (op->kind == MOUNT_PROC || op->kind == MOUNT_DEVPTS)
            LIST_PUSH(task->arena, jail->mounts, {MOUNT_DIR, op->target, .is_dir = true});
        /* The task writes these through the share, and the jail's disk is larger than its limit. */
        else if (task->guest_disk.exists && text_equal(op->target, ROOTFS_COPIES))
            LIST_PUSH(task->arena, jail->mounts,
                      {MOUNT_SCRATCH, op->target, .rights = op->rights, .is_dir = true});
        else if (!op->is_from_image || jail->target.image)
            LIST_PUSH(task->arena, jail->mounts, *op);
    }
}

static void mask_if_shown(const struct plan *system, const char *path, op_list *ops)
{
    char resolved[PATH_MAX];
    struct stat status;
    if (!path || !realpath(path, resolved) || stat(resolved, &status) < 0)
        return;
    LIST_EACH (grant, system->grants)
        if (path_is_within(resolved, grant->path))
            LIST_PUSH(system->arena, *ops,
                      {MOUNT_MASK, arena_strdup(system->arena, resolved),
                       .is_dir = S_ISDIR(status.st_mode)});
}

/*
 * The policy's other denials apply only to the task, since they could name files that the monitor
 * needs.
 */
static void mask_secrets(const struct plan *task, const struct plan *system, op_list *ops)
{
    LIST_EACH (dir, task->target.protected_dirs)
        mask_if_shown(system, *dir, ops);
    LIST_EACH (path, task->policy->service.files)
        mask_if_shown(system, *path, ops);
    LIST_EACH (credential, task->policy->credentials)
        if (text_equal(credential->source.kind, "file"))
            mask_if_shown(system, expand_home(task->arena, credential->source.words.items[0]), ops);
}

static void add_monitor_mounts(const struct plan *task, struct plan *jail,
                               const struct monitor_needs *needs, struct diagnostics *diags)
{
    struct arena *arena = jail->arena;
    struct plan system = {.arena = arena, .target.rootfs = true};
    plan_add_system_paths(&system, diags);
    op_list ops = {0};
    LIST_EACH (grant, system.grants)
        LIST_PUSH(arena, ops,
                  {MOUNT_BIND, grant->path, grant->path, grant->rights, S_ISDIR(grant->mode)});
    LIST_EACH (alias, system.aliases)
        LIST_PUSH(arena, ops, {MOUNT_SYMLINK, alias->path, alias->target});
    if (access(LOADER_CACHE, R_OK) == 0)
        LIST_PUSH(arena, ops, {MOUNT_BIND, LOADER_CACHE, LOADER_CACHE, RIGHT_READ});
    mask_secrets(task, &system, &ops);
    for (size_t i = 0; i < COUNT_OF(fixtures); i++)
        LIST_PUSH(arena, ops, fixtures[i]);
    if (task->guest_disk.exists)
        LIST_PUSH(arena, ops, {MOUNT_OWN, JAIL_IMAGE_DIR, NULL, READ_AND_WRITE, true});
    LIST_EACH (path, needs->paths) {
        struct stat status;
        /* The task's own uid is in no group that could open the host's node. */
        bool is_made = (path->rights & RIGHT_DEVICE) && jail->target.idmap;
        LIST_PUSH(arena, ops,
                  {is_made ? MOUNT_DEVICE : MOUNT_BIND, path->target, path->source, path->rights,
                   stat(path->source, &status) == 0 && S_ISDIR(status.st_mode)});
    }
    jail->monitor_mounts = plan_order_mounts(arena, ops);
}

static void add_landlock(const struct plan *task, struct plan *jail)
{
    struct arena *arena = jail->arena;
    for (size_t i = 0; i < COUNT_OF(fixture_rules); i++)
        LIST_PUSH(arena, jail->landlock, fixture_rules[i]);
    LIST_EACH (op, jail->monitor_mounts)
        if (op->kind == MOUNT_BIND || op->kind == MOUNT_DEVICE || op->kind == MOUNT_OWN)
            LIST_PUSH(arena, jail->landlock, {op->target, PLACE_NONE, op->rights, op->is_dir});
    LIST_EACH (rule, task->landlock) {
        const char *path = landlock_path_in_rootfs(rule);
        LIST_PUSH(arena, jail->landlock,
                  {path_join(arena, JAIL_TASK, path + 1), PLACE_NONE,
                   rule->rights & ~(unsigned)RIGHT_EXEC, rule->is_dir, .is_optional = true});
    }
}

/*
 * The jail's disk holds the guest's image, and the host's copy of the files in it. A file's new
 * version is written beside its old one, so that copy may need twice their size.
 */
static void make_room_for_guest_disk(const struct plan *task, struct plan *jail)
{
    struct limit *disk = &jail->limits[LIMIT_DISK], *files = &jail->limits[LIMIT_FILES];
    const struct ext4_capacity capacity = {plan_guest_disk_capacity(task, LIMIT_DISK),
                                           plan_guest_disk_capacity(task, LIMIT_FILES)};
    /* A lower layer is not limited, so its copy must not go into memory. */
    if (disk->set && task->guest_disk.exempt_bytes > disk->value && task->target.disk_images)
        jail->disk = DISK_IMAGE;
    disk->value = 2 * capacity.bytes + ext4_image_bytes(capacity);
    files->value = capacity.files + plan_guest_disk_names(task);
    jail->sampled[LIMIT_DISK] = jail->disk == DISK_HOST_DIR && disk->set;
    jail->sampled[LIMIT_FILES] = jail->disk == DISK_HOST_DIR && files->set;
}

/* The task's plan has already accepted or refused every limit that cannot be enforced. */
static void add_limits(const struct plan *task, struct plan *jail,
                       const struct monitor_needs *needs, uint64_t head_start_ms)
{
    struct diagnostics repeated = {.arena = task->arena};
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++)
        jail->limits[id] = task->limits[id];
    if (!task->guest_disk.exists)
        plan_disk(jail, &repeated);
    jail->disk = task->disk;
    if (task->guest_disk.exists)
        make_room_for_guest_disk(task, jail);
    jail->limits[LIMIT_MEMORY].value = needs->memory;
    /* A VM may fill all its memory with cached copies of the files, so a tmpfs comes on top. */
    if (task->target.isolation == ISOLATION_MICROVM && jail->disk == DISK_TMPFS &&
        jail->limits[LIMIT_DISK].set)
        jail->limits[LIMIT_MEMORY].value += jail->limits[LIMIT_DISK].value;
    if (task->guest_disk.exists && jail->disk == DISK_TMPFS)
        jail->limits[LIMIT_MEMORY].value += plan_guest_disk_names(task) * MEMORY_FOR_A_FILE;
    jail->limits[LIMIT_PIDS].value = needs->pids;
    jail->limits[LIMIT_WALL].value += head_start_ms;
    plan_limits(jail, &repeated);
    /* The supervisor's sampling ends the task. The monitor must outlive that, for the last sync. */
    LIST_EACH (setting, jail->rlimits)
        if (setting->resource == RLIMIT_CPU && task->guest_disk.exists)
            setting->value += head_start_ms / 1000;
}

static struct plan_target host_target(const struct plan *task, const struct monitor_needs *needs)
{
    struct plan_target target = task->target;
    target.landlock_abi = needs->mounts ? 0 : target.guest->host_landlock_abi;
    target.core_handler = target.guest->host_has_core_handler;
    target.seccomp_listener = false;
    target.guest = NULL;
    if (target.isolation == ISOLATION_MICROVM)
        target.image = NULL;
    return target;
}

/* The relay can pass the supervisor a socket, and closing one that lingers would block it. */
static const char denied_in_every_jail[] =
    "deny setsockopt if arg1 == SOL_SOCKET and arg2 == SO_LINGER";

const struct plan *plan_jail(const struct plan *plan, const struct monitor_needs *needs,
                             uint64_t head_start_ms, struct diagnostics *diags)
{
    struct arena *arena = plan->arena;
    struct policy *policy = arena_alloc(arena, sizeof *policy);
    *policy = (struct policy){.accept_weaker_limits = plan->policy->accept_weaker_limits,
                              .workspace_is_home = plan->policy->workspace_is_home};
    if (policy_load_syscalls(
            arena, "<monitor>",
            arena_printf(arena, "syscalls {\n%s\n%s\n}\n", needs->syscalls, denied_in_every_jail),
            &policy->syscalls, diags) < 0)
        return NULL;
    struct plan *jail = arena_alloc(arena, sizeof *jail);
    *jail = (struct plan){.arena = arena,
                          .policy = policy,
                          .target = host_target(plan, needs),
                          .grants = plan->grants,
                          .readonly_patterns = plan->readonly_patterns,
                          .guest_disk = plan->guest_disk,
                          .has_layer = plan->has_layer,
                          .input = plan->input,
                          .workspace_also_at = plan->workspace_also_at,
                          .project = plan->project,
                          .home = plan->home,
                          .network = plan->network};
    /* The caller's plan may not last as long as the jail's. */
    jail->guest_limits =
        memcpy(arena_alloc(arena, sizeof plan->limits), plan->limits, sizeof plan->limits);
    add_task_mounts(plan, jail);
    add_monitor_mounts(plan, jail, needs, diags);
    if (jail->target.landlock_abi > 0)
        add_landlock(plan, jail);
    plan_syscalls(jail, diags);
    add_limits(plan, jail, needs, head_start_ms);
    return diags->error_count > 0 ? NULL : jail;
}

const struct plan *plan_monitor_job(struct arena *arena, const struct plan_target *target,
                                    const struct monitor_needs *needs, uint64_t timeout_ms,
                                    struct diagnostics *diags)
{
    /* A monitor job runs no untrusted code, so it may run without cgroups. */
    static const struct policy lenient = {.accept_weaker_limits.set = true};
    struct plan no_task = {.arena = arena, .policy = &lenient, .target = *target};
    no_task.disk = DISK_TMPFS;
    no_task.target.image = NULL;
    no_task.limits[LIMIT_WALL].set = true;
    no_task.limits[LIMIT_MEMORY].set = needs->memory > 0;
    no_task.limits[LIMIT_PIDS].set = needs->pids > 0;
    LIST_PUSH(arena, no_task.mounts, {MOUNT_DIR, ROOTFS_WORKSPACE, .is_dir = true});
    return plan_jail(&no_task, needs, timeout_ms, diags);
}
