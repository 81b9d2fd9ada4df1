/* What happens while a task runs: init's messages, denied syscalls, and limits that are watched. */
#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/linux/child/layer.h"
#include "backends/linux/denials.h"
#include "backends/linux/sandbox.h"
#include "backends/linux/trace/calls.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"

enum {
    STOP_DEADLINE_MS = 1000,
    STOP_WAIT_MS = 100, /* for one process; the parent of a vfork stops only after its child */
    STOP_PAUSE_US = 200
};

enum {
    FEWEST_CPU_SAMPLES = 10,
    SHORTEST_SAMPLE_MS = 10,
    WEAK_SAMPLE_MS = 100,
    SHORTEST_RESIDENT_SAMPLE_MS = 50,
    LONGEST_RESIDENT_SAMPLE_MS = 2000,
    MAX_LISTED_PROCESSES = 200
};

static int watch(struct sandbox *sandbox, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    return fd < 0 ? 0 : epoll_ctl(sandbox->events, EPOLL_CTL_ADD, fd, &event);
}

static void unwatch(struct sandbox *sandbox, int fd)
{
    epoll_ctl(sandbox->events, EPOLL_CTL_DEL, fd, NULL);
}

static bool samples_anything(const struct plan *plan)
{
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++)
        if (plan->sampled[id])
            return true;
    return false;
}

static int set_timer(int timer, uint64_t delay_ms)
{
    const struct itimerspec once = {
        .it_value = {(time_t)(delay_ms / 1000), (long)(delay_ms % 1000) * 1000000}};
    return timerfd_settime(timer, 0, &once, NULL);
}

/* Sample again before the task could reach its limit, even with every CPU busy. */
static int schedule_sample(struct sandbox *sandbox, uint64_t cpu_used_ms)
{
    const struct plan *plan = sandbox->launch.plan;
    uint64_t delay = WEAK_SAMPLE_MS, limit = plan->limits[LIMIT_CPU].value;
    if (!samples_anything(plan))
        delay =
            MAX(MIN(limit - cpu_used_ms, limit / FEWEST_CPU_SAMPLES) / (uint64_t)get_nprocs_conf(),
                SHORTEST_SAMPLE_MS);
    return set_timer(sandbox->sample_timer, delay);
}

/* The kernel keeps no such peak. Samples grow rarer with age, so that an idle cell costs little. */
static int schedule_resident_sample(const struct sandbox *sandbox)
{
    uint64_t delay = (clock_now_ms() - sandbox->watched_since_ms) / 20;
    return set_timer(sandbox->resident_timer,
                     MIN(MAX(delay, SHORTEST_RESIDENT_SAMPLE_MS), LONGEST_RESIDENT_SAMPLE_MS));
}

void sandbox_sample_resident_memory(struct sandbox *sandbox)
{
    int64_t resident = cgroup_resident_bytes(&sandbox->launch.cgroup);
    sandbox->resident_peak = MAX(sandbox->resident_peak, resident);
}

static void take_resident_sample(struct sandbox *sandbox)
{
    sandbox_sample_resident_memory(sandbox);
    if (schedule_resident_sample(sandbox) < 0)
        unwatch(sandbox, sandbox->resident_timer);
}

int sandbox_watch(struct sandbox *sandbox, struct error *err)
{
    const struct plan *plan = sandbox->launch.plan;
    if (plan->limits[LIMIT_MEMORY].set && !plan->survives_oom &&
        cgroup_watch_memory(&sandbox->launch.cgroup, &sandbox->memory_event, err) < 0)
        return -1;
    if (plan->limits[LIMIT_CPU].set || samples_anything(plan)) {
        sandbox->sample_timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        if (sandbox->sample_timer < 0 || schedule_sample(sandbox, 0) < 0)
            return error_errno(err, "cannot start the timer for the task's limits");
    }
    if (sandbox->launch.cgroup.by_role[CGROUP_MEMORY] >= 0) {
        sandbox->watched_since_ms = clock_now_ms();
        sandbox->resident_timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        if (sandbox->resident_timer < 0 || schedule_resident_sample(sandbox) < 0)
            return error_errno(err, "cannot start the timer for the task's memory");
    }
    sandbox->events = epoll_create1(EPOLL_CLOEXEC);
    if (sandbox->events < 0 || watch(sandbox, sandbox->channel) < 0 ||
        watch(sandbox, sandbox->memory_event) < 0 || watch(sandbox, sandbox->sample_timer) < 0 ||
        watch(sandbox, sandbox->resident_timer) < 0)
        return error_errno(err, "cannot watch the task");
    return 0;
}

