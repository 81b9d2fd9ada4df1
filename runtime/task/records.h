/* The members of a task's records. Each function returns a new object. */
#pragma once

#include "runtime/task/task.h"

json_t *task_created_fields(const struct task *task);
/* Of `collecting`, or of the state that took its place. */
json_t *task_ending_fields(const struct task *task);
json_t *task_destroying_fields(const struct task *task);

/* A cell's commands are recorded with these too. */

/* {command}, or {command_digest} if the policy asks for that. */
json_t *task_command_fields(const struct policy *policy, char *const *argv);
/* {env, labels}, each only if the request has some. `env` has names and a digest, and no value. */
json_t *task_env_and_labels_fields(const struct request *request);
/* {stdin} for a request that brings its own, or else {}. */
json_t *task_stdin_fields(const struct policy *policy, const struct request *request);
/* {output}, which describes the captured bytes and says if more were printed. */
json_t *task_output_fields(const struct streams *streams, bool is_truncated);
