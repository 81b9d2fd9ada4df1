/*
 * Chooses what a task finds in /sys/fs/cgroup. See child/cgroup_view.h.
 *
 * pids.max may be one higher than the limit, for the task's init, and a cell's memory limit may
 * read up to 4 MiB lower. Generated files have no usage figures. A task with neither a cgroup nor
 * mounts has none of these files.
 */
#include <inttypes.h>

#include "backends/linux/sandbox.h"
#include "base/fs/path.h"

enum {
    PERIOD_US = 100000
};

struct view_builder {
    struct arena *arena;
    const struct cgroup_layout *layout;
    const struct cgroup *cgroup;
    const struct limit *limits;
    struct cgroup_view *view;
};

static void add_number(const struct view_builder *builder, const char *name, uint64_t value)
{
    LIST_PUSH(builder->arena, builder->view->files,
              {name, arena_printf(builder->arena, "%" PRIu64 "\n", value)});
}

static uint64_t quota_us(const struct limit *cpus)
{
    return cpus->value * PERIOD_US / 1000;
}

/* libuv takes no memory limit unless it can also read the soft one. */
static void generate_v1(const struct view_builder *builder, enum cgroup_role role)
{
    const struct limit *limits = builder->limits;
    if (role == CGROUP_MEMORY && limits[LIMIT_MEMORY].set) {
        add_number(builder, "memory/memory.limit_in_bytes", limits[LIMIT_MEMORY].value);
        add_number(builder, "memory/memory.soft_limit_in_bytes", limits[LIMIT_MEMORY].value);
    } else if (role == CGROUP_PIDS && limits[LIMIT_PIDS].set) {
        add_number(builder, "pids/pids.max", limits[LIMIT_PIDS].value);
    } else if (role == CGROUP_CPU && limits[LIMIT_CPUS].set) {
        add_number(builder, "cpu/cpu.cfs_quota_us", quota_us(&limits[LIMIT_CPUS]));
        add_number(builder, "cpu/cpu.cfs_period_us", PERIOD_US);
    }
}

static void generate_v2(const struct view_builder *builder)
{
    struct arena *arena = builder->arena;
    const struct limit *limits = builder->limits;
    LIST_PUSH(arena, builder->view->files, {"cgroup.controllers", "cpu memory pids\n"});
    if (limits[LIMIT_MEMORY].set) {
        add_number(builder, "memory.max", limits[LIMIT_MEMORY].value);
        LIST_PUSH(arena, builder->view->files, {"memory.high", "max\n"});
    }
    if (limits[LIMIT_PIDS].set)
        add_number(builder, "pids.max", limits[LIMIT_PIDS].value);
    if (limits[LIMIT_CPUS].set)
        LIST_PUSH(arena, builder->view->files,
                  {"cpu.max", arena_printf(arena, "%" PRIu64 " %d\n", quota_us(&limits[LIMIT_CPUS]),
                                           PERIOD_US)});
}

static void add_own(const struct view_builder *builder, const char *name, const char *group)
{
    LIST_PUSH(builder->arena, builder->view->own, {name, group});
    LIST_PUSH(builder->arena, builder->view->host_paths, group);
}

static bool share_a_hierarchy(const struct v1_controller *one, const struct v1_controller *other)
{
    return one->callers_group && text_equal(one->callers_group, other->callers_group);
}

static const char *own_v1_group(const struct view_builder *builder,
                                const struct v1_controller *controller)
{
    for (enum cgroup_role role = 0; role < CGROUP_ROLE_COUNT; role++) {
        const struct v1_controller *other = &builder->layout->v1[role];
        if (builder->cgroup->version_by_role[role] == 1 &&
            (other == controller || share_a_hierarchy(controller, other)))
            return builder->cgroup->path_by_role[role];
    }
    return NULL;
}

static void show_v1_controller(const struct view_builder *builder, size_t index)
{
    const struct v1_controller *all = builder->layout->v1;
    const struct v1_controller *controller = &all[index];
    for (const struct v1_controller *earlier = all; earlier < controller; earlier++) {
        if (share_a_hierarchy(controller, earlier)) {
            LIST_PUSH(builder->arena, builder->view->links, {controller->name, earlier->name});
            return;
        }
    }
    LIST_PUSH(builder->arena, builder->view->folders, controller->name);
    const char *own = own_v1_group(builder, controller);
    if (own) {
        add_own(builder, controller->name, own);
        return;
    }
    if (index < CGROUP_ROLE_COUNT)
        generate_v1(builder, (enum cgroup_role)index);
    if (controller->callers_group)
        LIST_PUSH(builder->arena, builder->view->covered,
                  {controller->name, controller->callers_group});
}

static void show_v2(const struct view_builder *builder)
{
    if (builder->cgroup->version_by_role[CGROUP_MEMORY] == 2) {
        add_own(builder, ".", builder->cgroup->path_by_role[CGROUP_MEMORY]);
        /* The JVM reads this list at the top of the hierarchy. */
        LIST_PUSH(builder->arena, builder->view->host_paths, ROOTFS_CGROUP "/cgroup.controllers");
        return;
    }
    generate_v2(builder);
    if (builder->layout->callers_unified)
        LIST_PUSH(builder->arena, builder->view->covered, {".", builder->layout->callers_unified});
}

/* A jail's groups are the monitor's, so they are not shown. gVisor's own cgroups are v1. */
static void show_to_guest(const struct view_builder *builder)
{
    for (enum cgroup_role role = CGROUP_MEMORY; role <= CGROUP_CPU; role++) {
        LIST_PUSH(builder->arena, builder->view->folders, builder->layout->v1[role].name);
        generate_v1(builder, role);
    }
}

void sandbox_choose_cgroup_view(struct sandbox *sandbox)
{
    struct launch *launch = &sandbox->launch;
    const struct limit *guest_limits = launch->plan->guest_limits;
    const struct view_builder builder = {
        .arena = sandbox->host->arena,
        .layout = &sandbox->host->cgroups,
        .cgroup = &launch->cgroup,
        .limits = guest_limits ? guest_limits : launch->plan->limits,
        .view = &launch->cgroup_view,
    };
    if (guest_limits)
        show_to_guest(&builder);
    else if (!builder.layout->v1[CGROUP_MEMORY].callers_group &&
             launch->cgroup.version_by_role[CGROUP_MEMORY] != 1)
        show_v2(&builder);
    else
        for (size_t i = 0; i < COUNT_OF(builder.layout->v1); i++)
            show_v1_controller(&builder, i);
}
