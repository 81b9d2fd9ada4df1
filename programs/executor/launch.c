#include "programs/executor/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/pseudoterminal.h"
#include "compiler/plan/plan.h"
#include "programs/executor/foreground.h"

/* execvp may copy the argument list to it. Only what is touched takes memory. */
enum {
    STACK_SIZE = 16 * 1024 * 1024
};

/* The child shares our memory, and we wait, until its exec. */
struct command_child {
    char *const *argv;
    const char *cwd;
    int streams[3];
    bool has_terminal;
    int foreground; /* the helper's end of its pipe; or -1 */
    enum failed_step step;
    int errnum;
};

static int prepare(struct command_child *child)
{
    sigset_t none;
    sigemptyset(&none);
    child->step = STEP_SPAWN;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup3(child->streams[fd], fd, 0) < 0)
            return -1;
    if (setsid() < 0)
        return -1;
    child->step = STEP_TERMINAL;
    if ((child->has_terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0) ||
        (child->foreground >= 0 && foreground_start_helper(child->foreground) < 0))
        return -1;
    child->step = STEP_SPAWN;
    if (sigprocmask(SIG_SETMASK, &none, NULL) < 0)
        return -1;
    child->step = STEP_CWD;
    return *child->cwd ? chdir(child->cwd) : 0;
}

static int become_command(void *argument)
{
    struct command_child *child = argument;
    if (prepare(child) == 0) {
        child->step = STEP_EXEC;
        execvp(child->argv[0], child->argv);
    }
    child->errnum = errno;
    _exit(1);
}

static int make_pipes(int ours[3], int theirs[3])
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return -1;
        ours[fd] = ends[fd == STDIN_FILENO];
        theirs[fd] = ends[fd != STDIN_FILENO];
        if (fcntl(ours[fd], F_SETFL, O_NONBLOCK) < 0)
            return -1;
    }
    return 0;
}

static int set_size(int terminal, const struct executor_job *job)
{
    return ioctl(terminal, TIOCSWINSZ, &(struct winsize){job->rows, job->cols});
}

static int make_foreground_pipe(struct command_streams *streams, struct command_child *child)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    child->foreground = ends[0];
    streams->foreground = ends[1];
    return fcntl(streams->foreground, F_SETFL, O_NONBLOCK);
}

