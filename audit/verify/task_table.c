#include "audit/verify/task_table.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum {
    RECENT_TASKS = 1024,
    MAX_RECENT_NAMES_LENGTH = 1024
};

struct recent_task {
    struct buffer tenant, task;
    struct task_progress progress;
};

int task_table_open(struct task_table *table, struct error *err)
{
    table->recent = must_alloc(RECENT_TASKS * sizeof *table->recent);
    if (sql_open(&table->rest, "", SQLITE_OPEN_READWRITE, "a temporary file", err) < 0)
        return -1;
    return sql_script(&table->rest,
                      "PRAGMA journal_mode=OFF; PRAGMA cache_size=-16000; BEGIN;"
                      "CREATE TABLE tasks(task TEXT, tenant TEXT, records, state, weakened, seq,"
                      " not_before, PRIMARY KEY(task, tenant)) WITHOUT ROWID",
                      err);
}

static void forget(struct recent_task *recent)
{
    buffer_free(&recent->tenant);
    buffer_free(&recent->task);
    recent->progress = (struct task_progress){0};
}

void task_table_close(struct task_table *table)
{
    for (size_t i = 0; table->recent && i < RECENT_TASKS; i++)
        forget(&table->recent[i]);
    free(table->recent);
    table->recent = NULL;
    sql_close(&table->rest);
}

static int put_away(struct task_table *table, struct recent_task *recent, struct error *err)
{
    const struct task_progress *progress = &recent->progress;
    int result = 0;
    if (progress->records > 0)
        result =
            sql_run(&table->rest, "REPLACE INTO tasks VALUES(?, ?, ?, ?, ?, ?, ?)",
                    SQL_VALUES(SQL_TEXT(recent->task.data), SQL_TEXT(recent->tenant.data),
                               SQL_INTEGER(progress->records), SQL_INTEGER(progress->state),
                               SQL_INTEGER(progress->weakened), SQL_INTEGER(progress->last_seq),
                               SQL_INTEGER((uint64_t)progress->not_before)),
                    err);
    forget(recent);
    return result;
}

static struct task_progress progress_in(sqlite3_stmt *row)
{
    return (struct task_progress){sql_integer(row, 0), (enum task_state)sql_integer(row, 1),
                                  sql_integer(row, 2) != 0, sql_integer(row, 3),
                                  (int64_t)sql_integer(row, 4)};
}

/* Long names all share one cache slot, so that the slots stay small. */
static size_t place_of(const char *tenant, const char *task)
{
    static const unsigned char key[crypto_shorthash_KEYBYTES] = {0};
    uint16_t hash[crypto_shorthash_BYTES / sizeof(uint16_t)];
    size_t length = strlen(task);
    if (length + strlen(tenant) > MAX_RECENT_NAMES_LENGTH)
        return 0;
    crypto_shorthash((unsigned char *)hash, (const unsigned char *)task, length, key);
    return hash[0] % RECENT_TASKS;
}

struct task_progress *task_table_find(struct task_table *table, const char *tenant,
                                      const char *task, struct error *err)
{
    struct recent_task *recent = &table->recent[place_of(tenant, task)];
    if (text_equal(recent->task.data, task) && text_equal(recent->tenant.data, tenant))
        return &recent->progress;
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = put_away(table, recent, err);
    if (found == 0)
        found = sql_query(&table->rest,
                          "SELECT records, state, weakened, seq, not_before FROM tasks"
                          " WHERE task = ? AND tenant = ?",
                          SQL_VALUES(SQL_TEXT(task), SQL_TEXT(tenant)), &row, err);
    if (found < 0)
        return NULL;
    if (found)
        recent->progress = progress_in(row);
    buffer_puts(&recent->tenant, tenant);
    buffer_puts(&recent->task, task);
    return &recent->progress;
}

static int put_all_away(struct task_table *table, struct error *err)
{
    for (size_t i = 0; i < RECENT_TASKS; i++)
        if (put_away(table, &table->recent[i], err) < 0)
            return -1;
    return 0;
}

int task_table_count(struct task_table *table, uint64_t *out, struct error *err)
{
    if (put_all_away(table, err) < 0)
        return -1;
    return sql_number(&table->rest, "SELECT count(*) FROM tasks", out, err);
}

int task_table_each_notable(struct task_table *table, task_visitor *visit, void *context,
                            struct error *err)
{
    if (put_all_away(table, err) < 0)
        return -1;
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found =
        sql_query(&table->rest,
                  "SELECT records, state, weakened, seq, not_before, tenant, task FROM tasks"
                  " WHERE state NOT IN (?, ?) OR weakened ORDER BY seq DESC",
                  SQL_VALUES(SQL_INTEGER(STATE_NONE), SQL_INTEGER(STATE_DESTROYED)), &row, err);
    for (; found > 0; found = sql_next(&table->rest, row, err)) {
        const struct task_progress progress = progress_in(row);
        visit(context, sql_bytes(row, 5, NULL), sql_bytes(row, 6, NULL), &progress);
    }
    return found;
}
