/* Whatever these streams aim at lies in the test's own folder, beside "to". */
#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "backends/microvm/sync/record.h"
#include "base/fs/fd.h"
#include "tests/unit/sync/rig.h"

enum {
    KIB = 1024
};

#define RECORDS(...)                                                                               \
    (const struct sync_record[]){__VA_ARGS__},                                                     \
        sizeof((const struct sync_record[]){__VA_ARGS__}) / sizeof(struct sync_record)
#define FILE_NAMED(text)                                                                           \
    {SYNC_FILE, .name = (text)}, {SYNC_DATA, .data = "new", .length = 3},                          \
    {                                                                                              \
        SYNC_FILE_END, .mode = 0644, .number = 3                                                   \
    }

/* Receives the records `times` over, as one sync. */
static enum sync_result receive_repeated(size_t times, const struct sync_record *records,
                                         size_t count)
{
    struct sync_writer writer = {rig.stream};
    OK(ftruncate(rig.stream, 0));
    lseek(rig.stream, 0, SEEK_SET);
    for (size_t i = 0; i < times * count; i++)
        sync_write(&writer, records[i % count]);
    sync_write(&writer, (struct sync_record){SYNC_END});
    return receive_changes();
}

#define RECEIVE(...) receive_repeated(1, RECORDS(__VA_ARGS__))

static const char *make_canary(void)
{
    OK(mkdir("canary", 0755));
    write_file("canary/file", "canary");
    return describe_tree("canary");
}

static void test_a_name_that_is_a_path_breaks_the_stream(void **state)
{
    (void)state;
    const char *canary = make_canary();
    const char *too_long = memset(arena_alloc(&rig.arena, 257), 'x', 256);
    const char *const names[] = {"../canary/file", "..", ".", "", too_long, NULL};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_int_equal(RECEIVE(FILE_NAMED(names[i])), SYNC_BROKEN);
        assert_int_equal(RECEIVE({SYNC_LINK, .name = "x", .other = names[i]}), SYNC_BROKEN);
        assert_string_equal(rig.err.message, "the sync has a malformed record");
    }
    assert_string_equal(describe_tree("canary"), canary);
    assert_folder_lists("to", "");
}

static void test_no_record_follows_a_link(void **state)
{
    (void)state;
    const char *canary = make_canary();
    OK(symlink("../canary", "to/dir") | symlink("../canary/file", "to/file"));
    assert_int_equal(RECEIVE({SYNC_ENTER, .name = "dir"}, FILE_NAMED("file")), SYNC_FAILED);
    assert_int_equal(RECEIVE({SYNC_ENTER, SYNC_SOURCE, "dir"}, {SYNC_MOVE, 0, "x", "file"}),
                     SYNC_FAILED);
    assert_int_equal(RECEIVE({SYNC_LINK, 0, "x", "file"}), SYNC_FAILED);
    assert_int_equal(RECEIVE({SYNC_ATTRIBUTES, .name = "file", .mode = S_IFREG | 0600},
                             FILE_NAMED("file"), {SYNC_REMOVE, .name = "dir"}),
                     SYNC_COMPLETE);
    assert_string_equal(describe_tree("canary"), canary);
    assert_folder_lists("to", "file ");
}

static void test_a_cursor_cannot_rise_above_the_root(void **state)
{
    (void)state;
    OK(mkdir("to/a", 0755) | mkdir("to/a/b", 0755));
    assert_int_equal(RECEIVE({SYNC_LEAVE}, FILE_NAMED("escaped")), SYNC_BROKEN);
    /* With b moved up, two steps from it would lead outside. */
    assert_int_equal(RECEIVE({SYNC_ENTER, SYNC_SOURCE, "a"}, {SYNC_MOVE, 0, "b", "b"}),
                     SYNC_FAILED);
    assert_folder_lists(".", "from to ");
    assert_folder_lists("to", "a ");
}

static void move_inner_folder_up(void *context, const struct sync_totals *so_far)
{
    (void)context, (void)so_far;
    rename("to/a/b", "to/b");
}

static void test_a_cursor_whose_folder_is_moved_by_another_process_stops(void **state)
{
    (void)state;
    static const char data[SYNC_MAX_DATA];
    OK(mkdir("to/a", 0755) | mkdir("to/a/b", 0755));
    rig.options.on_progress = move_inner_folder_up;
    assert_int_equal(RECEIVE({SYNC_ENTER, .name = "a"}, {SYNC_ENTER, .name = "b"},
                             {SYNC_FILE, .name = "ends-a-batch"},
                             {SYNC_DATA, .data = data, .length = sizeof data},
                             {SYNC_DATA, .number = sizeof data, data, sizeof data},
                             {SYNC_FILE_END, .number = 2 * sizeof data}, {SYNC_LEAVE}, {SYNC_LEAVE},
                             FILE_NAMED("escaped")),
                     SYNC_FAILED);
    assert_folder_lists(".", "from to ");
}

