/*
 * With PTRACE_O_TRACEEXIT, even a killed thread stops until its tracer resumes it or is gone.
 * Threads that traced each other that way could never be killed. strace needs the option, so it is
 * refused only to a thread that is traced itself, as the one that closes a cycle always is.
 *
 * A call that was allowed may not have run yet. So a thread also counts as traced while it is the
 * latest that a living tracer named.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backends/linux/review/review.h"
#include "base/fs/fd.h"

enum {
    MAX_TRACERS = 1024,
    MAX_STATUS_SIZE = 1024 * 1024
};

/* Whether a line of /proc/PID/status lists the number. The kernel escapes newlines in names. */
static bool lists(const char *status, const char *line_start, pid_t number)
{
    const char *at = strstr(status, line_start);
    if (!at)
        return false;
    for (at += strlen(line_start); *at == '\t';) {
        char *end;
        if (strtol(at + 1, &end, 10) == number)
            return true;
        at = end;
    }
    return false;
}

static int open_status(pid_t thread)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/status", thread);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* A thread makes one call at a time, so its earlier one has run. */
static void forget_finished(exit_tracer_list *tracers, pid_t caller)
{
    for (size_t i = tracers->count; i-- > 0;) {
        pid_t thread = tracers->items[i].thread;
        if (thread == caller || (getpgid(thread) < 0 && errno == ESRCH))
            tracers->items[i] = tracers->items[--tracers->count];
    }
}

bool review_exit_tracing(struct arena *arena, exit_tracer_list *tracers,
                         const struct seccomp_notif *call)
{
    pid_t caller = (pid_t)call->pid;
    forget_finished(tracers, caller);
    AUTO_BUFFER struct buffer status = {0};
    AUTO_FD int file = open_status(caller);
    if (tracers->count == MAX_TRACERS || file < 0 ||
        fd_read_all(file, MAX_STATUS_SIZE, &status) < 0 ||
        !lists(buffer_text(&status), "\nTracerPid:", 0))
        return false;
    /* A thread that executes a program takes the id of its process. */
    LIST_EACH (tracer, *tracers)
        if (lists(status.data, "\nNSpid:", tracer->tracee) ||
            lists(status.data, "\nNStgid:", tracer->tracee))
            return false;
    LIST_PUSH(arena, *tracers, {caller, (pid_t)call->data.args[1]});
    return true;
}
