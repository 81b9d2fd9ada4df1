/* Ending a sandbox's processes, and measuring what they used. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/linux/denials.h"
#include "backends/linux/readonly.h"
#include "backends/linux/sandbox.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/tree.h"

/* Measuring a host folder is a walk, which a huge tree must not make slow. */
enum {
    MAX_MEASURED_FILES = 200000
};

enum {
    NEARLY_FULL = 2 * 1024 * 1024
};

static int64_t milliseconds(struct timeval time)
{
    return time.tv_sec * 1000 + time.tv_usec / 1000;
}

/* Returns the CPU time of init and all that it reaped. What survives is left to `destroy`. */
static int64_t end_processes(struct sandbox *sandbox, bool *all_dead)
{
    const struct launch *launch = &sandbox->launch;
    if (!sandbox->command_ended && sandbox->resident_timer >= 0)
        sandbox_sample_resident_memory(sandbox);
    fd_close(&sandbox->channel);
    fd_close(&sandbox->gate);
    if (sandbox->init_pidfd < 0)
        return UNMEASURED;
    if (!sandbox->command_ended)
        cgroup_pull_kill_switch(&launch->cgroup);
    /* A keeper must live to kill the rest, even if the task has stopped it. */
    pidfd_send_signal(sandbox->init_pidfd, launch->plan->target.namespaces ? SIGKILL : SIGCONT,
                      NULL, 0);
    cgroup_lift_cpu_share(&launch->cgroup);
    struct rusage usage;
    int status;
    if (fd_wait(sandbox->init_pidfd, POLLIN, clock_now_ms() + KILL_DEADLINE_MS) <= 0 ||
        wait4(sandbox->init, &status, 0, &usage) < 0)
        return UNMEASURED;
    /* Pid 1 is reaped last of its namespace; a keeper exits with 0 only once it has no child. */
    *all_dead = launch->plan->target.namespaces || status == 0;
    /* The largest process that was reaped, which the samples may have missed. */
    if (sandbox->command_ended)
        sandbox->resident_peak = MAX(sandbox->resident_peak, usage.ru_maxrss * 1024);
    return milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime);
}

static void measure_disk(const struct sandbox *sandbox, struct sandbox_report *report)
{
    report->disk_bytes = UNMEASURED;
    if (sandbox->launch.plan->disk == DISK_HOST_DIR && sandbox->dir) {
        AUTO_FD int dir = open(sandbox->dir, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        const struct tree_size size = tree_measure_usage(&dir, 1, MAX_MEASURED_FILES);
        if (!size.is_partial)
            report->disk_bytes = (int64_t)size.bytes;
        return;
    }
    struct statfs usage;
    if (sandbox->workspace < 0 || fstatfs(sandbox->workspace, &usage) < 0)
        return;
    const struct limit *limits = sandbox->launch.plan->limits;
    uint64_t block = (uint64_t)usage.f_bsize;
    uint64_t used = (usage.f_blocks - usage.f_bfree) * block;
    report->disk_bytes =
        used > sandbox->rootfs.disk_used ? (int64_t)(used - sandbox->rootfs.disk_used) : 0;
    /* ext4 refuses a write a little before it is full. */
    report->reached[LIMIT_DISK] =
        limits[LIMIT_DISK].set &&
        usage.f_bavail * block <= MIN(limits[LIMIT_DISK].value / 64, NEARLY_FULL);
    report->reached[LIMIT_FILES] = limits[LIMIT_FILES].set && usage.f_ffree == 0;
}

static void observe_memory(struct sandbox *sandbox, struct sandbox_report *out)
{
    const struct plan *plan = sandbox->launch.plan;
    int64_t kills = sandbox_untold_oom_kills(sandbox);
    sandbox->told_oom_kills += kills;
    out->reached[LIMIT_MEMORY] = kills > 0;
    if (plan->limits[LIMIT_MEMORY].set)
        cgroup_adjust_memory_reserve(&sandbox->launch.cgroup, plan->limits[LIMIT_MEMORY].value);
}

void linux_observe(struct sandbox *sandbox, bool checks_limits, struct sandbox_report *out)
{
    out->saw_syscalls = sandbox->launch.plan->target.seccomp_listener;
    out->denials = denials_list(sandbox->denial_counts);
    if (sandbox->launch.plan->survives_oom)
        observe_memory(sandbox, out);
    if (checks_limits)
        cgroup_report(&sandbox->launch.cgroup, out);
    if (checks_limits && sandbox->launch.plan->disk != DISK_HOST_DIR)
        measure_disk(sandbox, out);
}

static void let_go(struct sandbox *sandbox)
{
    int *held[] = {&sandbox->init_pidfd,
                   &sandbox->workspace,
                   &sandbox->tmp,
                   &sandbox->layer,
                   &sandbox->upper,
                   &sandbox->project.root,
                   &sandbox->project.base,
                   &sandbox->terminal,
                   &sandbox->events,
                   &sandbox->listener,
                   &sandbox->memory_event,
                   &sandbox->sample_timer,
                   &sandbox->launch.channel,
                   &sandbox->launch.gate,
                   &sandbox->launch.disk,
                   &sandbox->launch.lower,
                   &sandbox->egress_listeners[0],
                   &sandbox->egress_listeners[1],
                   &sandbox->launch.loopback,
                   &sandbox->loopback,
                   &sandbox->relay_loopback,
                   &sandbox->resident_timer};
    for (size_t i = 0; i < COUNT_OF(held); i++)
        fd_close(held[i]);
    sandbox_close_idmaps(sandbox);
    cgroup_close(&sandbox->launch.cgroup);
    json_decref(sandbox->denial_counts);
    arena_free(&sandbox->stop_arena);
}

void linux_collect(struct sandbox *sandbox, struct sandbox_report *out)
{
    int64_t reaped_cpu_time = end_processes(sandbox, &out->all_dead);
    cgroup_report(&sandbox->launch.cgroup, out);
    bool namespaces = sandbox->launch.plan->target.namespaces;
    /* Processes that die with a pid namespace are not added to init's resource usage. */
    if (out->cpu_time_ms == UNMEASURED && (!namespaces || sandbox->command_ended))
        out->cpu_time_ms = reaped_cpu_time;
    if (out->cpu_time_ms != UNMEASURED)
        out->cpu_time_ms = MAX(out->cpu_time_ms - sandbox->spared_cpu_ms, 0);
    if (out->process_count_peak > 0 && namespaces)
        out->process_count_peak--;
    out->out_of_memory &= !sandbox->launch.plan->survives_oom;
    out->killed_background = sandbox->killed_background;
    out->out_of_memory |= sandbox->out_of_memory;
    /* The kernel killed the process before it was reaped or sampled at its largest. */
    bool missed_the_peak = out->out_of_memory && !sandbox->command_ended;
    out->peak_resident_bytes = missed_the_peak ? UNMEASURED : sandbox->resident_peak;
    out->saw_syscalls = sandbox->launch.plan->target.seccomp_listener;
    out->denials = denials_list(sandbox->denial_counts);
    readonly_clean_up(sandbox);
    /* ext4 counts a block twice while it is written back. Unmounting would wait for that anyway. */
    if (sandbox->launch.plan->disk == DISK_IMAGE && sandbox->workspace >= 0)
        syncfs(sandbox->workspace);
    measure_disk(sandbox, out);
    let_go(sandbox);
}
