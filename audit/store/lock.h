/*
 * The locks for which the log's writers queue. They are fcntl locks: a forked child does not
 * inherit one, and it ends with its holder. The kernel keeps the queue, so nobody polls.
 */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum {
    LOG_STALL_MS = 30 * 1000
};

/* When a wait ends without the lock. A queue that moves is waited out, however long it is. */
struct lock_wait {
    int progress;      /* a file whose first bytes change as the holder makes progress, or -1 */
    uint64_t stall_ms; /* how long the holder may make none */
    int interrupt;     /* once this is readable, the wait lasts another second at most; or -1 */
    bool has_given_up; /* set then, and cleared by a success. Meanwhile a stall is one second. */
};

/* The error names a holder that made no progress. */
int audit_lock_take(int fd, struct flock range, struct lock_wait *wait, struct error *err);
bool audit_lock_try(int fd, struct flock range);
void audit_lock_release(int fd); /* all of the file */

#define WHOLE_FILE ((struct flock){.l_type = F_WRLCK})
