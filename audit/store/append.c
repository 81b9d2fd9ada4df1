#include "audit/store/append.h"

#include <sodium.h>
#include <string.h>

#include "audit/format/record.h"
#include "audit/store/archived.h"
#include "audit/store/tenant_index.h"
#include "base/text.h"

enum {
    SALT_SIZE = 16
};

struct indexed_task {
    const char *tenant, *task;
    uint64_t records;
    enum task_state state;
};

static int read_progress(struct sql *sql, struct indexed_task *progress, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found =
        sql_query(sql,
                  "SELECT task_seq, state FROM task_records"
                  " WHERE task = ? AND tenant = ? ORDER BY task_seq DESC",
                  SQL_VALUES(SQL_TEXT(progress->task), SQL_TEXT(progress->tenant)), &row, err);
    if (found > 0) {
        progress->records = sql_integer(row, 0) + 1;
        progress->state = state_from_name(sql_bytes(row, 1, NULL));
    }
    return found;
}

/* Refuses any transition that the verifier would reject, since a record cannot be removed. */
static int check_transition(struct store *store, const struct indexed_task *progress,
                            const struct record_facts *record, struct error *err)
{
    enum task_state next = record->state;
    if (next == STATE_CREATED && progress->state != STATE_NONE)
        return error_coded(err, ERROR_DUPLICATE_TASK,
                           "the task id '%s' has been used before; choose another", progress->task);
    if (!state_may_follow(progress->state, next))
        return error_coded(err, ERROR_ILLEGAL_TRANSITION, "task %s cannot go from %s to %s",
                           progress->task, state_name(progress->state),
                           next == STATE_NONE ? "an unknown state" : state_name(next));
    if (record->gap_in_proof)
        return error_coded(err, ERROR_INVALID_RECORD,
                           "task %s is not proved destroyed: cleanup.%s falls short",
                           progress->task, record->gap_in_proof);
    const struct buffer *digest = &record->policy_digest;
    int stored = digest->length ? store_has_snapshot(store, digest->data, err) : 1;
    if (stored == 0)
        return error_coded(err, ERROR_INVALID_RECORD,
                           "task %s names a policy snapshot that is not stored", progress->task);
    return stored < 0 ? -1 : 0;
}

static int index_record(struct store *store, const struct indexed_task *progress,
                        const struct record_facts *record, struct error *err)
{
    const struct sql_value *task = SQL_VALUES(SQL_TEXT(progress->task), SQL_TEXT(progress->tenant));
    enum task_state state = progress->state;
    if (record->is_transition) {
        if (check_transition(store, progress, record, err) < 0)
            return -1;
        state = record->state;
        if (state == STATE_CREATED &&
            sql_run(&store->sql, "INSERT INTO unfinished VALUES(?, ?)", task, err) < 0)
            return -1;
        if (state == STATE_DESTROYED &&
            sql_run(&store->sql, "DELETE FROM unfinished WHERE task = ? AND tenant = ?", task,
                    err) < 0)
            return -1;
    }
    if (progress->state == STATE_DESTROYED &&
        store_check_not_archived(store, progress->tenant, progress->task, err) < 0)
        return -1;
    return sql_run(&store->sql, "INSERT INTO task_records VALUES(?, ?, ?, ?, ?)",
                   SQL_VALUES(task[0], task[1], SQL_INTEGER(progress->records),
                              SQL_INTEGER(record->seq), SQL_TEXT(state_name(state))),
                   err);
}

static int check_line(const struct buffer *line, struct record_facts *facts, struct error *err)
{
    if (line->length > MAX_RECORD_SIZE)
        return error_coded(err, ERROR_INVALID_RECORD, "a record of %zu bytes is over the cap of %d",
                           line->length, MAX_RECORD_SIZE);
    if (!utf8_is_valid(line->data, line->length))
        return error_coded(err, ERROR_INVALID_RECORD, "a record holds text that is not UTF-8");
    if (record_read(line->data, line->length, facts, err) == 0)
        return 0;
    error_context(err, "cannot log a record");
    return error_classify(err, ERROR_INVALID_RECORD);
}

static int append_line(struct sql *sql, struct head *head, const struct buffer *line,
                       struct error *err)
{
    uint64_t seq = head->tree.size;
    struct merkle_subtrees completed;
    head->last_leaf = merkle_leaf(line->data, line->length);
    merkle_append(&head->tree, &head->last_leaf, &completed);
    if (sql_run(sql, "INSERT INTO records VALUES(?, ?)",
                SQL_VALUES(SQL_INTEGER(seq), SQL_TEXT(line->data)), err) < 0)
        return -1;
    return sql_run(
        sql, "INSERT INTO tree VALUES(?, ?)",
        SQL_VALUES(SQL_INTEGER(seq), SQL_BLOB(completed.roots, completed.count * HASH_SIZE)), err);
}

/* A record's hash outlives an erasure, and others see it in proofs. The salt stops guessing. */
static void add_salt(json_t *record)
{
    unsigned char salt[SALT_SIZE];
    char hex[2 * SALT_SIZE + 1];
    randombytes_buf(salt, sizeof salt);
    json_object_set_new(record, "salt",
                        json_string(sodium_bin2hex(hex, sizeof hex, salt, sizeof salt)));
}

static int add_tenant_seq(struct store *store, json_t *record, struct error *err)
{
    const char *tenant = record_tenant(record);
    uint64_t count = 0;
    if (!tenant)
        return 0;
    if (tenant_index_count(store, tenant, &count, err) < 0)
        return -1;
    return json_object_set_new(record, "tenant_seq", json_integer((json_int_t)count));
}

int append_record(struct store *store, struct head *head, json_t *given, struct error *err)
{
    AUTO_JSON *record = json_copy(given);
    struct indexed_task progress = {record_name(record, "tenant"), record_name(record, "task")};
    char prev[SHA256_HEX_SIZE];
    record_format_hash(&head->last_leaf, prev);
    json_object_set_new(record, "v", json_integer(RECORD_VERSION));
    json_object_set_new(record, "seq", json_integer((json_int_t)head->tree.size));
    json_object_set_new(record, "prev", json_string(prev));
    if (!text_equal(record_name(record, "type"), ROTATION_TYPE)) /* which is signed already */
        add_salt(record);
    if (add_tenant_seq(store, record, err) < 0)
        return -1;
    if (progress.task && progress.tenant) {
        if (read_progress(&store->sql, &progress, err) < 0)
            return -1;
        json_object_set_new(record, "task_seq", json_integer((json_int_t)progress.records));
    }
    AUTO_BUFFER struct buffer line = {0};
    AUTO_RECORD_FACTS struct record_facts facts = {0};
    json_append_canonical(&line, record);
    if (check_line(&line, &facts, err) < 0 ||
        (progress.task && index_record(store, &progress, &facts, err) < 0) ||
        (facts.has_tenant_seq && tenant_index_add(store, &facts, err) < 0))
        return -1;
    return append_line(&store->sql, head, &line, err);
}

int append_snapshot(struct store *store, const char *snapshot, struct error *err)
{
    char digest[SHA256_HEX_SIZE];
    sha256_hex(snapshot, strlen(snapshot), digest);
    int stored = store_has_snapshot(store, digest, err);
    if (stored != 0)
        return stored;
    return sql_run(&store->sql, "INSERT INTO snapshots VALUES(?, ?)",
                   SQL_VALUES(SQL_TEXT(digest), SQL_TEXT(snapshot)), err);
}