static void test_mounts_beneath_the_root_are_left_alone(void **state)
{
    (void)state;
    const char *canary = make_canary();
    OK(mkdir("to/dir", 0755));
    write_file("to/file", "");
    mount_bind("canary", "to/dir");
    mount_bind("canary/file", "to/file");
    assert_int_equal(RECEIVE({SYNC_ENTER, .name = "dir"}, FILE_NAMED("x"), {SYNC_PRUNE},
                             {SYNC_LEAVE}, FILE_NAMED("file"), FILE_NAMED("dir"),
                             {SYNC_ATTRIBUTES, .name = "file"}, {SYNC_PRUNE}, FILE_NAMED("other")),
                     SYNC_COMPLETE);
    assert_int_equal(RECEIVE({SYNC_LINK, 0, "x", "file"}), SYNC_FAILED);
    assert_string_equal(describe_tree("canary"), canary);
    assert_folder_lists("to", "dir file other ");
}

static void test_a_folder_above_a_mount_can_be_renamed(void **state)
{
    (void)state;
    const char *canary = make_canary();
    OK(mkdir("from/old", 0755) | mkdir("from/old/granted", 0755) | symlink("x", "from/old/link"));
    sync_and_compare();
    mount_bind("canary", "to/old/granted");
    OK(rename("from/old", "from/new"));
    send_changes();
    assert_int_equal(receive_changes(), SYNC_COMPLETE);
    assert_folder_lists("to/new", "granted link ");
    assert_folder_lists("to/old", "granted ");
    assert_string_equal(describe_tree("canary"), canary);
}

static mode_t mode_of(const char *path)
{
    struct stat status;
    OK(lstat(path, &status));
    return status.st_mode;
}

static void test_no_device_or_setuid_file_is_made(void **state)
{
    (void)state;
    write_file("to/old", "");
    assert_int_equal(RECEIVE({SYNC_FILE, .name = "new"}, {SYNC_FILE_END, .mode = 06755},
                             {SYNC_ATTRIBUTES, .name = "old", .mode = S_IFDIR | 06755},
                             {SYNC_NODE, .name = "node", .mode = S_IFCHR | 0600},
                             {SYNC_MOUNT_POINT, .name = "point", .mode = S_IFCHR | 04600}),
                     SYNC_COMPLETE);
    assert_int_equal(mode_of("to/new"), S_IFREG | 0755);
    assert_int_equal(mode_of("to/old"), S_IFREG | 0755);
    assert_int_equal(mode_of("to/node"), S_IFIFO | 0600);
    assert_int_equal(mode_of("to/point"), S_IFREG | 0600);
}

static void test_records_out_of_order_break_the_stream(void **state)
{
    (void)state;
    const struct sync_record begin = {SYNC_FILE, .name = "f"}, end = {SYNC_FILE_END, .number = 9};
    const struct sync_record data = {SYNC_DATA, .data = "xy", .length = 2};
    const struct sync_record far = {SYNC_DATA, .number = INT64_MAX - 1, "xy", 2};
    assert_int_equal(RECEIVE(data), SYNC_BROKEN);
    assert_int_equal(RECEIVE(begin, data), SYNC_BROKEN);
    assert_int_equal(RECEIVE(begin, begin, end), SYNC_BROKEN);
    assert_int_equal(RECEIVE(begin, data, data, end), SYNC_BROKEN);
    assert_int_equal(RECEIVE(begin, far, end), SYNC_BROKEN);
    assert_int_equal(RECEIVE({SYNC_KEEP, .name = "f"}, begin, end), SYNC_BROKEN);
    assert_string_equal(rig.err.message, "the sync has a record out of order");
    assert_folder_lists("to", "");
}

static void test_a_sync_far_larger_than_the_disk_breaks_the_stream(void **state)
{
    (void)state;
    static const char data[100 * KIB];
    const struct sync_record file[] = {{SYNC_FILE, .name = "f"},
                                       {SYNC_DATA, .data = data, .length = sizeof data},
                                       {SYNC_FILE_END, .number = sizeof data}};
    const struct sync_record scattered[] = {{SYNC_FILE, .name = "f"},
                                            {SYNC_DATA, .number = 8192, "x", 1},
                                            {SYNC_FILE_END, .number = 8193}};
    rig.options = (struct sync_receive_options){.max_bytes = sizeof data};
    assert_int_equal(receive_repeated(12, file, 3), SYNC_COMPLETE);
    assert_int_equal(receive_repeated(13, file, 3), SYNC_BROKEN);
    assert_int_equal(receive_repeated(320, scattered, 3), SYNC_BROKEN);
    assert_string_equal(rig.err.message,
                        "the sync has more data than a disk of 102400 bytes holds");
    rig.options = (struct sync_receive_options){.max_files = 10};
    assert_int_equal(receive_repeated(1100, RECORDS({SYNC_REMOVE, .name = "f"})), SYNC_COMPLETE);
    assert_int_equal(receive_repeated(1200, RECORDS({SYNC_REMOVE, .name = "f"})), SYNC_BROKEN);
    assert_string_equal(rig.err.message, "the sync has more entries than a disk of 10 files holds");
}

