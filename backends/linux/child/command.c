/*
 * The command process, from its fork to the exec of the user's program.
 *
 * It joins the task's cgroups if init has not, starts a process group, sets rlimits, drops its
 * privileges and applies Landlock. Once the supervisor has put the input files in place, it enters
 * the working directory and loads the seccomp filter. It then waits until the task's audit record
 * is durable, and executes the program.
 *
 * It may share init's memory, so it allocates nothing. It reports a failure in command_outcome.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backends/linux/child/landlock.h"
#include "backends/linux/child/launch.h"
#include "base/fs/fd.h"
#include "base/ipc/late_command.h"
#include "compiler/policy/remedy.h"

enum {
    EXIT_NEVER_BEGAN = 125
};

int launch_wait_at_gate(const struct launch *launch, struct error *err)
{
    char step;
    if (TEMP_FAILURE_RETRY(read(launch->gate, &step, 1)) != 1)
        return error_set(err, "the supervisor called the task off");
    return 0;
}

static int join_cgroup(const struct launch *launch, struct error *err)
{
    const struct plan *plan = launch->plan;
    if (plan->target.namespaces)
        return 0;
    if (cgroup_finish_joining(&launch->cgroup, launch->joining) < 0)
        return error_errno(err, "cannot join the task's cgroup");
    /* Runtimes append the path in /proc/self/cgroup to /sys/fs/cgroup, so it must be "/". */
    if (plan->target.rootfs && plan->shows_limits && unshare(CLONE_NEWCGROUP) < 0)
        return error_errno(err, "cannot make the task's cgroup namespace");
    return 0;
}

/* Job control can stop the command only if it has its own process group in init's session. */
static int become_foreground_job(int terminal, struct error *err)
{
    if (setpgid(0, 0) < 0 || (terminal >= 0 && tcsetpgrp(terminal, getpid()) < 0))
        return error_errno(err, "cannot start the task's process group");
    return 0;
}

static int keep_first_cpus(unsigned count)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) < 0)
        return -1;
    unsigned seen = 0;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus) && ++seen > count)
            CPU_CLR(cpu, &cpus);
    return sched_setaffinity(0, sizeof cpus, &cpus);
}

static int set_limits(const struct plan *plan, struct error *err)
{
    LIST_EACH (setting, plan->rlimits) {
        __rlimit_resource_t resource = (__rlimit_resource_t)setting->resource;
        struct rlimit limit;
        if (getrlimit(resource, &limit) < 0)
            return error_errno(err, "cannot read %s", setting->name);
        if (setting->value < limit.rlim_max)
            limit.rlim_max = setting->value;
        limit.rlim_cur = limit.rlim_max;
        if (setrlimit(resource, &limit) < 0)
            return error_errno(err, "cannot set %s", setting->name);
    }
    if (plan->cpu_affinity > 0 && keep_first_cpus(plan->cpu_affinity) < 0)
        return error_errno(err, "cannot limit the task's CPUs");
    return 0;
}

/* Root owns the /proc files of a process that is not dumpable. No user code runs yet. */
static int open_oom_score(const struct launch *launch)
{
    bool is_hidden = prctl(PR_GET_DUMPABLE) != 1;
    if (is_hidden && prctl(PR_SET_DUMPABLE, 1) < 0)
        return -1;
    int score = launch_open_own_proc(launch, "oom_score_adj", O_RDWR);
    if (is_hidden && prctl(PR_SET_DUMPABLE, 0) < 0)
        _exit(EXIT_NEVER_BEGAN);
    return score;
}

/* Without a memory cgroup, the supervisor chooses what to kill, and the cell can do without it. */
static int pass_oom_score(const struct launch *launch, struct error *err)
{
    const struct plan *plan = launch->plan;
    if (!plan->survives_oom)
        return 0;
    AUTO_FD int score = open_oom_score(launch);
    if (score < 0 && plan->target.cgroup_version[CGROUP_MEMORY] == 0)
        return 0;
    if (score < 0 || fcntl(score, F_DUPFD, EXECUTOR_OOM_SCORE_FD) != EXECUTOR_OOM_SCORE_FD)
        return error_errno(err, "cannot give the cell's executor its oom_score_adj");
    return 0;
}

