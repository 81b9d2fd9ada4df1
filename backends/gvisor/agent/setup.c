/* What backends/linux does before a task's command, as far as gVisor needs it done otherwise. */
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/gvisor/agent/init.h"
#include "backends/gvisor/gvisor.h"
#include "backends/linux/child/egress_listeners.h"
#include "base/fs/fd.h"
#include "base/pseudoterminal.h"
#include "base/text.h"
#include "compiler/plan/project.h"

/* /proc is the only folder that init can borrow. */
#define TASK_CGROUP "/proc/task"

enum {
    MAX_PIDS = 1 << 16 /* gVisor's own limit */
};

static bool is_planned(const struct plan *plan, const char *path)
{
    LIST_EACH (op, plan->mounts)
        if (text_equal(op->target, path))
            return true;
    return false;
}

/* gVisor fills /dev by itself, whatever the policy denies. */
static int remove_unplanned_devices(const struct plan *plan)
{
    glob_t found;
    if (glob("/dev/*", 0, NULL, &found) != 0)
        return -1;
    int result = 0;
    for (char **path = found.gl_pathv; *path && result == 0; path++) {
        struct stat status;
        if (is_planned(plan, *path))
            continue;
        result = lstat(*path, &status);
        if (result == 0 && S_ISCHR(status.st_mode))
            result = unlink(*path);
    }
    globfree(&found);
    return result;
}

static int open_terminal(struct gvisor_init *init)
{
    const struct sandbox_spec *spec = &init->launch.spec;
    if (spec->stdio[0] >= 0 && spec->stdio[1] >= 0 && spec->stdio[2] >= 0)
        return piped_terminal_open(&init->tracer.piped_terminal, spec, &init->master);
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    init->master = open("/dev/ptmx", flags);
    if (init->master < 0)
        return -1;
    init->terminal = terminal_open_peer(init->master, flags);
    if (init->terminal < 0 || ioctl(init->terminal, TIOCSCTTY, 0) < 0 ||
        terminal_set_modes(init->terminal, &spec->terminal_modes) < 0)
        return -1;
    return ioctl(init->terminal, TIOCSWINSZ, &spec->terminal_size);
}

static int join_pids_cgroup(struct gvisor_init *init)
{
    const struct limit *pids = &init->launch.plan->limits[LIMIT_PIDS];
    char with_init[24];
    snprintf(with_init, sizeof with_init, "%" PRIu64,
             pids->set && pids->value < MAX_PIDS ? pids->value + 1 : MAX_PIDS);
    if (mount("cgroup", "/proc", "cgroup", 0, "pids") < 0 || mkdir(TASK_CGROUP, 0700) < 0 ||
        file_write_small(AT_FDCWD, TASK_CGROUP "/pids.max", with_init) < 0 ||
        file_write_small(AT_FDCWD, TASK_CGROUP "/cgroup.procs", "1") < 0)
        return -1;
    init->tracer.pids_current = open(TASK_CGROUP "/pids.current", O_RDONLY | O_CLOEXEC);
    return init->tracer.pids_current < 0 ? -1 : umount2("/proc", MNT_DETACH);
}

