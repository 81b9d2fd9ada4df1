#include "programs/libsealcell/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/libsealcell/failure.h"
#include "programs/libsealcell/program.h"
#include "programs/libsealcell/result.h"

int cancellation_disable(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

void cancellation_restore(const int *state)
{
    pthread_setcancelstate(*state, NULL);
}

static void release(int *fd)
{
    int cause = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = cause;
}

static void release_all(struct program_child *child)
{
    release(&child->pidfd);
    release(&child->lifeline);
    release(&child->output);
    release(&child->complaints);
}

/*
 * Moves a descriptor above those that the child gets. If the host has closed its stdout, ours could
 * otherwise take that number.
 */
static int lift(int fd)
{
    if (fd < 0 || fd > CHILD_LIFELINE)
        return fd;
    int lifted = fcntl(fd, F_DUPFD_CLOEXEC, CHILD_LIFELINE + 1);
    release(&fd);
    return lifted;
}

static int open_memory_file(const char *name)
{
    return lift(memfd_create(name, MFD_CLOEXEC));
}

static int write_input(int file, const struct program_call *call)
{
    /* Writing past this limit would raise SIGXFSZ in the host. */
    struct rlimit largest;
    if (getrlimit(RLIMIT_FSIZE, &largest) == 0 && call->input_length > largest.rlim_cur) {
        errno = EFBIG;
        return -1;
    }
    for (size_t done = 0; done < call->input_length;) {
        ssize_t wrote = TEMP_FAILURE_RETRY(
            pwrite(file, call->input + done, call->input_length - done, (off_t)done));
        if (wrote < 0)
            return -1;
        done += (size_t)wrote;
    }
    return 0;
}

static int open_descriptors(struct program_child *child, int *input, int *far_end)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    child->lifeline = lift(ends[0]);
    *far_end = lift(ends[1]);
    if (child->lifeline < 0 || *far_end < 0 || (*input = open_memory_file("sealcell-in")) < 0 ||
        (child->output = open_memory_file("sealcell-out")) < 0)
        return -1;
    child->complaints = open_memory_file("sealcell-err");
    return child->complaints < 0 ? -1 : 0;
}

/* The host may have reaped it already, and then the pid may be a stranger's. */
static int open_pidfd(struct program_child *child, pid_t pid)
{
    siginfo_t info;
    child->pidfd = lift(pidfd_open(pid, 0));
    if (child->pidfd >= 0 &&
        waitid(P_PIDFD, (id_t)child->pidfd, &info, WEXITED | WNOHANG | WNOWAIT) == 0)
        return 0;
    release(&child->pidfd);
    int cause = errno;
    child_cut_lifeline(child);
    /* For a pid that is now a thread's, or is just being released, kernels differ. */
    if (cause == ESRCH || cause == ECHILD || cause == EINVAL || cause == ENOENT)
        return 0;
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    errno = cause;
    return -1;
}

int child_start(struct program_child *child, const struct program_call *call, sealcell_error *error)
{
    UNCANCELLABLE;
    int input = -1;
    int far_end = -1;
    pid_t pid = -1;
    *child = (struct program_child){getpid(), -1, -1, -1, -1};
    errno = call->failure;
    if (call->failure || open_descriptors(child, &input, &far_end) < 0 ||
        write_input(input, call) < 0)
        failure_errno(error, "system_error", "cannot prepare to start sealcell");
    else
        pid = program_spawn(call, (int[]){input, child->output, child->complaints, far_end},
                            CHILD_LIFELINE + 1, error);
    release(&input);
    release(&far_end);
    if (pid > 0 && open_pidfd(child, pid) == 0)
        return 0;
    if (pid > 0)
        failure_errno(error, "system_error", "cannot watch sealcell, so it was cancelled");
    release_all(child);
    return -1;
}

/* Without a pidfd the lifeline has been cut, which leaves it readable. */
int child_exit_fd(const struct program_child *child)
{
    return child->pidfd >= 0 ? child->pidfd : child->lifeline;
}

/* Unlike a close, this reaches the child even if a fork of the host holds a copy. */
void child_cut_lifeline(const struct program_child *child)
{
    int saved = errno;
    shutdown(child->lifeline, SHUT_RDWR);
    errno = saved;
}

/* `si_code` is 0 if someone else took the status. */
static siginfo_t await_exit(const struct program_child *child)
{
    siginfo_t info = {0};
    if (child->pidfd >= 0) {
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){child->pidfd, POLLIN}, 1, -1));
        TEMP_FAILURE_RETRY(waitid(P_PIDFD, (id_t)child->pidfd, &info, WEXITED));
    }
    return info;
}

static void explain_silence(const struct program_child *child, const siginfo_t *end,
                            sealcell_error *error)
{
    char how[40] = "ended";
    char said[512] = "";
    if (end->si_code != 0)
        snprintf(how, sizeof how, "%s %d",
                 end->si_code == CLD_EXITED ? "exited with status" : "was killed by signal",
                 end->si_status);
    bool complained = pread(child->complaints, said, sizeof said - 1, 0) > 0;
    failure_set(error, "program_failed", "sealcell %s without a whole answer%s%s", how,
                complained ? ": " : "", said);
}

sealcell_result *child_answer(const struct program_child *child, sealcell_error *error)
{
    UNCANCELLABLE;
    siginfo_t end = await_exit(child);
    sealcell_result *answer = result_read(child->output);
    if (!answer && errno == EBADMSG)
        explain_silence(child, &end, error);
    else if (!answer)
        failure_errno(error, "system_error", "cannot read sealcell's answer");
    return answer;
}

void child_close(struct program_child *child)
{
    UNCANCELLABLE;
    if (child->owner == getpid()) {
        child_cut_lifeline(child);
        await_exit(child);
    }
    release_all(child);
}

sealcell_result *child_ask(const struct program_call *call, sealcell_error *error)
{
    struct program_child child;
    if (child_start(&child, call, error) < 0)
        return NULL;
    sealcell_result *answer = child_answer(&child, error);
    child_close(&child);
    return answer;
}