/* Kills the largest first, and returns what is still in use. The first process is the executor. */
static uint64_t kill_until_memory_fits(struct sandbox *sandbox, process_list processes,
                                       uint64_t used)
{
    while (used > sandbox->launch.plan->limits[LIMIT_MEMORY].value && processes.count > 1) {
        struct process_info *largest = &processes.items[1];
        for (size_t i = 2; i < processes.count; i++)
            if (processes.items[i].resident_bytes > largest->resident_bytes)
                largest = &processes.items[i];
        AUTO_FD int pidfd = procfs_open_process(largest->pid, largest->start_time);
        if (pidfd >= 0 && pidfd_send_signal(pidfd, SIGKILL, NULL, 0) == 0)
            sandbox->sampled_oom_kills++;
        else if (errno != ESRCH)
            break;
        used -= largest->resident_bytes;
        *largest = processes.items[--processes.count];
    }
    return used;
}

/* gVisor keeps a task's memory in one file, and need not keep that mapped in any process. */
static uint64_t gvisor_memory_bytes(process_list processes)
{
    const int max_fd = 64; /* it opens the file early */
    LIST_EACH (process, processes) {
        for (int fd = 0; process->threads > 1 && fd < max_fd; fd++) {
            char link[64], name[64] = "";
            struct stat file;
            snprintf(link, sizeof link, "/proc/%d/fd/%d", process->pid, fd);
            if (readlink(link, name, sizeof name - 1) > 0 &&
                text_starts_with(name, "/memfd:runsc-memory") && stat(link, &file) == 0)
                return (uint64_t)file.st_blocks * S_BLKSIZE;
        }
    }
    return 0;
}

static void sample_processes(struct sandbox *sandbox, uint64_t used[LIMIT_COUNT])
{
    AUTO_ARENA struct arena arena = {0};
    process_list processes = procfs_descendants(&arena, sandbox->init);
    struct process_info init;
    if (procfs_read_process(sandbox->init, &init) == 0)
        used[LIMIT_CPU] = init.cpu_time_ms;
    LIST_EACH (process, processes) {
        used[LIMIT_CPU] += process->cpu_time_ms;
        used[LIMIT_MEMORY] += process->resident_bytes;
        used[LIMIT_PIDS] += process->threads;
    }
    if (sandbox->launch.plan->target.isolation == ISOLATION_GVISOR) {
        uint64_t in_file = gvisor_memory_bytes(processes);
        used[LIMIT_MEMORY] = MAX(used[LIMIT_MEMORY], in_file);
    }
    if (sandbox->resident_timer < 0)
        sandbox->resident_peak = MAX(sandbox->resident_peak, (int64_t)used[LIMIT_MEMORY]);
    if (sandbox->launch.plan->survives_oom && sandbox->launch.plan->sampled[LIMIT_MEMORY])
        used[LIMIT_MEMORY] = kill_until_memory_fits(sandbox, processes, used[LIMIT_MEMORY]);
}