static void test_small_things_count_as_the_blocks_that_they_take(void **state)
{
    (void)state;
    const char *long_text = memset(arena_alloc(&rig.arena, 61), 'x', 60);
    rig.options = (struct sync_receive_options){.max_bytes = 4L * KIB};
    assert_int_equal(receive_repeated(250, RECORDS(FILE_NAMED("f"))), SYNC_COMPLETE);
    assert_int_equal(receive_repeated(270, RECORDS(FILE_NAMED("f"))), SYNC_BROKEN);
    assert_int_equal(receive_repeated(270, RECORDS({SYNC_FOLDER, .name = "d"})), SYNC_BROKEN);
    assert_int_equal(receive_repeated(270, RECORDS({SYNC_SYMLINK, 0, "l", long_text})),
                     SYNC_BROKEN);
    assert_int_equal(receive_repeated(270, RECORDS({SYNC_SYMLINK, 0, "l", long_text + 1})),
                     SYNC_COMPLETE);
}

static void note_scanned(void *context, const struct sync_totals *so_far)
{
    if (so_far->entries == 0)
        *(uint64_t *)context = so_far->scanned;
}

static void test_a_long_scan_shows_progress_before_any_change_is_sent(void **state)
{
    (void)state;
    uint64_t scanned = 0;
    write_file("from/file", "");
    for (int i = 0; i < SYNC_SCAN_STEP; i++)
        OK(link("from/file", arena_printf(&rig.arena, "from/%d", i)));
    rig.options = (struct sync_receive_options){.on_progress = note_scanned, .context = &scanned};
    sync_and_compare();
    assert_int_equal(scanned, SYNC_SCAN_STEP);
}

static void test_an_oversized_batch_is_refused_unread(void **state)
{
    (void)state;
    OK(fd_write_all(rig.stream, "\x01\x00\x04\x00", 4));
    assert_int_equal(receive_changes(), SYNC_BROKEN);
    assert_string_equal(rig.err.message,
                        "the sync has a batch of 262145 bytes, over the cap of 262144");
}

static void test_a_stream_that_is_cut_leaves_each_file_whole_or_old(void **state)
{
    (void)state;
    write_file("from/large", "old");
    write_file("from/renamed", "kept");
    sync_and_compare();
    write_filled("from/large", 'x', 900L * KIB);
    OK(rename("from/renamed", "from/then"));
    send_changes();
    OK(ftruncate(rig.stream, 600L * KIB));
    assert_int_equal(receive_changes(), SYNC_BROKEN);
    assert_string_equal(rig.err.message, "the sync's stream ended before its end mark");
    assert_folder_lists("to", "large then ");
    assert_string_equal(read_file("to/large"), "old");
    assert_string_equal(read_file("to/then"), "kept");
}

static void test_nothing_past_the_end_mark_is_read(void **state)
{
    (void)state;
    write_file("from/a", "1");
    send_changes();
    off_t end = lseek(rig.stream, 0, SEEK_CUR);
    OK(fd_write_all(rig.stream, "next", 4));
    assert_int_equal(receive_changes(), SYNC_COMPLETE);
    assert_int_equal(lseek(rig.stream, 0, SEEK_CUR), end);
}

static void test_a_tree_that_fills_the_disk_replaces_another(void **state)
{
    (void)state;
    mount_tmpfs("to", "size=1m");
    write_filled("from/z", 'z', 900L * KIB);
    sync_and_compare();
    write_filled("from/y", 'y', 900L * KIB);
    OK(unlink("from/z"));
    sync_and_compare();
    write_filled("from/x", 'x', 900L * KIB);
    write_file("from/y", "shrunk");
    sync_and_compare();
    write_filled("from/x", 'w', 1000L * KIB);
    sync_and_compare();
}

