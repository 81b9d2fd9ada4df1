/* Lowers each limit to the mechanism that enforces it, or to an accepted stand-in. */
#include <inttypes.h>
#include <sys/resource.h>

#include "base/fs/path.h"
#include "compiler/plan/guest.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/remedy.h"

enum {
    CPU_PERIOD_US = 100000,
    MAX_PERIOD_US = 1000000
};

struct limit_lowering {
    struct plan *plan;
    enum limit_id id;
    uint64_t value;
    const char *rule; /* "memory 512MiB" */
    struct diagnostics *diags;
};

static void note(const struct limit_lowering *limit, const char *mechanism)
{
    const struct plan_guest *guest = limit->plan->target.guest;
    const char *inside = !guest                      ? NULL
                         : limit->id == LIMIT_MEMORY ? guest->memory
                         : limit->id == LIMIT_PIDS   ? guest->pids
                                                     : NULL;
    if (inside)
        mechanism =
            arena_printf(limit->plan->arena, "%s; around the monitor, %s", inside, mechanism);
    plan_note(limit->plan, limit->plan->limits[limit->id].span, limit->rule, mechanism);
}

static bool weaken(const struct limit_lowering *limit, const char *cause, const char *stand_in,
                   const char *remedy)
{
    const struct gap gap = {limit->rule, limit->plan->limits[limit->id].span, cause, stand_in,
                            remedy};
    return plan_weaken_limit(limit->plan, gap, limit->diags);
}

static bool weaken_for_cgroup(const struct limit_lowering *limit, const char *stand_in)
{
    return weaken(limit, "no cgroup can be made for it", stand_in,
                  limit->plan->target.cgroup_problem);
}

static void set_cgroup(struct plan *plan, enum cgroup_role role, const char *file, uint64_t value,
                       bool limits_swap)
{
    LIST_PUSH(plan->arena, plan->cgroup,
              {role, file, arena_printf(plan->arena, "%" PRIu64, value), limits_swap});
}

