#include "runtime/state/journal.h"

#include "base/clock.h"

void journal_close(struct journal *journal)
{
    audit_log_close(journal->log);
    json_decref(journal->pending);
    buffer_free(&journal->position.checkpoint);
    *journal = (struct journal){0};
}

int journal_open_log(struct journal *journal, struct error *err)
{
    return journal->log ? 0 : audit_log_open(journal->state_dir, &journal->log, err);
}

json_t *journal_note(struct journal *journal, const char *type, json_t *fields)
{
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    json_t *record = json_pack("{s:s, s:s, s:s, s:s}", "type", type, "task", journal->task,
                               "tenant", journal->tenant, "time", now);
    if (fields)
        json_object_update_new(record, fields);
    if (!journal->pending)
        journal->pending = json_array();
    json_array_append_new(journal->pending, record);
    return record;
}

json_t *journal_enter(struct journal *journal, enum task_state state, json_t *fields)
{
    json_t *record = journal_note(journal, "transition", fields);
    json_object_set_new(record, "state", json_string(state_name(state)));
    journal->state = state;
    ledger_show_state(journal->ledger, state);
    return record;
}

void journal_undo(struct journal *journal)
{
    size_t remaining = json_array_size(journal->pending) - 1;
    json_array_remove(journal->pending, remaining);
    journal->state =
        state_from_name(json_get_string(json_array_get(journal->pending, remaining - 1), "state"));
}

int journal_commit(struct journal *journal, struct error *err)
{
    const struct audit_commit commit = {journal->pending,
                                        journal->has_committed ? NULL : journal->snapshot};
    struct audit_position position = {0};
    if (journal_open_log(journal, err) < 0 ||
        audit_log_commit(journal->log, &commit, &position, err) < 0)
        return -1;
    if (journal->has_committed)
        position.first = journal->position.first;
    buffer_free(&journal->position.checkpoint);
    journal->position = position;
    journal->has_committed = true;
    json_array_clear(journal->pending);
    return 0;
}

int journal_commit_apart(struct journal *journal, const char *type, json_t *fields,
                         struct error *err)
{
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    json_object_update_new(fields, json_pack("{s:s, s:s}", "type", type, "time", now));
    AUTO_JSON *records = json_pack("[o]", fields);
    struct audit_position position = {0};
    if (journal_open_log(journal, err) < 0 ||
        audit_log_commit(journal->log, &(struct audit_commit){records, journal->snapshot},
                         &position, err) < 0)
        return -1;
    buffer_free(&position.checkpoint);
    return 0;
}
