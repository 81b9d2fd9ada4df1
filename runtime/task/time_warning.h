/* Tells the person at a task's terminal that a time limit is about to end it. */
#pragma once

#include "runtime/task/task.h"

/* For each limit, how much of it is left when the next warning is due; 0 if none is. */
struct time_warnings {
    uint64_t wall_lead_ms, cpu_lead_ms;
};

/* A task without a terminal gets none. */
struct time_warnings time_warnings_plan(const struct task *task);
/* Shows those that are due. Returns when to call again at the latest, or NO_DEADLINE. */
uint64_t time_warnings_give(struct time_warnings *warnings, struct task *task);