static int prepare(struct gvisor_init *init, struct error *err)
{
    sigset_t signals;
    sigfillset(&signals);
    umask(022);
    if (sigprocmask(SIG_SETMASK, &signals, NULL) < 0 || setsid() < 0 ||
        prctl(PR_SET_NAME, "sealcell-init") < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(err, "cannot start the task's init");
    if (init->launch.plan->network.is_on &&
        egress_listeners_open_in_namespace(&init->launch, err) < 0)
        return -1;
    if (open_terminal(init) < 0)
        return error_errno(err, "cannot make the task's terminal");
    if (remove_unplanned_devices(init->launch.plan) < 0)
        return error_errno(err, "cannot remove gVisor's other devices");
    if (join_pids_cgroup(init) < 0)
        return error_errno(err, "cannot limit the task's processes in gVisor");
    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return error_errno(err, "cannot mount the task's /proc");
    return 0;
}

/* The same plan, but its filter sends calls to the tracer instead of to a seccomp listener. */
static const struct plan *plan_for_tracer(const struct plan *given)
{
    struct plan *plan = memcpy(arena_alloc(given->arena, sizeof *plan), given, sizeof *plan);
    struct sock_filter *program = arena_alloc(plan->arena, plan->seccomp.count * sizeof *program);
    for (size_t i = 0; i < plan->seccomp.count; i++) {
        program[i] = plan->seccomp.instructions[i];
        if (program[i].code == (BPF_RET | BPF_K) && program[i].k == SECCOMP_RET_USER_NOTIF)
            program[i].k = SECCOMP_RET_TRACE;
    }
    plan->seccomp.instructions = program;
    plan->target.seccomp_listener = false;
    return plan;
}

/* A change of uid clears the dumpable flag, and only root could then write the id maps. */
static int become_the_tasks_user(const struct tracer *tracer, struct error *err)
{
    const struct plan *plan = tracer->plan;
    const struct identity inner = identity_inside(plan);
    const struct identity outer = {GVISOR_TASK_ID, GVISOR_TASK_ID};
    /* Where gVisor has this file, it wants setgroups denied before gid_map is written. */
    bool has_setgroups = access("/proc/self/setgroups", F_OK) == 0;
    if (identity_assume(outer) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0 || unshare(CLONE_NEWUSER) < 0 ||
        identity_write_maps(0, inner, outer, has_setgroups) < 0)
        return error_errno(err, "cannot take the task's uid in gVisor");
    return tracer_ask_for_repairs(tracer) < 0 ? error_errno(err, "cannot load a filter in gVisor")
                                              : 0;
}

/*
 * From 2023-12, gVisor's pids cgroup counts every fork but checks only some. RLIMIT_NPROC checks
 * all. gVisor counts init as one of the same user's processes.
 */
static int limit_processes(const struct limit *pids, struct error *err)
{
    const struct rlimit limit = {pids->value + 1, pids->value + 1};
    if (pids->set && pids->value < MAX_PIDS && setrlimit(RLIMIT_NPROC, &limit) < 0)
        return error_errno(err, "cannot limit the task's processes in gVisor");
    return 0;
}

static int take_streams(const struct gvisor_init *init, struct error *err)
{
    const struct sandbox_spec *spec = &init->launch.spec;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(spec->stdio[fd] >= 0 ? spec->stdio[fd] : init->terminal, fd) < 0)
            return error_errno(err, "cannot give the task its streams");
    if (close_range(STDERR_FILENO + 1, INT_MAX, CLOSE_RANGE_CLOEXEC) < 0)
        return error_errno(err, "cannot keep the agent's descriptors from the task");
    return 0;
}

static _Noreturn void become_command(struct gvisor_init *init)
{
    struct error *err = &init->outcome->error;
    fd_close(&init->launch.spec.egress_listeners);
    if (take_streams(init, err) < 0 || launch_wait_at_gate(&init->launch, err) < 0 ||
        limit_processes(&init->launch.plan->limits[LIMIT_PIDS], err) < 0 ||
        become_the_tasks_user(&init->tracer, err) < 0) {
        init->outcome->stage = COMMAND_SETUP_FAILED;
        _exit(EXIT_FAILURE);
    }
    command_main(&init->launch, init->terminal, init->outcome);
}

static int fork_command(struct gvisor_init *init)
{
    init->outcome = mmap(NULL, sizeof *init->outcome, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (init->outcome == MAP_FAILED ||
        fd_socket_pair(SOCK_SEQPACKET, &init->gate, &init->launch.gate) < 0)
        return -1;
    init->command = fork();
    if (init->command == 0)
        become_command(init);
    fd_close(&init->launch.gate);
    /* These are the monitor's log, which the task could open through /proc. */
    if (init->command < 0 || close_range(STDIN_FILENO, STDERR_FILENO, 0) < 0)
        return -1;
    tracer_count_processes(&init->tracer);
    if (init->tracer.plan->is_cell)
        init->tracer.executor = init->command;
    return tracer_attach(init->command);
}

int init_set_up(struct gvisor_init *init, const struct sandbox_spec *spec, struct error *err)
{
    const struct plan *plan = plan_for_tracer(spec->plan);
    *init = (struct gvisor_init){.launch = {.plan = plan,
                                            .spec = *spec,
                                            .workspace = plan_workspace_path(plan),
                                            .tmp = ROOTFS_TMP,
                                            .environment = spec->environment,
                                            .starts_clean = !plan->appears_as_root},
                                 .tracer = {.plan = plan, .denial_counts = json_object()},
                                 .gate = -1,
                                 .master = -1,
                                 .terminal = -1};
    if (prepare(init, err) < 0)
        return -1;
    return fork_command(init) < 0 ? error_errno(err, "cannot fork and trace the task") : 0;
}
