#include "audit/store/log.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "audit/store/append.h"
#include "audit/store/group_sync.h"
#include "audit/store/schema.h"
#include "audit/store/tenant_index.h"
#include "audit/store/wipe.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"

enum {
    /*
     * A fold of the write-ahead log into the database holds every writer up for three syncs, so it
     * is put off while they are many. A writer that is alone reads all of that file as it opens it.
     * A writer's first commit runs beside its sandbox's set-up, or before a spare has a task. A
     * caller waits for the later ones, so they leave the fold to the next writer if they can.
     */
    WAL_FOLD_PAGES = 100,
    LATER_WAL_FOLD_PAGES = 200,
    BUSY_WAL_FOLD_PAGES = 2000,
    PAUSE_BETWEEN_WIPES_MS = 800,
    CHECKPOINT_SPACING = 1024,
    STEPS_BETWEEN_PROGRESS = 100000
};

/* What a writer leaves in the lock's file for the others. It is only a hint. */
struct lock_note {
    uint64_t progress; /* first, for struct lock_wait */
    int64_t wal_pages;
};

struct audit_log {
    struct store store;
    struct signing_key *key;
    int lock, sync_turns, wal;
    struct lock_wait wait;
    bool sync_is_stuck; /* so that the next wait for it is short */
    bool is_in_turn;
    struct lock_note note; /* during a turn */
    struct head head;      /* as of our last commit */
};

static int explain(const struct audit_log *log, struct error *err)
{
    if (err->code == ERROR_AUDIT_DAMAGED)
        error_remedy(err,
                     "run 'sealcell audit verify', then restore %s from a backup, or move it aside "
                     "to start a new log",
                     log->store.paths.dir);
    return error_classify(err, ERROR_AUDIT_UNAVAILABLE);
}

/* Also replaces SQLite's automatic folding. */
static int note_wal_size(void *context, sqlite3 *db, const char *name, int pages)
{
    (void)db;
    (void)name;
    ((struct audit_log *)context)->note.wal_pages = pages;
    return SQLITE_OK;
}

/* SQLite also calls this during a long statement, such as an archive's deletion. */
static int note_progress(void *context)
{
    struct audit_log *log = context;
    log->note.progress++;
    const struct lock_note note = log->note;
    if (log->is_in_turn)
        (void)!pwrite(log->lock, &note, sizeof note, 0);
    return 0;
}

