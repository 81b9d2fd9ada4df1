#include "backends/gvisor/agent/traced_call.h"

#include <stddef.h>
#include <sys/ptrace.h>

#ifdef __x86_64__
int traced_call_read(pid_t thread, struct traced_call *out)
{
    struct user_regs_struct is;
    if (ptrace(PTRACE_GETREGS, thread, NULL, &is) < 0)
        return -1;
    *out =
        (struct traced_call){is, (int)is.orig_rax, {is.rdi, is.rsi, is.rdx, is.r10, is.r8, is.r9}};
    return 0;
}

int traced_call_fail(pid_t thread, struct traced_call *call, int errno_value)
{
    call->registers.orig_rax = ~0ULL;
    call->registers.rax = (unsigned long long)-errno_value;
    return (int)ptrace(PTRACE_SETREGS, thread, NULL, &call->registers);
}

int traced_call_change_argument(pid_t thread, struct traced_call *call, unsigned index)
{
    struct user_regs_struct *is = &call->registers;
    unsigned long long *places[] = {&is->rdi, &is->rsi, &is->rdx, &is->r10, &is->r8, &is->r9};
    *places[index] = call->arguments[index];
    return (int)ptrace(PTRACE_SETREGS, thread, NULL, is);
}
#else
/* The backend's probe refuses other processors. */
int traced_call_read(pid_t thread, struct traced_call *out)
{
    (void)thread;
    *out = (struct traced_call){0};
    return -1;
}

int traced_call_fail(pid_t thread, struct traced_call *call, int errno_value)
{
    (void)thread, (void)call, (void)errno_value;
    return -1;
}

int traced_call_change_argument(pid_t thread, struct traced_call *call, unsigned index)
{
    (void)thread, (void)call, (void)index;
    return -1;
}
#endif
