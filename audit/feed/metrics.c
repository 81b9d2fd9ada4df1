#include "audit/feed/metrics.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>

#include "audit/format/record.h"
#include "audit/format/timestamp.h"
#include "audit/witness/cosigned.h"

static void add_gauge(struct buffer *out, const char *name, const char *help, uint64_t value)
{
    buffer_printf(out,
                  "# HELP sealcell_%s %s.\n# TYPE sealcell_%s gauge\nsealcell_%s %" PRIu64 "\n",
                  name, help, name, name, value);
}

static int measure_disk(const char *state_dir, struct buffer *out, struct error *err)
{
    struct statvfs disk;
    if (statvfs(state_dir, &disk) < 0)
        return error_errno(err, "cannot measure the disk of %s", state_dir);
    add_gauge(out, "state_disk_bytes", "The size of the state folder's file system",
              disk.f_blocks * disk.f_frsize);
    add_gauge(out, "state_free_bytes", "The space left on it", disk.f_bavail * disk.f_frsize);
    return 0;
}

static uint64_t size_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

/* The age of the oldest record that is still here from `seq` on, or 0 if there is none. */
static int age_from(struct store *store, uint64_t seq, uint64_t *seconds, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    AUTO_RECORD_FACTS struct record_facts facts = {0};
    int64_t stamped = 0;
    size_t length = 0;
    *seconds = 0;
    int found = sql_query(&store->sql, "SELECT line FROM records WHERE seq >= ? ORDER BY seq",
                          SQL_VALUES(SQL_INTEGER(seq)), &row, err);
    if (found <= 0)
        return found;
    const char *line = sql_bytes(row, 0, &length);
    if (record_read(line, length, &facts, err) < 0 ||
        !timestamp_parse(facts.time.data, false, &stamped))
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "a record is damaged; run 'sealcell audit verify'");
    int64_t age = time(NULL) - stamped / MICROSECONDS_A_SECOND;
    *seconds = age > 0 ? (uint64_t)age : 0;
    return 0;
}

static int measure_log(struct store *store, struct buffer *out, struct error *err)
{
    AUTO_BUFFER struct buffer note = {0};
    uint64_t size = 0;
    uint64_t witnessed = 0;
    uint64_t lag = 0;
    add_gauge(out, "audit_database_bytes", "The size of the log's database",
              size_of(store->paths.database));
    add_gauge(out, "audit_wal_bytes", "The size of its write-ahead log", size_of(store->paths.wal));
    if (store_size(store, &size, err) < 0 || cosigned_newest(store, &witnessed, &note, err) < 0 ||
        age_from(store, witnessed, &lag, err) < 0)
        return -1;
    add_gauge(out, "audit_records", "Records in the log, archived ones too", size);
    add_gauge(out, "audit_unwitnessed_records", "Records after the newest witnessed checkpoint",
              size > witnessed ? size - witnessed : 0);
    add_gauge(out, "audit_witness_lag_seconds", "The age of the oldest of those", lag);
    return 0;
}

int audit_metrics(const char *state_dir, struct buffer *out, struct error *err)
{
    AUTO_STORE struct store store = {0};
    struct error disk_error;
    int disk = measure_disk(state_dir, out, &disk_error);
    if (store_open_for_reading(&store, state_dir, err) < 0 || measure_log(&store, out, err) < 0)
        return -1;
    if (disk == 0)
        return 0;
    *err = disk_error;
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}
