#include "backends/linux/helper_confine.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "backends/linux/child/landlock.h"
#include "backends/linux/child/privileges.h"
#include "compiler/resolve/load.h"
#include "compiler/seccomp/filter.h"

enum {
    NOBODY = 65534
};

static const char common_syscalls[] =
    "allow read, write, close, recvfrom, recvmsg, sendto, exit, exit_group\n"
    "allow accept4, shutdown, getsockname, getsockopt, setsockopt\n"
    "allow fcntl if arg1 == F_GETFL or arg1 == F_SETFL\n"
    "allow epoll_ctl, epoll_wait, epoll_pwait, epoll_pwait2\n"
    "allow mmap, mprotect if arg2 & PROT_EXEC == 0\n"
    "allow brk, munmap, mremap, madvise, mlock, munlock, futex\n"
    "allow clock_gettime, gettimeofday, time, getrandom, getpid\n"
    "allow rt_sigprocmask, rt_sigreturn, restart_syscall\n"
    "kill execve, execveat, ptrace\n";

static int drop_privilege(struct error *err)
{
    if (geteuid() == 0 && identity_assume((struct identity){NOBODY, NOBODY}) < 0)
        return error_errno(err, "cannot become uid %d", NOBODY);
    /* A change of uid resets whether a process is dumpable. */
    if (identity_drop_capabilities() < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(err, "cannot drop its privileges");
    return 0;
}

static int filter_syscalls(const char *syscalls, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct diagnostics diags = {.arena = &arena};
    syscall_rule_list rules = {0};
    struct syscall_program program;
    const char *text = arena_printf(&arena, "syscalls {\n%s%s}\n", common_syscalls, syscalls);
    if (policy_load_syscalls(&arena, "<helper>", text, &rules, &diags) < 0 ||
        syscall_filter_build(&arena, &rules, &(struct syscall_filter_options){.cache_dir = -1},
                             &program, &diags) < 0)
        return error_set(err, "cannot build its seccomp filter: %s",
                         diags.list.count ? diags.list.items[0].message : "no reason was given");
    const struct sock_fprog filter = {(unsigned short)program.count,
                                      (struct sock_filter *)program.instructions};
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) < 0)
        return error_errno(err, "cannot load its seccomp filter");
    return 0;
}

int helper_confine(const char *syscalls, struct error *err)
{
    const struct plan no_files = {.target.landlock_abi = landlock_abi()};
    if (chdir("/") < 0)
        return error_errno(err, "cannot leave its folder");
    if (drop_privilege(err) < 0 || landlock_enforce(&no_files, NULL, NULL, err) < 0)
        return -1;
    return filter_syscalls(syscalls, err);
}
