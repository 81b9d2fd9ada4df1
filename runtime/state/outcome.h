/* How a task ended. It is kept apart from whether it was cleaned up and recorded. */
#pragma once

#include "base/lifecycle.h"
#include "compiler/policy/limit.h"

enum reason {
    REASON_NONE, /* it has not ended yet */
    REASON_EXITED,
    REASON_SIGNALED,
    REASON_WALL_TIME,
    REASON_CPU_TIME,
    REASON_MEMORY,
    REASON_OUTPUT,
    REASON_DISK, /* the disk of its project or home was nearly full */
    REASON_SYSCALL,
    REASON_PAUSED, /* a cell, whose files are kept */
    REASON_CANCELLED,
    REASON_CRASHED,
    REASON_FAILED,
};

enum {
    EXIT_NOT_CLEAN = 123,
    EXIT_TIME_LIMIT = 124,
    EXIT_REFUSED = 125,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNALED = 128,
};

struct outcome {
    enum reason reason;
    bool has_exit_code;
    int exit_code;
    int signal;        /* 0 for none */
    int cancel_signal; /* what asked for REASON_CANCELLED */
    int exec_errno;    /* why the program could not be executed, or 0 */
    const char *syscall;
    bool exceeded[LIMIT_COUNT]; /* the backend ended the task over this limit */
    json_t *processes;          /* those alive at a time limit, or NULL */
    const char *hint;           /* instead of the usual one, or NULL */
    struct error error;         /* for REASON_FAILED and REASON_CRASHED */
};

/* Sets all but the reason. */
void outcome_set_exec_failure(struct outcome *outcome, const char *program, int exec_errno);

const char *reason_name(enum reason reason);
enum task_state outcome_state(const struct outcome *outcome);
/* Whether the task came to its end by itself or by its policy, so that a replay could too. */
bool outcome_is_repeatable(const struct outcome *outcome);
int outcome_exit_status(const struct outcome *outcome);
json_t *outcome_to_json(const struct outcome *outcome); /* {reason, exit_code, signal} */
