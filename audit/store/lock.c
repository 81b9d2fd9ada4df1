#include "audit/store/lock.h"

#include <errno.h>
#include <poll.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/ipc/background.h"

enum {
    LAST_WAIT_MS = 1000,
    LOOKS_IN_A_STALL = 4
};

struct lock_request {
    int fd;
    struct flock range;
    int errnum;
};

/* F_SETLKW has no timeout and no descriptor to poll, so a thread waits in it. */
static void wait_in_kernel(void *context)
{
    struct lock_request *request = context;
    if (TEMP_FAILURE_RETRY(fcntl(request->fd, F_SETLKW, &request->range)) < 0)
        request->errnum = errno;
}

static uint64_t read_progress(const struct lock_wait *wait)
{
    uint64_t progress = 0;
    return pread(wait->progress, &progress, sizeof progress, 0) < 0 ? 0 : progress;
}

static int report_stall(struct lock_request request, uint64_t stall_ms, struct error *err)
{
    struct flock *holder = &request.range;
    error_set(err, "the audit log stayed locked for %g s with no progress",
              (double)stall_ms / 1000);
    if (fcntl(request.fd, F_GETLK, holder) == 0 && holder->l_type != F_UNLCK && holder->l_pid > 0)
        return error_remedy(err, "see whether process %d, which holds it, is stopped or stuck",
                            holder->l_pid);
    return -1;
}

static int watch_queue(const struct lock_request *request, int done, const struct lock_wait *wait,
                       struct error *err)
{
    uint64_t stall_ms = wait->has_given_up ? MIN(wait->stall_ms, LAST_WAIT_MS) : wait->stall_ms;
    uint64_t progress = read_progress(wait);
    uint64_t moved_at = clock_now_ms();
    uint64_t leave_at = NO_DEADLINE;
    struct pollfd watched[] = {{done, POLLIN}, {wait->interrupt, POLLIN}};
    for (;;) {
        uint64_t look_at = clock_now_ms() + stall_ms / LOOKS_IN_A_STALL;
        if (poll(watched, 2, clock_timeout_ms(MIN(look_at, leave_at))) < 0 && errno != EINTR)
            return error_errno(err, "cannot wait for the audit log");
        if (watched[0].revents)
            return 0;
        uint64_t now = clock_now_ms();
        if (watched[1].revents) {
            watched[1] = (struct pollfd){-1};
            leave_at = now + LAST_WAIT_MS;
        }
        if (now >= leave_at)
            return error_set(err, "the wait for the audit log was interrupted");
        uint64_t seen = read_progress(wait);
        if (seen != progress) {
            progress = seen;
            moved_at = now;
        } else if (now - moved_at >= stall_ms) {
            return report_stall(*request, stall_ms, err);
        }
    }
}

static int queue_for(struct lock_request *request, struct lock_wait *wait, struct error *err)
{
    struct background waiter;
    if (background_start(&waiter, wait_in_kernel, request) < 0)
        return error_errno(err, "cannot wait for the audit log");
    wait->has_given_up = watch_queue(request, waiter.done, wait, err) < 0;
    if (wait->has_given_up) {
        background_cancel(&waiter);
        audit_lock_release(request->fd); /* it may have come at the last moment */
        return -1;
    }
    background_join(&waiter);
    errno = request->errnum;
    return errno ? error_errno(err, "cannot lock the audit log") : 0;
}

bool audit_lock_try(int fd, struct flock range)
{
    return fcntl(fd, F_SETLK, &range) == 0;
}

int audit_lock_take(int fd, struct flock range, struct lock_wait *wait, struct error *err)
{
    if (audit_lock_try(fd, range)) {
        wait->has_given_up = false;
        return 0;
    }
    if (errno != EAGAIN && errno != EACCES)
        return error_errno(err, "cannot lock the audit log");
    return queue_for(&(struct lock_request){fd, range}, wait, err);
}

void audit_lock_release(int fd)
{
    audit_lock_try(fd, (struct flock){.l_type = F_UNLCK});
}
