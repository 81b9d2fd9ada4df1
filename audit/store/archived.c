#include "audit/store/archived.h"

#include <inttypes.h>

#include "audit/format/record.h"

/* Whether the task of the index row `t` was over before record ?1. */
#define TASK_IS_OVER                                                                               \
    "(SELECT state = 'destroyed' AND seq < ?1 FROM task_records"                                   \
    " WHERE task = t.task AND tenant = t.tenant ORDER BY task_seq DESC LIMIT 1)"

static int has_archives(struct store *store, struct error *err)
{
    uint64_t version = 0;
    return sql_number(&store->sql, "PRAGMA user_version", &version, err) < 0 ? -1 : version > 1;
}

int store_first_live(struct store *store, uint64_t *out, struct error *err)
{
    *out = 0;
    int found = has_archives(store, err);
    return found <= 0 ? found
                      : sql_number(&store->sql, "SELECT max(end_size) FROM archives", out, err);
}

int store_segment(struct store *store, uint64_t first, struct segment *out, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    struct digest digest;
    *out = (struct segment){0};
    if (store_tree_at(store, first, &out->before, &out->prev, err) < 0)
        return -1;
    digest_begin(&digest);
    int found = sql_query(&store->sql, "SELECT line FROM records WHERE seq < ? ORDER BY seq",
                          SQL_VALUES(SQL_INTEGER(first)), &row, err);
    for (; found > 0; found = sql_next(&store->sql, row, err), out->kept++) {
        size_t length = 0;
        const char *line = sql_bytes(row, 0, &length);
        segment_digest_line(&digest, line, length);
    }
    digest_end(&digest, out->kept_sha256);
    return found;
}

int store_export_header(struct store *store, struct buffer *line, struct error *err)
{
    struct segment segment;
    uint64_t first = 0;
    if (store_first_live(store, &first, err) < 0 || store_segment(store, first, &segment, err) < 0)
        return -1;
    if (first > 0) {
        AUTO_JSON *header = segment_to_json(&segment);
        json_append_canonical(line, header);
        buffer_putc(line, '\n');
    }
    return 0;
}

int store_check_not_archived(struct store *store, const char *tenant, const char *task,
                             struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = has_archives(store, err);
    if (found > 0)
        found = sql_query(&store->sql,
                          "SELECT line FROM task_records t, archives a, records r"
                          " WHERE task = ? AND tenant = ? AND state = 'destroyed'"
                          " AND t.seq NOT IN (SELECT seq FROM records)"
                          " AND end_size > t.seq AND r.seq = a.seq ORDER BY end_size",
                          SQL_VALUES(SQL_TEXT(task), SQL_TEXT(tenant)), &row, err);
    if (found <= 0)
        return found;
    size_t length = 0;
    const char *line = sql_bytes(row, 0, &length);
    AUTO_JSON *record = record_parse(line, length);
    AUTO_BUFFER struct buffer file = {0};
    json_bytes_decode(json_object_get(record, "file"), &file);
    return error_coded(
        err, ERROR_ARCHIVED_TASK,
        "record %" PRId64
        " moved task '%s' to the archive %s; 'sealcell audit show --export' reads it there, and "
        "'sealcell audit receipt --archive' gives its receipt",
        json_get_integer(record, "seq"), task, buffer_text(&file));
}

static int digest_rows(struct sql *sql, const char *query, const struct sql_value *values,
                       uint64_t *count, char sha256[SHA256_HEX_SIZE], struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    struct digest digest;
    digest_begin(&digest);
    int found = sql_query(sql, query, values, &row, err);
    for (*count = 0; found > 0; found = sql_next(sql, row, err), ++*count) {
        for (int column = 0; column < sqlite3_column_count(row); column++) {
            size_t length = 0;
            /* A name stored as a blob would read the same, but no lookup would find it. */
            bool is_blob = sqlite3_column_type(row, column) == SQLITE_BLOB;
            const char *text = sql_bytes(row, column, &length);
            digest_add(&digest, text, is_blob ? 0 : length + 1);
        }
    }
    digest_end(&digest, sha256);
    return found;
}

