#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "backends/guest/protocol/sync_selection.h"
#include "base/fs/fd.h"
#include "tests/unit/support/range.h"
#include "tests/unit/sync/rig.h"

enum {
    MIB = 1 << 20
};

static struct stat status_of(const char *path)
{
    struct stat status;
    OK(lstat(path, &status));
    return status;
}

static void make_sample(void)
{
    OK(mkdir("from/d", 0755));
    OK(mkdir("from/d/e", 0755));
    write_file("from/a", "1");
    write_file("from/d/b", "22");
    write_file("from/d/e/c", "4444");
    OK(link("from/d/b", "from/d/e/also-b"));
    OK(symlink("../a", "from/d/l"));
    wait_for_next_tick();
}

static void test_each_kind_of_entry_is_copied(void **state)
{
    (void)state;
    make_sample();
    write_file("from/empty", "");
    write_filled("from/large", 'x', MIB + 1);
    write_file("from/\n\xff\x1b name", "odd");
    OK(mkfifo("from/pipe", 0640));
    OK(mknod("from/socket", S_IFSOCK | 0700, 0));
    OK(utimensat(AT_FDCWD, "from/a", (struct timespec[]){{0}, {-5, 7}}, 0));
    OK(chmod("from/d/e", 03555));
    sync_and_compare();
    assert_int_equal(rig.sent.bytes, 7 + 3 + MIB + 1);
}

