/* An errand runs in a child, so that its log is read meanwhile. */
#include <errno.h>
#include <poll.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "base/fs/fd.h"
#include "programs/relay/child.h"
#include "programs/relay/log.h"
#include "programs/relay/relay.h"

static int await(struct relay_child *monitor_job, struct log *log, struct error *err)
{
    AUTO_FD int pidfd = pidfd_open(monitor_job->pid, 0);
    while (!child_reap(monitor_job)) {
        struct pollfd watched[] = {{pidfd, POLLIN}, {log->from, POLLIN}};
        if (pidfd < 0 || (poll(watched, COUNT_OF(watched), -1) < 0 && errno != EINTR))
            return error_errno(err, "cannot wait for %s", monitor_job->name);
        log_read(log);
    }
    return monitor_job->status == 0 ? 0 : child_describe_end(monitor_job, err);
}

int relay_monitor_job(const struct monitor *monitor, char *const *arguments, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    struct log log;
    struct relay_child monitor_job;
    if (!monitor->run_monitor_job)
        return error_set(err, "%s runs no errands", monitor->name);
    if (fd_socket_pair(SOCK_STREAM, &ours, &theirs) < 0)
        return error_errno(err, "cannot make the link");
    if (log_open(&log, err) < 0 || child_fork(&monitor_job, "the errand", err) < 0)
        return -1;
    const struct monitor_start start = {arguments, NULL, theirs, log.to};
    if (monitor_job.pid == 0)
        child_exit(monitor->run_monitor_job(&arena, &start, monitor_job.failure));
    int result = await(&monitor_job, &log, err) < 0 ? log_explain(&log, err) : 0;
    buffer_free(&log.tail);
    return result;
}
