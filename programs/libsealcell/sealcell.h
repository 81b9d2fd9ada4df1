/*
 * libsealcell: run an untrusted command under a policy, and verify its receipt.
 *
 * Any thread may call any function. Threads may share an object, until one of them frees it.
 * The library never prints, exits, starts a thread or changes a signal's action.
 *
 * A function that takes an `error` returns NULL when it fails, and fills `error` unless that is
 * NULL. Each *_free accepts NULL. Arguments are copied. A string that is returned belongs to the
 * object that it came from.
 *
 * `options` is NULL, or an array of "name=value" strings that ends in NULL. Every function takes:
 *   program=PATH   the sealcell program; by default the one installed with this library
 *   state=DIR      the state folder; by default as for the program
 * The program's other settings come from the environment. Do not change that during a call.
 *
 * Each task has a supervisor, which is a child of your process.
 *   Threads      A task outlives the thread that started it. No function is a cancellation point.
 *   Signals      Calls resume after an interruption, and raise no SIGPIPE. The supervisor has its
 *                own session, and inherits no mask or ignored signal.
 *   Children     You may ignore SIGCHLD, or call waitpid(-1).
 *   Descriptors  A task holds four, close-on-exec and above 2. The supervisor inherits no others.
 *   Exit, exec   Your tasks are cancelled, destroyed and recorded, also if you are killed.
 *   fork         A child that does not exec keeps your tasks alive after your death, until it exits
 *                or frees them. Freeing them there does not cancel them.
 *   Memory       Requests and results count against RLIMIT_FSIZE. A result takes about twice the
 *                size of its JSON, and the task holds a third copy.
 */
#ifndef SEALCELL_H
#define SEALCELL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sealcell_policy sealcell_policy;
typedef struct sealcell_task sealcell_task;
typedef struct sealcell_result sealcell_result;

/*
 * The caller's own, so that reporting needs no memory. Both strings end in NUL.
 * The code is one of the program's, or one of these:
 *   invalid_usage        a wrong argument or option
 *   invalid_policy       the message has the first error, with its file and line
 *   policy_changed       the policy's files changed after the load; load it again
 *   not_verified         the message starts with the kind of damage
 *   out_of_memory,       the host lacks memory, descriptors or processes; a failed wait can be
 *   system_error         repeated
 *   program_unavailable  the sealcell program cannot be executed
 *   program_failed       it gave no complete answer; the task may have run, and the next task
 *                        recovers it
 */
typedef struct sealcell_error {
    char code[64];      /* for programs, such as "widens_policy" or "out_of_memory" */
    char message[2048]; /* for people */
} sealcell_error;

const char *sealcell_version(void);

/*
 * Checks a built-in profile or a policy file; "with=TEXT" lays lines over it. If what it says
 * changes afterwards, its tasks are refused. They inherit its `program` and `state`.
 */
sealcell_policy *sealcell_policy_load(const char *name_or_path, const char *const *options,
                                      sealcell_error *error);
const char *sealcell_policy_sha256(const sealcell_policy *policy);
void sealcell_policy_free(sealcell_policy *policy);

/*
 * Runs `argv`, which ends in NULL, and waits for it. A NULL policy is "medium". The options are
 * "stdin=TEXT" and the flags of `sealcell run` without their dashes, such as "wall=5s".
 * The flags policy, policy-sha256, with, request, lifeline, json and help are refused. To pass
 * variables, or stdin with a NUL byte, use a JSON request.
 * A task that ran and failed is a result. A refusal is an error.
 */
sealcell_result *sealcell_run(const sealcell_policy *policy, const char *const *argv,
                              const char *const *options, sealcell_error *error);

/* The same without waiting, from an argv or a JSON request. A refusal comes from the wait. */
sealcell_task *sealcell_start(const sealcell_policy *policy, const char *const *argv,
                              const char *const *options, sealcell_error *error);
sealcell_task *sealcell_start_json(const sealcell_policy *policy, const char *request,
                                   size_t length, const char *const *options,
                                   sealcell_error *error);

/* Polls as readable once a wait would not block. Do not read it or close it. */
int sealcell_task_fd(const sealcell_task *task);
/*
 * The task gets SIGTERM, and SIGKILL after its grace period. Returns at once, and is harmless at
 * any time. A signal handler may call it.
 */
void sealcell_task_cancel(sealcell_task *task);
/* May be repeated: each call returns a new copy of the result, which outlives the task. */
sealcell_result *sealcell_task_wait(sealcell_task *task, sealcell_error *error);
/* Cancels the task if it is running, and waits for its teardown. */
void sealcell_task_free(sealcell_task *task);

/* 1 if the command exited with 0, and its cleanup is proved and recorded; otherwise 0. */
int sealcell_result_succeeded(const sealcell_result *result);
/* -1 if it has none, as when a signal ended it. */
int sealcell_result_exit_code(const sealcell_result *result);
/* The exact bytes, then a NUL. Here and below, `length` may be NULL. */
const char *sealcell_result_stdout(const sealcell_result *result, size_t *length);
const char *sealcell_result_stderr(const sealcell_result *result, size_t *length);
const char *sealcell_result_json(const sealcell_result *result, size_t *length);

/*
 * Any field, by a path such as "reason", "usage.wall_time_ms" or "artifacts.0.path". One that is
 * absent, null or of another type gives NULL, `otherwise` or 0. A boolean is the number 0 or 1.
 */
const char *sealcell_result_text(const sealcell_result *result, const char *path);
int64_t sealcell_result_number(const sealcell_result *result, const char *path, int64_t otherwise);
size_t sealcell_result_count(const sealcell_result *result, const char *path);
void sealcell_result_free(sealcell_result *result);

/* A task's receipt, which sealcell_result_json gives as bytes. Options: "tenant=NAME", "dsse". */
sealcell_result *sealcell_receipt(const char *task_id, const char *const *options,
                                  sealcell_error *error);
/*
 * Returns a verdict only if the receipt verifies; if it does not, the code is "not_verified".
 * With the log's verifier key, it needs no state folder. A NULL key trusts the state folder's.
 * "artifacts=DIR" compares that folder with the receipt too.
 */
sealcell_result *sealcell_receipt_verify(const char *receipt, size_t length, const char *key,
                                         const char *const *options, sealcell_error *error);

#ifdef __cplusplus
}
#endif

#endif
