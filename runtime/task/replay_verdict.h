/* Comparing a replay with its recording. */
#pragma once

#include "runtime/task/task.h"

/*
 * Appends a {what, message, ...} for each difference. Fails if it cannot tell, as when the task was
 * cancelled or never began.
 */
int verdict_compare(struct task *task, json_t *differences, struct error *err);
