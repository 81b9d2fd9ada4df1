/*
 * The follower works in batches. It opens the database, copies some records, checks them against
 * the stored tree, and closes it before it delivers any. So a slow reader never keeps the
 * write-ahead log from being folded or wiped. Between batches it remembers only its place and the
 * last hash, which shows whether the log was replaced.
 */
#include "audit/feed/follow.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <unistd.h>

#include "audit/format/erasure.h"
#include "audit/format/export_lines.h"
#include "audit/format/record.h"
#include "audit/store/archived.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"

enum {
    BATCH_BYTES = 1024 * 1024,
    /* A writer that is killed between its commit and its sync announces nothing. */
    RECHECK_MS = 10 * 1000,
    RECHECK_WITHOUT_LOG_MS = 250
};

struct batch {
    struct arena arena;
    LIST(struct followed_record) records;
    size_t bytes;
};

struct follower {
    const struct follow_request *request;
    struct arena arena;
    const char *origin; /* NULL until the log has been seen */
    uint64_t next;      /* the first record after those delivered */
    struct hash last;   /* of the record before that */
    struct batch batch;
    struct record_facts facts;
};

static void batch_add(struct follower *follower, uint64_t seq, const char *line, size_t length)
{
    struct batch *batch = &follower->batch;
    char *copy = memcpy(arena_alloc(&batch->arena, length + 1), line, length);
    LIST_PUSH(&batch->arena, batch->records, {.seq = seq, .line = copy, .length = length});
    batch->bytes += length + sizeof(struct followed_record);
}

static int hash_before(struct store *store, uint64_t seq, struct hash *out, struct error *err)
{
    *out = (struct hash){0};
    return seq == 0 ? 0 : store_subtree(store, seq - 1, 0, out, err);
}

static int choose_start(struct follower *follower, struct store *store, uint64_t size,
                        struct error *err)
{
    if (follower->next == FOLLOW_FROM_NOW)
        follower->next = size;
    if (follower->next == FOLLOW_FROM_START && follower->batch.records.count > 0)
        follower->next = follower->batch.records.items[0].seq;
    return follower->next == FOLLOW_FROM_START ? store_first_live(store, &follower->next, err) : 0;
}

/* Opens the log, and checks that it still has all that was delivered. */
static int open_at_place(struct follower *follower, struct store *store, uint64_t *size,
                         struct error *err)
{
    const struct hash *expected = follower->origin ? &follower->last : follower->request->prev;
    struct hash found;
    if (store_open_for_reading(store, follower->request->state_dir, err) < 0 ||
        store_size(store, size, err) < 0 || choose_start(follower, store, *size, err) < 0)
        return -1;
    if (*size < MAX(follower->next, store->size_reached))
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "the log has only %" PRIu64 " records, not %" PRIu64
                           "; was it restored from a backup, or replaced?",
                           *size, MAX(follower->next, store->size_reached));
    if (hash_before(store, follower->next, &found, err) < 0)
        return -1;
    if ((expected && !hash_equal(expected, &found)) ||
        (follower->origin && !text_equal(follower->origin, store->origin)))
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "the log's first %" PRIu64 " records are not those that were followed; "
                           "was it restored from a backup, or replaced?",
                           follower->next);
    if (!follower->origin)
        follower->origin = arena_strdup(&follower->arena, store->origin);
    follower->last = found;
    return 0;
}

static int report_gap(struct store *store, uint64_t seq, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    uint64_t first_live = 0;
    if (store_first_live(store, &first_live, err) < 0)
        return -1;
    int found = seq >= first_live ? 0
                                  : sql_query(&store->sql,
                                              "SELECT line FROM archives JOIN records USING(seq)"
                                              " WHERE end_size > ? ORDER BY end_size",
                                              SQL_VALUES(SQL_INTEGER(seq)), &row, err);
    if (found <= 0)
        return found < 0
                   ? -1
                   : error_coded(err, ERROR_AUDIT_DAMAGED,
                                 "record %" PRIu64 " is missing; run 'sealcell audit verify'", seq);
    size_t length = 0;
    const char *line = sql_bytes(row, 0, &length);
    AUTO_JSON *record = record_parse_small(line, length);
    AUTO_BUFFER struct buffer file = {0};
    json_bytes_decode(json_object_get(record, "file"), &file);
    return error_coded(err, ERROR_ARCHIVED_TASK,
                       "record %" PRIu64 " was moved to the archive %s; go on with --from %" PRIu64
                       " and --archive for that file",
                       seq, buffer_text(&file), seq);
}