static int open_lock(const char *state_dir, const char *name, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    int lock =
        open(path_join(&arena, state_dir, name), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    return lock < 0 ? error_errno(err, "cannot write the audit log in %s", state_dir) : lock;
}

static int create_in_turn(const char *state_dir, const struct signing_key *key, int lock,
                          struct lock_wait *wait, struct error *err)
{
    if (audit_lock_take(lock, WHOLE_FILE, wait, err) < 0)
        return -1;
    int created = store_create(state_dir, key, err);
    audit_lock_release(lock);
    return created;
}

int audit_log_create(const char *state_dir, const struct signing_key *key, struct error *err)
{
    AUTO_FD int lock = open_lock(state_dir, "audit.lock", err);
    struct lock_wait wait = {.progress = lock, .stall_ms = LOG_STALL_MS, .interrupt = -1};
    int created = lock < 0 ? -1 : create_in_turn(state_dir, key, lock, &wait, err);
    return created < 0 ? error_classify(err, ERROR_AUDIT_UNAVAILABLE) : created;
}

static int load_key(struct audit_log *log, struct error *err)
{
    if (store_load_settled_key(&log->store, &log->key, err) == 0)
        return 0;
    if (audit_lock_take(log->lock, WHOLE_FILE, &log->wait, err) < 0)
        return -1;
    bool is_loaded = store_read_identity(&log->store, err) == 0 &&
                     store_take_signing_key(&log->store, &log->key, err) == 0;
    audit_lock_release(log->lock);
    return is_loaded ? 0 : -1;
}

static int open_log(struct audit_log *log, const char *state_dir, struct error *err)
{
    struct store *store = &log->store;
    if ((log->wait.progress = log->lock = open_lock(state_dir, "audit.lock", err)) < 0 ||
        (log->sync_turns = open_lock(state_dir, "audit.sync", err)) < 0 ||
        (!store_exists(state_dir) &&
         create_in_turn(state_dir, NULL, log->lock, &log->wait, err) < 0) ||
        store_open_for_writing(store, state_dir, err) < 0 || load_key(log, err) < 0)
        return -1;
    log->wal = open(store->paths.wal, O_RDONLY | O_CLOEXEC);
    if (log->wal < 0)
        return error_errno(err, "cannot open %s", store->paths.wal);
    sqlite3_wal_hook(store->sql.db, note_wal_size, log);
    sqlite3_progress_handler(store->sql.db, STEPS_BETWEEN_PROGRESS, note_progress, log);
    return 0;
}

int audit_log_open_with(const char *state_dir, struct lock_wait *wait, struct audit_log **out,
                        struct error *err)
{
    struct audit_log *log = must_alloc(sizeof *log);
    *log = (struct audit_log){.lock = -1, .sync_turns = -1, .wal = -1, .wait = *wait};
    *out = NULL;
    if (open_log(log, state_dir, err) < 0) {
        wait->has_given_up = log->wait.has_given_up;
        explain(log, err);
        audit_log_close(log);
        return -1;
    }
    *out = log;
    return 0;
}

int audit_log_open(const char *state_dir, struct audit_log **out, struct error *err)
{
    struct lock_wait wait = {.stall_ms = LOG_STALL_MS, .interrupt = -1};
    return audit_log_open_with(state_dir, &wait, out, err);
}

void audit_log_set_interrupt(struct audit_log *log, int interrupt)
{
    log->wait.interrupt = interrupt;
}

void audit_log_close(struct audit_log *log)
{
    if (!log)
        return;
    store_close(&log->store);
    signing_key_free(&log->key);
    fd_close(&log->lock);
    fd_close(&log->sync_turns);
    fd_close(&log->wal);
    free(log);
}

/*
 * Copies the write-ahead log into the database, just before a write, which then reuses the file
 * from its start and cuts it to its usual size. Two processes that do this or write at once can
 * corrupt it in SQLite up to 3.51, so the caller holds the lock. A failure loses nothing.
 */
static void fold_wal_if_due(struct audit_log *log)
{
    struct store *store = &log->store;
    struct error ignored;
    uint64_t size = 0;
    int64_t due = log->head.tree.size == 0 ? WAL_FOLD_PAGES : LATER_WAL_FOLD_PAGES;
    if (log->note.wal_pages < due || store_size(store, &size, &ignored) < 0)
        return;
    bool others_wait = store_read_size_reached(store) < size;
    if (others_wait && log->note.wal_pages < BUSY_WAL_FOLD_PAGES)
        return;
    sql_script(&store->sql, "PRAGMA journal_size_limit=1048576", &ignored);
    if (sqlite3_wal_checkpoint_v2(store->sql.db, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL) ==
        SQLITE_IOERR)
        store_redirty_wal(store);
}

/* Takes up the key that the database now names, if a rotation has retired ours. */
static int follow_rotation(struct audit_log *log, struct error *err)
{
    struct signing_key *key = NULL;
    if (store_read_identity(&log->store, err) < 0)
        return -1;
    if (verifier_key_equal(&log->store.key, signing_key_verifier(log->key)))
        return 0;
    if (store_take_signing_key(&log->store, &key, err) < 0)
        return -1;
    signing_key_free(&log->key);
    log->key = key;
    return 0;
}

static bool is_our_checkpoint(const struct audit_log *log, const struct head *head,
                              const struct buffer *stored)
{
    AUTO_BUFFER struct buffer expected = {0};
    checkpoint_sign(log->key, log->store.origin, &head->tree, &expected);
    return stored->length == expected.length &&
           sodium_memcmp(stored->data, expected.data, expected.length) == 0;
}

/* Extend only a tree that our key has signed. Otherwise we would sign someone else's edits. */
static int find_head(struct audit_log *log, struct head *head, struct error *err)
{
    AUTO_BUFFER struct buffer stored = {0};
    uint64_t size = 0;
    if (store_newest_checkpoint(&log->store, &size, &stored, err) < 0)
        return -1;
    uint64_t reached = store_read_size_reached(&log->store);
    if (size < reached)
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "%s has lost its newest records: it had %" PRIu64 " and has %" PRIu64,
                           log->store.paths.database, reached, size);
    if (size > 0 && size == log->head.tree.size) {
        *head = log->head;
        return 0;
    }
    if (store_tree_at(&log->store, size, &head->tree, &head->last_leaf, err) < 0)
        return -1;
    if (is_our_checkpoint(log, head, &stored))
        return 0;
    if (follow_rotation(log, err) < 0)
        return -1;
    if (!is_our_checkpoint(log, head, &stored))
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "%s is damaged: its newest checkpoint does not sign its tree",
                           log->store.paths.database);
    return 0;
}

