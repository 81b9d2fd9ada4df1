#include "programs/relay/child.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

int child_fork(struct relay_child *child, const char *name, struct error *err)
{
    struct error *failure =
        mmap(NULL, sizeof *failure, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pid = failure == MAP_FAILED ? -1 : fork();
    if (pid < 0)
        return error_errno(err, "cannot start %s", name);
    *child = (struct relay_child){name, pid, .failure = failure};
    return 0;
}

static int close_all_but(const int *kept, size_t count)
{
    for (int from = STDERR_FILENO + 1;;) {
        int next = INT_MAX;
        for (size_t i = 0; i < count; i++)
            if (kept[i] >= from && kept[i] < next)
                next = kept[i];
        if (next > from && close_range((unsigned)from, (unsigned)next - 1, 0) < 0)
            return -1;
        if (next == INT_MAX)
            return 0;
        from = next + 1;
    }
}

int child_keep_descriptors(int log, const int *kept, size_t count, struct error *err)
{
    if (dup2(log, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0 ||
        dup2(log, STDIN_FILENO) < 0 || close_all_but(kept, count) < 0)
        return error_errno(err, "cannot set its descriptors up");
    return 0;
}

_Noreturn void child_exit(int result)
{
    _exit(result < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

bool child_reap(struct relay_child *child)
{
    if (child->pid == 0 || waitpid(child->pid, &child->status, WNOHANG) <= 0)
        return false;
    child->pid = 0;
    return true;
}

int child_describe_end(const struct relay_child *child, struct error *err)
{
    if (WIFSIGNALED(child->status))
        return error_set(err, "%s was killed by signal %d", child->name, WTERMSIG(child->status));
    if (child->failure && *child->failure->message)
        return error_set(err, "%.1000s", child->failure->message);
    return error_set(err, "%s exited with status %d", child->name, WEXITSTATUS(child->status));
}

int child_cpu_time(const struct relay_child *child, uint64_t *out_ms, struct error *err)
{
    clockid_t clock;
    struct timespec used;
    if ((errno = clock_getcpuclockid(child->pid, &clock)) != 0 || clock_gettime(clock, &used) < 0)
        return error_errno(err, "cannot read the CPU time of %s", child->name);
    *out_ms = (uint64_t)used.tv_sec * 1000 + (uint64_t)used.tv_nsec / 1000000;
    return 0;
}
