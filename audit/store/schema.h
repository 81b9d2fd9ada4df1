/* The database's tables, and the upgrade from each earlier version. docs/reference/audit-format.md
 * lists them. */
#pragma once

#include "audit/store/store.h"

enum {
    SCHEMA_VERSION = 3
};

/* The verifier compares this with the stored definition. */
#define TASK_RECORDS_TABLE                                                                         \
    "CREATE TABLE task_records(task TEXT, tenant TEXT, task_seq INTEGER, seq INTEGER, state TEXT," \
    " PRIMARY KEY(task, tenant, task_seq)) WITHOUT ROWID"

/* Makes every table in a new database. */
int schema_create(struct sql *sql, struct error *err);
/* Inside a writer's transaction. It takes the same time whatever the size of the log. */
int schema_upgrade(struct store *store, struct error *err);
