#include "audit/store/store.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/format/record.h"
#include "audit/store/archived.h"
#include "base/fs/fd.h"
#include "base/text.h"

enum {
    SIZE_TEXT_SIZE = 32
};

static uint64_t read_size_note(int fd)
{
    char text[SIZE_TEXT_SIZE] = {0};
    return pread(fd, text, sizeof text - 1, 0) > 0 ? strtoull(text, NULL, 10) : 0;
}

/* One read can catch a write half done. */
uint64_t store_read_size_reached(const struct store *store)
{
    AUTO_FD int fd = open(store->paths.size, O_RDONLY | O_CLOEXEC);
    uint64_t size = read_size_note(fd);
    for (uint64_t again; (again = read_size_note(fd)) != size;)
        size = again;
    return size;
}

/* Overwritten in place and never synced: a note that lags behind is harmless. */
void store_note_size_reached(const struct store *store, uint64_t size)
{
    char text[SIZE_TEXT_SIZE];
    snprintf(text, sizeof text, "%020" PRIu64 "\n", size);
    AUTO_FD int fd = open(store->paths.size, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd >= 0)
        fd_write_all(fd, text, strlen(text));
}

/*
 * After a failed sync Linux takes the unwritten pages for clean, so the next sync would report
 * success without them. Faulting them in for writing makes them dirty again, and changes no byte.
 */
void store_redirty_wal(const struct store *store)
{
    struct stat status;
    AUTO_FD int fd = open(store->paths.wal, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return;
    size_t size = (size_t)status.st_size;
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (pages == MAP_FAILED)
        return;
    madvise(pages, size, MADV_POPULATE_WRITE);
    munmap(pages, size);
}

int store_sync_wal(const struct store *store, int wal, struct error *err)
{
    if (wal >= 0 && fdatasync(wal) == 0)
        return 0;
    error_errno(err, "cannot sync %s", store->paths.wal);
    store_redirty_wal(store);
    return error_classify(err, ERROR_AUDIT_UNAVAILABLE);
}

int store_size(struct store *store, uint64_t *size, struct error *err)
{
    return sql_number(&store->sql, "SELECT max(size) FROM checkpoints", size, err);
}

int store_newest_checkpoint(struct store *store, uint64_t *size, struct buffer *note,
                            struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(&store->sql, "SELECT size, note FROM checkpoints ORDER BY size DESC",
                          NULL, &row, err);
    if (found < 0)
        return -1;
    if (!found)
        return error_coded(err, ERROR_AUDIT_DAMAGED, "%s is damaged: it has no checkpoint",
                           store->paths.database);
    *size = sql_integer(row, 0);
    buffer_puts(note, sql_bytes(row, 1, NULL));
    return 0;
}

int store_subtree(struct store *store, uint64_t seq, unsigned level, struct hash *out,
                  struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(&store->sql, "SELECT hashes FROM tree WHERE seq = ?",
                          SQL_VALUES(SQL_INTEGER(seq)), &row, err);
    if (found < 0)
        return -1;
    size_t length = 0;
    const char *hashes = found ? sql_bytes(row, 0, &length) : "";
    if (length / HASH_SIZE <= level)
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "%s is damaged: it lacks a hash of record %" PRIu64,
                           store->paths.database, seq);
    memcpy(out->bytes, hashes + (size_t)level * HASH_SIZE, HASH_SIZE);
    return 0;
}

int store_tree_at(struct store *store, uint64_t size, struct merkle_tree *tree,
                  struct hash *last_leaf, struct error *err)
{
    *tree = (struct merkle_tree){.size = size};
    *last_leaf = (struct hash){0};
    for (uint64_t end = size; end > 0; end &= end - 1) {
        unsigned level = (unsigned)__builtin_ctzll(end);
        if (store_subtree(store, end - 1, level, &tree->peaks[level], err) < 0)
            return -1;
    }
    return size > 0 ? store_subtree(store, size - 1, 0, last_leaf, err) : 0;
}

int store_has_snapshot(struct store *store, const char *digest, struct error *err)
{
    return sql_run(&store->sql, "SELECT 1 FROM snapshots WHERE sha256 = ?",
                   SQL_VALUES(SQL_TEXT(digest)), err);
}

static bool belongs_at(const json_t *record, const char *tenant, const char *task, size_t place)
{
    uint64_t task_seq = 0;
    return text_equal(record_name(record, "tenant"), tenant) &&
           text_equal(record_name(record, "task"), task) &&
           record_count(record, "task_seq", &task_seq) && task_seq == place;
}

int store_task_records(struct store *store, const char *tenant, const char *task, json_t **out,
                       struct error *err)
{
    AUTO_JSON *records = json_array();
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(&store->sql,
                          "SELECT line FROM task_records LEFT JOIN records USING(seq)"
                          " WHERE task = ? AND tenant = ? ORDER BY task_seq",
                          SQL_VALUES(SQL_TEXT(task), SQL_TEXT(tenant)), &row, err);
    for (; found > 0; found = sql_next(&store->sql, row, err)) {
        size_t length = 0;
        const char *line = sql_bytes(row, 0, &length);
        AUTO_JSON *record = record_parse(line, length);
        if (!record && store_check_not_archived(store, tenant, task, err) < 0)
            return -1;
        if (!belongs_at(record, tenant, task, json_array_size(records)))
            return error_coded(err, ERROR_AUDIT_DAMAGED,
                               "%s is damaged: its index disagrees with the records of task %s",
                               store->paths.database, task);
        json_array_append(records, record);
    }
    if (found == 0)
        *out = json_incref(records);
    return found;
}

int store_each_line(struct store *store, line_visitor *visit, void *context, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found =
        sql_query(&store->sql, "SELECT seq, line FROM records ORDER BY seq", NULL, &row, err);
    for (; found > 0; found = sql_next(&store->sql, row, err)) {
        size_t length = 0;
        const char *line = sql_bytes(row, 1, &length);
        int result = visit(context, sql_integer(row, 0), line, length, err);
        if (result != 0)
            return result;
    }
    return found;
}

int store_rotation_seqs(struct store *store, seq_list *out, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    *out = (seq_list){0};
    int found = sql_query(
        &store->sql, "SELECT first_size - 1 FROM keys WHERE first_size > 0 ORDER BY first_size",
        NULL, &row, err);
    for (; found > 0; found = sql_next(&store->sql, row, err))
        LIST_PUSH(&store->arena, *out, sql_integer(row, 0));
    return found;
}

int store_line(struct store *store, uint64_t seq, struct buffer *line, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(&store->sql, "SELECT line FROM records WHERE seq = ?",
                          SQL_VALUES(SQL_INTEGER(seq)), &row, err);
    if (found < 0)
        return -1;
    if (!found)
        return error_coded(err, ERROR_AUDIT_DAMAGED, "%s is damaged: it lacks record %" PRIu64,
                           store->paths.database, seq);
    size_t length = 0;
    const char *bytes = sql_bytes(row, 0, &length);
    buffer_append(line, bytes, length);
    return 0;
}