static void sample_dirs(const struct sandbox *sandbox, uint64_t used[LIMIT_COUNT])
{
    AUTO_ARENA struct arena arena = {0};
    const struct launch *launch = &sandbox->launch;
    const struct limit *files = &launch->plan->limits[LIMIT_FILES];
    AUTO_FD int tmp = open(launch->host_tmp, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    AUTO_FD int upper = fd_open_dir(AT_FDCWD, path_join(&arena, launch->places, LAYER_UPPER));
    const int dirs[] = {sandbox->workspace, tmp, upper};
    const struct tree_size size =
        tree_measure_usage(dirs, COUNT_OF(dirs), files->set ? files->value : UINT64_MAX);
    used[LIMIT_DISK] = size.bytes;
    used[LIMIT_FILES] = size.files;
}

static void take_sample(struct sandbox *sandbox, struct sandbox_event *out)
{
    const struct plan *plan = sandbox->launch.plan;
    uint64_t used[LIMIT_COUNT] = {0};
    if (plan->sampled[LIMIT_CPU] || plan->sampled[LIMIT_MEMORY] || plan->sampled[LIMIT_PIDS])
        sample_processes(sandbox, used);
    if (plan->sampled[LIMIT_DISK] || plan->sampled[LIMIT_FILES])
        sample_dirs(sandbox, used);
    bool counts_cpu = plan->limits[LIMIT_CPU].set && !plan->sampled[LIMIT_CPU];
    int64_t cpu_time = counts_cpu ? cgroup_cpu_time_ms(&sandbox->launch.cgroup) : 0;
    if (counts_cpu)
        used[LIMIT_CPU] =
            (uint64_t)(MAX(cpu_time, sandbox->spared_cpu_ms) - sandbox->spared_cpu_ms);
    sandbox->sampled_cpu_ms = used[LIMIT_CPU];

    for (enum limit_id id = 0; id < LIMIT_COUNT; id++) {
        if ((plan->sampled[id] || (id == LIMIT_CPU && counts_cpu)) &&
            used[id] > plan->limits[id].value) {
            *out = (struct sandbox_event){EVENT_LIMIT, .limit = id};
            unwatch(sandbox, sandbox->sample_timer);
            return;
        }
    }
    if (cpu_time == UNMEASURED || schedule_sample(sandbox, used[LIMIT_CPU]) < 0)
        out->kind = EVENT_CRASHED;
}

uint64_t linux_sampled_cpu_ms(const struct sandbox *sandbox)
{
    return sandbox->sampled_cpu_ms;
}

/* The filter could kill the process itself, but then nobody would learn why. */
static int refuse_foreign_call(struct sandbox *sandbox, const struct seccomp_notif *call)
{
    denials_count(sandbox->denial_counts, SYSCALL_FOREIGN_NAME);
    if (review_is_waiting(sandbox->listener, call))
        syscall(SYS_tkill, call->pid, SIGSYS);
    return ENOSYS;
}

/* Only for a call that nothing but a reviewed guard denies. */
static bool make_exception(struct sandbox *sandbox, const struct seccomp_notif *call,
                           const uint64_t arguments[6], struct seccomp_notif_resp *answer)
{
    const struct plan *plan = sandbox->launch.plan;
    if (!denials_allowed_by_first(plan, plan->syscalls.count - plan->reviewed_rules, call->data.nr,
                                  arguments))
        return false;
    if (call->data.nr != SYS_ptrace)
        return review_chmod(&sandbox->launch, sandbox->listener, call, &answer->error);
    if (!review_exit_tracing(plan->arena, &sandbox->exit_tracers, call))
        return false;
    answer->flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    return true;
}

/* A denied call never runs: it fails with the policy's errno, or waits until the task is killed. */
static void answer_syscall(struct sandbox *sandbox, struct sandbox_event *out)
{
    const struct plan *plan = sandbox->launch.plan;
    struct seccomp_notif call = {0};
    if (ioctl(sandbox->listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    uint64_t arguments[6];
    for (size_t i = 0; i < COUNT_OF(arguments); i++)
        arguments[i] = call.data.args[i];
    struct seccomp_notif_resp answer = {.id = call.id};
    if (review_is_foreign(&call))
        answer.error = -refuse_foreign_call(sandbox, &call);
    else if (sandbox->launch.spec.trace && trace_call(&sandbox->launch, &call, arguments))
        answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else if (!make_exception(sandbox, &call, arguments, &answer))
        answer.error = -denials_judge(plan, sandbox->denial_counts, call.data.nr, arguments, out);
    if (out->kind != EVENT_SYSCALL)
        ioctl(sandbox->listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

static bool has_kill_rule(const struct plan *plan)
{
    LIST_EACH (rule, plan->syscalls)
        if (rule->action == SYSCALL_KILL)
            return true;
    return false;
}

int64_t sandbox_untold_oom_kills(const struct sandbox *sandbox)
{
    return MAX(cgroup_oom_kills(&sandbox->launch.cgroup), 0) + sandbox->sampled_oom_kills -
           sandbox->told_oom_kills;
}

/* In a cell, the kills that its commands were told of are not the cause of its own end. */
static void note_sudden_death(struct sandbox *sandbox)
{
    if (sandbox->launch.plan->survives_oom && sandbox_untold_oom_kills(sandbox) > 0)
        sandbox->out_of_memory = true;
}

static void report_end(struct sandbox *sandbox, int status, struct sandbox_event *out)
{
    const struct plan *plan = sandbox->launch.plan;
    sandbox->command_ended = true;
    *out = (struct sandbox_event){EVENT_ENDED, .status = status};
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
        note_sudden_death(sandbox);
    /* Without a listener, the kernel's own kill is the only evidence. */
    if (!plan->target.seccomp_listener && WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS &&
        has_kill_rule(plan))
        *out = (struct sandbox_event){EVENT_SYSCALL, .syscall = "unknown"};
}

static void hear_from_init(struct sandbox *sandbox, struct sandbox_event *out)
{
    struct message message;
    int fds[MAX_PASSED_FDS];
    int received = channel_receive(sandbox->channel, &message, fds);
    AUTO_FD int listener = fds[0];
    if (received < 0 && errno == EAGAIN)
        return;
    if (received <= 0) {
        if (!sandbox->command_ended)
            note_sudden_death(sandbox);
        out->kind = sandbox->command_ended ? EVENT_EMPTY : EVENT_CRASHED;
        return;
    }
    switch (message.type) {
    case MESSAGE_STARTED:
        sandbox->listener = fd_take(&listener);
        if (watch(sandbox, sandbox->listener) < 0)
            out->kind = EVENT_CRASHED;
        break;
    case MESSAGE_SETUP_FAILED:
        out->kind = EVENT_SETUP_FAILED;
        sandbox_setup_error(&message, &out->error);
        break;
    case MESSAGE_EXEC_FAILED:
        *out = (struct sandbox_event){EVENT_EXEC_FAILED, .status = message.value};
        break;
    case MESSAGE_ENDED:
        sandbox->killed_background = message.leaves_processes;
        report_end(sandbox, message.value, out);
        break;
    case MESSAGE_EXPIRED:
        *out = (struct sandbox_event){EVENT_LIMIT, .limit = LIMIT_WALL};
        break;
    default:
        out->kind = message.type == MESSAGE_STOPPED ? EVENT_STOPPED : EVENT_EMPTY;
    }
}

/* The event also comes when a group above ours runs out, which need not concern this task. */
static void check_memory(struct sandbox *sandbox, struct sandbox_event *out)
{
    const struct launch *launch = &sandbox->launch;
    eventfd_t count;
    eventfd_read(sandbox->memory_event, &count);
    if (!cgroup_memory_is_full(&launch->cgroup, launch->plan->limits[LIMIT_MEMORY].value) &&
        !cgroup_ran_out_of_memory(&launch->cgroup))
        return;
    sandbox->out_of_memory = true;
    *out = (struct sandbox_event){EVENT_LIMIT, .limit = LIMIT_MEMORY};
}

void sandbox_check_limits(struct sandbox *sandbox, struct sandbox_event *out)
{
    struct epoll_event ready[5];
    int count = epoll_wait(sandbox->events, ready, COUNT_OF(ready), 0);
    for (int i = 0; i < count && out->kind == EVENT_NONE; i++) {
        if (ready[i].data.fd == sandbox->sample_timer)
            take_sample(sandbox, out);
        else if (ready[i].data.fd == sandbox->resident_timer)
            take_resident_sample(sandbox);
        else if (ready[i].data.fd == sandbox->memory_event)
            check_memory(sandbox, out);
    }
}

void linux_next_event(struct sandbox *sandbox, struct sandbox_event *out)
{
    struct epoll_event ready;
    out->kind = EVENT_NONE;
    if (epoll_wait(sandbox->events, &ready, 1, 0) != 1)
        return;
    if (ready.data.fd == sandbox->channel) {
        hear_from_init(sandbox, out);
    } else if (ready.data.fd == sandbox->sample_timer) {
        take_sample(sandbox, out);
    } else if (ready.data.fd == sandbox->resident_timer) {
        take_resident_sample(sandbox);
    } else if (ready.data.fd == sandbox->memory_event) {
        check_memory(sandbox, out);
    } else if (ready.events & EPOLLIN) {
        answer_syscall(sandbox, out);
    } else {
        unwatch(sandbox, sandbox->listener);
    }
}

static void signal_one(const struct process_info *process, int signal)
{
    AUTO_FD int pidfd = procfs_open_process(process->pid, process->start_time);
    if (pidfd >= 0)
        pidfd_send_signal(pidfd, signal, NULL, 0);
}

static void signal_all(const struct sandbox *sandbox, int signal)
{
    AUTO_ARENA struct arena arena = {0};
    process_list processes = procfs_descendants(&arena, sandbox->init);
    LIST_EACH (process, processes)
        signal_one(process, signal);
}

void linux_signal(struct sandbox *sandbox, enum signal_scope scope, int signal)
{
    if (scope == SIGNAL_COMMAND) {
        channel_send_value(sandbox->channel, MESSAGE_SIGNAL, signal);
    } else {
        channel_send_value(sandbox->channel, MESSAGE_LINGER, 0);
        signal_all(sandbox, signal);
    }
}

static void await_stop(pid_t pid, uint64_t deadline)
{
    struct process_info process;
    while (procfs_read_process(pid, &process) == 0 && !strchr("TtZX", process.state) &&
           clock_now_ms() < deadline)
        usleep(STOP_PAUSE_US);
}

/*
 * A shell that saw its job stop would put it in the background. So each process has stopped before
 * its children do, and goes on after them. One that the task itself had stopped is left alone.
 */
static void stop_all(struct sandbox *sandbox)
{
    uint64_t deadline = clock_now_ms() + STOP_DEADLINE_MS;
    AUTO_JSON *seen = json_object();
    /* Again, for those that were forked meanwhile. */
    for (size_t known = SIZE_MAX; known != json_object_size(seen) && clock_now_ms() < deadline;) {
        process_list processes = procfs_descendants(&sandbox->stop_arena, sandbox->init);
        known = json_object_size(seen);
        LIST_EACH (process, processes) {
            const char *key = arena_printf(&sandbox->stop_arena, "%d", process->pid);
            if (json_object_get(seen, key) || process->state == 'T')
                continue;
            json_object_set_new(seen, key, json_true());
            LIST_PUSH(&sandbox->stop_arena, sandbox->stopped, *process);
            signal_one(process, SIGSTOP);
            await_stop(process->pid, MIN(deadline, clock_now_ms() + STOP_WAIT_MS));
        }
    }
}

static void continue_all(struct sandbox *sandbox)
{
    while (sandbox->stopped.count > 0)
        signal_one(&sandbox->stopped.items[--sandbox->stopped.count], SIGCONT);
    sandbox->stopped = (process_list){0};
    arena_free(&sandbox->stop_arena);
}

/* A frozen cgroup has init in it, so nobody could thaw it for a wind-down if the supervisor died.
 */
void linux_pause(struct sandbox *sandbox, bool paused)
{
    if (!paused) {
        cgroup_freeze(&sandbox->launch.cgroup, false);
        continue_all(sandbox);
    } else if (sandbox->winds_down || cgroup_freeze(&sandbox->launch.cgroup, true) < 0) {
        stop_all(sandbox);
    }
}

json_t *linux_list_processes(struct sandbox *sandbox)
{
    AUTO_ARENA struct arena arena = {0};
    process_list processes = procfs_descendants(&arena, sandbox->init);
    json_t *list = json_array();
    for (size_t i = 0; i < processes.count && i < MAX_LISTED_PROCESSES; i++)
        json_array_append_new(list, procfs_describe(&processes.items[i]));
    return list;
}
