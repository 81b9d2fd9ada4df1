#include "audit/store/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <time.h>

#include "base/clock.h"

enum {
    FIRST_PAUSE_NS = 50 * 1000,
    MAX_PAUSE_NS = 2 * 1000 * 1000
};

static int give_up(int fd, uint64_t timeout_ms, struct error *err)
{
    struct flock holder = {.l_type = F_WRLCK};
    error_set(err, "the audit log stayed locked for %g s", (double)timeout_ms / 1000);
    if (fcntl(fd, F_GETLK, &holder) == 0 && holder.l_type != F_UNLCK && holder.l_pid > 0)
        return error_remedy(err, "see whether process %d, which holds it, is stopped or stuck",
                            holder.l_pid);
    return -1;
}

/* Only a signal can end F_SETLKW early, and signals belong to the caller: hence the retries. */
int audit_lock_take(int fd, uint64_t timeout_ms, struct error *err)
{
    const struct flock whole_file = {.l_type = F_WRLCK};
    uint64_t deadline = clock_now_ms() + timeout_ms;
    struct timespec pause = {.tv_nsec = FIRST_PAUSE_NS};
    while (fcntl(fd, F_SETLK, &whole_file) < 0) {
        if (errno != EAGAIN && errno != EACCES && errno != EINTR)
            return error_errno(err, "cannot lock the audit log");
        if (clock_now_ms() >= deadline)
            return give_up(fd, timeout_ms, err);
        nanosleep(&pause, NULL);
        pause.tv_nsec = MIN(pause.tv_nsec + pause.tv_nsec / 4, MAX_PAUSE_NS);
    }
    return 0;
}

void audit_lock_release(int fd)
{
    const struct flock whole_file = {.l_type = F_UNLCK};
    fcntl(fd, F_SETLK, &whole_file);
}
