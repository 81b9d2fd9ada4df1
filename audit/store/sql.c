#include "audit/store/sql.h"

#include <string.h>
#include <sys/stat.h>

enum {
    WAL_HEADER_SIZE = 32
};

static int fail(const struct sql *sql, struct error *err)
{
    int errnum = sqlite3_system_errno(sql->db);
    const char *cause = sqlite3_errmsg(sql->db);
    switch (sqlite3_errcode(sql->db)) {
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    case SQLITE_CONSTRAINT:
    case SQLITE_ERROR: /* our statements are fixed, so a table or column is missing */
        return error_coded(err, ERROR_AUDIT_DAMAGED, "%s is damaged: %s", sql->name, cause);
    case SQLITE_FULL:
        return error_coded(err, ERROR_AUDIT_UNAVAILABLE,
                           "cannot write %s: the disk is full; free some space", sql->name);
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
        cause = errnum ? strerror(errnum) : cause;
        break;
    default:
        break;
    }
    return error_coded(err, ERROR_AUDIT_UNAVAILABLE, "cannot use %s: %s", sql->name, cause);
}

/*
 * SQLite syncs the folder once for each process that might have created the write-ahead log. One
 * that has grown past its header has had that sync, so it is opened as one that exists.
 */
static int open_file(sqlite3_vfs *vfs, const char *path, sqlite3_file *file, int flags,
                     int *out_flags)
{
    struct stat status;
    if ((flags & SQLITE_OPEN_WAL) && stat(path, &status) == 0 && status.st_size > WAL_HEADER_SIZE)
        flags &= ~SQLITE_OPEN_CREATE;
    return sqlite3_vfs_find("unix")->xOpen(vfs, path, file, flags, out_flags);
}

static const char *vfs_name(void)
{
    static sqlite3_vfs vfs;
    if (!vfs.zName) {
        /* Otherwise every allocation takes a lock that all threads share. */
        sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
        vfs = *sqlite3_vfs_find("unix");
        vfs.zName = "sealcell";
        vfs.xOpen = open_file;
        sqlite3_vfs_register(&vfs, 0);
    }
    return vfs.zName;
}

int sql_open(struct sql *sql, const char *uri, int flags, const char *name, struct error *err)
{
    sql->name = arena_strdup(&sql->arena, name);
    flags |= SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX;
    if (sqlite3_open_v2(uri, &sql->db, flags, vfs_name()) != SQLITE_OK)
        return fail(sql, err);
    sqlite3_busy_timeout(sql->db, SQL_BUSY_TIMEOUT_MS);
    /* The file may have been tampered with, so nothing in it gets to run. */
    sqlite3_db_config(sql->db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(sql->db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(sql->db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    return 0;
}

void sql_close(struct sql *sql)
{
    LIST_EACH (prepared, sql->prepared)
        sqlite3_finalize(prepared->statement);
    sqlite3_close(sql->db);
    arena_free(&sql->arena);
    *sql = (struct sql){0};
}

void sql_finish(sqlite3_stmt **row)
{
    sqlite3_reset(*row);
    *row = NULL;
}

static sqlite3_stmt *prepare(struct sql *sql, const char *text)
{
    LIST_EACH (prepared, sql->prepared)
        if (prepared->text == text)
            return prepared->statement;
    sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(sql->db, text, -1, &statement, NULL) == SQLITE_OK)
        LIST_PUSH(&sql->arena, sql->prepared, {text, statement});
    return statement;
}

static int bind_value(sqlite3_stmt *statement, int place, const struct sql_value *value)
{
    if (value->type == SQLITE_INTEGER)
        return sqlite3_bind_int64(statement, place, (sqlite3_int64)value->number);
    if (value->type == SQLITE_TEXT)
        return sqlite3_bind_text(statement, place, value->bytes, -1, SQLITE_STATIC);
    return sqlite3_bind_blob64(statement, place, value->bytes, value->number, SQLITE_STATIC);
}

int sql_query(struct sql *sql, const char *text, const struct sql_value *values, sqlite3_stmt **row,
              struct error *err)
{
    *row = prepare(sql, text);
    if (!*row)
        return fail(sql, err);
    for (int i = 0; values && values[i].type; i++)
        if (bind_value(*row, i + 1, &values[i]) != SQLITE_OK)
            return fail(sql, err);
    return sql_next(sql, *row, err);
}

int sql_next(struct sql *sql, sqlite3_stmt *row, struct error *err)
{
    int result = sqlite3_step(row);
    return result == SQLITE_ROW ? 1 : result == SQLITE_DONE ? 0 : fail(sql, err);
}

int sql_run(struct sql *sql, const char *text, const struct sql_value *values, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    return sql_query(sql, text, values, &row, err);
}

int sql_number(struct sql *sql, const char *text, uint64_t *out, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    if (sql_query(sql, text, NULL, &row, err) < 0)
        return -1;
    *out = sql_integer(row, 0);
    return 0;
}

int sql_script(struct sql *sql, const char *text, struct error *err)
{
    return sqlite3_exec(sql->db, text, NULL, NULL, NULL) == SQLITE_OK ? 0 : fail(sql, err);
}

const char *sql_bytes(sqlite3_stmt *row, int column, size_t *length)
{
    const char *bytes = (const char *)sqlite3_column_text(row, column);
    if (length)
        *length = bytes ? (size_t)sqlite3_column_bytes(row, column) : 0;
    return bytes ? bytes : "";
}

uint64_t sql_integer(sqlite3_stmt *row, int column)
{
    return (uint64_t)sqlite3_column_int64(row, column);
}
