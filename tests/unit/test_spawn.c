#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/spawn.h"

enum {
    AMPLE_MS = 30000
};

static struct error err;

static pid_t start_shell(const char *script, int output)
{
    const char *words[] = {"/bin/sh", "-c", script};
    const struct spawn spawn = {
        .argv = {words, COUNT_OF(words)}, .fds = {-1, output}, .fd_count = 2};
    pid_t child = spawn_start(&spawn, true, &err);
    assert_true(child > 0);
    return child;
}

static void assert_killed_and_reaped(pid_t child, int status)
{
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    assert_int_equal(waitpid(child, NULL, WNOHANG), -1);
    assert_int_equal(errno, ECHILD);
}

static void test_a_child_that_ends_by_itself_gives_its_status(void **state)
{
    (void)state;
    const struct spawn_watch watch = {.pid = start_shell("exit 3", -1)};
    int status;
    assert_int_equal(spawn_wait(&watch, NO_DEADLINE, -1, &status, &err), 0);
    assert_int_equal(spawn_check_status(status, &err), -1);
    assert_string_equal(err.message, "exited with status 3");
}

static void test_a_child_is_killed_at_the_deadline(void **state)
{
    (void)state;
    const struct spawn_watch watch = {.pid = start_shell("exec sleep 60", -1)};
    int status;
    assert_int_equal(spawn_wait(&watch, 10, -1, &status, &err), -1);
    assert_string_equal(err.message, "did not finish within 0 s");
    assert_killed_and_reaped(watch.pid, status);
}

static void test_a_child_is_killed_when_the_wait_is_interrupted(void **state)
{
    (void)state;
    AUTO_FD int interrupt = eventfd(1, EFD_CLOEXEC);
    const struct spawn_watch watch = {.pid = start_shell("exec sleep 60", -1)};
    int status;
    assert_int_equal(spawn_wait(&watch, NO_DEADLINE, interrupt, &status, &err), -1);
    assert_string_equal(err.message, "was interrupted");
    assert_killed_and_reaped(watch.pid, status);
}

static void test_a_group_does_not_outlive_its_leader(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    AUTO_FD int held_by_group = ends[0];
    const struct spawn_watch watch = {.pid = start_shell("sleep 60 &", ends[1]),
                                      .kills_group = true};
    fd_close(&ends[1]);
    int status;
    assert_int_equal(spawn_wait(&watch, AMPLE_MS, -1, &status, &err), 0);
    assert_int_equal(status, 0);
    assert_int_equal(fd_wait(held_by_group, POLLHUP, clock_now_ms() + AMPLE_MS), 1);
}

static void test_output_is_read_meanwhile_up_to_its_cap(void **state)
{
    (void)state;
    static char bytes[200000];
    const char *words[] = {"head", "-c", "200000", "/dev/zero"};
    const struct spawn spawn = {.argv = {words, COUNT_OF(words)}};
    struct spawn_output whole = {bytes, sizeof bytes}, short_by_one = {bytes, sizeof bytes - 1};
    assert_int_equal(spawn_run(spawn, AMPLE_MS, -1, &whole, &err), 0);
    assert_int_equal(whole.length, sizeof bytes);
    assert_int_equal(spawn_run(spawn, AMPLE_MS, -1, &short_by_one, &err), -1);
    assert_string_equal(err.message, "head: printed more than 199999 bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_child_that_ends_by_itself_gives_its_status),
        cmocka_unit_test(test_a_child_is_killed_at_the_deadline),
        cmocka_unit_test(test_a_child_is_killed_when_the_wait_is_interrupted),
        cmocka_unit_test(test_a_group_does_not_outlive_its_leader),
        cmocka_unit_test(test_output_is_read_meanwhile_up_to_its_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
