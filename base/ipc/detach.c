#include "base/ipc/detach.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static int compare_fds(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

static int close_all_but(int *kept, size_t count)
{
    qsort(kept, count, sizeof *kept, compare_fds);
    int from = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept[i] > from && close_range((unsigned)from, (unsigned)kept[i] - 1, 0) < 0)
            return -1;
        from = MAX(from, kept[i] + 1);
    }
    return close_range((unsigned)from, ~0U, 0);
}

int fork_detached(const char *name, int *kept, size_t count)
{
    pid_t parent = fork();
    if (parent > 0)
        waitpid(parent, NULL, 0);
    if (parent != 0)
        return parent < 0 ? -1 : 1;
    if (fork() != 0)
        _exit(0);
    sigset_t all;
    sigfillset(&all);
    if (sigprocmask(SIG_BLOCK, &all, NULL) < 0 || setsid() < 0 || chdir("/") < 0 ||
        prctl(PR_SET_NAME, name) < 0 || close_all_but(kept, count) < 0)
        _exit(1);
    return 0;
}
