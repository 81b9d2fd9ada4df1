#include "audit/store/tenant_index.h"

#include "audit/store/schema.h"
#include "base/text.h"

int tenant_index_count(struct store *store, const char *tenant, uint64_t *out, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(&store->sql,
                          "SELECT tenant_seq FROM tenant_records WHERE tenant = ? ORDER BY 1 DESC",
                          SQL_VALUES(SQL_TEXT(tenant)), &row, err);
    *out = found > 0 ? sql_integer(row, 0) + 1 : 0;
    return found < 0 ? -1 : 0;
}

int tenant_index_add(struct store *store, const struct record_facts *record, struct error *err)
{
    return sql_run(&store->sql, "INSERT INTO tenant_records VALUES(?, ?, ?, ?)",
                   SQL_VALUES(SQL_TEXT(record->tenant.data), SQL_INTEGER(record->tenant_seq),
                              SQL_INTEGER(record->seq),
                              SQL_INTEGER(record->state == STATE_CREATED)),
                   err);
}

int tenant_index_numbered_from(struct store *store, uint64_t *out, struct error *err)
{
    uint64_t version = 0; /* not the store's, since this very transaction may have upgraded it */
    if (sql_number(&store->sql, "PRAGMA user_version", &version, err) < 0)
        return -1;
    if (version < SCHEMA_VERSION)
        return store_size(store, out, err);
    return sql_number(&store->sql, "SELECT max(first_seq) FROM numbering", out, err);
}

/* No writer salts a rotation, so the last record that is not one tells who wrote. */
int tenant_index_note_other_writer(struct store *store, struct error *err)
{
    AUTO_RECORD_FACTS struct record_facts last = {0};
    AUTO_ROW sqlite3_stmt *row = NULL;
    struct error damage_is_for_the_verifier;
    int more =
        sql_query(&store->sql, "SELECT line FROM records ORDER BY seq DESC", NULL, &row, err);
    for (; more > 0; more = sql_next(&store->sql, row, err)) {
        size_t length = 0;
        const char *line = sql_bytes(row, 0, &length);
        if (record_read(line, length, &last, &damage_is_for_the_verifier) < 0 || last.has_salt)
            return 0;
        if (!text_equal(last.type.data, ROTATION_TYPE))
            return sql_run(&store->sql, "UPDATE numbering SET first_seq = ?",
                           SQL_VALUES(SQL_INTEGER(last.seq + 1)), err);
    }
    return more;
}
