/*
 * Init: the supervisor's child, and the parent of the task's command.
 *
 * Init closes the descriptors that it inherited, sets up the namespaces and the root, and sends
 * MESSAGE_PREPARED. It forks the command (command.c), then reaps children, forwards the
 * supervisor's signals, and makes the sockets for connections to the task's loopback. It stops when
 * the command ends (unless told to linger), when the supervisor goes away, or shortly after the
 * wall limit. In the last two cases a guest's relay may first get time to fetch the task's files.
 *
 * With a pid namespace, init is pid 1, and the kernel kills the task when init exits. Without one,
 * init is the keeper: a subreaper outside the task's cgroups, which kills every descendant itself.
 *
 * All of this runs between clone and exec, so it allocates nothing.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/linux/child/channel.h"
#include "backends/linux/child/launch.h"
#include "backends/linux/child/mount_namespace.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/tracee.h"
#include "compiler/plan/guest.h"

/* If the supervisor is stopped or stuck, init ends the task this long after wall time and grace. */
enum {
    BACKSTOP_MS = 2000
};

/* execvp may copy the whole argument list to this stack. Only touched pages use memory. */
enum {
    COMMAND_STACK_SIZE = 64 * 1024 * 1024
};

struct init {
    struct launch *launch;
    int terminal;
    int child_signals;
    pid_t command; /* 0 once it has been reaped */
    bool lingering;
    uint64_t wind_down_ms;
};

static bool is_pid_one(const struct init *init)
{
    return init->launch->plan->target.namespaces;
}

static int lowest_kept_from(const struct launch *launch, int from)
{
    const struct cgroup *cgroup = &launch->cgroup;
    int kept[10 + COUNT_OF(cgroup->groups)] = {
        launch->channel, launch->gate,    launch->spec.egress_listeners, launch->disk,
        launch->ledger,  cgroup->unified, cgroup->kill_switch,           launch->early_network,
        launch->lower,   launch->loopback};
    size_t count = 10;
    for (size_t i = 0; i < cgroup->count; i++)
        kept[count++] = cgroup->groups[i].join;
    int lowest = INT_MAX;
    for (size_t i = 0; i < count + launch->plan->mounts.count; i++) {
        int fd = i < count ? kept[i] : launch->idmaps[i - count];
        if (fd >= from && fd < lowest)
            lowest = fd;
    }
    LIST_EACH (fd, launch->spec.passed_fds)
        if (*fd >= from && *fd < lowest)
            lowest = *fd;
    return lowest;
}

/* Those that init keeps are close-on-exec, so the command gets only 0 to 2 and `passed_fds`. */
static int close_inherited_descriptors(const struct launch *launch)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (launch->spec.stdio[fd] >= 0 && dup2(launch->spec.stdio[fd], fd) < 0)
            return -1;
    LIST_EACH (fd, launch->spec.passed_fds)
        if (fcntl(*fd, F_SETFD, 0) < 0)
            return -1;
    for (int from = STDERR_FILENO + 1;;) {
        int kept = lowest_kept_from(launch, from);
        if (kept > from && close_range((unsigned)from, (unsigned)kept - 1, 0) < 0)
            return -1;
        if (kept == INT_MAX)
            return 0;
        from = kept + 1;
    }
}

