/* The members of a task's records. Each function returns a new object. */
#pragma once

#include "runtime/task/task.h"

json_t *task_created_fields(struct task *task); /* may set its `salt` */
/* Of `collecting`, or of the state that took its place. */
json_t *task_ending_fields(const struct task *task);
json_t *task_destroying_fields(const struct task *task);

/* A cell's commands are recorded with these too. */

/* {command}, or {command_digest} if the policy asks for that. */
json_t *task_command_fields(const struct policy *policy, char *const *argv);
/*
 * {env, stdin, labels}, each only if the request has some. What could be a password gets a salted
 * digest, and `salt`, which comes empty, is then set. It is for the result, and never for the log.
 */
json_t *task_request_fields(const struct policy *policy, const struct request *request,
                            char salt[SALT_SIZE]);
/* {output}, which describes the captured bytes and says if more were printed. */
json_t *task_output_fields(const struct streams *streams, bool is_truncated);