static void test_a_file_that_cannot_fit_stays_old_and_the_rest_is_saved(void **state)
{
    (void)state;
    mount_tmpfs("to", "size=1m");
    write_file("from/a\x1b", "old");
    sync_and_compare();
    write_filled("from/a\x1b", 'x', 2000L * KIB);
    write_file("from/b", "saved");
    send_changes();
    assert_int_equal(receive_changes(), SYNC_FAILED);
    assert_string_equal(rig.err.message, "cannot write 'a\\x1b': No space left on device");
    assert_folder_lists("to", "a\x1b b ");
    assert_string_equal(read_file("to/a\x1b"), "old");
}

static void test_a_failed_move_keeps_the_file_under_its_old_name(void **state)
{
    (void)state;
    write_file("to/only", "copy");
    assert_int_equal(RECEIVE({SYNC_ENTER, .name = "missing"}, {SYNC_MOVE, 0, "new", "only"},
                             {SYNC_LEAVE}, {SYNC_REMOVE, .name = "only"}),
                     SYNC_FAILED);
    assert_folder_lists("to", "only ");
}

static void test_a_folder_of_an_overlays_lower_layer_can_be_renamed(void **state)
{
    (void)state;
    OK(mkdir("layers", 0755));
    mount_tmpfs("layers", "size=1m");
    OK(mkdir("layers/upper", 0755) | mkdir("layers/work", 0755) | mkdir("from/old", 0755));
    write_file("from/old/file", "moved");
    wait_for_next_tick();
    sync_and_compare();
    mount_overlay("to", "lowerdir=to,upperdir=layers/upper,workdir=layers/work,userxattr");
    OK(rename("from/old", "from/new"));
    sync_and_compare();
    assert_int_equal(rig.sent.bytes, 0);
}

static void test_all_that_is_made_gets_the_given_owner(void **state)
{
    (void)state;
    static const char *const made[] = {"to/dir", "to/dir/file", "to/link", "to/pipe"};
    OK(mkdir("from/dir", 0755) | symlink("x", "from/link") | mkfifo("from/pipe", 0600));
    write_file("from/dir/file", "x");
    /* Only root outside a user namespace has another id to give. */
    bool has_other_id = chown("from/pipe", 1234, 1234) == 0;
    rig.options = (struct sync_receive_options){.sets_owner = true,
                                                .uid = has_other_id ? 1234 : geteuid(),
                                                .gid = has_other_id ? 5678 : getegid()};
    sync_and_compare();
    for (size_t i = 0; i < COUNT_OF(made); i++) {
        struct stat status;
        OK(lstat(made[i], &status));
        assert_int_equal(status.st_uid, rig.options.uid);
        assert_int_equal(status.st_gid, rig.options.gid);
    }
}

static void test_a_folder_is_removed_with_all_that_is_in_it(void **state)
{
    (void)state;
    OK(mkdir("to/a", 0755) | mkdir("to/a/b", 0755));
    write_file("to/a/b/c", "");
    OK(chmod("to/a/b", 0));
    assert_int_equal(RECEIVE({SYNC_REMOVE, .name = "a"}), SYNC_COMPLETE);
    assert_folder_lists("to", "");
}

/* As the jail of a task with a write grant does. */
static int deny_openat2(void **state)
{
    (void)state;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(openat2), 0);
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    return result;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(test_a_name_that_is_a_path_breaks_the_stream),
        rig_test(test_a_folder_is_removed_with_all_that_is_in_it),
        rig_test(test_no_record_follows_a_link),
        rig_test(test_a_cursor_cannot_rise_above_the_root),
        rig_test(test_a_cursor_whose_folder_is_moved_by_another_process_stops),
        rig_test(test_mounts_beneath_the_root_are_left_alone),
        rig_test(test_a_folder_above_a_mount_can_be_renamed),
        rig_test(test_no_device_or_setuid_file_is_made),
        rig_test(test_records_out_of_order_break_the_stream),
        rig_test(test_a_sync_far_larger_than_the_disk_breaks_the_stream),
        rig_test(test_small_things_count_as_the_blocks_that_they_take),
        rig_test(test_a_long_scan_shows_progress_before_any_change_is_sent),
        rig_test(test_an_oversized_batch_is_refused_unread),
        rig_test(test_a_stream_that_is_cut_leaves_each_file_whole_or_old),
        rig_test(test_nothing_past_the_end_mark_is_read),
        rig_test(test_a_tree_that_fills_the_disk_replaces_another),
        rig_test(test_a_file_that_cannot_fit_stays_old_and_the_rest_is_saved),
        rig_test(test_a_failed_move_keeps_the_file_under_its_old_name),
        rig_test(test_a_folder_of_an_overlays_lower_layer_can_be_renamed),
        rig_test(test_all_that_is_made_gets_the_given_owner),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return failures + cmocka_run_group_tests_name("without openat2", tests, deny_openat2, NULL);
}
