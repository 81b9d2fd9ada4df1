#include "audit/witness/cosigned.h"

#include <sys/param.h>
#include <time.h>

#include "audit/store/lock.h"
#include "audit/store/schema.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"

enum {
    FIRST_VERSION_WITH_TABLE = 3,
    SECONDS_AN_HOUR = 3600,
    SECONDS_KEPT_WHOLE = 24 * SECONDS_AN_HOUR
};

bool cosigned_are_stored(const struct store *store)
{
    return store->version >= FIRST_VERSION_WITH_TABLE;
}

static int read_row(struct store *store, const char *query, const struct sql_value *values,
                    uint64_t *size, struct buffer *note, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = cosigned_are_stored(store) ? sql_query(&store->sql, query, values, &row, err) : 0;
    *size = found > 0 ? sql_integer(row, 0) : 0;
    if (found <= 0)
        return found;
    struct checkpoint checkpoint;
    if (checkpoint_parse(sql_bytes(row, 1, NULL), &checkpoint, err) < 0 || checkpoint.size != *size)
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "%s is damaged: a cosigned checkpoint is not valid",
                           store->paths.database);
    buffer_free(note);
    buffer_puts(note, sql_bytes(row, 1, NULL));
    return 1;
}

int cosigned_extend(struct store *store, uint64_t size, struct buffer *note, struct error *err)
{
    AUTO_BUFFER struct buffer stored = {0};
    int found = read_row(store, "SELECT size, note FROM cosigned WHERE size = ?",
                         SQL_VALUES(SQL_INTEGER(size)), &size, &stored, err);
    if (found <= 0)
        return found;
    if (!text_starts_with(stored.data, buffer_text(note)))
        return error_coded(
            err, ERROR_AUDIT_DAMAGED,
            "%s is damaged: witnesses cosigned other records; run 'sealcell audit verify'",
            store->paths.database);
    buffer_puts(note, stored.data + note->length);
    return 0;
}

int cosigned_newest(struct store *store, uint64_t *size, struct buffer *note, struct error *err)
{
    return read_row(store, "SELECT size, note FROM cosigned WHERE quorum ORDER BY size DESC", NULL,
                    size, note, err);
}

static int read_subtree(void *store, uint64_t last, unsigned level, struct hash *out,
                        struct error *err)
{
    return store_subtree(store, last, level, out, err);
}

int cosigned_link(struct store *store, uint64_t one_size, uint64_t other_size,
                  struct merkle_proof *out, struct error *err)
{
    const struct stored_tree tree = {MAX(one_size, other_size), read_subtree, store};
    uint64_t smaller = MIN(one_size, other_size);
    out->count = 0;
    return smaller == 0 ? 0 : merkle_prove_consistency(&tree, smaller, out, err);
}

/*
 * The first gives the earliest time by which the records existed. The others are for records that
 * are not yet witnessed, and for a reviewer whose trust file differs from the operator's.
 */
static const char *const choices[] = {
    "SELECT size, note FROM cosigned WHERE size >= ? AND quorum ORDER BY size",
    "SELECT size, note FROM cosigned WHERE ? AND quorum ORDER BY size DESC",
    "SELECT size, note FROM cosigned WHERE ? ORDER BY size DESC",
};

int cosigned_for_file(struct store *store, uint64_t head_size, uint64_t needed, json_t **out,
                      struct error *err)
{
    AUTO_JSON *entries = json_array();
    AUTO_BUFFER struct buffer note = {0};
    uint64_t last_size = 0;
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        struct merkle_proof proof;
        uint64_t size = 0;
        if (read_row(store, choices[i], SQL_VALUES(SQL_INTEGER(MAX(needed, 1))), &size, &note,
                     err) < 0)
            return -1;
        if (size <= last_size)
            continue;
        if (cosigned_link(store, size, head_size, &proof, err) < 0)
            return error_classify(err, ERROR_AUDIT_DAMAGED);
        json_array_append_new(entries,
                              json_pack("{s:o, s:o}", "checkpoint", json_message(note.data),
                                        "proof", merkle_proof_to_json(&proof)));
        last_size = size;
    }
    *out = last_size > 0 ? json_incref(entries) : NULL;
    return 0;
}

/*
 * After a day, only the last checkpoint of each hour is kept, so the table grows by about 9,000
 * rows a year. This runs once an hour.
 */
static int thin_out(struct sql *sql, int64_t now, struct error *err)
{
    uint64_t previous = 0;
    if (sql_number(sql, "SELECT coalesce((SELECT time FROM cosigned ORDER BY size DESC), 0)",
                   &previous, err) < 0)
        return -1;
    if (previous / SECONDS_AN_HOUR == (uint64_t)now / SECONDS_AN_HOUR)
        return 0;
    return sql_run(sql,
                   "DELETE FROM cosigned WHERE time + ?2 < ?1 AND size NOT IN"
                   " (SELECT max(size) FROM cosigned GROUP BY time / ?3, quorum)",
                   SQL_VALUES(SQL_INTEGER((uint64_t)now), SQL_INTEGER(SECONDS_KEPT_WHOLE),
                              SQL_INTEGER(SECONDS_AN_HOUR)),
                   err);
}

static int commit(struct store *store, const struct cosigned *cosigned, struct error *err)
{
    struct sql *sql = &store->sql;
    /* Only the slower clock counts, so that neither a witness's nor ours can age the others. */
    int64_t now = MIN(cosigned->time, time(NULL));
    const struct sql_value *row =
        SQL_VALUES(SQL_INTEGER(cosigned->size), SQL_TEXT(cosigned->note),
                   SQL_INTEGER((uint64_t)now), SQL_INTEGER(cosigned->has_quorum));
    if (sql_script(sql, "BEGIN IMMEDIATE", err) == 0 && schema_upgrade(store, err) == 0 &&
        thin_out(sql, now, err) >= 0 &&
        sql_run(sql,
                "REPLACE INTO cosigned VALUES(?1, ?2, ?3, ?4 OR"
                " EXISTS (SELECT 1 FROM cosigned WHERE size = ?1 AND quorum))",
                row, err) >= 0 &&
        sql_script(sql, "COMMIT", err) == 0)
        return 0;
    sqlite3_exec(sql->db, "ROLLBACK", NULL, NULL, NULL);
    return -1;
}

static int save(struct store *store, const char *state_dir, const struct cosigned *cosigned,
                struct error *err)
{
    const char *path = path_join(&store->arena, state_dir, "audit.lock");
    AUTO_FD int lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    struct lock_wait wait = {.progress = lock, .stall_ms = LOG_STALL_MS, .interrupt = -1};
    if (lock < 0)
        return error_errno(err, "cannot write %s", path);
    if (store_open_for_writing(store, state_dir, err) < 0)
        return -1;
    AUTO_FD int wal = open(store->paths.wal, O_RDONLY | O_CLOEXEC);
    if (audit_lock_take(lock, WHOLE_FILE, &wait, err) < 0)
        return -1;
    int result = commit(store, cosigned, err);
    audit_lock_release(lock);
    return result < 0 ? -1 : store_sync_wal(store, wal, err);
}

int cosigned_save(const char *state_dir, const struct cosigned *cosigned, struct error *err)
{
    AUTO_STORE struct store store = {0};
    if (save(&store, state_dir, cosigned, err) == 0)
        return 0;
    error_context(err, "cannot store the cosignatures");
    return error_classify(err, ERROR_AUDIT_UNAVAILABLE);
}
