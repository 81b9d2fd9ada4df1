/*
 * The messages (runtime/ipc/ipc_msg.h) between the service's three kinds of process.
 *
 *   server    `sealcell serve`. It reads the configuration and the policies, and forks workers.
 *   frontend  a confined helper. It speaks HTTP, and keeps the queue, the quotas and the pools.
 *   worker    the supervisor of one task, spare or cell; or it fetches one stored thing.
 *
 * The frontend asks for a worker with SPAWN {role, tenant, policy, shape}, and passes it a socket
 * and a *lifeline*: a pipe whose closing cancels the worker's task. It then sends one ASSIGNMENT: a
 * line of JSON, and the client's request after it. A worker's RESULT is a summary, with the result
 * as a file; a fetch's ANSWER is only a file. CLOSE drains the frontend, and says why a spare has
 * ended. Before LISTEN, the server sends the frontend an ASSIGNMENT for each task that an earlier
 * service left in the queue.
 */
#pragma once

#include "runtime/ipc/ipc_msg.h"

#define FRONTEND_PROGRAM "sealcell-frontend"
#define DEFAULT_POLICY_NAME "default"

#define ROLE_TASK "task"       /* assignment: {task_id, workspace, digest, caller} */
#define ROLE_SPARE "spare"     /* the same or a cell's, once it has said an empty READY */
#define ROLE_CELL "cell"       /* {task_id, workspace, caller} */
#define ROLE_RESUME "resume"   /* {task_id, policy, starts_fork, caller}; a cell that is paused */
#define ROLE_FETCH "errand"    /* {errand, name, path, digest, caller}; `errand` is what to fetch */
#define ROLE_DEQUEUE "dequeue" /* {task_id, never_began, caller}; see queue_store.h */

enum {
    FRONTEND_CONTROL_FD = 3,
    SANDBOX_KEY_SIZE = 32,
    MAX_FORKS = 64,          /* from one request */
    MAX_REFUSAL_EXAMPLES = 8 /* in one `refused` record */
};
