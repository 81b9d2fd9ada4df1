/* What one writer commits, and what the log refuses. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/format/record.h"
#include "audit/store/store.h"
#include "audit/verify/verify.h"
#include "base/fs/fd.h"
#include "tests/unit/support/audit.h"
#include "tests/unit/support/range.h"

static json_t *created_with(const char *key, json_t *value)
{
    json_t *records = transitions("odd", "created");
    json_object_set_new(json_array_get(records, 0), key, value);
    return records;
}

static void assert_refused(int result, enum error_code code, const char *words)
{
    assert_int_equal(result, -1);
    assert_int_equal(err.code, code);
    if (!strstr(err.message, words))
        fail_msg("'%s' lacks '%s'", err.message, words);
}

static void edit_database(const char *script)
{
    sqlite3 *db = NULL;
    assert_int_equal(sqlite3_open(in_state("audit/log.db"), &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db, script, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
}

static void test_a_commit_reports_its_place_under_a_signed_checkpoint(void **state)
{
    (void)state;
    AUTO_JSON *records = transitions("b", STARTED);
    AUTO_JSON *untouched = json_deep_copy(records);
    AUTO_STORE struct store store = {0};
    struct audit_log *log = NULL;
    struct audit_position position;
    struct checkpoint checkpoint;
    assert_int_equal(record_task("a"), 0);
    assert_int_equal(audit_log_open(state_dir, &log, &err), 0);
    assert_int_equal(audit_log_commit(log, &(struct audit_commit){records}, &position, &err), 0);
    audit_log_close(log);
    assert_int_equal(position.first, 6);
    assert_int_equal(position.last, 8);
    assert_true(json_equal(records, untouched));
    assert_int_equal(store_open_for_reading(&store, state_dir, &err), 0);
    assert_int_equal(checkpoint_verify(position.checkpoint.data, &store.key, &checkpoint, &err), 0);
    assert_int_equal(checkpoint.size, 9);
    buffer_free(&position.checkpoint);
}

static void test_recovery_finds_unfinished_tasks_and_their_records(void **state)
{
    (void)state;
    AUTO_JSON *tasks = NULL;
    AUTO_JSON *records = NULL;
    AUTO_JSON *none = NULL;
    AUTO_JSON *expected = json_pack("[{ssss}]", "tenant", "default", "task", "open");
    struct audit_log *log = NULL;
    assert_int_equal(commit_alone(transitions("open", STARTED)), 0);
    assert_int_equal(record_task("done"), 0);
    assert_int_equal(audit_log_open(state_dir, &log, &err), 0);
    assert_int_equal(audit_log_unfinished_tasks(log, &tasks, &err), 0);
    assert_int_equal(audit_log_task_records(log, "default", "open", &records, &err), 0);
    assert_int_equal(audit_log_task_records(log, "other", "open", &none, &err), 0);
    audit_log_close(log);
    assert_true(json_equal(tasks, expected));
    assert_int_equal(json_array_size(records), 3);
    assert_string_equal(json_get_string(json_array_get(records, 2), "state"), "running");
    assert_int_equal(json_array_size(none), 0);
}

static void test_a_task_id_is_used_once_by_each_tenant(void **state)
{
    (void)state;
    assert_int_equal(record_task("odd"), 0);
    assert_refused(record_task("odd"), ERROR_DUPLICATE_TASK, "'odd'");
    assert_int_equal(commit_alone(created_with("tenant", json_string("other"))), 0);
    assert_int_equal(verified_records(), 7);
}

static void test_a_refused_commit_leaves_nothing_and_the_log_goes_on(void **state)
{
    (void)state;
    struct audit_log *log = NULL;
    assert_int_equal(audit_log_open(state_dir, &log, &err), 0);
    assert_refused(commit_to(log, transitions("a", "created running")), ERROR_ILLEGAL_TRANSITION,
                   "from created to running");
    assert_int_equal(verified_records(), 0);
    assert_int_equal(commit_to(log, transitions("a", STARTED)), 0);
    audit_log_close(log);
    assert_int_equal(verified_records(), 3);
}

static void test_a_record_that_would_not_verify_is_refused(void **state)
{
    (void)state;
    AUTO_FREE char *huge = memset(must_alloc(MAX_RECORD_SIZE + 1), 'x', MAX_RECORD_SIZE);
    json_t *unproved = transitions("a", STARTED " " ENDED);
    json_object_del(json_object_get(json_array_get(unproved, 5), "cleanup"), "workspace_removed");
    const struct {
        json_t *records;
        const char *words;
    } cases[] = {
        {json_array(), "at least one"},
        {unproved, "workspace_removed"},
        {created_with("time", json_string("today")), "RFC 3339"},
        {created_with("tenant", json_null()), "tenant"},
        {created_with("task", json_stringn("a\0b", 3)), "task"},
        {created_with("policy", json_pack("{ss}", "sha256", "00")), "snapshot"},
        {created_with("note", json_string_nocheck("\xff")), "UTF-8"},
        {created_with("note", json_string_nocheck(huge)), "cap"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(commit_alone(cases[i].records), ERROR_INVALID_RECORD, cases[i].words);
    assert_int_equal(verified_records(), 0);
}

static void test_unknown_types_and_awkward_values_verify(void **state)
{
    (void)state;
    json_t *values = json_pack("[I, f, s%]", (json_int_t)INT64_MAX, 0.1, "a\0b", (size_t)3);
    json_t *records = created_with("values", values);
    json_array_append_new(records, json_pack("{ssssssss}", "type", "exec", "task", "odd", "tenant",
                                             "default", "time", "2030-01-02T03:04:05.5Z"));
    json_array_append_new(records,
                          json_pack("{ssss}", "type", "sandbox", "time", "2030-01-02T03:04:05Z"));
    assert_int_equal(commit_alone(records), 0);
    assert_int_equal(commit_alone(transitions("odd", "preparing")), 0);
    assert_int_equal(verified_records(), 4);
}

static void test_the_write_ahead_log_stays_small(void **state)
{
    (void)state;
    for (int i = 0; i < 60; i++) {
        assert_int_equal(record_task(arena_printf(&arena, "twice-%d", i)), 0);
        assert_between(size_of("audit/log.db-wal"), 0, 600 * 1024);
    }
    for (int i = 0; i < 80; i++) {
        assert_int_equal(commit_alone(transitions(arena_printf(&arena, "%d", i), STARTED)), 0);
        assert_between(size_of("audit/log.db-wal"), 0, 900 * 1024);
    }
    assert_int_equal(verified_records(), 60 * 6 + 80 * 3);
}

/* The database grows only when the write-ahead log is folded into it. */
static void test_a_writer_leaves_a_fold_to_the_next_unless_it_goes_on_for_long(void **state)
{
    (void)state;
    struct audit_log *log = NULL;
    int task = 0;
    assert_int_equal(audit_log_open(state_dir, &log, &err), 0);
    off_t empty = size_of("audit/log.db");
    while (size_of("audit/log.db-wal") < 600L * 1024 && size_of("audit/log.db") == empty)
        assert_int_equal(commit_to(log, transitions(arena_printf(&arena, "%d", task++), STARTED)),
                         0);
    assert_int_equal(size_of("audit/log.db"), empty);
    assert_int_equal(record_task("next"), 0);
    assert_true(size_of("audit/log.db") > empty);
    while (task < 100)
        assert_int_equal(commit_to(log, transitions(arena_printf(&arena, "%d", task++), STARTED)),
                         0);
    assert_between(size_of("audit/log.db-wal"), 0, 900 * 1024);
    audit_log_close(log);
}

