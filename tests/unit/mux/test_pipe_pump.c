#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/agent/pipe_pump.h"

struct pumped {
    struct pipe_pump pump;
    int task_end, mux_end;
};

static void start(struct pumped *out, bool is_input)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    out->task_end = ends[!is_input];
    out->mux_end = pipe_pump_start(&out->pump, ends[is_input], is_input);
    assert_true(out->mux_end >= 0);
}

static void finish(struct pumped *pumped)
{
    fd_close(&pumped->task_end);
    fd_close(&pumped->mux_end);
    background_join(&pumped->pump.thread);
    close(pumped->pump.stop_waiting);
}

static void test_an_output_that_is_held_open_ends_after_all_that_was_written(void **state)
{
    (void)state;
    static const char written[100000];
    struct pumped output;
    AUTO_BUFFER struct buffer got = {0};
    start(&output, false);
    assert_int_equal(fd_write_all(output.task_end, written, sizeof written), 0);
    pipe_pump_end_when_dry(&output.pump);
    assert_int_equal(fd_read_all(output.mux_end, 2 * sizeof written, &got), 0);
    assert_int_equal(got.length, sizeof written);
    finish(&output);
}

static void test_an_idle_writer_learns_that_its_reader_has_gone(void **state)
{
    (void)state;
    struct pumped output;
    start(&output, false);
    fd_close(&output.mux_end);
    assert_int_equal(poll(&(struct pollfd){output.task_end}, 1, -1), 1);
    assert_true(write(output.task_end, "x", 1) < 0 && errno == EPIPE);
    finish(&output);
}

static void test_input_counts_as_read_only_once_the_task_has_it(void **state)
{
    (void)state;
    struct pumped input;
    char bytes[8];
    start(&input, true);
    assert_int_equal(write(input.mux_end, "abcde", 5), 5);
    assert_false(pipe_pump_was_read_up_to(&input.pump, input.task_end, 5));
    assert_int_equal(read(input.task_end, bytes, 2), 2);
    assert_int_equal(pipe_pump_count_read(&input.pump, input.task_end), 2);
    assert_false(pipe_pump_was_read_up_to(&input.pump, input.task_end, 5));
    fd_close(&input.mux_end);
    assert_int_equal(read(input.task_end, bytes, sizeof bytes), 3);
    assert_int_equal(read(input.task_end, bytes, sizeof bytes), 0);
    assert_true(pipe_pump_was_read_up_to(&input.pump, input.task_end, 5));
    assert_false(pipe_pump_was_read_up_to(&input.pump, input.task_end, 6));
    finish(&input);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_output_that_is_held_open_ends_after_all_that_was_written),
        cmocka_unit_test(test_an_idle_writer_learns_that_its_reader_has_gone),
        cmocka_unit_test(test_input_counts_as_read_only_once_the_task_has_it),
    };
    signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
