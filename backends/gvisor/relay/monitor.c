/* Starts runsc, whose standard input becomes the agent's end of the mux. */
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "backends/guest/protocol/monitor.h"
#include "backends/gvisor/gvisor.h"
#include "backends/gvisor/relay/bundle.h"
#include "backends/gvisor/relay/runsc_tracer.h"
#include "backends/linux/child/privileges.h"
#include "base/fs/fd.h"
#include "compiler/plan/guest.h"

/*
 * The agent starts in the task's root, and has a loader if this program has one. That loader would
 * run what an image lists, with the agent's rights.
 */
static bool root_could_preload_into_agent(void)
{
    struct stat status;
    return getauxval(AT_BASE) != 0 &&
           ((lstat(JAIL_TASK "/etc", &status) == 0 && S_ISLNK(status.st_mode)) ||
            lstat(JAIL_TASK "/etc/ld.so.preload", &status) == 0);
}

static int write_bundle(struct arena *arena, const struct plan *plan, bool *allows_directfs,
                        struct error *err)
{
    if (root_could_preload_into_agent())
        return error_set(err, "the task's root has /etc/ld.so.preload, or a link for /etc, so "
                              "gvisor needs a sealcell that is linked statically");
    AUTO_JSON *configuration = runsc_configuration(arena, plan);
    if (!configuration)
        return error_set(err, "gVisor cannot mount a path that is not UTF-8");
    if (json_dump_file(configuration, JAIL_SCRATCH "/config.json", JSON_COMPACT) < 0)
        return error_errno(err, "cannot write runsc's configuration");
    /*
     * With directfs, gVisor's kernel removes and renames files itself, from a mount namespace in
     * which the jail's mount points are not busy. It refuses only for the mounts that it knows. So
     * a task could remove a denied path from a write grant, or a read-only link from its workspace.
     * A project can get more mounts at any time.
     */
    *allows_directfs = !plan->project && runsc_knows_every_removable_mount(configuration);
    return 0;
}

/* runsc would make these namespaces too, but by starting itself once more. */
static int put_agent_in_root(void)
{
    const struct identity self = {geteuid(), getegid()};
    if (prctl(PR_SET_DUMPABLE, 1) < 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 ||
        identity_write_maps(0, (struct identity){0, 0}, self, true) < 0)
        return -1;
    return mount(JAIL_AGENT_DIR, JAIL_TASK GVISOR_AGENT_DIR, NULL, MS_BIND | MS_REC, NULL);
}

/* runsc reads the host's MemTotal, and gVisor reports that in sysinfo and its own /proc/meminfo. */
static int show_memory_limit(const struct limit *memory)
{
    struct sysinfo host;
    if (sysinfo(&host) < 0)
        return -1;
    if (!memory->set || memory->value >= (uint64_t)host.totalram * host.mem_unit)
        return 0;
    AUTO_FD int file = open(JAIL_SCRATCH "/meminfo", O_WRONLY | O_CREAT | O_CLOEXEC, 0444);
    if (file < 0 || dprintf(file, "MemTotal: %" PRIu64 " kB\n", memory->value / 1024) < 0)
        return -1;
    /* Linux lets runsc mount a new /proc only while there is one with nothing covered. */
    if (mkdir(JAIL_SCRATCH "/proc", 0700) < 0 ||
        mount("/proc", JAIL_SCRATCH "/proc", NULL, MS_BIND, NULL) < 0)
        return -1;
    return mount(JAIL_SCRATCH "/meminfo", "/proc/meminfo", NULL, MS_BIND, NULL);
}

/* The platform is runsc's default: systrap where it has that, and else ptrace. */
static char *const *command_line(struct arena *arena, char *const *arguments, bool allows_directfs)
{
    /* The network is gVisor's own loopback, and the jail has the cgroups. */
    static const char *const always[] = {"runsc",
                                         "--rootless",
                                         "--network=none",
                                         "--ignore-cgroups",
                                         "--overlay2=none",
                                         "--host-uds=none",
                                         "--log=/proc/self/fd/2",
                                         "--panic-log=/proc/self/fd/2",
                                         ("--root=" JAIL_SCRATCH "/state")};
    string_list words = {0};
    for (size_t i = 0; i < COUNT_OF(always); i++)
        LIST_PUSH(arena, words, always[i]);
    if (text_equal(arguments[0], RUNSC_HAS_DIRECTFS))
        LIST_PUSH(arena, words, allows_directfs ? "--directfs=true" : "--directfs=false");
    LIST_PUSH(arena, words, "run");
    LIST_PUSH(arena, words, "--bundle=" JAIL_SCRATCH);
    LIST_PUSH(arena, words, "task");
    LIST_PUSH(arena, words, NULL);
    return (char *const *)words.items;
}

static _Noreturn void become_runsc(const struct monitor_start *start, int mux, char *const *words)
{
    /* Each of runsc's four starts would otherwise collect garbage. */
    static const char *const variables[] = {"GOGC=200", NULL};
    sigset_t none;
    sigemptyset(&none);
    if (dup2(mux, STDIN_FILENO) >= 0 && dup2(start->log, STDOUT_FILENO) >= 0 &&
        dup2(start->log, STDERR_FILENO) >= 0 && close_range(STDERR_FILENO + 1, ~0U, 0) == 0 &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0 && put_agent_in_root() == 0 &&
        show_memory_limit(&start->task->plan->limits[LIMIT_MEMORY]) == 0 &&
        (access(JAIL_RUNSC_PROGRAMS, F_OK) < 0 || runsc_tracer_start() == 0))
        execve(JAIL_RUNSC, words, (char *const *)variables);
    dprintf(STDERR_FILENO, "cannot start runsc: %m\n");
    _exit(1);
}

static int start_runsc(struct arena *arena, const struct monitor_start *start,
                       struct monitor_process *out, struct error *err)
{
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    bool allows_directfs = false;
    if (write_bundle(arena, start->task->plan, &allows_directfs, err) < 0)
        return -1;
    if (fd_socket_pair(SOCK_STREAM, &ours, &theirs) < 0)
        return error_errno(err, "cannot make the guest channel");
    pid_t child = fork();
    if (child == 0)
        become_runsc(start, theirs, command_line(arena, start->arguments, allows_directfs));
    if (child < 0)
        return error_errno(err, "cannot start runsc");
    *out = (struct monitor_process){"runsc", child, fd_take(&ours), .ring = -1};
    return 0;
}

const struct monitor runsc_monitor = {.name = "runsc", .start = start_runsc};