#define SET_RLIMIT(plan, resource, value)                                                          \
    LIST_PUSH((plan)->arena, (plan)->rlimits, {resource, #resource, value})

static void lower_memory(const struct limit_lowering *limit)
{
    struct plan *plan = limit->plan;
    int version = plan->target.cgroup_version[CGROUP_MEMORY];
    if (version == 0) {
        plan->sampled[LIMIT_MEMORY] = weaken_for_cgroup(limit, "resident memory is sampled");
        return;
    }
    if (version == 2) {
        set_cgroup(plan, CGROUP_MEMORY, "memory.max", limit->value, false);
        set_cgroup(plan, CGROUP_MEMORY, "memory.swap.max", 0, true);
        set_cgroup(plan, CGROUP_MEMORY, "memory.oom.group", !plan->survives_oom, false);
    } else {
        set_cgroup(plan, CGROUP_MEMORY, "memory.limit_in_bytes", limit->value, false);
        set_cgroup(plan, CGROUP_MEMORY, "memory.memsw.limit_in_bytes", limit->value, true);
        set_cgroup(plan, CGROUP_MEMORY, "memory.swappiness", 0, false);
        /* A group inherits oom_kill_disable, with which a command would hang at the limit. */
        if (plan->survives_oom)
            set_cgroup(plan, CGROUP_MEMORY, "memory.oom_control", 0, false);
    }
    if (plan->target.swap_is_unaccounted)
        weaken(limit, "swap is on, and cgroups do not account for it",
               "the task may swap beyond its limit", REMEDY_SWAP_ACCOUNTING);
    else
        note(limit, version == 2 ? "cgroup v2 memory.max, no swap"
                                 : "cgroup v1 memory.limit_in_bytes, no swap");
}

static void lower_pids(const struct limit_lowering *limit)
{
    struct plan *plan = limit->plan;
    uint64_t with_init = limit->value + plan->target.namespaces;
    int version = plan->target.cgroup_version[CGROUP_PIDS];
    if (version != 0) {
        set_cgroup(plan, CGROUP_PIDS, "pids.max", with_init, false);
        note(limit, version == 2 ? "cgroup v2 pids.max" : "cgroup v1 pids.max");
    } else if (!plan->target.own_uid && !plan->target.namespaces) {
        plan->sampled[LIMIT_PIDS] = weaken_for_cgroup(limit, "threads are counted by sampling");
    } else if (weaken_for_cgroup(limit, "RLIMIT_NPROC caps it")) {
        SET_RLIMIT(plan, RLIMIT_NPROC, with_init);
    }
}

static void lower_cpu_time(const struct limit_lowering *limit)
{
    struct plan *plan = limit->plan;
    int version = plan->target.cgroup_version[CGROUP_CPU_TIME];
    if (version != 0) {
        note(limit, version == 2 ? "the supervisor reads cgroup v2 cpu.stat"
                                 : "the supervisor reads cgroup v1 cpuacct.usage");
    } else if (weaken_for_cgroup(limit, "CPU time is sampled, with RLIMIT_CPU on each process")) {
        plan->sampled[LIMIT_CPU] = true;
        SET_RLIMIT(plan, RLIMIT_CPU, limit->value / 1000 + 2);
    }
}

static void lower_cpu_share(const struct limit_lowering *limit)
{
    struct plan *plan = limit->plan;
    int version = plan->target.cgroup_version[CGROUP_CPU];
    uint64_t period = CPU_PERIOD_US;
    if (limit->value * period / 1000 < SMALLEST_CPU_QUOTA_US)
        period = MAX_PERIOD_US;
    uint64_t quota = limit->value * period / 1000;
    if (version == 2) {
        LIST_PUSH(plan->arena, plan->cgroup,
                  {CGROUP_CPU, "cpu.max",
                   arena_printf(plan->arena, "%" PRIu64 " %" PRIu64, quota, period)});
        note(limit, "cgroup v2 cpu.max");
    } else if (version == 1) {
        set_cgroup(plan, CGROUP_CPU, "cpu.cfs_period_us", period, false);
        set_cgroup(plan, CGROUP_CPU, "cpu.cfs_quota_us", quota, false);
        note(limit, "cgroup v1 cpu.cfs_quota_us");
    } else if (weaken_for_cgroup(limit, "the task starts on that many whole CPUs")) {
        plan->cpu_affinity = (unsigned)((limit->value + 999) / 1000);
    }
}

static void lower_to_supervisor(const struct limit_lowering *limit)
{
    if (limit->id == LIMIT_OUTPUT)
        note(limit, "the supervisor counts what it relays");
    else
        note(limit, "a timer in the supervisor");
}

/* disk.c lowers the other two limits. */
static void (*const lowerings[LIMIT_COUNT])(const struct limit_lowering *) = {
    [LIMIT_WALL] = lower_to_supervisor,   [LIMIT_CPU] = lower_cpu_time,
    [LIMIT_CPUS] = lower_cpu_share,       [LIMIT_GRACE] = lower_to_supervisor,
    [LIMIT_MEMORY] = lower_memory,        [LIMIT_PIDS] = lower_pids,
    [LIMIT_OUTPUT] = lower_to_supervisor,
};

static bool overlaps_cgroups(const char *path)
{
    return path_is_within(path, ROOTFS_CGROUP) || path_is_within(ROOTFS_CGROUP, path);
}

bool plan_can_show_limits(const struct plan *plan)
{
    LIST_EACH (grant, plan->grants)
        if (overlaps_cgroups(grant->path))
            return false;
    LIST_EACH (path, plan->withheld)
        if (overlaps_cgroups(*path))
            return false;
    return true;
}

void plan_limits(struct plan *plan, struct diagnostics *diags)
{
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++) {
        if (!plan->limits[id].set || !lowerings[id])
            continue;
        char text[LIMIT_TEXT_SIZE];
        uint64_t value = plan->limits[id].value;
        const char *rule =
            arena_printf(plan->arena, "%s %s", limit_kinds[id].name, limit_format(id, value, text));
        lowerings[id](&(struct limit_lowering){plan, id, value, rule, diags});
    }
    /* Where core dumps go to a handler, the kernel ignores every RLIMIT_CORE except 1. */
    SET_RLIMIT(plan, RLIMIT_CORE, plan->target.core_handler);
}