int store_digest_archived_tasks(struct store *store, uint64_t first, uint64_t *count,
                                char sha256[SHA256_HEX_SIZE], struct error *err)
{
    return digest_rows(&store->sql,
                       "SELECT task, tenant, task_seq, seq, state FROM task_records"
                       " WHERE seq < ? AND seq NOT IN (SELECT seq FROM records)"
                       " ORDER BY task, tenant, task_seq",
                       SQL_VALUES(SQL_INTEGER(first)), count, sha256, err);
}

int store_drop_archived(struct store *store, uint64_t end, uint64_t seq, struct error *err)
{
    static const char *const deletions[] = {
        "DELETE FROM records WHERE seq < ?1 AND seq NOT IN (SELECT first_size - 1 FROM keys"
        " UNION SELECT seq FROM archives"
        " UNION SELECT seq FROM task_records t WHERE seq < ?1 AND NOT " TASK_IS_OVER ")",
        "DELETE FROM task_records AS t WHERE seq < ?1 AND " TASK_IS_OVER " AND task_seq <"
        " (SELECT max(task_seq) FROM task_records WHERE task = t.task AND tenant = t.tenant)",
        "DELETE FROM checkpoints WHERE size BETWEEN 1 AND ?1",
    };
    struct sql *sql = &store->sql;
    /* Zeroing freed pages here would take as much room again, so store_wipe does it in place. */
    if (sql_script(sql, "PRAGMA secure_delete=FAST", err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(deletions); i++)
        if (sql_run(sql, deletions[i], SQL_VALUES(SQL_INTEGER(end)), err) < 0)
            return -1;
    return sql_run(sql, "INSERT INTO archives VALUES(?, ?)",
                   SQL_VALUES(SQL_INTEGER(end), SQL_INTEGER(seq)), err);
}

int store_note_archived_snapshot(struct store *store, const char *digest, uint64_t end,
                                 uint64_t seq, struct error *err)
{
    return sql_run(&store->sql, "REPLACE INTO archived_snapshots VALUES(substr(?, 1, 16), ?, ?)",
                   SQL_VALUES(SQL_TEXT(digest), SQL_INTEGER(end), SQL_INTEGER(seq)), err);
}

int store_forget_archived_snapshot(struct store *store, const char *digest, uint64_t end,
                                   uint64_t seq, struct error *err)
{
    return sql_run(&store->sql,
                   "DELETE FROM archived_snapshots"
                   " WHERE prefix = substr(?, 1, 16) AND end_size = ? AND seq = ?",
                   SQL_VALUES(SQL_TEXT(digest), SQL_INTEGER(end), SQL_INTEGER(seq)), err);
}

int store_archives_name_snapshot(struct store *store, const char *digest, struct error *err)
{
    return sql_run(&store->sql, "SELECT 1 FROM archived_snapshots WHERE prefix = substr(?, 1, 16)",
                   SQL_VALUES(SQL_TEXT(digest)), err);
}

int store_digest_archived_snapshots(struct store *store, char sha256[SHA256_HEX_SIZE],
                                    struct error *err)
{
    uint64_t rows = 0;
    return digest_rows(&store->sql,
                       "SELECT prefix, end_size, seq FROM archived_snapshots ORDER BY 1, 2, 3",
                       NULL, &rows, sha256, err);
}

int store_sign_archived_snapshots(struct store *store, json_t *record, struct error *err)
{
    char sha256[SHA256_HEX_SIZE];
    if (store_digest_archived_snapshots(store, sha256, err) < 0)
        return -1;
    return json_object_set_new(record, ARCHIVED_SNAPSHOTS_MEMBER, json_string(sha256));
}
