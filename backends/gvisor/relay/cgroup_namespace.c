#include "backends/gvisor/relay/cgroup_namespace.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SYSCALL_STOP = SIGTRAP | 0x80,
    EXIT_BY_SIGNAL = 128
};

static void omit_flag(pid_t thread)
{
#ifdef __x86_64__
    struct user_regs_struct registers;
    if (ptrace(PTRACE_GETREGS, thread, NULL, &registers) < 0 || registers.orig_rax != SYS_clone ||
        !(registers.rdi & CLONE_NEWCGROUP))
        return;
    registers.rdi &= ~(unsigned long long)CLONE_NEWCGROUP;
    ptrace(PTRACE_SETREGS, thread, NULL, &registers);
#else
    (void)thread; /* the backend's probe refuses other processors */
#endif
}

static void handle_stop(pid_t thread, int signal)
{
    const long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
    if (signal == SYSCALL_STOP)
        omit_flag(thread);
    if (signal == SIGTRAP)
        ptrace(PTRACE_SETOPTIONS, thread, NULL, options);
    /* Tracing itself raises these: an exec stops with SIGTRAP, and a new thread with SIGSTOP. */
    long passed = signal == SYSCALL_STOP || signal == SIGTRAP || signal == SIGSTOP ? 0 : signal;
    ptrace(PTRACE_SYSCALL, thread, NULL, passed);
}

int trace_to_omit_cgroup_namespaces(void)
{
    pid_t runsc = fork();
    if (runsc <= 0)
        return runsc < 0 ? -1 : (int)ptrace(PTRACE_TRACEME, 0, NULL, NULL);
    close(STDIN_FILENO); /* the mux must close when runsc dies */
    prctl(PR_SET_NAME, "sealcell-tracer");
    int status;
    for (pid_t thread; (thread = waitpid(-1, &status, __WALL)) > 0;) {
        if (WIFSTOPPED(status))
            handle_stop(thread, WSTOPSIG(status));
        else if (thread == runsc)
            _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_BY_SIGNAL + WTERMSIG(status));
    }
    _exit(EXIT_FAILURE);
}
