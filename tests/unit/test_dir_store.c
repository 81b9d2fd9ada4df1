#include "tests/unit/support/temp_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/dir_store.h"
#include "base/fs/fd.h"

#define STORE "state/store"

static struct arena arena;
static struct dir_store store;
static struct error err;

static int open_store(void **state)
{
    return temp_folder_enter(state) < 0 ? -1 : dir_store_open(&store, &arena, STORE, ".temp-");
}

static int close_store(void **state)
{
    dir_store_close(&store);
    arena_free(&arena);
    return temp_folder_leave(state);
}

static struct temp_dir stage_with_member(void)
{
    struct temp_dir staged;
    assert_int_equal(dir_store_stage(&store, &staged), 0);
    assert_int_equal(mkdirat(staged.fd, "member", 0700), 0);
    return staged;
}

static void add(const char *name)
{
    struct temp_dir staged = stage_with_member();
    assert_int_equal(dir_store_commit(&store, &staged, name, DIR_STORE_SYNC), 0);
    assert_int_equal(dir_store_delete(&store, &staged, &err), 0);
}

static void test_a_commit_does_not_replace_an_entry(void **state)
{
    (void)state;
    add("entry");
    struct temp_dir second = stage_with_member();
    assert_int_equal(dir_store_commit(&store, &second, "entry", DIR_STORE_NO_SYNC), -1);
    assert_int_equal(errno, EEXIST);
    assert_int_equal(dir_store_delete(&store, &second, &err), 0);
    assert_folder_lists(STORE, "entry ");
    assert_folder_lists(STORE "/entry", "member ");
}

static void test_a_sweep_deletes_only_temporary_folders_that_nobody_uses(void **state)
{
    (void)state;
    struct temp_dir staged = stage_with_member();
    struct temp_dir trashed;
    add("kept");
    add("removed");
    assert_int_equal(dir_store_trash(&store, "removed", DIR_STORE_SYNC, &trashed), 0);
    assert_int_equal(dir_store_sweep(&store, &err), 0);
    assert_folder_lists(staged.path, "member ");
    assert_folder_lists(trashed.path, "member ");
    temp_dir_close(&staged);
    temp_dir_close(&trashed);
    assert_int_equal(dir_store_sweep(&store, &err), 0);
    assert_folder_lists(STORE, "kept ");
}

static void test_staging_survives_constant_sweeps(void **state)
{
    (void)state;
    pid_t writer = fork();
    for (int i = 0; writer == 0 && i < 300; i++) {
        struct temp_dir staged;
        if (dir_store_stage(&store, &staged) < 0 || mkdirat(staged.fd, "member", 0700) < 0 ||
            dir_store_delete(&store, &staged, &err) < 0)
            _exit(1);
    }
    if (writer == 0)
        _exit(0);
    int status = -1;
    while (waitpid(writer, &status, WNOHANG) == 0)
        assert_int_equal(dir_store_sweep(&store, &err), 0);
    assert_int_equal(status, 0);
}

static int refuse_if_marked(int dir, struct error *refusal)
{
    return faccessat(dir, "marked", F_OK, 0) == 0 ? error_set(refusal, "marked") : 0;
}

static void test_a_sweep_reports_a_folder_that_must_stay_and_goes_on(void **state)
{
    (void)state;
    store.before_delete = refuse_if_marked;
    add(".temp-1");
    add(".temp-2");
    assert_int_equal(mkdir(STORE "/.temp-1/marked", 0700), 0);
    assert_int_equal(dir_store_sweep(&store, &err), -1);
    assert_string_equal(err.message, "marked");
    assert_folder_lists(STORE, ".temp-1 ");
}

static void test_a_pinned_entry_cannot_be_claimed(void **state)
{
    (void)state;
    add("entry");
    AUTO_FD int pin = dir_store_pin(store.fd, "entry");
    assert_int_equal(dir_store_claim(store.fd, "entry"), -1);
    assert_int_equal(errno, EWOULDBLOCK);
    fd_close(&pin);
    AUTO_FD int claim = dir_store_claim(store.fd, "entry");
    AUTO_TEMP_DIR struct temp_dir trashed = TEMP_DIR_NONE;
    assert_true(claim >= 0);
    assert_int_equal(dir_store_trash(&store, "entry", DIR_STORE_NO_SYNC, &trashed), 0);
    assert_int_equal(dir_store_pin(store.fd, "entry"), -1);
    assert_int_equal(errno, ENOENT);
}

static void test_a_link_is_neither_a_store_nor_an_entry(void **state)
{
    (void)state;
    struct dir_store linked;
    add("entry");
    assert_int_equal(symlink("entry", STORE "/.temp-link"), 0);
    assert_int_equal(dir_store_open(&linked, &arena, STORE "/.temp-link", ".temp-"), -1);
    assert_int_equal(dir_store_pin(store.fd, ".temp-link"), -1);
    assert_int_equal(dir_store_sweep(&store, &err), 0);
    assert_folder_lists(STORE "/entry", "member ");
}

static void test_a_wait_for_the_lock_ends_at_the_deadline_or_an_interrupt(void **state)
{
    (void)state;
    AUTO_FD int interrupt = eventfd(1, EFD_CLOEXEC);
    AUTO_FD int lock = dir_store_lock(&store, LOCK_SH, NO_DEADLINE, -1);
    assert_int_equal(dir_store_lock(&store, LOCK_EX, clock_now_ms() + 5, -1), -1);
    assert_int_equal(errno, ETIMEDOUT);
    assert_int_equal(dir_store_lock(&store, LOCK_EX, NO_DEADLINE, interrupt), -1);
    assert_int_equal(errno, ECANCELED);
    fd_close(&lock);
    lock = dir_store_lock(&store, LOCK_EX, 0, interrupt);
    assert_true(lock >= 0);
}

#define store_test(test) cmocka_unit_test_setup_teardown(test, open_store, close_store)

int main(void)
{
    const struct CMUnitTest tests[] = {
        store_test(test_a_commit_does_not_replace_an_entry),
        store_test(test_a_sweep_deletes_only_temporary_folders_that_nobody_uses),
        store_test(test_staging_survives_constant_sweeps),
        store_test(test_a_sweep_reports_a_folder_that_must_stay_and_goes_on),
        store_test(test_a_pinned_entry_cannot_be_claimed),
        store_test(test_a_link_is_neither_a_store_nor_an_entry),
        store_test(test_a_wait_for_the_lock_ends_at_the_deadline_or_an_interrupt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
