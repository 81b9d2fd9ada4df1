#include "audit/store/wipe.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    READER_WAIT_MS = 200, /* tasks wait this long too */
    PAGES_BETWEEN_PROGRESS = 4096,
    MAX_TREE_DEPTH = 32,
    PAGE_PADDING = 32, /* so that a cell's header can be read before its length is known */

    FILE_HEADER_SIZE = 100,
    PAGE_SIZE_AT = 16,
    RESERVED_BYTES_AT = 20,
    FIRST_TRUNK_AT = 32,
    MIN_PAGE_SIZE = 512,
    MAX_PAGE_SIZE = 65536,

    INDEX_INTERIOR = 2,
    TABLE_INTERIOR = 5,
    INDEX_LEAF = 10,
    TABLE_LEAF = 13
};

struct wipe {
    struct store *store;
    sqlite3_file *file; /* SQLite's own: closing a second descriptor would drop its locks */
    size_t page_size, usable;
    uint64_t page_count, visited;
    unsigned char *seen; /* a bit for each page */
    int (*progress)(void *context);
    void *context;
};

struct db_page {
    uint32_t number;
    unsigned char *bytes;
    bool is_changed;
};

#define AUTO_DB_PAGE __attribute__((cleanup(free_page)))
static void free_page(struct db_page *page)
{
    free(page->bytes);
}

static uint32_t read_16(const unsigned char *at)
{
    return (uint32_t)at[0] << 8 | at[1];
}

static uint32_t read_32(const unsigned char *at)
{
    return read_16(at) << 16 | read_16(at + 2);
}

static uint64_t read_varint(const unsigned char *bytes, size_t *offset)
{
    uint64_t value = 0;
    for (int i = 0; i < 8; i++) {
        unsigned char byte = bytes[(*offset)++];
        value = value << 7 | (byte & 0x7f);
        if (!(byte & 0x80))
            return value;
    }
    return value << 8 | bytes[(*offset)++];
}

static int refuse_page(const struct wipe *wipe, uint32_t number, struct error *err)
{
    return error_coded(err, ERROR_AUDIT_DAMAGED, "%s is damaged at page %" PRIu32,
                       wipe->store->paths.database, number);
}

static int check_io(const struct wipe *wipe, int status, struct error *err)
{
    return status == SQLITE_OK ? 0
                               : error_coded(err, ERROR_AUDIT_UNAVAILABLE, "cannot wipe %s: %s",
                                             wipe->store->paths.database, sqlite3_errstr(status));
}

static sqlite3_int64 offset_of(const struct wipe *wipe, const struct db_page *page)
{
    return (sqlite3_int64)(page->number - 1) * (sqlite3_int64)wipe->page_size;
}

/* Each page has one use. Meeting one twice is damage, and ends any loop. */
static int read_page(struct wipe *wipe, uint32_t number, struct db_page *page, struct error *err)
{
    *page = (struct db_page){number, must_alloc(wipe->page_size + PAGE_PADDING)};
    if (number == 0 || number > wipe->page_count || wipe->seen[number / 8] >> number % 8 & 1)
        return refuse_page(wipe, number, err);
    wipe->seen[number / 8] |= (unsigned char)(1 << number % 8);
    if (++wipe->visited % PAGES_BETWEEN_PROGRESS == 0 && wipe->progress)
        wipe->progress(wipe->context);
    int status = wipe->file->pMethods->xRead(wipe->file, page->bytes, (int)wipe->page_size,
                                             offset_of(wipe, page));
    return check_io(wipe, status, err);
}

static void zero_range(struct db_page *page, size_t start, size_t end)
{
    unsigned char *bytes = page->bytes + start;
    if (start == end || (bytes[0] == 0 && memcmp(bytes, bytes + 1, end - start - 1) == 0))
        return;
    memset(bytes, 0, end - start);
    page->is_changed = true;
}

static int write_page(const struct wipe *wipe, const struct db_page *page, struct error *err)
{
    if (!page->is_changed)
        return 0;
    int status = wipe->file->pMethods->xWrite(wipe->file, page->bytes, (int)wipe->page_size,
                                              offset_of(wipe, page));
    return check_io(wipe, status, err);
}