static int fill_from_store(struct follower *follower, struct store *store, uint64_t size,
                           struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(&store->sql,
                          "SELECT seq, line FROM records WHERE seq >= ? AND seq < ? ORDER BY seq",
                          SQL_VALUES(SQL_INTEGER(follower->next), SQL_INTEGER(size)), &row, err);
    for (; found > 0 && follower->batch.bytes < BATCH_BYTES;
         found = sql_next(&store->sql, row, err)) {
        size_t length = 0;
        const char *line = sql_bytes(row, 1, &length);
        batch_add(follower, sql_integer(row, 0), line, length);
    }
    if (found == 0 && follower->batch.records.count == 0 && follower->next < size)
        return report_gap(store, follower->next, err);
    return found;
}

static int check_record(struct follower *follower, struct store *store, uint64_t seq,
                        struct followed_record *record, struct error *err)
{
    struct hash stored;
    if (record->seq != seq)
        return report_gap(store, seq, err);
    if (store_subtree(store, seq, 0, &stored, err) < 0)
        return -1;
    record->origin = follower->origin;
    record->hash = record_leaf(record->line, record->length);
    if (hash_equal(&record->hash, &stored))
        return 0;
    return error_coded(err, ERROR_AUDIT_DAMAGED,
                       "record %" PRIu64 " does not match the log's hash of it; "
                       "run 'sealcell audit verify'",
                       seq);
}

/*
 * Cuts the batch to the records that may be delivered. Without `is_filled` it is taken from the
 * database. Returns 1 if the log has more records after it, 0 if not, or -1.
 */
static int prepare_batch(struct follower *follower, bool is_filled, struct error *err)
{
    AUTO_STORE struct store store = {0};
    struct batch *batch = &follower->batch;
    uint64_t size = 0;
    size_t sound = 0;
    bool is_sound = open_at_place(follower, &store, &size, err) == 0 &&
                    (is_filled || fill_from_store(follower, &store, size, err) >= 0);
    while (is_sound && sound < batch->records.count) {
        is_sound = check_record(follower, &store, follower->next + sound,
                                &batch->records.items[sound], err) == 0;
        sound += is_sound;
    }
    batch->records.count = sound;
    return is_sound ? follower->next + sound < size : -1;
}

/* The sound records before a fault are delivered, so that a reader can resume right at it. */
static int deliver_batch(struct follower *follower, bool is_filled, struct error *err)
{
    const struct follow_request *request = follower->request;
    int result = prepare_batch(follower, is_filled, err);
    LIST_EACH (record, follower->batch.records) {
        struct error undelivered;
        if (request->deliver(request->context, record, &undelivered) < 0) {
            *err = undelivered;
            return -1;
        }
        follower->next++;
        follower->last = record->hash;
    }
    arena_free(&follower->batch.arena);
    follower->batch = (struct batch){0};
    return result;
}

/* Skips what was delivered already, and the older records that an archive keeps after its header.
 */
static int take_archived_line(struct follower *follower, const struct export_lines *lines,
                              uint64_t *first, struct error *err)
{
    if (segment_is_header(lines->line, lines->length)) {
        AUTO_JSON *header = record_parse_small(lines->line, lines->length);
        return record_count(header, "first", first) ? 0 : error_set(err, "its header is damaged");
    }
    if (record_read(lines->line, lines->length, &follower->facts, err) < 0)
        return error_context(err, "a line is no record");
    uint64_t seq = follower->facts.seq;
    if (seq >= *first && (seq >= follower->next || follower->next == FOLLOW_FROM_START))
        batch_add(follower, seq, lines->line, lines->length);
    return follower->batch.bytes < BATCH_BYTES ? 0 : deliver_batch(follower, true, err);
}

