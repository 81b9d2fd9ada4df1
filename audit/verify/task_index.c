#include "audit/verify/task_index.h"

#include <endian.h>
#include <string.h>

#include "audit/store/schema.h"
#include "audit/verify/chain.h"

void task_index_open(struct task_index_check *check)
{
    randombytes_buf(check->key, sizeof check->key);
}

void task_index_close(struct task_index_check *check)
{
    buffer_free(&check->scratch);
}

/* The bytes start with the primary key, and sort as SQLite sorts that. Returns the key's length. */
static size_t encode(const struct task_index_row *row, struct buffer *out)
{
    const uint64_t numbers[] = {htobe64(row->task_seq), row->seq};
    buffer_set_length(out, 0);
    buffer_append(out, row->task, strlen(row->task) + 1);
    buffer_append(out, row->tenant, strlen(row->tenant) + 1);
    size_t key_length = out->length + sizeof numbers[0];
    buffer_append(out, numbers, sizeof numbers);
    buffer_puts(out, row->state);
    return key_length;
}

static uint64_t keyed_hash(const struct task_index_check *check, const struct buffer *bytes)
{
    uint64_t hash = 0;
    crypto_shorthash((unsigned char *)&hash, (const unsigned char *)bytes->data, bytes->length,
                     check->key);
    return hash;
}

void task_index_expect(struct task_index_check *check, const struct task_index_row *row)
{
    encode(row, &check->scratch);
    check->sum += keyed_hash(check, &check->scratch);
}

/* A blob, or text with a NUL, would read the same as a name, but no lookup would find it. */
static bool read_text(sqlite3_stmt *row, int column, const char **out)
{
    sqlite3_value *value = sqlite3_column_value(row, column);
    if (sqlite3_value_type(value) != SQLITE_TEXT)
        return false;
    *out = (const char *)sqlite3_value_text(value);
    return *out && strlen(*out) == (size_t)sqlite3_value_bytes(value);
}

static bool read_count(sqlite3_stmt *row, int column, uint64_t *out)
{
    sqlite3_value *value = sqlite3_column_value(row, column);
    if (sqlite3_value_type(value) != SQLITE_INTEGER)
        return false;
    *out = (uint64_t)sqlite3_value_int64(value);
    return *out <= INT64_MAX;
}

static bool read_row(sqlite3_stmt *row, struct task_index_row *out)
{
    return read_text(row, 0, &out->task) && read_text(row, 1, &out->tenant) &&
           read_count(row, 2, &out->task_seq) && read_count(row, 3, &out->seq) &&
           read_text(row, 4, &out->state);
}

/*
 * 1 where the rows of the records that are here have the expected sum, 0 if not, or -1. A scan
 * stands for the lookups only if the table is defined as we define it, and is in order.
 */
static int sums_agree(struct task_index_check *check, struct sql *sql, uint64_t first_live,
                      struct error *err)
{
    AUTO_ROW sqlite3_stmt *rows = NULL;
    AUTO_BUFFER struct buffer previous = {0};
    uint64_t sum = 0;
    int found = sql_run(sql, "SELECT 1 FROM sqlite_master WHERE name = 'task_records' AND sql = ?",
                        SQL_VALUES(SQL_TEXT(TASK_RECORDS_TABLE)), err);
    if (found <= 0)
        return found;
    found = sql_query(sql,
                      "SELECT task, tenant, task_seq, seq, state, CASE WHEN seq >= ? THEN 1"
                      " ELSE seq IN (SELECT seq FROM records) END FROM task_records NOT INDEXED",
                      SQL_VALUES(SQL_INTEGER(first_live)), &rows, err);
    for (; found > 0; found = sql_next(sql, rows, err)) {
        struct task_index_row row;
        if (!read_row(rows, &row))
            return 0;
        size_t key_length = encode(&row, &check->scratch);
        size_t common = key_length < previous.length ? key_length : previous.length;
        if (common > 0 && memcmp(previous.data, check->scratch.data, common) >= 0)
            return 0;
        if (sql_integer(rows, 5))
            sum += keyed_hash(check, &check->scratch);
        buffer_set_length(&previous, 0);
        buffer_append(&previous, check->scratch.data, key_length);
    }
    return found < 0 ? -1 : sum == check->sum;
}

struct lookups {
    struct sql *sql;
    struct verdict *verdict;
    struct record_facts facts;
};

/* A record that is no transition leaves the state of the row before it, which has been checked. */
static int look_up(void *context, uint64_t seq, const char *line, size_t length, struct error *err)
{
    struct lookups *lookups = context;
    const struct record_facts *facts = &lookups->facts;
    if (record_read(line, length, &lookups->facts, err) < 0)
        return -1;
    if (facts->task.length == 0)
        return 0;
    bool has_own_state = facts->is_transition || facts->task_seq == 0;
    int found = sql_run(lookups->sql,
                        "SELECT 1 FROM task_records WHERE task = ?1 AND tenant = ?2"
                        " AND task_seq = ?3 AND seq = ?4 AND state = CASE WHEN ?5 THEN ?6 ELSE"
                        " (SELECT state FROM task_records"
                        " WHERE task = ?1 AND tenant = ?2 AND task_seq = ?3 - 1) END",
                        SQL_VALUES(SQL_TEXT(facts->task.data), SQL_TEXT(facts->tenant.data),
                                   SQL_INTEGER(facts->task_seq), SQL_INTEGER(seq),
                                   SQL_INTEGER(has_own_state), SQL_TEXT(state_name(facts->state))),
                        err);
    if (found == 0)
        return verdict_damage(lookups->verdict, DAMAGE_INDEX, seq,
                              "the index of task %s disagrees with it", facts->task.data);
    return found < 0 ? -1 : 0;
}

int task_index_finish(struct task_index_check *check, struct store *store, struct verdict *verdict,
                      struct error *err)
{
    int agree = sums_agree(check, &store->sql, verdict->archived, err);
    if (agree != 0)
        return agree < 0 ? -1 : 0;
    struct lookups lookups = {&store->sql, verdict};
    int result = store_each_line(store, look_up, &lookups, err);
    record_facts_free(&lookups.facts);
    return result;
}
