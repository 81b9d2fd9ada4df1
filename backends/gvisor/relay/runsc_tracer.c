#include "backends/gvisor/relay/runsc_tracer.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs/fd.h"

#define FILE_SERVER "runsc-gofer"

enum {
    SYSCALL_STOP = SIGTRAP | 0x80,
    EXEC_STOP = SIGTRAP | PTRACE_EVENT_EXEC << 8,
    EXIT_BY_SIGNAL = 128
};

#ifdef __x86_64__
static bool read_word(pid_t thread, unsigned long long address, unsigned long long *out)
{
    errno = 0;
    *out = (unsigned long long)ptrace(PTRACE_PEEKDATA, thread, address, NULL);
    return errno == 0;
}

/*
 * RESOLVE_NO_SYMLINKS is lost, but a link can lead only to the task's own mounts. A call that asks
 * for anything else is left to fail.
 */
static bool turn_into_openat(pid_t thread, struct user_regs_struct *call)
{
    const unsigned long long how = call->rdx;
    unsigned long long resolve;
    call->orig_rax = SYS_openat;
    return read_word(thread, how + offsetof(struct open_how, resolve), &resolve) &&
           resolve == RESOLVE_NO_SYMLINKS &&
           read_word(thread, how + offsetof(struct open_how, flags), &call->rdx) &&
           read_word(thread, how + offsetof(struct open_how, mode), &call->r10);
}

static void rewrite_call(pid_t thread, bool lacks_openat2)
{
    struct user_regs_struct call;
    if (ptrace(PTRACE_GETREGS, thread, NULL, &call) < 0)
        return;
    if (call.orig_rax == SYS_clone && (call.rdi & CLONE_NEWCGROUP))
        call.rdi &= ~(unsigned long long)CLONE_NEWCGROUP;
    else if (call.orig_rax != SYS_openat2 || !lacks_openat2 || !turn_into_openat(thread, &call))
        return;
    ptrace(PTRACE_SETREGS, thread, NULL, &call);
}
#else
/* The backend's probe refuses other processors. */
static void rewrite_call(pid_t thread, bool lacks_openat2)
{
    (void)thread, (void)lacks_openat2;
}
#endif

static bool is_file_server(pid_t process)
{
    char path[32], name[sizeof FILE_SERVER];
    snprintf(path, sizeof path, "/proc/%d/cmdline", process);
    AUTO_FD int file = open(path, O_RDONLY | O_CLOEXEC);
    return file >= 0 && read(file, name, sizeof name) == sizeof name &&
           memcmp(name, FILE_SERVER, sizeof name) == 0;
}

static void handle_stop(pid_t thread, int signal, bool lacks_openat2)
{
    const long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC |
                         PTRACE_O_EXITKILL |
                         (lacks_openat2 ? PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK : 0);
    if (signal == SYSCALL_STOP)
        rewrite_call(thread, lacks_openat2);
    if (signal == SIGTRAP)
        ptrace(PTRACE_SETOPTIONS, thread, NULL, options);
    /* Tracing itself raises these: an exec stops with SIGTRAP, and a new thread with SIGSTOP. */
    long passed = signal == SYSCALL_STOP || signal == SIGTRAP || signal == SIGSTOP ? 0 : signal;
    ptrace(PTRACE_SYSCALL, thread, NULL, passed);
}

int runsc_tracer_start(void)
{
    pid_t runsc = fork();
    if (runsc <= 0)
        return runsc < 0 ? -1 : (int)ptrace(PTRACE_TRACEME, 0, NULL, NULL);
    close(STDIN_FILENO); /* the mux must close when runsc dies */
    prctl(PR_SET_NAME, "sealcell-tracer");
    const bool lacks_openat2 = fd_open_resolving(AT_FDCWD, "", O_PATH, 0, 0) < 0 && errno == ENOSYS;
    int status;
    for (pid_t thread; (thread = waitpid(-1, &status, __WALL)) > 0;) {
        if (status >> 8 == EXEC_STOP && thread != runsc && !is_file_server(thread))
            ptrace(PTRACE_DETACH, thread, NULL, NULL);
        else if (WIFSTOPPED(status))
            handle_stop(thread, WSTOPSIG(status), lacks_openat2);
        else if (thread == runsc)
            _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_BY_SIGNAL + WTERMSIG(status));
    }
    _exit(EXIT_FAILURE);
}
