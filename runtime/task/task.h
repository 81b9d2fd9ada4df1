/* One task, from its first record to its cleanup proof. The calling process is its supervisor. */
#pragma once

#include "runtime/egress/egress.h"
#include "runtime/files/denial_watch.h"
#include "runtime/files/space_watch.h"
#include "runtime/publish/publish.h"
#include "runtime/state/journal.h"
#include "runtime/state/outcome.h"
#include "runtime/streams/streams.h"
#include "runtime/task/compile.h"
#include "runtime/task/outputs.h"
#include "runtime/task/recorder.h"

enum {
    SALT_SIZE = 33 /* 128 bits in hex, and a NUL */
};

struct task {
    struct arena *arena;
    const struct request *request;
    const struct backend *backend;
    const struct plan *plan;

    struct backend_host *host;

    const char *id, *sandbox_id;
    char salt[SALT_SIZE]; /* of the request's digests in the log; empty if none has one */
    bool was_spare;       /* its sandbox was set up before the request was known */
    char path_fingerprint[SHA256_HEX_SIZE]; /* of a spare, when it was planned */
    int registry, spares, signals;
    struct ledger ledger;
    struct journal journal;
    struct streams streams;
    struct input_snapshot snapshot;
    const char *input_shown; /* at /input: "snapshot", "live" or "none" */
    withheld_list withheld;
    struct denial_watch denial_watch;
    struct space_watch space_watch;
    int home_lock;
    struct project *project; /* runtime/project/project.h; NULL without one */
    struct egress egress;
    struct publisher publisher;
    struct outputs outputs;
    struct recorder recorder;
    struct trace trace; /* `against` is NULL unless the task is traced */
    struct sandbox *sandbox;
    int events;
    uint64_t started_at; /* 0 if the command never began */

    struct outcome outcome;
    struct sandbox_report report;
    json_t *withheld_command; /* see secrets.h */
    json_t *file_denials;     /* NULL without --trace */
    json_t *observed;         /* usage, denials, what the proxy allowed, and the files kept */
    struct cleanup_proof proof;
    bool is_recorded;
    struct error record_error; /* why not */
};

/* Fails only for a refusal, which makes and records nothing. Call task_free either way. */
int task_run(struct task *task, struct arena *arena, const struct compiled *compiled,
             const struct request *request, struct error *err);
void task_free(struct task *task);

/* The plan's wall limit, or the policy's for a cell that can be extended. */
struct limit task_longest_wall(const struct task *task);

/* Relays streams and signals and keeps the limits, until `outcome` is set and it is time to kill.
 */
void task_supervise(struct task *task);

/* What a person or a model might try next, or NULL. */
const char *task_hint(const struct task *task);
/* What went wrong with sealcell's part, as opposed to the task's; false if nothing did. */
bool task_failure(const struct task *task, struct error *err);
int task_exit_status(const struct task *task);
json_t *task_result(const struct task *task); /* a new object, without the output */
void task_print_result(const struct task *task, FILE *out);
/* Prints an object that is not empty, with the captured stdout and stderr added. */
void task_print_with_output(const struct task *task, const json_t *object, FILE *out);
