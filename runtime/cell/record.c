/*
 * Work that changes the sandbox waits for its record, and is refused if that cannot be stored. If
 * the record reached the log anyway, an `exec_end` or `_failed` record follows it. Other records go
 * with the next commit, or after a second. An `exec_end` is also saved for recovery before the
 * reply, so it survives a killed supervisor.
 */
#include <sys/param.h>

#include "base/clock.h"
#include "runtime/cell/session.h"

enum {
    MAX_PENDING_RECORDS = 1000,
    MAX_LAZY_RECORDS = 100,
    LAZY_COMMIT_MS = 1000 /* how long a record waits for the next command's commit */
};

static void begin_commit(void *owner);

static void schedule_commit(struct cell *cell)
{
    struct cell_records *records = &cell->records;
    if (!records->commit_done.loop)
        loop_set_timer(&cell->loop, &records->commit_due,
                       TAILQ_EMPTY(&records->waits) ? records->commit_by : 0, begin_commit, cell);
}

static void commit_within(struct cell *cell, uint64_t delay_ms)
{
    cell->records.commit_by = MIN(cell->records.commit_by, clock_now_ms() + delay_ms);
    schedule_commit(cell);
}

void records_commit_soon(struct cell *cell)
{
    commit_within(cell, 0);
}

static json_t *note(struct cell *cell, const char *type, json_t *fields, json_t *caller)
{
    json_t *record = journal_note(&cell->task->journal, type, fields);
    if (caller)
        json_object_set(record, "caller", caller);
    return record;
}

void record_first(struct cell *cell, struct record_wait *wait, const char *type, json_t *fields,
                  json_t *caller, record_callback *on_done, void *owner)
{
    *wait = (struct record_wait){cell, .record = json_incref(note(cell, type, fields, caller)),
                                 .on_done = on_done, .owner = owner};
    TAILQ_INSERT_TAIL(&cell->records.waits, wait, in_cell);
    schedule_commit(cell);
}

void record_later(struct cell *cell, const char *type, json_t *fields, json_t *caller)
{
    note(cell, type, fields, caller);
    journal_save(&cell->task->journal);
    bool are_many = json_array_size(cell->task->journal.pending) >= MAX_LAZY_RECORDS;
    commit_within(cell, are_many ? 0 : LAZY_COMMIT_MS);
}

int record_check_room(const struct cell *cell, struct error *err)
{
    if (json_array_size(cell->task->journal.pending) < MAX_PENDING_RECORDS)
        return 0;
    return error_coded(err, ERROR_FULL, "%d of the cell's records are waiting for the log",
                       MAX_PENDING_RECORDS);
}

bool record_abandon(struct record_wait *wait)
{
    if (!wait->cell)
        return false;
    TAILQ_REMOVE(&wait->cell->records.waits, wait, in_cell);
    json_decref(wait->record);
    wait->record = NULL;
    wait->cell = NULL;
    return true;
}

static void release_waits(struct cell *cell)
{
    uint64_t last = cell->task->journal.position.last;
    for (struct record_wait *wait;
         !cell->is_over && (wait = TAILQ_FIRST(&cell->records.waits)) && wait->is_in_commit;) {
        wait->seq = last - wait->records_after;
        record_abandon(wait);
        wait->on_done(wait->owner, NULL, true);
    }
}

static struct record_wait *last_in_commit(struct cell *cell)
{
    struct record_wait *wait;
    TAILQ_FOREACH_REVERSE(wait, &cell->records.waits, record_wait_list, in_cell)
    if (wait->is_in_commit)
        return wait;
    return NULL;
}

/*
 * The newest goes first: the record that follows one which stands is saved, and so are all before
 * it. Records that nothing waits for stay pending, and are tried again.
 */
static void fail_waits(struct cell *cell, const struct error *err)
{
    for (struct record_wait *wait; (wait = last_in_commit(cell));) {
        bool stands = !journal_withdraw(&cell->task->journal, wait->record);
        record_abandon(wait);
        wait->on_done(wait->owner, err, stands);
    }
    commit_within(cell, LAZY_COMMIT_MS);
}

static void end_commit(void *owner)
{
    struct cell *cell = owner;
    struct error err;
    loop_unwatch(&cell->records.commit_done);
    if (journal_commit_end(&cell->task->journal, &err) == 0)
        release_waits(cell);
    else
        fail_waits(cell, &err);
    schedule_commit(cell);
}

/* The waits are in the order of their records. */
static void place_waits(struct cell *cell, const json_t *pending)
{
    struct record_wait *wait = TAILQ_FIRST(&cell->records.waits);
    for (size_t i = 0; wait && i < json_array_size(pending); i++) {
        if (json_array_get(pending, i) != wait->record)
            continue;
        wait->is_in_commit = true;
        wait->records_after = json_array_size(pending) - 1 - i;
        wait = TAILQ_NEXT(wait, in_cell);
    }
}

static void begin_commit(void *owner)
{
    struct cell *cell = owner;
    struct journal *journal = &cell->task->journal;
    struct error err;
    cell->records.commit_by = NO_DEADLINE;
    if (json_array_size(journal->pending) == 0)
        return;
    place_waits(cell, journal->pending);
    int done = journal_commit_begin(journal, &err);
    if (done < 0)
        fail_waits(cell, &err);
    else
        loop_watch(&cell->loop, &cell->records.commit_done, done, EPOLLIN, end_commit, cell);
}
