/*
 * One task's records: stamped when they happen, and committed to the audit log in batches. Until
 * then they are pending, and can be saved for recovery in the task's journal file.
 */
#pragma once

#include "audit/store/log.h"
#include "backends/ledger.h"
#include "base/secret_scan.h"
#include "runtime/state/journal_file.h"

#define DEFAULT_TENANT "default"
/* Recovery makes these again from the evidence file, so they take no room in the journal file. */
#define EGRESS_RECORD "egress"

struct journal {
    const char *state_dir, *tenant, *task;
    const char *snapshot; /* goes with the first record */
    struct ledger *ledger;
    struct secret_scan secrets; /* taken out of each record before it is saved or committed */

    struct audit_log *log; /* opened when first needed */
    struct lock_wait wait; /* its `interrupt` is the caller's to set */
    struct journal_file file;
    struct journal_batch *under_way; /* from journal_commit_begin to journal_commit_end */
    enum task_state state;
    json_t *pending;
    size_t saved_count; /* of the pending records */
    bool has_committed;
    struct audit_position position; /* from this process's first record to its last */
};

/* All but `state_dir` may be NULL, for journal_commit_apart. */
struct journal journal_of(const char *state_dir, const char *tenant, const char *task,
                          struct ledger *ledger);
void journal_close(struct journal *journal);
int journal_open_log(struct journal *journal, struct error *err);

/* Takes the reference to `fields`, which may be NULL. Returns the record, to be added to. */
json_t *journal_enter(struct journal *journal, enum task_state state, json_t *fields);
/* The same for a record that is no transition. */
json_t *journal_note(struct journal *journal, const char *type, json_t *fields);
/*
 * After a failed commit, takes back its last record. Returns false if it is too late: the record is
 * saved, or the log has it and only the sync failed.
 */
bool journal_undo(struct journal *journal);
/* The same for any pending record that is no transition. */
bool journal_withdraw(struct journal *journal, const json_t *record);

/* Makes the journal file, with this many bytes of room, once the ledger has its name. */
int journal_reserve(struct journal *journal, off_t room, struct error *err);
/* Saves the pending records, which must not change afterwards. It never waits for the log. */
void journal_save(struct journal *journal);
/*
 * For recovery. Sets the state from the task's `logged` records, and makes pending those that its
 * supervisor saved and the log lacks.
 */
int journal_resume(struct journal *journal, const json_t *logged, struct error *err);

/* Commits the pending records, and waits until they are on the disk. */
int journal_commit(struct journal *journal, struct error *err);
/*
 * The same in two steps, for a poll loop. The first returns a descriptor that is readable when the
 * second would not block. Records may be added and saved in between.
 */
int journal_commit_begin(struct journal *journal, struct error *err);
int journal_commit_end(struct journal *journal, struct error *err);

/* Commits a record that is no task's, at once. Takes the reference to `fields`. */
int journal_commit_apart(struct journal *journal, const char *type, json_t *fields,
                         struct error *err);