static void test_a_first_use_that_was_cut_short_starts_again(void **state)
{
    (void)state;
    assert_int_equal(mkdir(in_state("audit.new"), 0700), 0);
    assert_int_equal(mknod(in_state("audit.new/signing.key"), S_IFREG | 0600, 0), 0);
    assert_int_equal(record_task("a"), 0);
    assert_int_equal(access(in_state("audit.new"), F_OK), -1);
}

static void test_a_key_that_is_exposed_lost_foreign_or_damaged_is_never_replaced(void **state)
{
    (void)state;
    AUTO_SIGNING_KEY struct signing_key *foreign = NULL;
    const char *key = in_state("audit/signing.key");
    assert_int_equal(record_task("a"), 0);
    assert_int_equal(chmod(key, 0640), 0);
    assert_refused(record_task("b"), ERROR_AUDIT_UNAVAILABLE, "mode 640");
    assert_int_equal(chmod(key, 0600), 0);
    assert_int_equal(rename(key, in_state("saved")), 0);
    assert_refused(record_task("b"), ERROR_AUDIT_UNAVAILABLE, "put this log's key there");
    assert_int_equal(signing_key_create(key, "foreign", &foreign, &err), 0);
    assert_refused(record_task("b"), ERROR_AUDIT_UNAVAILABLE, "not the key of the log");
    assert_int_equal(truncate(key, 60), 0);
    assert_refused(record_task("b"), ERROR_AUDIT_UNAVAILABLE, "damaged");
    assert_int_equal(file_write_small(AT_FDCWD, key, "sealcell signing key v2\n"), 0);
    assert_refused(record_task("b"), ERROR_AUDIT_UNAVAILABLE, "does not know");
    assert_int_equal(rename(in_state("saved"), key), 0);
    assert_int_equal(record_task("b"), 0);
}

