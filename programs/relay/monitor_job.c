/* A monitor job runs in a child process, so that the relay can read its log meanwhile. */
#include "base/clock.h"
#include "base/ipc/spawn.h"
#include "programs/relay/child.h"
#include "programs/relay/log.h"
#include "programs/relay/relay.h"

static int read_log(void *log, struct error *err)
{
    (void)err;
    log_read(log);
    return 0;
}

static int await(struct relay_child *job, struct log *log, struct error *err)
{
    const struct spawn_watch watch = {
        .pid = job->pid, .read_output = read_log, .output = &log->from, .context = log};
    if (spawn_wait(&watch, NO_DEADLINE, -1, &job->status, err) < 0)
        return error_context(err, "%s", job->name);
    return job->status == 0 ? 0 : child_describe_end(job, err);
}

int relay_monitor_job(const struct monitor *monitor, char *const *arguments, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct log log;
    struct relay_child monitor_job;
    if (!monitor->run_monitor_job)
        return error_set(err, "%s runs no monitor jobs", monitor->name);
    if (log_open(&log, err) < 0 || child_fork(&monitor_job, "the monitor job", err) < 0)
        return -1;
    const struct monitor_start start = {arguments, NULL, log.to};
    if (monitor_job.pid == 0)
        child_exit(monitor->run_monitor_job(&arena, &start, monitor_job.failure));
    int result = await(&monitor_job, &log, err) < 0 ? log_explain(&log, err) : 0;
    buffer_free(&log.tail);
    return result;
}
