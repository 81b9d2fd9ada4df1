#include "runtime/state/journal.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "audit/format/record.h"
#include "audit/store/redact.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/background.h"
#include "base/memory.h"
#include "base/text.h"

/* One commit. While it is in the background, only its thread uses this and the log. */
struct journal_batch {
    struct audit_log *log;
    struct audit_commit commit;
    struct audit_position position;
    int result;
    struct error error;

    struct background background;
    int stop; /* its interrupt */
};

struct journal journal_of(const char *state_dir, const char *tenant, const char *task,
                          struct ledger *ledger)
{
    return (struct journal){.state_dir = state_dir,
                            .tenant = tenant,
                            .task = task,
                            .ledger = ledger,
                            .wait = {.stall_ms = LOG_STALL_MS, .interrupt = -1},
                            .file = JOURNAL_FILE_NONE};
}

void journal_close(struct journal *journal)
{
    if (journal->under_way)
        journal_commit_end(journal, &(struct error){0});
    audit_log_close(journal->log);
    journal_file_close(&journal->file);
    json_decref(journal->pending);
    secret_scan_free(&journal->secrets);
    buffer_free(&journal->position.checkpoint);
    *journal = journal_of(NULL, NULL, NULL, NULL);
}

int journal_open_log(struct journal *journal, struct error *err)
{
    if (!journal->log &&
        audit_log_open_with(journal->state_dir, &journal->wait, &journal->log, err) < 0)
        return -1;
    audit_log_set_interrupt(journal->log, journal->wait.interrupt);
    return 0;
}

static void add_pending(struct journal *journal, json_t *owned_record)
{
    if (!journal->pending)
        journal->pending = json_array();
    json_array_append_new(journal->pending, owned_record);
}

