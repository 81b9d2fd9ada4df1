/* A cell's records. Commits run in the background, since this loop also keeps the cell's limits. */
#pragma once

#include "base/json.h"
#include "runtime/cell/loop.h"

struct cell;

/*
 * `failure` is NULL once the record is on the disk. After a failure, the record may be in the log
 * all the same: if `stands`, add one that says that the work never began.
 */
typedef void record_callback(void *owner, const struct error *failure, bool stands);

/* Work that waits for its record. It lives in its owner, and a zeroed one waits for nothing. */
struct record_wait {
    struct cell *cell; /* NULL unless it is waiting */
    TAILQ_ENTRY(record_wait) in_cell;
    json_t *record;
    bool is_in_commit;
    size_t records_after; /* in that commit */
    uint64_t seq;         /* of the record, once it is on the disk */
    record_callback *on_done;
    void *owner;
};

/* These two take the reference to `fields`, and add `caller` to them unless it is NULL. */

/* Records that wait together share a commit. `on_done` runs from the loop, never from this call. */
void record_first(struct cell *cell, struct record_wait *wait, const char *type, json_t *fields,
                  json_t *caller, record_callback *on_done, void *owner);
/* It is saved for recovery now, and reaches the log with the next commit, or within a second. */
void record_later(struct cell *cell, const char *type, json_t *fields, json_t *caller);
/* For a call that adds records: refuses it if too many are waiting for a log that is stuck. */
int record_check_room(const struct cell *cell, struct error *err);
/* Stops waiting. Returns true if it was, and then the record stands, as for `record_callback`. */
bool record_abandon(struct record_wait *wait);

struct cell_records {
    TAILQ_HEAD(record_wait_list, record_wait) waits;
    struct loop_timer commit_due;
    struct loop_watch commit_done;
    uint64_t commit_by;
};

/* For cell.c: something else has added to the journal. */
void records_commit_soon(struct cell *cell);
