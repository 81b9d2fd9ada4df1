/* Lets a cell start its executor. Like a system path, it is no part of the policy. */
#include <linux/prctl.h>
#include <linux/sched.h>
#include <signal.h>

#include "compiler/plan/steps.h"
#include "compiler/seccomp/table.h"

#define ROOTFS_EXECUTOR "/.sealcell-executor"

enum {
    EXECUTOR_RIGHTS = RIGHT_READ | RIGHT_EXEC
};

/* Syscalls that this architecture lacks are skipped. */
static const struct needed_call {
    const char *name;
    uint64_t first_argument;
    bool may_fail; /* the C library tries it as it starts */
} needed_calls[] = {
    {"arch_prctl"},
    {"chdir"},
    {"clone", CLONE_VM | CLONE_VFORK | SIGCHLD},
    {"close"},
    {"dup3"},
    {"fchmod"},
    {"fcntl"},
    {"getcwd"},
    {"getdents64"},
    {"getpgid"},
    {"getsid"},
    {"ioctl"},
    {"kill"},
    {"mkdirat"},
    {"mmap"},
    {"mprotect"},
    {"munmap"},
    {"newfstatat"},
    {"openat"},
    {"pipe2"},
    {"ppoll"},
    {"prctl", PR_SET_DUMPABLE},
    {"readlinkat"},
    {"renameat"},
    {"rt_sigprocmask"},
    {"setsid"},
    {"signalfd4"},
    {"unlinkat"},
    {"wait4"},
    {"write"},
    {"brk", .may_fail = true},
    {"fstat", .may_fail = true},
    {"getrandom", .may_fail = true},
    {"mremap", .may_fail = true},
    {"prlimit64", .may_fail = true},
    {"readlink", .may_fail = true},
    {"rseq", .may_fail = true},
    {"set_robust_list", .may_fail = true},
    {"set_tid_address", .may_fail = true},
};

const char *plan_executor_path(const struct plan *plan)
{
    return plan->target.rootfs ? ROOTFS_EXECUTOR : plan->policy->executor;
}

void plan_mount_executor(const struct plan *plan, op_list *ops)
{
    /* As with a grant, a guest gets it from the host. */
    LIST_PUSH(plan->arena, *ops,
              {MOUNT_BIND, ROOTFS_EXECUTOR, plan->policy->executor, EXECUTOR_RIGHTS,
               .is_from_policy = true});
}

static void check_syscalls(const struct plan *plan, struct diagnostics *diags)
{
    AUTO_BUFFER struct buffer lacking = {0};
    const struct syscall_rule *first_rule = NULL;
    for (size_t i = 0; i < COUNT_OF(needed_calls); i++) {
        const struct needed_call *needed = &needed_calls[i];
        const struct syscall *call = syscall_by_name(needed->name);
        if (!call || call->number < 0)
            continue;
        struct syscall_verdict verdict =
            syscall_judge(&plan->syscalls, call->number, (uint64_t[6]){needed->first_argument});
        if (verdict.action == SYSCALL_ALLOW || (verdict.action == SYSCALL_DENY && needed->may_fail))
            continue;
        buffer_printf(&lacking, "%s%s", lacking.length > 0 ? ", " : "", needed->name);
        first_rule = first_rule ? first_rule : verdict.rule;
    }
    if (lacking.length == 0)
        return;
    diagnostics_error(diags, first_rule ? first_rule->span : (struct span){0},
                      "a cell's executor needs syscalls that the policy does not allow: %s",
                      lacking.data);
    diagnostics_help(diags, "allow them, or run each command as a task of its own");
}

void plan_executor(struct plan *plan, struct diagnostics *diags)
{
    const struct limit *pids = &plan->limits[LIMIT_PIDS];
    if (pids->set && pids->value < 2)
        diagnostics_error(diags, pids->span, "a cell needs pids 2 or more: its executor is one");
    check_syscalls(plan, diags);
    plan->is_cell = plan->survives_oom = true;
    if (plan->target.landlock_abi > 0)
        LIST_PUSH(plan->arena, plan->landlock,
                  {plan_executor_path(plan), .rights = EXECUTOR_RIGHTS});
    plan_note(plan, (struct span){0}, "cell",
              "sealcell-executor starts each command, under the same rules");
}
