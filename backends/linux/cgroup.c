#include "backends/linux/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "backends/linux/container.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    MAX_MEMORY_RESERVE = 4 * 1024 * 1024
};

void cgroup_init(struct cgroup *cgroup)
{
    *cgroup = (struct cgroup){.unified = -1, .kill_switch = -1};
    for (enum cgroup_role role = 0; role < CGROUP_ROLE_COUNT; role++)
        cgroup->by_role[role] = -1;
}

void cgroup_close(struct cgroup *cgroup)
{
    for (size_t i = 0; i < cgroup->count; i++) {
        fd_close(&cgroup->groups[i].dir);
        fd_close(&cgroup->groups[i].join);
    }
    fd_close(&cgroup->kill_switch);
    cgroup_init(cgroup);
}

/* Returns the group's folder, or -1. */
static int make_group(struct cgroup *cgroup, const char *path, int version, struct ledger *ledger,
                      struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *container = container_id(&arena, path);
    if (!container)
        return error_errno(err, "cannot look up the cgroups above %s", path);
    if (ledger_add(
            ledger,
            json_pack("{s:s, s:s, s:s}", "kind", "cgroup", "name", path, "container", container),
            err) < 0)
        return -1;
    /* The task reads its limits there, whatever the caller's umask. */
    if (mkdir(path, 0755) < 0 || chmod(path, 0755) < 0)
        return error_errno(err, "cannot make the cgroup %s", path);
    __typeof__(*cgroup->groups) *group = &cgroup->groups[cgroup->count++];
    group->version = version;
    group->dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Moving one thread through `tasks` spares v1 a lock that waits for every CPU. */
    group->join = group->dir < 0 ? -1
                                 : openat(group->dir, version == 1 ? "tasks" : "cgroup.procs",
                                          O_WRONLY | O_CLOEXEC);
    return group->join < 0 ? error_errno(err, "cannot open the cgroup %s", path) : group->dir;
}

static bool role_is_needed(const struct plan *plan, enum cgroup_role role)
{
    return plan->target.cgroup_version[role] != 0 &&
           (role != CGROUP_CPU || plan->limits[LIMIT_CPUS].set);
}

/*
 * Cgroup v1 refuses a CPU quota that is more than a group above allows. That group may be out of
 * view, so this bisects for the largest quota that the kernel takes.
 */
static int set_largest_cpu_quota(int dir, const char *file, uint64_t refused)
{
    int result = -1;
    for (uint64_t low = SMALLEST_CPU_QUOTA_US; low < refused;) {
        uint64_t middle = low + (refused - low) / 2;
        char value[24];
        snprintf(value, sizeof value, "%" PRIu64, middle);
        if (file_write_small(dir, file, value) == 0) {
            low = middle + 1;
            result = 0;
        } else {
            refused = middle;
        }
    }
    return result;
}

static int apply_setting(const struct cgroup *cgroup, const struct cgroup_setting *setting)
{
    int dir = cgroup->by_role[setting->role];
    if (file_write_small(dir, setting->file, setting->value) == 0)
        return 0;
    if (errno != EINVAL || !text_equal(setting->file, "cpu.cfs_quota_us"))
        return -1;
    return set_largest_cpu_quota(dir, setting->file, strtoull(setting->value, NULL, 10));
}

static int apply_settings(const struct cgroup *cgroup, const struct plan *plan, struct error *err)
{
    struct sysinfo system;
    bool swap_matters =
        !plan->target.swap_is_unaccounted && (sysinfo(&system) < 0 || system.totalswap > 0);
    LIST_EACH (setting, plan->cgroup)
        if (apply_setting(cgroup, setting) < 0 &&
            (errno != ENOENT || !setting->limits_swap || swap_matters))
            return error_errno(err, "cannot set %s to %s", setting->file, setting->value);
    return 0;
}

static void open_kill_switch(struct cgroup *cgroup)
{
    cgroup->kill_word = "1";
    if (cgroup->unified >= 0)
        cgroup->kill_switch = openat(cgroup->unified, "cgroup.kill", O_WRONLY | O_CLOEXEC);
    if (cgroup->kill_switch >= 0 || cgroup->by_role[CGROUP_PIDS] < 0)
        return;
    cgroup->kill_word = "0";
    cgroup->kill_switch = openat(cgroup->by_role[CGROUP_PIDS], "pids.max", O_WRONLY | O_CLOEXEC);
}

int cgroup_create(struct cgroup *cgroup, const struct cgroup_layout *layout,
                  const struct plan *plan, const char *sandbox_id, struct ledger *ledger,
                  struct error *err)
{
    const char *name = arena_printf(layout->arena, "sealcell-%s", sandbox_id);
    if (layout->leaf &&
        ledger_add(ledger, json_pack("{s:s, s:s}", "kind", "supervisor_leaf", "name", layout->leaf),
                   err) < 0)
        return -1;
    for (enum cgroup_role role = 0; role < CGROUP_ROLE_COUNT; role++) {
        if (!role_is_needed(plan, role))
            continue;
        int version = plan->target.cgroup_version[role];
        int dir = -1;
        for (enum cgroup_role earlier = 0; earlier < role && dir < 0; earlier++)
            if (text_equal(layout->parents[earlier], layout->parents[role]))
                dir = cgroup->by_role[earlier];
        const char *path = path_join(layout->arena, layout->parents[role], name);
        if (dir < 0)
            dir = make_group(cgroup, path, version, ledger, err);
        if (dir < 0)
            return -1;
        cgroup->by_role[role] = dir;
        cgroup->path_by_role[role] = path;
        cgroup->version_by_role[role] = version;
        if (version == 2)
            cgroup->unified = dir;
    }
    open_kill_switch(cgroup);
    return apply_settings(cgroup, plan, err);
}

