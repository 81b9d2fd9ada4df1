#include "audit/tenant/selection.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "audit/store/archived.h"
#include "audit/store/schema.h"
#include "audit/verify/verify.h"
#include "base/fs/fd.h"
#include "base/text.h"

void selection_close(struct selection *selection)
{
    sql_close(&selection->sql);
    record_facts_free(&selection->facts);
}

/*
 * The line is empty where the log itself has the record. A task that spans two files is whole in
 * the later one and may be erased there, so the later copy wins.
 */
static int add(struct selection *selection, uint64_t seq, bool is_numbered, const char *line,
               size_t length, struct error *err)
{
    return sql_run(&selection->sql, "REPLACE INTO selected VALUES(?, ?, ?)",
                   SQL_VALUES(SQL_INTEGER(seq), SQL_INTEGER(is_numbered), SQL_BLOB(line, length)),
                   err);
}

/* 1 with the record's facts where it is the tenant's, 0 where it is not, or -1. */
static int is_tenants(struct selection *selection, const char *line, size_t length,
                      struct error *err)
{
    /* A tenant's name has no character that JSON escapes. */
    if (!memmem(line, length, selection->tenant, strlen(selection->tenant)))
        return 0;
    if (record_read(line, length, &selection->facts, err) < 0)
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "a record is damaged; run 'sealcell audit verify'");
    return text_equal(buffer_text(&selection->facts.tenant), selection->tenant);
}

static int take_archived_line(void *context, uint64_t seq, const char *line, size_t length,
                              struct error *err)
{
    struct selection *selection = context;
    int found = is_tenants(selection, line, length, err);
    return found <= 0 ? found
                      : add(selection, seq, selection->facts.has_tenant_seq, line, length, err);
}

static int search_log(struct selection *selection, struct store *store, uint64_t first,
                      uint64_t end, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int more = sql_query(&store->sql, "SELECT seq, line FROM records WHERE seq >= ? AND seq < ?",
                         SQL_VALUES(SQL_INTEGER(first), SQL_INTEGER(end)), &row, err);
    for (; more > 0; more = sql_next(&store->sql, row, err)) {
        size_t length = 0;
        const char *line = sql_bytes(row, 1, &length);
        int found = is_tenants(selection, line, length, err);
        if (found < 0 || (found && add(selection, sql_integer(row, 0),
                                       selection->facts.has_tenant_seq, "", 0, err) < 0))
            return -1;
    }
    return more;
}

static int read_archive(struct selection *selection, const char *state_dir, const char *path,
                        struct verdict *verdict, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0) {
        error_errno(err, "cannot read the archive %s", path);
        return error_classify(err, ERROR_INVALID_USAGE);
    }
    const struct verify_request request = {.state_dir = state_dir,
                                           .export_fd = fd,
                                           .is_archive = true,
                                           .visit = take_archived_line,
                                           .context = selection};
    if (audit_verify(&request, verdict, err) < 0)
        return error_context(err, "%s", path);
    if (verdict->damage == DAMAGE_NONE)
        return 0;
    return error_coded(err, ERROR_AUDIT_DAMAGED, "the archive %s does not verify (%s): %s", path,
                       damage_name(verdict->damage), verdict->problem.message);
}

static int refuse_order(const char *path, uint64_t end, uint64_t next, struct error *err)
{
    return error_coded(err, ERROR_INVALID_USAGE,
                       "%s ends before record %" PRIu64
                       ", but what follows starts at record %" PRIu64
                       "; give every archive from the first that you want to the newest, in order",
                       path, end, next);
}

static int read_archives(struct selection *selection, const char *state_dir, string_list paths,
                         struct error *err)
{
    uint64_t end = selection->archived = selection->first_live;
    for (size_t i = 0; i < paths.count; i++) {
        AUTO_VERDICT struct verdict verdict = {0};
        if (read_archive(selection, state_dir, paths.items[i], &verdict, err) < 0)
            return -1;
        if (i == 0)
            selection->archived = verdict.archived;
        else if (verdict.archived != end)
            return refuse_order(paths.items[i - 1], end, verdict.archived, err);
        end = verdict.records;
    }
    if (end != selection->first_live)
        return refuse_order(paths.items[paths.count - 1], end, selection->first_live, err);
    return 0;
}

