/* The closing lines of a task in a project: what changed, what was refused, and how to undo. */
#pragma once

#include "runtime/task/task.h"

/* Prints to stderr, and nothing where nothing happened. `hint` was printed already; it may be NULL.
 */
void run_summary_print(const struct task *task, const char *hint);