static int detach_from_supervisor(struct init *init, struct error *err)
{
    const struct launch *launch = init->launch;
    sigset_t signals;
    sigfillset(&signals);
    umask(022);
    if (sigprocmask(SIG_SETMASK, &signals, NULL) < 0 || setsid() < 0 ||
        close_inherited_descriptors(launch) < 0 || prctl(PR_SET_NAME, "sealcell-init") < 0)
        return error_errno(err, "cannot start the task's init");
    if (is_pid_one(init) ? cgroup_finish_joining(&launch->cgroup, launch->joining) < 0
                         : prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return error_errno(err, "cannot take charge of the task's processes");
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    init->child_signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    return init->child_signals < 0 ? error_errno(err, "cannot watch the task's processes") : 0;
}

/*
 * Pid 1 has the task's uid, so it drops the descriptors that the task could misuse, and makes
 * itself non-dumpable.
 */
static int harden(struct init *init, struct error *err)
{
    fd_close(&init->launch->spec.egress_listeners);
    fd_close(&init->launch->disk);
    fd_close(&init->launch->lower);
    if (is_pid_one(init)) {
        struct cgroup *cgroup = &init->launch->cgroup;
        for (size_t i = 0; i < cgroup->count; i++)
            fd_close(&cgroup->groups[i].join);
        fd_close(&cgroup->unified);
        fd_close(&cgroup->kill_switch);
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
            return error_errno(err, "cannot tie the task to its supervisor");
    }
    return prctl(PR_SET_DUMPABLE, 0) < 0 ? error_errno(err, "cannot protect the task's init") : 0;
}

static int open_terminal(struct init *init, int *master)
{
    const struct launch *launch = init->launch;
    const int *stdio = launch->spec.stdio;
    if (stdio[0] >= 0 && stdio[1] >= 0 && stdio[2] >= 0)
        return 0;
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    *master = open("/dev/ptmx", flags);
    if (*master < 0 || unlockpt(*master) < 0)
        return -1;
    init->terminal = ioctl(*master, TIOCGPTPEER, flags);
    if (init->terminal < 0 || ioctl(init->terminal, TIOCSCTTY, 0) < 0 ||
        tcsetattr(init->terminal, TCSANOW, &launch->spec.terminal_modes) < 0 ||
        ioctl(init->terminal, TIOCSWINSZ, &launch->spec.terminal_size) < 0)
        return -1;
    if (!is_pid_one(init) && launch->plan->target.own_uid &&
        fchown(init->terminal, launch->identity.uid, launch->identity.gid) < 0)
        return -1;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (stdio[fd] < 0 && dup2(init->terminal, fd) < 0)
            return -1;
    return 0;
}

static int hand_over_tmp(const struct launch *launch)
{
    AUTO_FD int tmp = open(launch->own_tmp, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return tmp < 0 ? -1
                   : channel_send(launch->channel, &(struct message){.type = MESSAGE_TMP},
                                  (int[]){tmp, -1});
}

static int prepare(struct init *init, struct error *err)
{
    const struct launch *launch = init->launch;
    struct message prepared = {.type = MESSAGE_PREPARED};
    AUTO_FD int master = -1;
    if (detach_from_supervisor(init, err) < 0 ||
        namespaces_prepare(init->launch, &prepared.rootfs, err) < 0)
        return -1;
    if (launch->plan->target.rootfs)
        prepared.mount_namespace = mount_namespace_own_id();
    if (harden(init, err) < 0)
        return -1;
    if (open_terminal(init, &master) < 0)
        return error_errno(err, "cannot make the task's terminal");
    if (launch->spec.hands_over_tmp && hand_over_tmp(launch) < 0)
        return error_errno(err, "cannot hand over the tmp folder");
    AUTO_FD int workspace = open(launch->own_workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (workspace < 0 || channel_send(launch->channel, &prepared, (int[]){workspace, master}) < 0)
        return error_errno(err, "cannot hand over the workspace");
    if (launch->plan->guest_disk.exists && launch->plan->monitor_mounts.count > 0 &&
        dup2(workspace, JAIL_WORKSPACE_FD) < 0)
        return error_errno(err, "cannot keep the workspace open for the relay");
    return 0;
}

struct command_start {
    const struct init *init;
    struct command_outcome *outcome;
};

static int enter_command(void *argument)
{
    const struct command_start *start = argument;
    command_main(start->init->launch, start->init->terminal, start->outcome);
}

/*
 * Init is suspended until the command executes. The two share a descriptor table, so init gets the
 * seccomp listener even if the filter denies sendmsg. Pid 1 also shares its memory, which is
 * faster. A keeper does not, because it must stay apart from the task.
 */
static pid_t fork_command(struct init *init, struct command_outcome *outcome)
{
    const int flags = CLONE_FILES | CLONE_VFORK;
    struct command_start start = {init, outcome};
    if (!is_pid_one(init)) {
        pid_t child =
            cgroup_fork(&init->launch->cgroup, (uint64_t)flags, &init->launch->joining, NULL);
        return child == 0 ? enter_command(&start) : child;
    }
    char *stack = mmap(NULL, COMMAND_STACK_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED)
        return -1;
    return clone(enter_command, stack + COMMAND_STACK_SIZE, flags | CLONE_VM | SIGCHLD, &start);
}

static int spawn_command(struct init *init, struct command_outcome *outcome, struct error *err)
{
    pid_t command = fork_command(init, outcome);
    if (command < 0)
        return error_errno(err, "cannot fork the task");
    init->command = command;
    /* If init kept these open, the task's pipes would never reach end-of-file. */
    close_range(STDIN_FILENO, STDERR_FILENO, 0);
    fd_close(&init->terminal);
    fd_close(&init->launch->writable_proc);
    LIST_EACH (fd, init->launch->spec.passed_fds)
        close(*fd);
    if (outcome->stage == COMMAND_DIED)
        return error_set(err, "the task was killed before its command began");
    if (outcome->stage != COMMAND_SETUP_FAILED)
        return 0;
    *err = outcome->error;
    return -1;
}

/* Returns 1 if the command is running, and 0 if it could not be executed. */
static int start_command(struct init *init, struct error *err)
{
    struct command_outcome *outcome =
        mmap(NULL, sizeof *outcome, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED)
        return error_errno(err, "cannot prepare to fork the task");
    outcome->listener = -1;
    if (spawn_command(init, outcome, err) < 0)
        return -1;
    AUTO_FD int listener = outcome->listener;
    bool failed = outcome->stage == COMMAND_EXEC_FAILED;
    const struct message message = {.type = failed ? MESSAGE_EXEC_FAILED : MESSAGE_STARTED,
                                    .value = outcome->exec_errno};
    return channel_send(init->launch->channel, &message, (int[]){listener, -1}) == 0 && !failed;
}

/* Orphans become our children, so any process that outlives the command leaves us one. */
static bool has_live_child(void)
{
    pid_t child;
    while ((child = waitpid(-1, NULL, WNOHANG | __WALL)) > 0)
        continue;
    return child == 0;
}

static void drain_child_signals(const struct init *init)
{
    struct signalfd_siginfo pending;
    while (read(init->child_signals, &pending, sizeof pending) > 0)
        continue;
}

static bool leaves_processes(const struct init *init)
{
    uint64_t deadline = clock_now_ms() + STRAGGLER_MS;
    while (has_live_child()) {
        if (clock_now_ms() >= deadline || fd_wait(init->child_signals, POLLIN, deadline) <= 0)
            return true;
        drain_child_signals(init);
    }
    return false;
}

/* Returns false when the task is over. */
static bool reap(struct init *init)
{
    drain_child_signals(init);
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) != 0;) {
        if (child < 0) {
            channel_send_value(init->launch->channel, MESSAGE_EMPTY, 0);
            return false;
        }
        if ((WIFSTOPPED(status) && release_tracee(child, status)) || child != init->command)
            continue;
        if (WIFSTOPPED(status)) {
            channel_send_value(init->launch->channel, MESSAGE_STOPPED, 0);
            continue;
        }
        init->command = 0;
        const struct message ended = {.type = MESSAGE_ENDED,
                                      .value = status,
                                      .leaves_processes =
                                          !init->lingering && leaves_processes(init)};
        /* Retry, since a queue full of MESSAGE_STOPPED must not lose the exit status. */
        while (channel_send(init->launch->channel, &ended, NULL) < 0 && errno == EAGAIN &&
               fd_wait(init->launch->channel, POLLOUT, clock_now_ms() + BACKSTOP_MS) > 0)
            continue;
        if (!init->lingering)
            return false;
    }
    return true;
}

/* Handles one message. Returns false when the supervisor has exited or closed the channel. */
static bool handle_message(struct init *init)
{
    struct message message;
    int fds[MAX_PASSED_FDS];
    int received = channel_receive(init->launch->channel, &message, fds);
    if (received <= 0)
        return received < 0 && errno == EAGAIN;
    if (message.type == MESSAGE_LINGER)
        init->lingering = true;
    else if (message.type == MESSAGE_WIND_DOWN)
        init->wind_down_ms = prctl(PR_SET_PDEATHSIG, 0) < 0 ? 0 : (uint64_t)message.value * 1000;
    else if (init->command > 0 && kill(-init->command, message.value) < 0)
        kill(init->command, message.value);
    return true;
}

static void serve_loopback(struct launch *launch)
{
    struct loopback_target target;
    int reply = loopback_take_request(launch->loopback, &target);
    if (reply >= 0)
        loopback_reply_with_new_sockets(reply);
    else if (errno == EPIPE)
        fd_close(&launch->loopback);
}

uint64_t init_deadline(const struct plan *plan)
{
    const struct limit *limits = plan->limits;
    if (!limits[LIMIT_WALL].set)
        return NO_DEADLINE;
    return clock_now_ms() + limits[LIMIT_WALL].value + limits[LIMIT_GRACE].value + BACKSTOP_MS;
}

static void serve(struct init *init)
{
    uint64_t deadline = init_deadline(init->launch->plan);
    for (bool goes_on = true; goes_on;) {
        struct pollfd watched[] = {{init->launch->channel, POLLIN},
                                   {init->child_signals, POLLIN},
                                   {init->launch->loopback, POLLIN}};
        if (poll(watched, COUNT_OF(watched), clock_timeout_ms(deadline)) < 0 && errno != EINTR)
            return;
        if (clock_now_ms() >= deadline) {
            channel_send_value(init->launch->channel, MESSAGE_EXPIRED, 0);
            return;
        }
        if (watched[2].revents)
            serve_loopback(init->launch);
        goes_on =
            (!watched[0].revents || handle_message(init)) && (!watched[1].revents || reap(init));
    }
}

/* The supervisor may have left every process stopped. Only pid 1 is ever told to wind down. */
static void wind_down(struct init *init)
{
    uint64_t deadline = clock_now_ms() + init->wind_down_ms;
    if (init->wind_down_ms == 0 || init->command == 0 || !is_pid_one(init))
        return;
    kill(-1, SIGCONT);
    while (clock_now_ms() < deadline && fd_wait(init->child_signals, POLLIN, deadline) > 0 &&
           reap(init))
        continue;
}

/* A pid here is safe to signal: it cannot be reused until we reap it. */
static void kill_children(void)
{
    char children[8192];
    file_read_small(AT_FDCWD, "/proc/thread-self/children", children, sizeof children);
    char *at = children;
    for (long child; (child = strtol(at, &at, 10)) > 0 && *at == ' ';)
        kill((pid_t)child, SIGKILL);
}

/* Orphans become the keeper's children, so having no child means that the task has no process. */
static int kill_descendants(const struct launch *launch)
{
    if (waitpid(-1, NULL, WNOHANG | __WALL) >= 0) {
        cgroup_pull_kill_switch(&launch->cgroup);
        do {
            while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
                continue;
            kill_children();
        } while (waitpid(-1, NULL, __WALL) > 0 || errno == EINTR);
    }
    if (errno != ECHILD)
        return -1;
    return launch->ledger >= 0 ? ledger_mark_emptied(launch->ledger) : 0;
}

_Noreturn void init_main(struct launch *launch)
{
    struct init init = {.launch = launch, .terminal = -1};
    struct error err;
    int started = prepare(&init, &err) < 0 ? -1 : start_command(&init, &err);
    if (started < 0) {
        struct message failure = {.type = MESSAGE_SETUP_FAILED, .value = err.code != ERROR_NONE};
        memcpy(failure.text, err.message, sizeof failure.text);
        channel_send(launch->channel, &failure, NULL);
    } else if (started) {
        serve(&init);
        wind_down(&init);
    }
    /* When pid 1 exits, the kernel kills the rest. */
    _exit(!is_pid_one(&init) && kill_descendants(launch) < 0);
}