/* The live log keeps the hash of every archived record, so it vouches for the file's lines. */
static int follow_archive(struct follower *follower, const char *path, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    AUTO_EXPORT_LINES struct export_lines lines = {.source.fd = fd};
    uint64_t first = 0;
    if (fd < 0) {
        error_errno(err, "cannot read the archive %s", path);
        return error_classify(err, ERROR_INVALID_USAGE);
    }
    int more = export_lines_next(&lines, true, err);
    while (more > 0)
        more = take_archived_line(follower, &lines, &first, err) < 0
                   ? -1
                   : export_lines_next(&lines, false, err);
    if (more == 0 && deliver_batch(follower, true, err) >= 0)
        return 0;
    error_context(err, "reading %s", path);
    return error_classify(err, ERROR_AUDIT_DAMAGED);
}

/* Writers update the file `size` after each sync. Our own reading touches the other files. */
static bool announces_commit(int changes)
{
    char events[4096] __attribute__((aligned(__alignof__(struct inotify_event))));
    bool announces = false;
    for (ssize_t length; (length = read(changes, events, sizeof events)) > 0;) {
        for (const char *at = events; at < events + length;) {
            const struct inotify_event *event = (const void *)at;
            announces |= event->len == 0 || text_equal(event->name, "size");
            at += sizeof *event + event->len;
        }
    }
    return announces;
}

/* Returns false once nobody reads the output. */
static bool wait_for_commit(const struct follower *follower, int changes, uint64_t longest_ms)
{
    uint64_t deadline = clock_now_ms() + longest_ms;
    do {
        struct pollfd watched[] = {{changes, POLLIN}, {follower->request->output, 0}};
        poll(watched, COUNT_OF(watched), clock_timeout_ms(deadline));
        if (watched[1].revents)
            return false;
    } while (!announces_commit(changes) && clock_now_ms() < deadline);
    return true;
}

static int deliver_to_end(struct follower *follower, struct error *err)
{
    int more = 1;
    while (more > 0)
        more = deliver_batch(follower, false, err);
    if (more == 0 || err->code != ERROR_NO_AUDIT_LOG || follower->origin)
        return more;
    /* Before the first task the log counts as empty. */
    if (follower->next >= FOLLOW_FROM_NOW)
        follower->next = 0;
    return follower->next == 0 ? 0 : -1;
}

/* The watch comes before each read, so no commit falls between the two. */
static int follow_commits(struct follower *follower, struct error *err)
{
    const char *dir = path_join(&follower->arena, follower->request->state_dir, "audit");
    AUTO_FD int changes = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    for (;;) {
        int watch =
            changes < 0 ? -1 : inotify_add_watch(changes, dir, IN_CLOSE_WRITE | IN_MOVE_SELF);
        if (watch < 0 && errno != ENOENT)
            return error_errno(err, "cannot watch %s with inotify", dir);
        if (deliver_to_end(follower, err) < 0)
            return -1;
        if (!wait_for_commit(follower, changes, watch < 0 ? RECHECK_WITHOUT_LOG_MS : RECHECK_MS))
            return 0;
    }
}

int audit_follow(const struct follow_request *request, struct error *err)
{
    struct follower follower = {.request = request, .next = request->from};
    int result = 0;
    for (size_t i = 0; result == 0 && i < request->archives.count; i++)
        result = follow_archive(&follower, request->archives.items[i], err);
    if (result == 0)
        result = request->waits ? follow_commits(&follower, err) : deliver_to_end(&follower, err);
    record_facts_free(&follower.facts);
    arena_free(&follower.batch.arena);
    arena_free(&follower.arena);
    return result < 0 ? error_classify(err, ERROR_AUDIT_UNAVAILABLE) : 0;
}
