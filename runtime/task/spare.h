/*
 * A spare: a sandbox that is set up before its task is known, holds no data or credential, and is
 * used once. It is planned for a *shape*: a request with only a tenant, limits and a network mode.
 */
#pragma once

#include "runtime/task/task.h"

/* Unless spare_run succeeds, call spare_discard. Call task_free either way. */
int spare_prepare(struct task *task, struct arena *arena, const struct compiled *compiled,
                  const struct request *shape, uint64_t idle_ms, struct error *err);
/* Returns NULL once `socket` is readable, or else why the spare must be discarded. */
const char *spare_wait(const struct task *task, int socket, uint64_t deadline_ms);
/* Whether the request has the spare's shape, and a cold start would use the same paths and image.
 */
bool spare_fits(const struct task *task, const struct request *request);
/* Like task_run, for a request that the spare fits. */
int spare_run(struct task *task, struct request *request, struct error *err);
void spare_discard(struct task *task, const char *why);
