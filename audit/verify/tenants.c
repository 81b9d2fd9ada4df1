#include "audit/verify/tenants.h"

#include <inttypes.h>

#include "audit/store/schema.h"
#include "audit/verify/chain.h"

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

int tenant_check_index(const struct tenant_check *check, struct store *store,
                       struct verdict *verdict, struct error *err)
{
    uint64_t sum = 0;
    int is_ordered = store->version < SCHEMA_VERSION
                         ? 1
                         : sum_live_rows(check, &store->sql, verdict->archived, &sum, err);
    if (is_ordered < 0)
        return -1;
    if (is_ordered && sum == check->sum)
        return 0;
    return verdict_damage(verdict, DAMAGE_INDEX, NO_RECORD,
                          "the index of tenants' records disagrees with the records");
}
