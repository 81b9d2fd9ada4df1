/* Writing the audit log. Any number of processes may hold it open and commit at once. */
#pragma once

#include <stdint.h>

#include "audit/store/lock.h"
#include "base/error.h"
#include "base/json.h"

struct audit_log;
struct hash;
struct signing_key;
struct store;

/*
 * Opens the log in the state folder for writing, making it and the signing key on first use.
 * The secret key is in memory that a forked child does not inherit.
 */
int audit_log_open(const char *state_dir, struct audit_log **out, struct error *err);
/* The same, for a caller with its own terms of waiting. It sets `has_given_up` if it fails. */
int audit_log_open_with(const char *state_dir, struct lock_wait *wait, struct audit_log **out,
                        struct error *err);
void audit_log_set_interrupt(struct audit_log *log, int interrupt); /* see struct lock_wait */
void audit_log_close(struct audit_log *log);                        /* takes NULL */
/* Makes an empty log with this key: 1, 0 where there is a log already, or -1. */
int audit_log_create(const char *state_dir, const struct signing_key *key, struct error *err);

struct audit_commit {
    /*
     * An array of objects with `type` and `time`, and for a task's records `task` and `tenant`.
     * The log adds `v`, `seq`, `prev`, `salt`, `task_seq` and `tenant_seq`, and does not change the
     * array.
     */
    const json_t *records;
    const char *snapshot; /* a policy snapshot to store under its SHA-256, once; may be NULL */
};

struct audit_position {
    uint64_t first, last;     /* the `seq` of the commit's first and last record */
    struct buffer checkpoint; /* signed; the caller frees it */
    bool is_appended;
};

/*
 * Appends all of the records and a signed checkpoint, or nothing, and waits until they are on the
 * disk. If only that wait fails, `is_appended` is set: the records are in the log unless the power
 * fails, and there is no checkpoint to show.
 *
 * A transition that the
 * lifecycle table does not allow after the task's last one is refused, so a task id is used once.
 * So is a `destroyed` without a full proof, and a `created` whose policy snapshot is not stored.
 *
 * Error codes: duplicate_task, illegal_transition, invalid_record; and, from every function here,
 * audit_unavailable (full, read-only, locked, no key, newer schema) and audit_damaged.
 */
int audit_log_commit(struct audit_log *log, const struct audit_commit *commit,
                     struct audit_position *out, struct error *err);

/* Goes through the steps of a commit, with its lock and its sync, but appends nothing. */
int audit_log_check(struct audit_log *log, struct error *err);

/* Waits until all that is in the log now is on the disk. */
int audit_log_sync(struct audit_log *log, struct error *err);

/* A writer's turn at the log, inside its transaction. */
struct log_turn {
    struct store *store;
    const struct signing_key *key;
    uint64_t seq;
    const struct hash *prev;
    /* The change sets these, and the log frees them. */
    json_t *record;
    struct signing_key *next_key; /* signs this commit and all later ones; may be NULL */
};

/* Commits a change to the store together with the record that tells of it, or neither. */
typedef int log_change(void *context, struct log_turn *turn, struct error *err);
int audit_log_change(struct audit_log *log, log_change *change, void *context, struct error *err);

/*
 * Removes all deleted text from the database's files: see wipe.h. It waits this long for readers
 * that began before the last commit, and other writers take their turns meanwhile.
 */
int audit_log_wipe(struct audit_log *log, uint64_t wait_ms, struct error *err);

/* A task's records in order, as a new array; empty for an unknown task. Error: archived_task. */
int audit_log_task_records(struct audit_log *log, const char *tenant, const char *task,
                           json_t **out, struct error *err);

/* Every task whose last state is not `destroyed`, as a new array of {tenant, task}. */
int audit_log_unfinished_tasks(struct audit_log *log, json_t **out, struct error *err);
