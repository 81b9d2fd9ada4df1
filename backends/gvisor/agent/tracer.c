#include <fcntl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/gvisor/agent/init.h"
#include "backends/linux/denials.h"

/* Which argument holds them. */
enum {
    IOCTL_REQUEST = 1,
    STATX_FLAGS = 2,
    FSTATAT_FLAGS = 3
};

struct traced_call {
    struct user_regs_struct registers;
    int number;
    uint64_t arguments[6];
};

#ifdef __x86_64__
static int read_call(pid_t thread, struct traced_call *out)
{
    struct user_regs_struct is;
    if (ptrace(PTRACE_GETREGS, thread, NULL, &is) < 0)
        return -1;
    *out =
        (struct traced_call){is, (int)is.orig_rax, {is.rdi, is.rsi, is.rdx, is.r10, is.r8, is.r9}};
    return 0;
}

static int fail_call(pid_t thread, struct traced_call *call, int errno_value)
{
    call->registers.orig_rax = ~0ULL;
    call->registers.rax = (unsigned long long)-errno_value;
    return (int)ptrace(PTRACE_SETREGS, thread, NULL, &call->registers);
}

static int change_argument(pid_t thread, struct traced_call *call, unsigned index)
{
    struct user_regs_struct *is = &call->registers;
    unsigned long long *places[] = {&is->rdi, &is->rsi, &is->rdx, &is->r10, &is->r8, &is->r9};
    *places[index] = call->arguments[index];
    return (int)ptrace(PTRACE_SETREGS, thread, NULL, is);
}
#else
/* The backend's probe refuses other processors. */
#define read_call(thread, out) ((void)(thread), *(out) = (struct traced_call){0}, -1)
#define fail_call(thread, call, errno_value) ((void)(thread), (void)(call), (void)(errno_value), -1)
#define change_argument(thread, call, index) ((void)(thread), -1)
#endif

int tracer_ask_for_repairs(void)
{
    struct stat root;
    if (fstatat(AT_FDCWD, "/", &root, AT_NO_AUTOMOUNT) == 0)
        return 0;
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 2),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[IOCTL_REQUEST])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TCSETSF, 6, 7),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_statx, 0, 2),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[STATX_FLAGS])),
        BPF_STMT(BPF_JMP | BPF_JA, 2),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_newfstatat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[FSTATAT_FLAGS])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, AT_NO_AUTOMOUNT, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {COUNT_OF(instructions), instructions};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static bool is_allowed(const struct tracer *tracer, const struct traced_call *call)
{
    return syscall_judge(&tracer->plan->syscalls, call->number, call->arguments).action ==
           SYSCALL_ALLOW;
}

/* No filter sees the call again, so the policy must allow it both as it was and as it is. */
static bool repair(const struct tracer *tracer, pid_t thread, struct traced_call call)
{
    unsigned changed = call.number == SYS_statx ? STATX_FLAGS : FSTATAT_FLAGS;
    if (!is_allowed(tracer, &call))
        return false;
    if (call.number == SYS_statx || call.number == SYS_newfstatat) {
        call.arguments[changed] &= ~(uint64_t)AT_NO_AUTOMOUNT;
    } else if (call.number == SYS_ioctl && (uint32_t)call.arguments[IOCTL_REQUEST] == TCSETSF) {
        changed = IOCTL_REQUEST;
        call.arguments[changed] = TCSETSW;
    } else {
        return false;
    }
    return is_allowed(tracer, &call) && change_argument(thread, &call, changed) == 0;
}

int tracer_attach(pid_t command)
{
    const long options = PTRACE_O_EXITKILL | PTRACE_O_TRACESECCOMP | PTRACE_O_TRACECLONE |
                         PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK;
    return (int)ptrace(PTRACE_SEIZE, command, NULL, options);
}

static void resume(pid_t thread, long signal)
{
    ptrace(PTRACE_CONT, thread, NULL, signal);
}

static int refuse(struct tracer *tracer, pid_t thread, struct traced_call *call,
                  struct sandbox_event *out)
{
    int errno_value =
        denials_judge(tracer->plan, tracer->denial_counts, call->number, call->arguments, out);
    return fail_call(thread, call, errno_value);
}

/* If the thread went on as it is, the call would run. */
static void answer_call(struct tracer *tracer, pid_t thread, struct sandbox_event *out)
{
    struct traced_call call;
    if (read_call(thread, &call) < 0 ||
        (!repair(tracer, thread, call) && refuse(tracer, thread, &call, out) < 0))
        kill(thread, SIGKILL);
    else if (out->kind != EVENT_SYSCALL)
        resume(thread, 0);
}

void tracer_count_processes(struct tracer *tracer)
{
    char text[24] = "";
    if (pread(tracer->pids_current, text, sizeof text - 1, 0) > 0)
        tracer->process_peak = MAX(tracer->process_peak, strtoll(text, NULL, 10) - 1);
}

static void note_sighting(struct tracer *tracer, pid_t thread)
{
    struct traced_call call;
    LIST_EACH (sighting, tracer->sightings) {
        if (sighting->process.pid != thread || !sighting->is_awaited)
            continue;
        sighting->is_awaited = false;
        if (read_call(thread, &call) == 0) {
            sighting->syscall = call.number;
            sighting->first_argument = call.arguments[0];
        }
    }
}

void tracer_handle_stop(struct tracer *tracer, pid_t thread, int status, struct sandbox_event *out)
{
    note_sighting(tracer, thread);
    switch (status >> 16) {
    case 0:
        resume(thread, WSTOPSIG(status));
        break;
    case PTRACE_EVENT_SECCOMP:
        answer_call(tracer, thread, out);
        break;
    case PTRACE_EVENT_STOP:
        if (WSTOPSIG(status) == SIGTRAP) {
            resume(thread, 0);
        } else {
            ptrace(PTRACE_LISTEN, thread, NULL, NULL);
            out->kind = EVENT_STOPPED;
        }
        break;
    default:
        tracer_count_processes(tracer);
        resume(thread, 0);
    }
}
