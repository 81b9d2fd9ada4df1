#include "programs/sealcell/run_lifeline.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Other files never raise the signal, nor does the writing end of a pipe. */
static bool can_raise_signal(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 &&
           (S_ISSOCK(status.st_mode) ||
            (S_ISFIFO(status.st_mode) && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY));
}

static void do_nothing(int signal)
{
    (void)signal;
}

/*
 * Blocked, an early SIGTERM waits for the task. Caught, a late one cannot cut the result short.
 * SIG_IGN would do that too, but the programs that we start would inherit it.
 */
static int hold_sigterm(void)
{
    struct sigaction action = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    return sigprocmask(SIG_BLOCK, &term, NULL) < 0 ? -1 : sigaction(SIGTERM, &action, NULL);
}

int run_lifeline_watch(const struct invocation *invocation, struct error *err)
{
    const char *text = option_value(invocation, "lifeline");
    if (!text)
        return 0;
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number <= STDERR_FILENO || number > INT_MAX || !can_raise_signal((int)number))
        return error_coded(err, ERROR_INVALID_USAGE,
                           "--lifeline takes a descriptor above 2 that is a socket or the reading "
                           "end of a pipe, not '%.40s'",
                           text);
    struct pollfd line = {(int)number, POLLIN};
    if (hold_sigterm() < 0 || fcntl(line.fd, F_SETFD, FD_CLOEXEC) < 0 ||
        fcntl(line.fd, F_SETSIG, SIGTERM) < 0 || fcntl(line.fd, F_SETOWN, getpid()) < 0 ||
        fcntl(line.fd, F_SETFL, fcntl(line.fd, F_GETFL) | O_ASYNC) < 0 || poll(&line, 1, 0) < 0) {
        error_errno(err, "cannot watch --lifeline");
        return error_classify(err, ERROR_SETUP_FAILED);
    }
    /* The kernel signals only what happens from now on. */
    if (line.revents)
        kill(getpid(), SIGTERM);
    return 0;
}
