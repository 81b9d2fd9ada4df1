/*
 * Besides the tables that docs/reference/audit-format.md lists, there are five indexes.
 *
 * task_records has each record of a task, with the task's state after it. An archived task keeps
 * its last row, so its id stays used. unfinished has the tasks that are not yet destroyed.
 *
 * tenant_records has each tenant's records, archived ones too; opens_task is 1 for `created`.
 * numbering has one row: from that record on, every record of a tenant has a tenant_seq.
 *
 * archived_snapshots has the start of the policy's digest for each archived `created` record that
 * is not erased, so that an erasure can tell whether another task still needs that policy.
 */
#include "audit/store/schema.h"

/* The script at index N leads from version N to the next. Only `records` holds what a task did. */
static const char *const upgrades[SCHEMA_VERSION] = {
    "CREATE TABLE keys(first_size INTEGER PRIMARY KEY, origin TEXT, verifier TEXT);"
    "CREATE TABLE records(seq INTEGER PRIMARY KEY, line TEXT);"
    "CREATE TABLE tree(seq INTEGER PRIMARY KEY, hashes BLOB);"
    "CREATE TABLE checkpoints(size INTEGER PRIMARY KEY, note TEXT);"
    "CREATE TABLE snapshots(sha256 TEXT PRIMARY KEY, body TEXT);" TASK_RECORDS_TABLE ";"
    "CREATE TABLE unfinished(task TEXT, tenant TEXT, PRIMARY KEY(task, tenant)) WITHOUT ROWID;"
    "PRAGMA user_version=1",

    "CREATE TABLE archives(end_size INTEGER PRIMARY KEY, seq INTEGER);"
    "PRAGMA user_version=2",

    "CREATE TABLE tenant_records(tenant TEXT, tenant_seq INTEGER, seq INTEGER, opens_task INTEGER,"
    " PRIMARY KEY(tenant, tenant_seq)) WITHOUT ROWID;"
    "CREATE TABLE numbering(first_seq INTEGER);"
    "INSERT INTO numbering VALUES(coalesce((SELECT seq + 1 FROM records"
    " WHERE seq + 1 NOT IN (SELECT first_size FROM keys) ORDER BY seq DESC), 0));"
    "CREATE TABLE cosigned(size INTEGER PRIMARY KEY, note TEXT, time INTEGER, quorum INTEGER);"
    "CREATE TABLE archived_snapshots(prefix TEXT, end_size INTEGER, seq INTEGER,"
    " PRIMARY KEY(prefix, end_size, seq)) WITHOUT ROWID;"
    /* Earlier archives left no such rows, so any of their tasks may have used any snapshot. */
    "INSERT INTO archived_snapshots"
    " SELECT DISTINCT substr(sha256, 1, 16), 0, 0 FROM archives CROSS JOIN snapshots;"
    "PRAGMA user_version=3",
};

static int upgrade_from(struct sql *sql, uint64_t version, struct error *err)
{
    for (; version < SCHEMA_VERSION; version++)
        if (sql_script(sql, upgrades[version], err) < 0)
            return -1;
    return 0;
}

int schema_create(struct sql *sql, struct error *err)
{
    return upgrade_from(sql, 0, err);
}

/* `version` is read before the upgrade, because the transaction may yet be rolled back. */
int schema_upgrade(struct store *store, struct error *err)
{
    if (store->version == SCHEMA_VERSION)
        return 0;
    if (sql_number(&store->sql, "PRAGMA user_version", &store->version, err) < 0)
        return -1;
    return upgrade_from(&store->sql, store->version, err);
}