/*
 * The newest checkpoint signs everything. Older ones only help to locate damage, and each costs a
 * verifier 0.1 ms.
 */
static int thin_out_checkpoints(struct sql *sql, uint64_t old_size, uint64_t size,
                                struct error *err)
{
    uint64_t stretch = old_size / CHECKPOINT_SPACING;
    if (stretch == 0 || stretch == size / CHECKPOINT_SPACING)
        return 0;
    uint64_t end = stretch * CHECKPOINT_SPACING;
    return sql_run(sql,
                   "DELETE FROM checkpoints WHERE size < ?2 AND"
                   " size > (SELECT min(size) FROM checkpoints WHERE size >= ?1)",
                   SQL_VALUES(SQL_INTEGER(end - CHECKPOINT_SPACING), SQL_INTEGER(end)), err);
}

/* SQLite would go on writing to a deleted file, and report success. */
static int check_still_in_place(const struct store *store, struct error *err)
{
    int moved = 0;
    sqlite3_file_control(store->sql.db, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
    return moved ? error_set(err, "%s was moved or deleted while in use", store->paths.database)
                 : 0;
}

/* Takes the lock and starts a transaction; end_turn follows, whatever the result. */
static int begin_turn(struct audit_log *log, struct head *head, struct error *err)
{
    if (!signing_key_verifier(log->key)->name[0])
        return error_coded(err, ERROR_AUDIT_UNAVAILABLE,
                           "a forked child must open the log for itself");
    if (audit_lock_take(log->lock, WHOLE_FILE, &log->wait, err) < 0)
        return -1;
    log->is_in_turn = true;
    if (pread(log->lock, &log->note, sizeof log->note, 0) != sizeof log->note)
        log->note = (struct lock_note){0};
    fold_wal_if_due(log);
    if (check_still_in_place(&log->store, err) < 0 ||
        sql_run(&log->store.sql, "BEGIN IMMEDIATE", NULL, err) < 0)
        return -1;
    if (find_head(log, head, err) < 0 || schema_upgrade(&log->store, err) < 0)
        return -1;
    uint64_t size = head->tree.size;
    return size == log->head.tree.size ? 0 : tenant_index_note_other_writer(&log->store, err);
}

static int end_turn(struct audit_log *log, bool is_done, struct error *err)
{
    if (log->is_in_turn) {
        if (!is_done)
            sqlite3_exec(log->store.sql.db, "ROLLBACK", NULL, NULL, NULL);
        note_progress(log);
        audit_lock_release(log->lock);
        log->is_in_turn = false;
    }
    return is_done ? 0 : explain(log, err);
}

static int append_and_commit(struct audit_log *log, struct head *head, const json_t *records,
                             const struct signing_key *key, struct audit_position *out,
                             struct error *err)
{
    struct store *store = &log->store;
    out->first = head->tree.size;
    for (size_t i = 0; i < json_array_size(records); i++)
        if (append_record(store, head, json_array_get(records, i), err) < 0)
            return -1;
    out->last = head->tree.size - 1;
    checkpoint_sign(key, store->origin, &head->tree, &out->checkpoint);
    if (sql_run(&store->sql, "INSERT INTO checkpoints VALUES(?, ?)",
                SQL_VALUES(SQL_INTEGER(head->tree.size), SQL_TEXT(out->checkpoint.data)),
                err) < 0 ||
        thin_out_checkpoints(&store->sql, out->first, head->tree.size, err) < 0 ||
        sql_run(&store->sql, "COMMIT", NULL, err) < 0)
        return -1;
    /* The remembered head vouches for the key too. */
    log->head = key == log->key ? *head : (struct head){0};
    out->is_appended = true;
    return 0;
}

static int sync_up_to(struct audit_log *log, uint64_t size, struct error *err)
{
    /* The wait is for one sync, so what others append meanwhile is no progress. */
    struct lock_wait wait = log->wait;
    wait.progress = -1;
    wait.has_given_up = log->sync_is_stuck;
    int result = group_sync(&log->store, log->sync_turns, log->wal, size, &wait, err);
    log->sync_is_stuck = result < 0 && wait.has_given_up;
    return result < 0 ? explain(log, err) : 0;
}

int audit_log_sync(struct audit_log *log, struct error *err)
{
    uint64_t size = 0;
    return store_size(&log->store, &size, err) < 0 ? explain(log, err) : sync_up_to(log, size, err);
}

int audit_log_check(struct audit_log *log, struct error *err)
{
    struct head head = {0};
    bool is_done =
        begin_turn(log, &head, err) == 0 && sql_run(&log->store.sql, "ROLLBACK", NULL, err) == 0;
    if (end_turn(log, is_done, err) < 0 || sync_up_to(log, head.tree.size, err) < 0)
        return -1;
    return store_sync_wal(&log->store, log->wal, err);
}

int audit_log_commit(struct audit_log *log, const struct audit_commit *commit,
                     struct audit_position *out, struct error *err)
{
    struct head head;
    *out = (struct audit_position){0};
    if (json_array_size(commit->records) == 0)
        return error_coded(err, ERROR_INVALID_RECORD, "a commit needs at least one record");
    bool is_done =
        begin_turn(log, &head, err) == 0 &&
        (!commit->snapshot || append_snapshot(&log->store, commit->snapshot, err) >= 0) &&
        append_and_commit(log, &head, commit->records, log->key, out, err) == 0;
    if (end_turn(log, is_done, err) == 0 && sync_up_to(log, out->last + 1, err) == 0)
        return 0;
    buffer_free(&out->checkpoint);
    return -1;
}

int audit_log_change(struct audit_log *log, log_change *change, void *context, struct error *err)
{
    struct head head;
    if (begin_turn(log, &head, err) < 0)
        return end_turn(log, false, err);
    struct log_turn turn = {&log->store, log->key, head.tree.size, &head.last_leaf};
    struct audit_position position = {0};
    AUTO_JSON *records = json_array();
    bool is_done = change(context, &turn, err) == 0 &&
                   json_array_append(records, turn.record) == 0 &&
                   append_and_commit(log, &head, records, turn.next_key ? turn.next_key : log->key,
                                     &position, err) == 0 &&
                   follow_rotation(log, err) == 0;
    buffer_free(&position.checkpoint);
    json_decref(turn.record);
    signing_key_free(&turn.next_key);
    return end_turn(log, is_done, err) < 0 ? -1 : sync_up_to(log, position.last + 1, err);
}

static int try_wipe(struct audit_log *log, struct error *err)
{
    struct head head;
    int is_wiped = -1;
    if (begin_turn(log, &head, err) == 0 && sql_run(&log->store.sql, "ROLLBACK", NULL, err) == 0)
        is_wiped = store_wipe(&log->store, note_progress, log, err);
    if (is_wiped > 0)
        log->note.wal_pages = 0;
    return end_turn(log, is_wiped >= 0, err) < 0 ? -1 : is_wiped;
}

int audit_log_wipe(struct audit_log *log, uint64_t wait_ms, struct error *err)
{
    uint64_t deadline_ms = clock_now_ms() + wait_ms;
    int is_wiped;
    while ((is_wiped = try_wipe(log, err)) == 0 && clock_now_ms() < deadline_ms)
        poll(NULL, 0, PAUSE_BETWEEN_WIPES_MS);
    if (is_wiped == 0)
        return error_coded(err, ERROR_AUDIT_UNAVAILABLE,
                           "another process, such as an export or a backup, is still reading %s as "
                           "it was before",
                           log->store.paths.database);
    return is_wiped < 0 ? -1 : 0;
}

int audit_log_task_records(struct audit_log *log, const char *tenant, const char *task,
                           json_t **out, struct error *err)
{
    return store_task_records(&log->store, tenant, task, out, err) < 0 ? explain(log, err) : 0;
}

int audit_log_unfinished_tasks(struct audit_log *log, json_t **out, struct error *err)
{
    struct sql *sql = &log->store.sql;
    AUTO_JSON *tasks = json_array();
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(sql, "SELECT tenant, task FROM unfinished", NULL, &row, err);
    for (; found > 0; found = sql_next(sql, row, err))
        json_array_append_new(tasks, json_pack("{s:o, s:o}", "tenant",
                                               json_message(sql_bytes(row, 0, NULL)), "task",
                                               json_message(sql_bytes(row, 1, NULL))));
    if (found < 0)
        return explain(log, err);
    *out = json_incref(tasks);
    return 0;
}