static void test_a_newer_schema_is_left_alone(void **state)
{
    (void)state;
    assert_int_equal(record_task("a"), 0);
    edit_database("PRAGMA user_version=4");
    assert_refused(record_task("b"), ERROR_AUDIT_UNAVAILABLE, "schema version 4");
    edit_database("PRAGMA user_version=3");
    assert_int_equal(verified_records(), 6);
}

static void test_an_emptied_or_missing_database_is_not_started_afresh(void **state)
{
    (void)state;
    assert_int_equal(record_task("a"), 0);
    off_t wal_size = size_of("audit/log.db-wal");
    assert_int_equal(truncate(in_state("audit/log.db"), 0), 0);
    assert_refused(record_task("b"), ERROR_AUDIT_DAMAGED, "from a backup");
    assert_int_equal(size_of("audit/log.db"), 0);
    assert_int_equal(size_of("audit/log.db-wal"), wal_size);
    assert_int_equal(unlink(in_state("audit/log.db")), 0);
    assert_refused(record_task("b"), ERROR_AUDIT_DAMAGED, "is missing");
}

static void test_a_lost_write_ahead_log_is_noticed(void **state)
{
    (void)state;
    AUTO_VERDICT struct verdict verdict = {0};
    assert_int_equal(record_task("a"), 0);
    assert_int_equal(unlink(in_state("audit/log.db-wal")), 0);
    assert_refused(record_task("b"), ERROR_AUDIT_DAMAGED, "it had 6 and has 0");
    audit_verify(&(struct verify_request){.state_dir = state_dir}, &verdict, &err);
    assert_int_equal(verdict.damage, DAMAGE_TRUNCATED);
}

static void test_a_writer_does_not_sign_a_tree_that_someone_else_edited(void **state)
{
    (void)state;
    assert_int_equal(record_task("a"), 0);
    edit_database("UPDATE tree SET hashes = zeroblob(96) WHERE seq = 3");
    assert_refused(record_task("b"), ERROR_AUDIT_DAMAGED, "does not sign its tree");
}

static void test_a_log_that_is_moved_while_open_takes_no_more_commits(void **state)
{
    (void)state;
    struct audit_log *log = NULL;
    assert_int_equal(audit_log_open(state_dir, &log, &err), 0);
    assert_int_equal(rename(in_state("audit"), in_state("aside")), 0);
    assert_refused(commit_to(log, transitions("a", STARTED)), ERROR_AUDIT_UNAVAILABLE,
                   "moved or deleted");
    audit_log_close(log);
}

static void test_a_write_that_finds_no_room_loses_nothing(void **state)
{
    (void)state;
    struct rlimit usual;
    assert_int_equal(record_task("a"), 0);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    struct rlimit tight = {(rlim_t)size_of("audit/log.db-wal") + 5000, usual.rlim_max};
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tight);
    int result = record_task("b");
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_refused(result, ERROR_AUDIT_UNAVAILABLE, "log.db");
    assert_int_equal(verified_records(), 6);
    assert_int_equal(record_task("b"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_STATE_DIR(test_a_commit_reports_its_place_under_a_signed_checkpoint),
        IN_STATE_DIR(test_recovery_finds_unfinished_tasks_and_their_records),
        IN_STATE_DIR(test_a_task_id_is_used_once_by_each_tenant),
        IN_STATE_DIR(test_a_refused_commit_leaves_nothing_and_the_log_goes_on),
        IN_STATE_DIR(test_a_record_that_would_not_verify_is_refused),
        IN_STATE_DIR(test_unknown_types_and_awkward_values_verify),
        IN_STATE_DIR(test_the_write_ahead_log_stays_small),
        IN_STATE_DIR(test_a_writer_leaves_a_fold_to_the_next_unless_it_goes_on_for_long),
        IN_STATE_DIR(test_a_first_use_that_was_cut_short_starts_again),
        IN_STATE_DIR(test_a_key_that_is_exposed_lost_foreign_or_damaged_is_never_replaced),
        IN_STATE_DIR(test_a_newer_schema_is_left_alone),
        IN_STATE_DIR(test_an_emptied_or_missing_database_is_not_started_afresh),
        IN_STATE_DIR(test_a_lost_write_ahead_log_is_noticed),
        IN_STATE_DIR(test_a_writer_does_not_sign_a_tree_that_someone_else_edited),
        IN_STATE_DIR(test_a_log_that_is_moved_while_open_takes_no_more_commits),
        IN_STATE_DIR(test_a_write_that_finds_no_room_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