json_t *journal_note(struct journal *journal, const char *type, json_t *fields)
{
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    json_t *record = json_pack("{s:s, s:s, s:s, s:s}", "type", type, "task", journal->task,
                               "tenant", journal->tenant, "time", now);
    if (fields)
        json_object_update_new(record, fields);
    add_pending(journal, record);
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

bool journal_undo(struct journal *journal)
{
    size_t count = json_array_size(journal->pending);
    if (count == journal->saved_count)
        return false;
    if (record_is_transition(json_array_get(journal->pending, count - 1)))
        journal->state = record_state(json_array_get(journal->pending, count - 2));
    json_array_remove(journal->pending, count - 1);
    return true;
}

bool journal_withdraw(struct journal *journal, const json_t *record)
{
    for (size_t i = journal->saved_count; i < json_array_size(journal->pending); i++)
        if (json_array_get(journal->pending, i) == record)
            return json_array_remove(journal->pending, i) == 0;
    return false;
}

int journal_reserve(struct journal *journal, off_t room, struct error *err)
{
    return journal_file_create(&journal->file, journal->state_dir, journal->ledger->name, room,
                               err);
}

static void redact_unsaved(struct journal *journal)
{
    for (size_t i = journal->saved_count; i < json_array_size(journal->pending); i++)
        redact_record(json_array_get(journal->pending, i), &journal->secrets);
}

static void save_first(struct journal *journal, size_t count)
{
    while (journal->file.fd >= 0 && journal->saved_count < count) {
        json_t *record = json_array_get(journal->pending, journal->saved_count);
        if (!text_equal(json_get_string(record, "type"), EGRESS_RECORD) &&
            journal_file_append(&journal->file, record) < 0)
            return;
        journal->saved_count++;
    }
}

void journal_save(struct journal *journal)
{
    redact_unsaved(journal);
    save_first(journal, json_array_size(journal->pending));
}

/* In a busy cell some record is always pending, so the file cannot wait to be empty to be reused.
 */
static void compact_file(struct journal *journal)
{
    size_t count = journal->saved_count;
    journal_file_rewind(&journal->file);
    journal->saved_count = 0;
    save_first(journal, count);
}

/* Two records of a task never share all of these. */
static const char *identify(struct arena *arena, const json_t *record)
{
    return arena_printf(arena, "%s %s %d", record_name(record, "time"), record_name(record, "type"),
                        record_state(record));
}

int journal_resume(struct journal *journal, const json_t *logged, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_JSON *known = json_object();
    AUTO_JSON *saved = NULL;
    size_t index;
    json_t *record;
    json_array_foreach (logged, index, record) {
        json_object_set_new(known, identify(&arena, record), json_true());
        if (record_is_transition(record))
            journal->state = record_state(record);
    }
    if (journal_file_read(journal->state_dir, journal->ledger->name, &saved, err) < 0)
        return -1;
    json_array_foreach (saved, index, record) {
        bool is_transition = record_is_transition(record);
        if (json_object_get(known, identify(&arena, record)) || journal->state == STATE_DESTROYED ||
            (is_transition && !state_may_follow(journal->state, record_state(record))))
            continue;
        if (is_transition)
            journal->state = record_state(record);
        /* The file may have an older copy too. */
        json_object_set_new(known, identify(&arena, record), json_true());
        json_object_set_new(record, "recovered", json_true());
        add_pending(journal, json_incref(record));
    }
    return 0;
}

static void commit_batch(void *context)
{
    struct journal_batch *batch = context;
    batch->result = audit_log_commit(batch->log, &batch->commit, &batch->position, &batch->error);
}

static struct journal_batch batch_of(const struct journal *journal, const json_t *records)
{
    return (struct journal_batch){
        .log = journal->log,
        .commit = {records, journal->has_committed ? NULL : journal->snapshot}};
}

static int account_for(struct journal *journal, struct journal_batch *batch, struct error *err)
{
    if (batch->position.is_appended) {
        size_t count = json_array_size(batch->commit.records);
        /* A power cut can still take what is not synced. */
        if (batch->result < 0)
            journal_save(journal);
        for (size_t i = 0; i < count; i++)
            json_array_remove(journal->pending, 0);
        journal->saved_count -= MIN(journal->saved_count, count);
        if (batch->result == 0)
            compact_file(journal);
        if (journal->has_committed)
            batch->position.first = journal->position.first;
        buffer_free(&journal->position.checkpoint);
        journal->position = batch->position;
        journal->has_committed = true;
    }
    if (batch->result < 0)
        *err = batch->error;
    return batch->result;
}

int journal_commit(struct journal *journal, struct error *err)
{
    /* What it failed to commit is still pending, or is covered by the next sync. */
    if (journal->under_way)
        journal_commit_end(journal, err);
    if (journal_open_log(journal, err) < 0)
        return -1;
    redact_unsaved(journal);
    struct journal_batch batch = batch_of(journal, journal->pending);
    commit_batch(&batch);
    return account_for(journal, &batch, err);
}

static void free_batch(struct journal_batch *batch)
{
    fd_close(&batch->stop);
    json_decref((json_t *)batch->commit.records);
    free(batch);
}

int journal_commit_begin(struct journal *journal, struct error *err)
{
    if (journal_open_log(journal, err) < 0)
        return -1;
    redact_unsaved(journal);
    struct journal_batch *batch = must_alloc(sizeof *batch);
    *batch = batch_of(journal, json_deep_copy(journal->pending));
    batch->stop = eventfd(0, EFD_CLOEXEC);
    audit_log_set_interrupt(journal->log, batch->stop);
    if (batch->stop < 0 || background_start(&batch->background, commit_batch, batch) < 0) {
        error_errno(err, "cannot start a commit to the audit log");
        free_batch(batch);
        return error_classify(err, ERROR_AUDIT_UNAVAILABLE);
    }
    journal->under_way = batch;
    return batch->background.done;
}

int journal_commit_end(struct journal *journal, struct error *err)
{
    struct journal_batch *batch = journal->under_way;
    struct pollfd watched[] = {{batch->background.done, POLLIN}, {journal->wait.interrupt, POLLIN}};
    if (TEMP_FAILURE_RETRY(poll(watched, COUNT_OF(watched), -1)) > 0 && !watched[0].revents)
        eventfd_write(batch->stop, 1);
    background_join(&batch->background);
    journal->under_way = NULL;
    int result = account_for(journal, batch, err);
    free_batch(batch);
    return result;
}

int journal_commit_apart(struct journal *journal, const char *type, json_t *fields,
                         struct error *err)
{
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    json_object_update_new(fields, json_pack("{s:s, s:s}", "type", type, "time", now));
    redact_record(fields, &journal->secrets);
    AUTO_JSON *records = json_pack("[o]", fields);
    struct audit_position position = {0};
    if (journal_open_log(journal, err) < 0 ||
        audit_log_commit(journal->log, &(struct audit_commit){records, journal->snapshot},
                         &position, err) < 0)
        return -1;
    buffer_free(&position.checkpoint);
    return 0;
}