int cgroup_freeze(const struct cgroup *cgroup, bool frozen)
{
    return file_write_small(cgroup->unified, "cgroup.freeze", frozen ? "1" : "0");
}

void cgroup_lift_cpu_share(const struct cgroup *cgroup)
{
    if (cgroup->version_by_role[CGROUP_CPU] == 2)
        file_write_small(cgroup->by_role[CGROUP_CPU], "cpu.max", "max");
    else if (cgroup->version_by_role[CGROUP_CPU] == 1)
        file_write_small(cgroup->by_role[CGROUP_CPU], "cpu.cfs_quota_us", "-1");
}

int cgroup_watch_memory(const struct cgroup *cgroup, int *event, struct error *err)
{
    if (cgroup->version_by_role[CGROUP_MEMORY] != 1)
        return 0;
    int dir = cgroup->by_role[CGROUP_MEMORY];
    AUTO_FD int control = openat(dir, "memory.oom_control", O_RDONLY | O_CLOEXEC);
    *event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    char request[32];
    snprintf(request, sizeof request, "%d %d", *event, control);
    if (control < 0 || *event < 0 || file_write_small(dir, "cgroup.event_control", request) < 0)
        return error_errno(err, "cannot watch the task's memory");
    return 0;
}

struct counter {
    const char *file, *key; /* no key: the file is one number */
};

static int64_t read_counter(const struct cgroup *cgroup, enum cgroup_role role, struct counter v1,
                            struct counter v2)
{
    struct counter counter = cgroup->version_by_role[role] == 1 ? v1 : v2;
    char text[8192];
    if (cgroup->by_role[role] < 0 ||
        file_read_small(cgroup->by_role[role], counter.file, text, sizeof text) < 0)
        return UNMEASURED;
    if (!counter.key)
        return strtoll(text, NULL, 10);
    char *rest = text;
    for (char *line; (line = strsep(&rest, "\n"));)
        if (text_equal(strsep(&line, " "), counter.key) && line)
            return strtoll(line, NULL, 10);
    return UNMEASURED;
}

int64_t cgroup_cpu_time_ms(const struct cgroup *cgroup)
{
    int64_t used = read_counter(cgroup, CGROUP_CPU_TIME, (struct counter){"cpuacct.usage"},
                                (struct counter){"cpu.stat", "usage_usec"});
    int64_t per_ms = cgroup->version_by_role[CGROUP_CPU_TIME] == 1 ? 1000000 : 1000;
    return used == UNMEASURED ? UNMEASURED : used / per_ms;
}

static int64_t memory_used(const struct cgroup *cgroup)
{
    return read_counter(cgroup, CGROUP_MEMORY, (struct counter){"memory.usage_in_bytes"},
                        (struct counter){"memory.current"});
}

int64_t cgroup_resident_bytes(const struct cgroup *cgroup)
{
    int64_t anonymous = read_counter(cgroup, CGROUP_MEMORY, (struct counter){"memory.stat", "rss"},
                                     (struct counter){"memory.stat", "anon"});
    int64_t mapped =
        read_counter(cgroup, CGROUP_MEMORY, (struct counter){"memory.stat", "mapped_file"},
                     (struct counter){"memory.stat", "file_mapped"});
    return anonymous == UNMEASURED || mapped == UNMEASURED ? UNMEASURED : anonymous + mapped;
}

bool cgroup_memory_is_full(const struct cgroup *cgroup, uint64_t limit)
{
    return memory_used(cgroup) >= (int64_t)(limit - limit / 32);
}

void cgroup_adjust_memory_reserve(const struct cgroup *cgroup, uint64_t limit)
{
    static const struct counter caches[] = {{"memory.stat", "active_file"},
                                            {"memory.stat", "inactive_file"}};
    uint64_t reserve = MIN(limit / 16, MAX_MEMORY_RESERVE);
    int64_t nearly_all = (int64_t)(limit - 2 * reserve);
    int64_t used = memory_used(cgroup);
    if (used == UNMEASURED)
        return;
    for (size_t i = 0; i < COUNT_OF(caches) && used > nearly_all; i++)
        used -= read_counter(cgroup, CGROUP_MEMORY, caches[i], caches[i]);
    char value[24];
    snprintf(value, sizeof value, "%" PRIu64, used > nearly_all ? limit : limit - reserve);
    bool is_v1 = cgroup->version_by_role[CGROUP_MEMORY] == 1;
    file_write_small(cgroup->by_role[CGROUP_MEMORY], is_v1 ? "memory.limit_in_bytes" : "memory.max",
                     value);
}

int64_t cgroup_oom_kills(const struct cgroup *cgroup)
{
    return read_counter(cgroup, CGROUP_MEMORY, (struct counter){"memory.oom_control", "oom_kill"},
                        (struct counter){"memory.events", "oom_kill"});
}

bool cgroup_ran_out_of_memory(const struct cgroup *cgroup)
{
    return cgroup_oom_kills(cgroup) > 0;
}

void cgroup_report(const struct cgroup *cgroup, struct sandbox_report *report)
{
    const struct counter peak = {"pids.peak"};
    const struct counter refused = {"pids.events", "max"};
    report->cpu_time_ms = cgroup_cpu_time_ms(cgroup);
    report->peak_memory_bytes =
        read_counter(cgroup, CGROUP_MEMORY, (struct counter){"memory.max_usage_in_bytes"},
                     (struct counter){"memory.peak"});
    report->process_count_peak = read_counter(cgroup, CGROUP_PIDS, peak, peak);
    report->reached[LIMIT_PIDS] = read_counter(cgroup, CGROUP_PIDS, refused, refused) > 0;
    report->out_of_memory = cgroup_ran_out_of_memory(cgroup);
}