/* A chain of pages with `length` bytes of a row, of which the last may have room to spare. */
static int wipe_overflow(struct wipe *wipe, uint32_t number, uint64_t length, struct error *err)
{
    for (size_t room = wipe->usable - 4;; length -= room) {
        AUTO_DB_PAGE struct db_page page = {0};
        if (read_page(wipe, number, &page, err) < 0)
            return -1;
        if (length <= room) {
            zero_range(&page, 4 + length, wipe->usable);
            return write_page(wipe, &page, err);
        }
        number = read_32(page.bytes);
    }
}

/* How much of a cell's payload lies on its own page. The formulas are the file format's. */
static uint64_t local_payload(size_t usable, unsigned type, uint64_t payload)
{
    uint64_t most = type == TABLE_LEAF ? usable - 35 : (usable - 12) * 64 / 255 - 23;
    uint64_t least = (usable - 12) * 32 / 255 - 23;
    if (payload <= most)
        return payload;
    uint64_t fitting = least + (payload - least) % (usable - 4);
    return fitting <= most ? fitting : least;
}

static int wipe_tree(struct wipe *wipe, uint32_t number, unsigned depth, struct error *err);

static int wipe_below_cell(struct wipe *wipe, const struct db_page *page, unsigned type,
                           size_t offset, unsigned depth, struct error *err)
{
    if (offset >= wipe->usable)
        return refuse_page(wipe, page->number, err);
    if (type == INDEX_INTERIOR || type == TABLE_INTERIOR) {
        if (wipe_tree(wipe, read_32(page->bytes + offset), depth + 1, err) < 0)
            return -1;
        offset += 4;
    }
    if (type == TABLE_INTERIOR)
        return 0;
    uint64_t payload = read_varint(page->bytes, &offset);
    if (type == TABLE_LEAF)
        read_varint(page->bytes, &offset); /* the row's id */
    uint64_t local = local_payload(wipe->usable, type, payload);
    if (local == payload)
        return 0;
    if (offset + local + 4 > wipe->usable)
        return refuse_page(wipe, page->number, err);
    return wipe_overflow(wipe, read_32(page->bytes + offset + local), payload - local, err);
}

/* The gap between the cell pointers and the cells, and each free block among the cells. */
static bool zero_free_space(const struct wipe *wipe, struct db_page *page,
                            const unsigned char *header, size_t pointers_end)
{
    size_t used_from = read_16(header + 5) ? read_16(header + 5) : MAX_PAGE_SIZE;
    if (pointers_end > used_from || used_from > wipe->usable)
        return false;
    zero_range(page, pointers_end, used_from);
    for (size_t block = read_16(header + 1); block > 0; block = read_16(page->bytes + block)) {
        if (block < used_from || block + 4 > wipe->usable)
            return false;
        used_from = block + read_16(page->bytes + block + 2);
        if (used_from < block + 4 || used_from > wipe->usable)
            return false;
        zero_range(page, block + 4, used_from);
    }
    return true;
}

static int wipe_tree(struct wipe *wipe, uint32_t number, unsigned depth, struct error *err)
{
    AUTO_DB_PAGE struct db_page page = {0};
    if (read_page(wipe, number, &page, err) < 0)
        return -1;
    size_t start = number == 1 ? FILE_HEADER_SIZE : 0;
    const unsigned char *header = page.bytes + start;
    unsigned type = header[0];
    bool is_leaf = type == INDEX_LEAF || type == TABLE_LEAF;
    size_t pointers = start + (is_leaf ? 8 : 12);
    size_t pointers_end = pointers + 2 * (size_t)read_16(header + 3);
    if (depth > MAX_TREE_DEPTH || (!is_leaf && type != INDEX_INTERIOR && type != TABLE_INTERIOR) ||
        !zero_free_space(wipe, &page, header, pointers_end))
        return refuse_page(wipe, number, err);
    for (size_t at = pointers; at < pointers_end; at += 2)
        if (wipe_below_cell(wipe, &page, type, read_16(page.bytes + at), depth, err) < 0)
            return -1;
    if (!is_leaf && wipe_tree(wipe, read_32(header + 8), depth + 1, err) < 0)
        return -1;
    return write_page(wipe, &page, err);
}

static int wipe_free_page(struct wipe *wipe, uint32_t number, struct error *err)
{
    AUTO_DB_PAGE struct db_page page = {0};
    if (read_page(wipe, number, &page, err) < 0)
        return -1;
    zero_range(&page, 0, wipe->usable);
    return write_page(wipe, &page, err);
}

