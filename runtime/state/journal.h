/* One task's transitions: stamped when they happen, and committed to the audit log in batches. */
#pragma once

#include "audit/store/log.h"
#include "backends/ledger.h"

#define DEFAULT_TENANT "default"

struct journal {
    const char *state_dir, *tenant, *task;
    const char *snapshot; /* goes with the first record */
    struct ledger *ledger;

    struct audit_log *log; /* opened when first needed */
    enum task_state state;
    json_t *pending;
    bool has_committed;
    struct audit_position position; /* from this process's first record to its last */
};

void journal_close(struct journal *journal);
int journal_open_log(struct journal *journal, struct error *err);

/* Takes the reference to `fields`, which may be NULL. Returns the record, to be added to. */
json_t *journal_enter(struct journal *journal, enum task_state state, json_t *fields);
/* The same for a record that is no transition. */
json_t *journal_note(struct journal *journal, const char *type, json_t *fields);
/* Takes back the newest transition, which has not been committed. */
void journal_undo(struct journal *journal);
int journal_commit(struct journal *journal, struct error *err);
/* Commits a record that is no task's, at once. Takes the reference to `fields`. */
int journal_commit_apart(struct journal *journal, const char *type, json_t *fields,
                         struct error *err);