static int make_terminal(const struct executor_job *job, struct command_streams *streams,
                         int theirs[3])
{
    int *ours = streams->ours;
    int master = ours[STDOUT_FILENO] =
        open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (master < 0 || set_size(master, job) < 0)
        return -1;
    if ((streams->terminal = terminal_open_peer(master, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
        (ours[STDIN_FILENO] = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
        return -1;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if ((theirs[fd] = fcntl(streams->terminal, F_DUPFD_CLOEXEC, 0)) < 0)
            return -1;
    return 0;
}

static void signal_foreground(const struct command_streams *streams, int signal)
{
    if (streams->foreground >= 0)
        (void)!write(streams->foreground, &(unsigned char){(unsigned char)signal}, 1);
}

void launch_resize(const struct command_streams *streams, const struct executor_job *job)
{
    if (streams->terminal >= 0 && set_size(streams->ours[STDOUT_FILENO], job) == 0)
        signal_foreground(streams, SIGWINCH);
}

ssize_t launch_write_input(const struct command_streams *streams, const struct buffer *input)
{
    int to = streams->ours[STDIN_FILENO], signal = 0;
    size_t plain = streams->foreground < 0
                       ? input->length
                       : terminal_count_plain_keys(to, input->data, input->length, &signal);
    if (plain > 0)
        return write(to, input->data, plain);
    signal_foreground(streams, signal);
    return 1;
}

static bool is_replaced(const char *variable, string_list added)
{
    size_t name_length = strcspn(variable, "=");
    LIST_EACH (other, added)
        if (strncmp(*other, variable, name_length + 1) == 0)
            return true;
    return false;
}

static char **make_environment(struct arena *arena, string_list added)
{
    LIST(char *) variables = {0};
    for (char **variable = environ; *variable; variable++)
        if (!is_replaced(*variable, added))
            LIST_PUSH(arena, variables, *variable);
    LIST_EACH (variable, added)
        LIST_PUSH(arena, variables, (char *)*variable);
    LIST_PUSH(arena, variables, NULL);
    return variables.items;
}

/* The executor's own oom_score_adj, as text; empty if it was given no such file. */
static char usual_oom_score[16];

int launch_prepare(void)
{
    if (fcntl(EXECUTOR_OOM_SCORE_FD, F_SETFD, FD_CLOEXEC) < 0)
        return errno == EBADF ? 0 : -1;
    return read(EXECUTOR_OOM_SCORE_FD, usual_oom_score, sizeof usual_oom_score - 1) > 0 ? 0 : -1;
}

static int set_oom_score(const char *score)
{
    return *usual_oom_score ? fd_write_all(EXECUTOR_OOM_SCORE_FD, score, strlen(score)) : 0;
}

/* The child inherits the highest score, so the kernel kills it before the executor or init. */
static pid_t clone_child(struct command_child *child)
{
    static char *stack = MAP_FAILED;
    if (stack == MAP_FAILED)
        stack = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED || set_oom_score("1000") < 0)
        return -1;
    pid_t pid = clone(become_command, stack + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD, child);
    int cause = errno;
    set_oom_score(usual_oom_score);
    errno = cause;
    return pid;
}

/* execvp searches the PATH in `environ`, so the command's own is put there meanwhile. */
static pid_t clone_with_environment(struct command_child *child, char **environment)
{
    char **ours = environ;
    environ = environment;
    pid_t pid = clone_child(child);
    environ = ours;
    return pid;
}

pid_t launch_command(const struct executor_job *job, struct command_streams *streams,
                     struct reply *failure)
{
    AUTO_ARENA struct arena arena = {0};
    char **argv = arena_alloc(&arena, (job->words.count + 1) * sizeof *argv);
    memcpy(argv, job->words.items, job->words.count * sizeof *argv);
    char **environment = make_environment(&arena, job->env);
    struct command_child child = {argv, job->path, {-1, -1, -1}, job->rows > 0, -1, STEP_SPAWN};
    int made = child.has_terminal ? make_terminal(job, streams, child.streams)
                                  : make_pipes(streams->ours, child.streams);
    if (made == 0 && child.has_terminal && job->raises_signals)
        made = make_foreground_pipe(streams, &child);
    if (made < 0 && child.has_terminal)
        child.step = STEP_TERMINAL;
    pid_t pid = made < 0 ? -1 : clone_with_environment(&child, environment);
    int cause = pid < 0 ? errno : child.errnum;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        fd_close(&child.streams[fd]);
        if (cause != 0)
            fd_close(&streams->ours[fd]);
    }
    fd_close(&child.foreground);
    if (cause != 0) {
        fd_close(&streams->terminal);
        fd_close(&streams->foreground);
    }
    *failure = (struct reply){REPLY_FAILED, .step = child.step, .errnum = cause};
    return cause != 0 ? -1 : pid;
}

/* `timeout`, ninja and shells with job control make groups, and no syscall signals a session. */
void launch_signal(pid_t pid, int signal)
{
    kill(-pid, signal);
    AUTO_DIR struct dir_reader proc = {0};
    if (dir_open(&proc, AT_FDCWD, "/proc") < 0)
        return;
    while (dir_next(&proc) > 0) {
        pid_t other = (pid_t)strtol(proc.name, NULL, 10);
        pid_t group = other > 0 && getsid(other) == pid ? getpgid(other) : -1;
        /* A group's SIGKILL also reaches a child that is being forked. Others must come once. */
        if (group > 1 && group != pid)
            kill(signal == SIGKILL ? -group : other, signal);
    }
}
