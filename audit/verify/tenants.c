#include "audit/verify/tenants.h"

#include <inttypes.h>

#include "audit/store/schema.h"
#include "audit/store/tenant_index.h"
#include "audit/verify/chain.h"
#include "base/text.h"

struct index_row {
    uint64_t tenant_hash, tenant_seq, seq, opens_task;
};

int tenant_check_open(struct tenant_check *check, struct error *err)
{
    randombytes_buf(check->key, sizeof check->key);
    return task_table_open(&check->counts, err);
}

void tenant_check_close(struct tenant_check *check)
{
    task_table_close(&check->counts);
}

static uint64_t keyed_hash(const struct tenant_check *check, const void *bytes, size_t length)
{
    uint64_t hash = 0;
    crypto_shorthash((unsigned char *)&hash, bytes, length, check->key);
    return hash;
}

int tenant_check_record(struct tenant_check *check, const struct record_facts *record,
                        struct verdict *verdict, struct error *err)
{
    const struct buffer *tenant = &record->tenant;
    if (record->has_salt)
        check->least_numbered_from = check->unnumbered_end;
    if (!record->has_tenant_seq && tenant->length > 0)
        check->unnumbered_end = record->seq + 1;
    if (!record->has_tenant_seq)
        return 0;
    struct task_progress *seen = task_table_find(&check->counts, tenant->data, tenant->data, err);
    if (!seen)
        return -1;
    bool may_follow_archived = verdict->archived > 0 && seen->last_seq < verdict->archived;
    if (may_follow_archived ? record->tenant_seq < seen->records
                            : record->tenant_seq != seen->records)
        return verdict_damage(verdict, DAMAGE_TENANT_SEQ, record->seq,
                              "its \"tenant_seq\" is %" PRIu64 ", but tenant %s has %" PRIu64
                              " numbered records before it",
                              record->tenant_seq, tenant->data, seen->records);
    seen->records = record->tenant_seq + 1;
    seen->last_seq = record->seq;
    const struct index_row row = {keyed_hash(check, tenant->data, tenant->length),
                                  record->tenant_seq, record->seq, record->state == STATE_CREATED};
    if (record->seq >= verdict->archived)
        check->sum += keyed_hash(check, &row, sizeof row);
    return 0;
}

/* 1 where each tenant's rows count up from 0 in the log's order, 0 where they do not, or -1. */
static int sum_live_rows(const struct tenant_check *check, struct sql *sql, uint64_t first_live,
                         uint64_t *sum, struct error *err)
{
    AUTO_ROW sqlite3_stmt *rows = NULL;
    struct index_row last = {0};
    int found = sql_query(
        sql, "SELECT tenant, tenant_seq, seq, opens_task FROM tenant_records ORDER BY 1, 2", NULL,
        &rows, err);
    for (; found > 0; found = sql_next(sql, rows, err)) {
        /* A name stored as a blob would read the same, but no lookup would find it. */
        if (sqlite3_column_type(rows, 0) != SQLITE_TEXT)
            return 0;
        size_t length = 0;
        const char *tenant = sql_bytes(rows, 0, &length);
        const struct index_row row = {keyed_hash(check, tenant, length), sql_integer(rows, 1),
                                      sql_integer(rows, 2), sql_integer(rows, 3)};
        if (row.tenant_hash == last.tenant_hash
                ? row.tenant_seq != last.tenant_seq + 1 || row.seq <= last.seq
                : row.tenant_seq != 0)
            return 0;
        if (row.seq >= first_live)
            *sum += keyed_hash(check, &row, sizeof row);
        last = row;
    }
    return found < 0 ? -1 : 1;
}

/* A new record, or NULL if the query finds none. */
static int read_record(struct sql *sql, const char *query, const struct sql_value *values,
                       json_t **out, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    size_t length = 0;
    int found = sql_query(sql, query, values, &row, err);
    const char *line = found > 0 ? sql_bytes(row, 0, &length) : NULL;
    *out = line ? record_parse(line, length) : NULL;
    return found;
}

/*
 * 1 where the table `numbering` agrees with the records, 0 where it does not, or -1. Its seq is 0,
 * or follows a record of 0.1.0, or is the one that the newest archive record signed.
 */
static int numbering_agrees(const struct tenant_check *check, struct store *store,
                            uint64_t first_live, struct error *err)
{
    struct sql *sql = &store->sql;
    AUTO_JSON *archive = NULL;
    AUTO_JSON *previous = NULL;
    uint64_t first = 0;
    uint64_t as_signed = 0;
    int is_one_number = sql_run(sql,
                                "SELECT 1 FROM (SELECT count(*) n, first_seq FROM numbering)"
                                " WHERE n = 1 AND typeof(first_seq) = 'integer'",
                                NULL, err);
    if (is_one_number <= 0)
        return is_one_number;
    if (tenant_index_numbered_from(store, &first, err) < 0 ||
        read_record(sql, "SELECT line FROM records WHERE seq = (SELECT max(seq) FROM archives)",
                    NULL, &archive, err) < 0 ||
        read_record(sql, "SELECT line FROM records WHERE seq = ? - 1",
                    SQL_VALUES(SQL_INTEGER(first)), &previous, err) < 0)
        return -1;
    bool is_signed = record_count(archive, "numbered_from", &as_signed);
    if (first < check->least_numbered_from || first < as_signed)
        return 0;
    if (first <= first_live)
        return first == as_signed || !is_signed;
    return previous && !text_equal(record_name(previous, "type"), ROTATION_TYPE) &&
           !json_object_get(previous, "salt") && !json_object_get(previous, "tenant_seq");
}

int tenant_check_index(const struct tenant_check *check, struct store *store,
                       struct verdict *verdict, struct error *err)
{
    uint64_t sum = 0;
    int agrees = 1;
    if (store->version >= SCHEMA_VERSION) {
        agrees = sum_live_rows(check, &store->sql, verdict->archived, &sum, err);
        if (agrees > 0)
            agrees = numbering_agrees(check, store, verdict->archived, err);
    }
    if (agrees < 0)
        return -1;
    if (agrees && sum == check->sum)
        return 0;
    return verdict_damage(verdict, DAMAGE_INDEX, NO_RECORD,
                          "the index of tenants' records disagrees with the records");
}
