#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/memory.h"

static int file_holding(const char *text)
{
    int fd = memfd_create("test", MFD_CLOEXEC);
    assert_int_equal(pwrite(fd, text, strlen(text), 0), strlen(text));
    return fd;
}

static const char *path_of(struct arena *arena, int fd)
{
    return arena_printf(arena, "/proc/self/fd/%d", fd);
}

static void test_closing_keeps_errno_and_can_be_repeated(void **state)
{
    (void)state;
    int fd = file_holding("");
    int stale = fd;
    fd_close(&fd);
    fd_close(&fd);
    assert_int_equal(fd, -1);
    assert_int_equal(fcntl(stale, F_GETFD), -1);
    errno = EXDEV;
    fd_close(&stale);
    assert_int_equal(errno, EXDEV);
}

static void test_a_taken_descriptor_outlives_its_first_owner(void **state)
{
    (void)state;
    int first = file_holding("");
    AUTO_FD int second = fd_take(&first);
    fd_close(&first);
    assert_int_equal(fcntl(second, F_GETFD), FD_CLOEXEC);
}

static void test_more_than_a_pipe_holds_crosses_nonblocking_ends_whole(void **state)
{
    (void)state;
    static char sent[1 << 20];
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (char)(i % 127);
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    assert_int_equal(fd_set_nonblocking(ends[0]) | fd_set_nonblocking(ends[1]), 0);
    assert_true(fcntl(ends[0], F_GETFL) & O_NONBLOCK);
    pid_t writer = fork();
    if (writer == 0) {
        fd_close(&ends[0]);
        _exit(fd_write_all(ends[1], sent, sizeof sent) < 0);
    }
    fd_close(&ends[1]);
    AUTO_BUFFER struct buffer received = {0};
    assert_int_equal(fd_read_all(ends[0], sizeof sent, &received), 0);
    fd_close(&ends[0]);
    int status = -1;
    assert_int_equal(waitpid(writer, &status, 0), writer);
    assert_int_equal(status, 0);
    assert_int_equal(received.length, sizeof sent);
    assert_memory_equal(received.data, sent, sizeof sent);
}

static void test_a_full_disk_fails_the_write(void **state)
{
    (void)state;
    AUTO_FD int full = open("/dev/full", O_WRONLY | O_CLOEXEC);
    assert_int_equal(fd_write_all(full, "x", 1), -1);
    assert_int_equal(errno, ENOSPC);
}

static void test_the_cap_counts_only_the_bytes_of_the_file(void **state)
{
    (void)state;
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer out = {0};
    AUTO_FD int fd = file_holding("12345");
    struct error err = {0};
    buffer_puts(&out, "before ");
    assert_int_equal(file_read(AT_FDCWD, path_of(&arena, fd), 5, &out, &err), 0);
    assert_string_equal(out.data, "before 12345");
    assert_int_equal(file_read(AT_FDCWD, path_of(&arena, fd), 4, &out, &err), -1);
    assert_int_equal(err.errnum, EFBIG);
}

static void test_an_endless_or_missing_file_is_named_with_the_cause(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer out = {0};
    struct error err = {0};
    assert_int_equal(file_read(AT_FDCWD, "/dev/zero", 100, &out, &err), -1);
    assert_string_equal(err.message, "/dev/zero is larger than the cap of 100 bytes");
    assert_int_equal(file_read(AT_FDCWD, "no-such-file", 100, &out, &err), -1);
    assert_string_equal(err.message, "cannot read no-such-file: No such file or directory");
}

static void test_waiting_ends_at_an_event_or_at_the_deadline(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    uint64_t deadline = clock_now_ms() + 5;
    assert_int_equal(fd_wait(ends[0], POLLIN, deadline), 0);
    assert_true(clock_now_ms() >= deadline);
    assert_int_equal(fd_write_all(ends[1], "x", 1), 0);
    assert_int_equal(fd_wait(ends[0], POLLIN, NO_DEADLINE), 1);
    fd_close(&ends[0]);
    fd_close(&ends[1]);
}

static void test_a_resolving_open_obeys_its_flags_and_is_close_on_exec(void **state)
{
    (void)state;
    const char *path = "../base/fs/fd.h";
    AUTO_FD int dir = open("tests", O_PATH | O_CLOEXEC);
    AUTO_FD int fd = fd_open_resolving(dir, path, O_RDONLY, 0, 0);
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    assert_int_equal(fd_open_resolving(dir, path, O_RDONLY, 0, RESOLVE_BENEATH), -1);
    assert_int_equal(errno, EXDEV);
}

static void test_a_small_read_is_always_terminated(void **state)
{
    (void)state;
    AUTO_ARENA struct arena arena = {0};
    AUTO_FD int fd = file_holding("");
    char text[4];
    assert_int_equal(file_write_small(AT_FDCWD, path_of(&arena, fd), "12345"), 0);
    assert_int_equal(file_read_small(AT_FDCWD, path_of(&arena, fd), text, sizeof text), 0);
    assert_string_equal(text, "123");
    assert_int_equal(file_read_small(AT_FDCWD, "no-such-file", text, sizeof text), -1);
    assert_string_equal(text, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_closing_keeps_errno_and_can_be_repeated),
        cmocka_unit_test(test_a_taken_descriptor_outlives_its_first_owner),
        cmocka_unit_test(test_more_than_a_pipe_holds_crosses_nonblocking_ends_whole),
        cmocka_unit_test(test_a_full_disk_fails_the_write),
        cmocka_unit_test(test_the_cap_counts_only_the_bytes_of_the_file),
        cmocka_unit_test(test_an_endless_or_missing_file_is_named_with_the_cause),
        cmocka_unit_test(test_waiting_ends_at_an_event_or_at_the_deadline),
        cmocka_unit_test(test_a_resolving_open_obeys_its_flags_and_is_close_on_exec),
        cmocka_unit_test(test_a_small_read_is_always_terminated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