static void test_holes_are_neither_sent_nor_stored(void **state)
{
    (void)state;
    AUTO_FD int fd = open("from/sparse", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    assert_int_equal(pwrite(fd, "x", 1, 2L * MIB), 1);
    OK(ftruncate(fd, 4L * MIB));
    sync_and_compare();
    assert_between(rig.sent.bytes, 1, 65536);
    assert_between(status_of("to/sparse").st_blocks, 1, 128);
}

static void test_only_what_has_changed_is_sent(void **state)
{
    (void)state;
    make_sample();
    sync_and_compare();
    sync_and_compare();
    assert_int_equal(rig.sent.entries, 0);
    write_file("from/d/e/c", "55555");
    sync_and_compare();
    assert_int_equal(rig.sent.bytes, 5);
}

static void test_nothing_is_sent_of_a_tree_marked_as_synced(void **state)
{
    (void)state;
    make_sample();
    write_file("from/just-written", "x");
    OK(sync_sender_mark_synced(rig.sender, &rig.err));
    send_changes();
    assert_int_equal(rig.sent.entries, 0);
}

static void test_a_renamed_folder_sends_no_content(void **state)
{
    (void)state;
    make_sample();
    sync_and_compare();
    ino_t before = status_of("to/d/e/c").st_ino;
    OK(mkdir("from/new", 0755));
    OK(rename("from/d", "from/new/place"));
    sync_and_compare();
    assert_int_equal(rig.sent.bytes, 0);
    assert_int_equal(status_of("to/new/place/e/c").st_ino, before);
}

static void test_only_what_a_selection_can_match_is_sent(void **state)
{
    (void)state;
    const char *patterns[] = {"d/e/c*", "*.txt", "d/e"};
    struct sync_selection selection = sync_selection_of((string_list){patterns, 3});
    make_sample();
    OK(mkdir("from/build", 0755));
    write_file("from/build/x.txt", "not at the top");
    write_file("from/out.txt", "88888888");
    rig.filter = (struct sync_filter){sync_selection_wants, &selection};
    send_changes();
    assert_int_equal(receive_changes(), SYNC_COMPLETE);
    assert_folder_lists("to", "d out.txt ");
    assert_folder_lists("to/d/e", "c ");
    assert_int_equal(rig.sent.bytes, 12);

    patterns[2] = memset(arena_alloc(&rig.arena, sizeof selection + 1), 'x', sizeof selection);
    selection = sync_selection_of((string_list){patterns, 3});
    sync_and_compare();
}

static void test_a_rewrite_with_the_same_size_and_time_is_sent(void **state)
{
    (void)state;
    const struct timespec epoch[2] = {0};
    /* With no wait, most rounds fall in the tick of the sync before. */
    for (int round = 0; round < 20; round++) {
        write_file("from/a", round % 2 ? "odd " : "even");
        OK(utimensat(AT_FDCWD, "from/a", epoch, 0));
        if (round % 5 == 0)
            wait_for_next_tick();
        sync_and_compare();
    }
}

/* Before Linux 6.13, a second change in that tick would get the same time. */
static void test_a_file_sent_in_the_tick_of_its_change_is_sent_again(void **state)
{
    (void)state;
    struct timespec before = {0}, after = {.tv_nsec = 1};
    for (int tries = 0; tries < 1000 && before.tv_nsec != after.tv_nsec; tries++) {
        clock_gettime(CLOCK_REALTIME_COARSE, &before);
        write_file("from/a", "1");
        send_changes();
        clock_gettime(CLOCK_REALTIME_COARSE, &after);
    }
    assert_int_equal(before.tv_nsec, after.tv_nsec);
    send_changes();
    assert_int_equal(rig.sent.bytes, 1);
}

static char *map_shared(const char *path)
{
    AUTO_FD int fd = open(path, O_RDWR | O_CLOEXEC);
    char *map = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(map, MAP_FAILED);
    return map;
}

static void check_writes_through_mappings(void)
{
    use_live_sender();
    write_file("from/db", "a");
    char *map = map_shared("from/db");
    for (const char *next = "bc"; *next; next++) {
        *map = *next;
        wait_for_next_tick();
        sync_and_compare();
    }
    *map = 'd';
    munmap(map, 1);
    sync_and_compare();

    /* A page that is read first is then written without a fault. */
    map = map_shared("from/db");
    assert_int_equal(*map, 'd');
    *map = 'e';
    munmap(map, 1);
    sync_and_compare();
    assert_string_equal(read_file("to/db"), "e");
}

static void test_writes_through_a_mapping_are_sent(void **state)
{
    (void)state;
    struct statfs disk;
    check_writes_through_mappings();
    wait_for_next_tick();
    sync_and_compare();
    sync_and_compare();
    OK(statfs("from", &disk));
    assert_int_equal(rig.sent.bytes, disk.f_type == EXT4_SUPER_MAGIC ? 0 : 1);
}

static void test_writes_through_a_mapping_on_a_tmpfs_are_sent(void **state)
{
    (void)state;
    mount_tmpfs("from", "size=1m");
    check_writes_through_mappings();
}

static void test_entries_that_shut_out_their_owner_are_read_and_left_shut(void **state)
{
    (void)state;
    static const char *const locked[] = {"/d/e/c", "/d/e", "/d", ""};
    make_sample();
    for (size_t i = 0; i < COUNT_OF(locked); i++)
        OK(chmod(arena_printf(&rig.arena, "from%s", locked[i]), 0));
    send_changes();
    assert_int_equal(receive_changes(), SYNC_COMPLETE);
    for (size_t i = 2 * COUNT_OF(locked); i-- > 0;) {
        const char *path = arena_printf(&rig.arena, "%s%s", i % 2 ? "from" : "to", locked[i / 2]);
        assert_int_equal(status_of(path).st_mode & ALLPERMS, 0);
        OK(chmod(path, 0700));
    }
    assert_string_equal(read_file("to/d/e/c"), "4444");
}

static void test_a_sender_that_cannot_read_fails_at_both_ends_and_then_repairs(void **state)
{
    (void)state;
    use_live_sender();
    write_file("from/gone", "1");
    sync_and_compare();
    write_file("from/shut\x1b", "2");
    OK(chmod("from/shut\x1b", 0));
    assert_int_equal(try_to_send_changes(), -1);
    assert_string_equal(rig.err.message, "cannot open 'shut\\x1b': Permission denied");
    assert_int_equal(receive_changes(), SYNC_FAILED);
    assert_int_equal(rig.err.errnum, EACCES);
    OK(chmod("from/shut\x1b", 0600));
    OK(unlink("from/gone"));
    sync_and_compare();
}

/* Returns the innermost of `depth` nested folders. */
static int descend(const char *top, int depth)
{
    int dir = fd_open_dir(AT_FDCWD, top);
    for (int level = 0; level < depth; level++) {
        AUTO_FD int parent = dir;
        if (*top == 'f')
            OK(mkdirat(parent, "deep", 0755));
        dir = fd_open_dir(parent, "deep");
        OK(dir);
    }
    return dir;
}

static void test_a_tree_deeper_than_any_path_or_descriptor_limit_is_copied(void **state)
{
    (void)state;
    struct rlimit before;
    AUTO_FD int bottom = descend("from", 2000);
    write_file("from/top", "linked");
    OK(linkat(AT_FDCWD, "from/top", bottom, "bottom", 0));
    OK(getrlimit(RLIMIT_NOFILE, &before));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, before.rlim_max}));
    send_changes();
    assert_int_equal(receive_changes(), SYNC_COMPLETE);
    AUTO_FD int copy = descend("to", 2000);
    struct stat status;
    OK(fstatat(copy, "bottom", &status, 0));
    assert_int_equal(status.st_ino, status_of("to/top").st_ino);
    OK(rename("from/deep", "deep"));
    sync_and_compare();
    OK(setrlimit(RLIMIT_NOFILE, &before));
}

