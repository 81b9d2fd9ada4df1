#include "runtime/streams/timed_io.h"

#include <errno.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

enum {
    TIMEOUT_US = 20000
};

static void interrupt(int signal)
{
    (void)signal;
}

int timed_io_prepare(void)
{
    const struct sigaction action = {.sa_handler = interrupt};
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    return sigaction(SIGALRM, &action, NULL) < 0 ? -1 : sigprocmask(SIG_UNBLOCK, &alarm, NULL);
}

/* It repeats, in case the first one comes before the call has begun to wait. */
static void set_alarm(long microseconds)
{
    int saved = errno;
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
    errno = saved;
}

ssize_t timed_read(int fd, void *bytes, size_t length)
{
    set_alarm(TIMEOUT_US);
    ssize_t result = read(fd, bytes, length);
    set_alarm(0);
    return result;
}

ssize_t timed_write(int fd, const void *bytes, size_t length)
{
    set_alarm(TIMEOUT_US);
    ssize_t result = write(fd, bytes, length);
    set_alarm(0);
    return result;
}