/* Each trunk page of the free list has the next one's number, a count, and that many free pages. */
static int wipe_free_list(struct wipe *wipe, uint32_t number, struct error *err)
{
    while (number > 0) {
        AUTO_DB_PAGE struct db_page trunk = {0};
        if (read_page(wipe, number, &trunk, err) < 0)
            return -1;
        uint64_t end = 8 + 4 * (uint64_t)read_32(trunk.bytes + 4);
        if (end > wipe->usable)
            return refuse_page(wipe, number, err);
        for (size_t at = 8; at < end; at += 4)
            if (wipe_free_page(wipe, read_32(trunk.bytes + at), err) < 0)
                return -1;
        zero_range(&trunk, end, wipe->usable);
        if (write_page(wipe, &trunk, err) < 0)
            return -1;
        number = read_32(trunk.bytes);
    }
    return 0;
}

/* The trees come first, so that a damaged free list cannot pass a page in use off as free. */
static int wipe_pages(struct wipe *wipe, struct error *err)
{
    struct sql *sql = &wipe->store->sql;
    unsigned char header[FILE_HEADER_SIZE];
    sqlite3_file_control(sql->db, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&wipe->file);
    if (sql_number(sql, "PRAGMA page_count", &wipe->page_count, err) < 0 ||
        check_io(wipe, wipe->file->pMethods->xRead(wipe->file, header, sizeof header, 0), err) < 0)
        return -1;
    size_t stated_size = read_16(header + PAGE_SIZE_AT);
    wipe->page_size = stated_size == 1 ? MAX_PAGE_SIZE : stated_size;
    if (wipe->page_size < MIN_PAGE_SIZE)
        return refuse_page(wipe, 1, err);
    wipe->usable = wipe->page_size - header[RESERVED_BYTES_AT];
    wipe->seen = must_alloc(wipe->page_count / 8 + 1);
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(sql, "SELECT 1 UNION SELECT rootpage FROM sqlite_master WHERE rootpage",
                          NULL, &row, err);
    for (; found > 0; found = sql_next(sql, row, err))
        if (wipe_tree(wipe, (uint32_t)sql_integer(row, 0), 0, err) < 0)
            return -1;
    if (found < 0 || wipe_free_list(wipe, read_32(header + FIRST_TRUNK_AT), err) < 0)
        return -1;
    return check_io(wipe, wipe->file->pMethods->xSync(wipe->file, SQLITE_SYNC_NORMAL), err);
}

/* 1 where the write-ahead log is folded in and empty, 0 where a reader is in the way, or -1. */
static int empty_wal(const struct wipe *wipe, struct error *err)
{
    struct store *store = wipe->store;
    sqlite3_busy_timeout(store->sql.db, READER_WAIT_MS);
    int status =
        sqlite3_wal_checkpoint_v2(store->sql.db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite3_busy_timeout(store->sql.db, SQL_BUSY_TIMEOUT_MS);
    if (status == SQLITE_BUSY)
        return 0;
    if (status == SQLITE_IOERR)
        store_redirty_wal(store);
    return check_io(wipe, status, err) < 0 || store_sync_path(store->paths.wal, err) < 0 ? -1 : 1;
}

int store_wipe(struct store *store, int (*progress)(void *context), void *context,
               struct error *err)
{
    struct wipe wipe = {.store = store, .progress = progress, .context = context};
    struct stat wal;
    int is_empty = empty_wal(&wipe, err);
    if (is_empty <= 0)
        return is_empty;
    /* This keeps out a program that does not take the writers' lock, such as sqlite3. */
    if (sql_script(&store->sql, "BEGIN IMMEDIATE", err) < 0)
        return -1;
    is_empty = stat(store->paths.wal, &wal) == 0 && wal.st_size == 0;
    int result = is_empty ? wipe_pages(&wipe, err) : 0;
    sqlite3_exec(store->sql.db, "ROLLBACK", NULL, NULL, NULL);
    sqlite3_db_release_memory(store->sql.db);
    free(wipe.seen);
    if (result < 0)
        return -1;
    /* Other writers now drop their cached pages, with which they could write old bytes back. */
    return is_empty ? empty_wal(&wipe, err) : 0;
}
