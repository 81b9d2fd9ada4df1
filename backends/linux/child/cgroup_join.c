#include "backends/linux/child/cgroup_join.h"

#include <errno.h>
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fs/fd.h"

pid_t cgroup_fork(const struct cgroup *cgroup, uint64_t flags, struct cgroup_joining *joining,
                  int *pidfd)
{
    flags |= pidfd ? CLONE_PIDFD : 0;
    joining->in_unified = cgroup && cgroup->unified >= 0;
    if (joining->in_unified) {
        struct clone_args args = {
            .flags = flags | CLONE_INTO_CGROUP,
            .pidfd = (uintptr_t)pidfd,
            .exit_signal = SIGCHLD,
            .cgroup = (unsigned)cgroup->unified,
        };
        pid_t child = (pid_t)syscall(SYS_clone3, &args, sizeof args);
        if (child >= 0 || errno != ENOSYS)
            return child;
        joining->in_unified = false; /* container runtimes hide clone3 */
    }
    return (pid_t)syscall(SYS_clone, flags | SIGCHLD, NULL, pidfd, NULL, NULL);
}

int cgroup_finish_joining(const struct cgroup *cgroup, struct cgroup_joining joining)
{
    for (size_t i = 0; i < cgroup->count; i++)
        if ((cgroup->groups[i].version == 1 || !joining.in_unified) &&
            write(cgroup->groups[i].join, "0", 1) < 0)
            return -1;
    return 0;
}

void cgroup_pull_kill_switch(const struct cgroup *cgroup)
{
    if (cgroup->kill_switch >= 0)
        fd_write_all(cgroup->kill_switch, cgroup->kill_word, 1);
}