static void test_a_mount_is_sent_as_an_empty_folder_and_never_replaces_what_it_covers(void **state)
{
    (void)state;
    make_sample();
    OK(mkdir("from/grant", 0755));
    mount_tmpfs("from/grant", "size=1m");
    write_file("from/grant/secret", "s");
    send_changes();
    assert_int_equal(receive_changes(), SYNC_COMPLETE);
    assert_folder_lists("to/grant", "");

    mount_tmpfs("from/d", "size=1m");
    mount_bind("from/grant/secret", "from/a");
    for (int round = 0; round < 2; round++) {
        send_changes();
        assert_int_equal(receive_changes(), SYNC_COMPLETE);
        assert_folder_lists("to/d", "b e l ");
        assert_string_equal(read_file("to/a"), "1");
        sync_sender_forget(rig.sender);
    }
}

static _Noreturn void churn(int stop)
{
    for (unsigned round = 0; recv(stop, &(char){0}, 1, MSG_DONTWAIT) < 0; round++) {
        AUTO_FD int fd = open("from/one/sub/new", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
        dprintf(fd, "%u", round);
        rename("from/one/sub/new", round % 3 ? "from/one/file" : "from/file");
        renameat2(AT_FDCWD, "from/one", AT_FDCWD, "from/two", RENAME_EXCHANGE);
        renameat2(AT_FDCWD, "from/two/file", AT_FDCWD, "from/link", RENAME_EXCHANGE);
        (void)!(round % 2 ? rmdir("from/two/sub") : mkdir("from/one/sub", 0755));
        (void)!(round % 5 ? link("from/file", "from/one/hard") : unlink("from/one/hard"));
        rename(round % 2 ? "from/here" : "from/two/there",
               round % 2 ? "from/one/there" : "from/here");
    }
    _exit(0);
}

static void test_a_tree_that_changes_during_syncs_is_right_once_it_stops(void **state)
{
    (void)state;
    use_live_sender();
    OK(mkdir("from/one", 0755) | mkdir("from/two", 0755) | mkdir("from/here", 0755));
    write_file("from/here/kept", "kept");
    OK(symlink("nowhere", "from/link"));
    for (int round = 0; round < 10; round++) {
        AUTO_FD int ours = -1;
        AUTO_FD int theirs = -1;
        OK(fd_socket_pair(SOCK_STREAM, &ours, &theirs));
        pid_t child = fork();
        OK(child);
        if (child == 0) {
            close(ours);
            churn(theirs);
        }
        for (int syncs = 0; syncs < 20; syncs++) {
            send_changes();
            if (receive_changes() != SYNC_COMPLETE)
                fail_msg("%s", rig.err.message);
        }
        fd_close(&ours);
        OK(waitpid(child, NULL, 0));
        sync_and_compare();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(test_each_kind_of_entry_is_copied),
        rig_test(test_holes_are_neither_sent_nor_stored),
        rig_test(test_only_what_has_changed_is_sent),
        rig_test(test_nothing_is_sent_of_a_tree_marked_as_synced),
        rig_test(test_a_renamed_folder_sends_no_content),
        rig_test(test_only_what_a_selection_can_match_is_sent),
        rig_test(test_a_rewrite_with_the_same_size_and_time_is_sent),
        rig_test(test_a_file_sent_in_the_tick_of_its_change_is_sent_again),
        rig_test(test_writes_through_a_mapping_are_sent),
        rig_test(test_writes_through_a_mapping_on_a_tmpfs_are_sent),
        rig_test(test_entries_that_shut_out_their_owner_are_read_and_left_shut),
        rig_test(test_a_sender_that_cannot_read_fails_at_both_ends_and_then_repairs),
        rig_test(test_a_tree_deeper_than_any_path_or_descriptor_limit_is_copied),
        rig_test(test_a_mount_is_sent_as_an_empty_folder_and_never_replaces_what_it_covers),
        rig_test(test_a_tree_that_changes_during_syncs_is_right_once_it_stops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
