#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "tests/unit/support/audit.h"

static void test_names_are_listed_in_byte_order_without_the_dots(void **state)
{
    (void)state;
    const char *const sorted[] = {"...", ".hidden", "B", "a", "a b", "\xff"};
    string_list names;
    for (size_t i = COUNT_OF(sorted); i > 0; i--)
        assert_int_equal(mkdir(in_state(sorted[i - 1]), 0700), 0);
    assert_int_equal(dir_list(&arena, AT_FDCWD, state_dir, &names), 0);
    assert_int_equal(names.count, COUNT_OF(sorted));
    for (size_t i = 0; i < COUNT_OF(sorted); i++)
        assert_string_equal(names.items[i], sorted[i]);
    assert_int_equal(dir_list(&arena, AT_FDCWD, in_state("a"), &names), 0);
    assert_int_equal(names.count, 0);
}

static void test_a_failed_open_keeps_its_errno_and_lists_nothing(void **state)
{
    (void)state;
    string_list names = {.count = 1};
    assert_int_equal(dir_list(&arena, AT_FDCWD, in_state("missing"), &names), -1);
    assert_int_equal(errno, ENOENT);
    assert_int_equal(names.count, 0);
    assert_int_equal(mkfifo(in_state("fifo"), 0600), 0);
    assert_int_equal(dir_list(&arena, AT_FDCWD, in_state("fifo"), &names), -1);
    assert_int_equal(errno, ENOTDIR);
}

static void test_a_descriptor_that_cannot_be_listed_is_closed(void **state)
{
    (void)state;
    AUTO_DIR struct dir_reader reader = {0};
    int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    assert_int_equal(dir_adopt(&reader, fd), -1);
    assert_int_equal(errno, ENOTDIR);
    assert_int_equal(fcntl(fd, F_GETFD), -1);
}

static void test_a_read_error_is_not_the_end_and_an_old_errno_is_no_error(void **state)
{
    (void)state;
    AUTO_DIR struct dir_reader reader = {0};
    assert_int_equal(dir_open(&reader, AT_FDCWD, state_dir), 0);
    errno = EIO;
    assert_int_equal(dir_next(&reader), 0);
    AUTO_FD int file = open("/dev/null", O_RDONLY | O_CLOEXEC);
    assert_int_equal(dup2(file, reader.fd), reader.fd);
    assert_int_equal(dir_next(&reader), -1);
    assert_int_equal(errno, ENOTDIR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_STATE_DIR(test_names_are_listed_in_byte_order_without_the_dots),
        IN_STATE_DIR(test_a_failed_open_keeps_its_errno_and_lists_nothing),
        IN_STATE_DIR(test_a_descriptor_that_cannot_be_listed_is_closed),
        IN_STATE_DIR(test_a_read_error_is_not_the_end_and_an_old_errno_is_no_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
