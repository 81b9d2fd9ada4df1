/* The relay's children: the monitor, and jobs that get a process of their own. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct relay_child {
    const char *name;
    pid_t pid; /* 0 if there is none, or once it has been reaped */
    int status;
    struct error *failure; /* a job's, in memory that it shares with us */
};

/* Forks. The job's side returns with `pid` 0, and must end in child_exit. */
int child_fork(struct relay_child *child, const char *name, struct error *err);
/* On the job's side: makes `log` its standard streams, and closes all but `kept`, which may be -1.
 */
int child_keep_descriptors(int log, const int *kept, size_t count, struct error *err);
_Noreturn void child_exit(int result);
/* Reaps it if it has ended. True only that once. */
bool child_reap(struct relay_child *child);
/* Says how it ended. Returns -1. */
int child_describe_end(const struct relay_child *child, struct error *err);
/* The CPU time of all its threads. It must not have been reaped. */
int child_cpu_time(const struct relay_child *child, uint64_t *out_ms, struct error *err);
