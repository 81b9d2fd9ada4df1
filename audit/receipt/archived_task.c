#include "audit/receipt/archived_task.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "audit/format/erasure.h"
#include "audit/format/export_lines.h"
#include "audit/format/segment.h"
#include "audit/receipt/receipt.h"
#include "base/fs/fd.h"
#include "base/text.h"

enum {
    SEQ_TEXT_SIZE = 24
};

struct task_scan {
    const char *tenant, *task;
    struct archived_task *found;
};

void archived_task_free(struct archived_task *archived)
{
    json_decref(archived->lines);
    arena_free(&archived->arena);
}

const char *archived_task_line(const struct archived_task *archived, uint64_t seq)
{
    char key[SEQ_TEXT_SIZE];
    snprintf(key, sizeof key, "%" PRIu64, seq);
    return json_get_string(archived->lines, key);
}

static int take_record(const struct task_scan *scan, const char *line, size_t length,
                       struct error *err)
{
    struct archived_task *found = scan->found;
    uint64_t seq = 0;
    /* A task's id has no character that JSON escapes. */
    if (!line || !memmem(line, length, scan->task, strlen(scan->task)))
        return 0;
    AUTO_JSON *record = record_parse(line, length);
    bool is_own = text_equal(record_name(record, "task"), scan->task);
    if (!text_equal(record_tenant(record), scan->tenant) || !record_count(record, "seq", &seq) ||
        !(is_own || text_equal(record_name(record, "erased_task"), scan->task)))
        return 0;
    if ((found->bytes += length) > MAX_RECEIPT_SIZE)
        return receipt_refuse_size(err);
    if (is_own && !archived_task_line(found, seq))
        LIST_PUSH(&found->arena, found->records, seq);
    return json_object_set_new(found->lines, arena_printf(&found->arena, "%" PRIu64, seq),
                               json_stringn_nocheck(line, length));
}

static int take_line(const struct task_scan *scan, const char *line, size_t length,
                     struct error *err)
{
    if (!segment_is_header(line, length))
        return take_record(scan, line, length, err);
    AUTO_JSON *erasures = segment_erasures(line, length);
    for (size_t i = 0; i < json_array_size(erasures); i++) {
        const json_t *carried = json_array_get(erasures, i);
        if (take_record(scan, json_string_value(carried), json_string_length(carried), err) < 0)
            return -1;
    }
    return 0;
}

static int scan_file(const struct task_scan *scan, const char *path, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "cannot read the archive %s", path);
    AUTO_EXPORT_LINES struct export_lines lines = {.source.fd = fd};
    int more = 0;
    while ((more = export_lines_next(&lines, true, err)) > 0)
        if (take_line(scan, lines.line, lines.length, err) < 0)
            return -1;
    return more;
}

/* An envelope signs that there are no more records, so part of a task must never get one. */
int archived_task_read(struct store *store, const char *path, const char *tenant, const char *task,
                       struct archived_task *out, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    out->lines = json_object();
    if (scan_file(&(struct task_scan){tenant, task, out}, path, err) < 0)
        return error_classify(err, ERROR_INVALID_USAGE);
    if (out->records.count == 0)
        return error_coded(err, ERROR_UNKNOWN_TASK, "%s has no task '%s' of tenant '%s'", path,
                           task, tenant);
    int found = sql_query(
        &store->sql,
        "SELECT task_seq FROM task_records WHERE task = ? AND tenant = ? ORDER BY task_seq DESC",
        SQL_VALUES(SQL_TEXT(task), SQL_TEXT(tenant)), &row, err);
    if (found == 0)
        return error_coded(err, ERROR_INVALID_USAGE, "%s is not an archive of this log", path);
    if (found > 0 && out->records.count <= sql_integer(row, 0))
        return error_coded(err, ERROR_INVALID_USAGE,
                           "%s has only part of task '%s'; the archive in which it ends has all of "
                           "it, or else the log does",
                           path, task);
    return found < 0 ? -1 : 0;
}