static int drop_privileges(const struct launch *launch, struct error *err)
{
    const struct plan_target *target = &launch->plan->target;
    /* Empty the bounding set where we may. Exec could not regain these capabilities in any case. */
    unsigned long capability = 0;
    while (!launch->starts_clean && prctl(PR_CAPBSET_DROP, capability) == 0)
        capability++;
    /* Uid 0 gets the bounding set at each exec, so for root the loop must have passed the last. */
    if (launch->plan->appears_as_root &&
        (prctl(PR_CAPBSET_READ, capability) >= 0 || errno != EINVAL || capability == 0))
        return error_errno(err, "cannot drop root's capabilities");
    if (target->own_uid && !target->namespaces && identity_assume(launch->identity) < 0)
        return error_errno(err, "cannot take the task's uid");
    if (identity_drop_capabilities() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return error_errno(err, "cannot drop privileges");
    return 0;
}

static int enter_working_dir(const struct launch *launch, struct error *err)
{
    /* A monitor must not start among the task's files: QEMU looks for firmware in its cwd. */
    if (launch->plan->monitor_mounts.count > 0)
        return 0;
    if (chdir(launch->workspace) < 0)
        return error_errno(err, "the task cannot enter %s", launch->workspace);
    if (*launch->spec.cwd && chdir(launch->spec.cwd) < 0)
        return error_errno(err, "cwd: cannot enter '%s'%s", launch->spec.cwd,
                           *launch->spec.cwd == '/' ? "" : " in the workspace");
    return 0;
}

static int restore_signals(const struct launch *launch, struct error *err)
{
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG && !launch->starts_clean; number++)
        signal(number, SIG_DFL);
    return sigprocmask(SIG_SETMASK, &none, NULL) < 0 ? error_errno(err, "cannot unblock signals")
                                                     : 0;
}

static int load_seccomp(const struct launch *launch, struct command_outcome *outcome)
{
    const struct plan *plan = launch->plan;
    const struct syscall_program *filter = launch->spec.trace ? &launch->seccomp : &plan->seccomp;
    const struct sock_fprog program = {(unsigned short)filter->count,
                                       (struct sock_filter *)filter->instructions};
    unsigned flags = plan->target.seccomp_listener ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0;
    int loaded = -1;
    /* From Linux 5.19, this flag keeps a signal from interrupting a call that is being traced. */
    if (launch->spec.trace)
        loaded = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                              flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &program);
    if (loaded < 0)
        loaded = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    if (loaded < 0) {
        error_errno(&outcome->error, "cannot load the seccomp filter");
        return error_remedy(&outcome->error, REMEDY_SECCOMP);
    }
    if (plan->target.seccomp_listener)
        outcome->listener = loaded;
    return 0;
}

/* Landlock's rules are tied to inodes, and restoring a layer replaces some. */
static int confine_files(const struct launch *launch, struct error *err)
{
    const bool waits_first = launch->spec.restores_layer;
    if ((waits_first && launch_wait_at_gate(launch, err) < 0) ||
        landlock_enforce(launch->plan, launch->workspace, launch->tmp,
                         &launch->cgroup_view.host_paths, err) < 0)
        return -1;
    return waits_first ? 0 : launch_wait_at_gate(launch, err);
}

static int confine(const struct launch *launch, int terminal, struct command_outcome *outcome)
{
    struct error *err = &outcome->error;
    if (join_cgroup(launch, err) < 0 || become_foreground_job(terminal, err) < 0 ||
        pass_oom_score(launch, err) < 0 || set_limits(launch->plan, err) < 0 ||
        drop_privileges(launch, err) < 0 || confine_files(launch, err) < 0 ||
        enter_working_dir(launch, err) < 0 || restore_signals(launch, err) < 0 ||
        load_seccomp(launch, outcome) < 0)
        return -1;
    /* From here on, the filter is certain to allow only read, execve and exit_group. */
    return launch_wait_at_gate(launch, err);
}

static int receive_command(char *const **argv, char ***environment, struct error *err)
{
    if (!**argv && !(*argv = late_command_read(STDIN_FILENO, environment)))
        return error_set(err, "the task's command never arrived");
    return 0;
}

_Noreturn void command_main(const struct launch *launch, int terminal,
                            struct command_outcome *outcome)
{
    char *const *argv = launch->spec.argv;
    char **environment = launch->environment;
    if (confine(launch, terminal, outcome) < 0 ||
        receive_command(&argv, &environment, &outcome->error) < 0) {
        outcome->stage = COMMAND_SETUP_FAILED;
        _exit(EXIT_NEVER_BEGAN);
    }
    outcome->stage = COMMAND_EXECUTING;
    environ = environment;
    execvp(argv[0], argv);
    outcome->exec_errno = errno;
    outcome->stage = COMMAND_EXEC_FAILED;
    _exit(EXIT_NEVER_BEGAN);
}
