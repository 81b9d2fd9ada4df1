/* A thin layer over SQLite: statements prepared once, and failures as struct error. */
#pragma once

#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"

/* Error codes: what is stored is wrong; or it cannot be reached, which proves nothing about it. */

enum {
    SQL_BUSY_TIMEOUT_MS = 30 * 1000
};

struct prepared {
    const char *text;
    sqlite3_stmt *statement;
};

/* A zeroed one is closed. */
struct sql {
    sqlite3 *db;
    const char *name; /* for messages */
    struct arena arena;
    LIST(struct prepared) prepared;
};

struct sql_value {
    int type; /* SQLITE_INTEGER, SQLITE_TEXT or SQLITE_BLOB; 0 ends a list */
    uint64_t number;
    const void *bytes; /* not copied */
};

#define SQL_INTEGER(value)                                                                         \
    {                                                                                              \
        SQLITE_INTEGER, value, NULL                                                                \
    }
#define SQL_TEXT(text)                                                                             \
    {                                                                                              \
        SQLITE_TEXT, 0, text                                                                       \
    }
#define SQL_BLOB(bytes, length)                                                                    \
    {                                                                                              \
        SQLITE_BLOB, length, bytes                                                                 \
    }
#define SQL_VALUES(...) ((const struct sql_value[]){__VA_ARGS__, {0}})

/* Ends a query when it leaves its scope. */
#define AUTO_ROW __attribute__((cleanup(sql_finish)))
void sql_finish(sqlite3_stmt **row);

#define AUTO_SQL __attribute__((cleanup(sql_close)))
void sql_close(struct sql *sql);
int sql_open(struct sql *sql, const char *uri, int flags, const char *name, struct error *err);

/*
 * Runs a statement up to its first row: 1 with a row, 0 with none, or -1. `text` is a literal,
 * whose address finds the prepared statement again. `values` may be NULL.
 */
int sql_query(struct sql *sql, const char *text, const struct sql_value *values, sqlite3_stmt **row,
              struct error *err);
int sql_next(struct sql *sql, sqlite3_stmt *row, struct error *err);
/* sql_query for a caller that does not read the row. */
int sql_run(struct sql *sql, const char *text, const struct sql_value *values, struct error *err);
/* The first column of a query that always has a row. */
int sql_number(struct sql *sql, const char *text, uint64_t *out, struct error *err);
int sql_script(struct sql *sql, const char *text, struct error *err);

/* A column's bytes, followed by a NUL; never NULL. `length` may be NULL. */
const char *sql_bytes(sqlite3_stmt *row, int column, size_t *length);
uint64_t sql_integer(sqlite3_stmt *row, int column);
