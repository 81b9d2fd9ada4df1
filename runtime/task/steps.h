/* The steps of task_run, for a spare sandbox, which takes them in another order. */
#pragma once

#include "runtime/task/task.h"

void task_init(struct task *task, struct arena *arena, const struct compiled *compiled,
               const struct request *request);
/* Finishes what dead supervisors left, and opens the folder of ledgers. */
int task_take_charge(struct task *task, struct error *err);
/* `idle_ms` is 0, or how long it may wait for a command that is not known yet. */
int task_create_sandbox(struct task *task, uint64_t idle_ms, struct error *err);
/* From the checks of the request to the cleanup proof. Fails only for a refusal. */
int task_carry_out(struct task *task, struct error *err);