int selection_open(struct selection *selection, struct store *store, const char *state_dir,
                   string_list archives, struct error *err)
{
    if (sql_open(&selection->sql, "", SQLITE_OPEN_READWRITE, "a temporary file", err) < 0 ||
        sql_script(&selection->sql,
                   "PRAGMA journal_mode=OFF; BEGIN;"
                   "CREATE TABLE selected(seq INTEGER PRIMARY KEY, is_numbered, line)",
                   err) < 0 ||
        store_first_live(store, &selection->first_live, err) < 0 ||
        read_archives(selection, state_dir, archives, err) < 0)
        return -1;
    return search_log(selection, store, 0, selection->first_live, err);
}

static int count(struct sql *sql, const char *query, const struct sql_value *values, uint64_t *out,
                 struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    if (sql_query(sql, query, values, &row, err) < 0)
        return -1;
    *out = sql_integer(row, 0);
    return 0;
}

int selection_count_archived(struct selection *selection, struct store *store, uint64_t *records,
                             uint64_t *omitted, struct error *err)
{
    uint64_t selected = 0;
    *records = *omitted = 0;
    if (selection->archived == 0 || store->version < SCHEMA_VERSION)
        return 0;
    if (count(&store->sql, "SELECT count(*) FROM tenant_records WHERE tenant = ? AND seq < ?",
              SQL_VALUES(SQL_TEXT(selection->tenant), SQL_INTEGER(selection->archived)), records,
              err) < 0 ||
        count(&selection->sql, "SELECT count(*) FROM selected WHERE is_numbered AND seq < ?",
              SQL_VALUES(SQL_INTEGER(selection->archived)), &selected, err) < 0)
        return -1;
    if (selected > *records)
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "%s is damaged: its index lacks records of tenant %s",
                           store->paths.database, selection->tenant);
    *omitted = *records - selected;
    return 0;
}

static int add_rotations(struct selection *selection, struct store *store, uint64_t size,
                         struct error *err)
{
    seq_list seqs;
    if (store_rotation_seqs(store, &seqs, err) < 0)
        return -1;
    LIST_EACH (seq, seqs)
        if (*seq < size && add(selection, *seq, false, "", 0, err) < 0)
            return -1;
    return 0;
}

int selection_add_live(struct selection *selection, struct store *store, uint64_t numbered_from,
                       uint64_t size, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    if (search_log(selection, store, selection->first_live, numbered_from, err) < 0 ||
        add_rotations(selection, store, size, err) < 0)
        return -1;
    int more = sql_query(&store->sql,
                         "SELECT seq FROM tenant_records WHERE tenant = ? AND seq >= ? AND seq < ?",
                         SQL_VALUES(SQL_TEXT(selection->tenant), SQL_INTEGER(selection->first_live),
                                    SQL_INTEGER(size)),
                         &row, err);
    for (; more > 0; more = sql_next(&store->sql, row, err))
        if (add(selection, sql_integer(row, 0), true, "", 0, err) < 0)
            return -1;
    return more;
}

int selection_each_line(struct selection *selection, struct store *store, line_visitor *visit,
                        void *context, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    AUTO_BUFFER struct buffer line = {0};
    int more =
        sql_query(&selection->sql, "SELECT seq, line FROM selected ORDER BY seq", NULL, &row, err);
    for (; more > 0; more = sql_next(&selection->sql, row, err)) {
        uint64_t seq = sql_integer(row, 0);
        size_t length = 0;
        const char *archived = sql_bytes(row, 1, &length);
        buffer_set_length(&line, 0);
        buffer_append(&line, archived, length);
        if ((length == 0 && store_line(store, seq, &line, err) < 0) ||
            visit(context, seq, buffer_text(&line), line.length, err) < 0)
            return -1;
    }
    return more;
}
