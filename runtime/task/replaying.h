/* The steps that a replay adds to task_run. They do nothing for any other request. */
#pragma once

#include "runtime/task/task.h"

void replay_prepare(struct task *task);
int replay_stage(struct task *task, struct error *err);
