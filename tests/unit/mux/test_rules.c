/* What a mux refuses from its peer. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <signal.h>
#include <stdlib.h>

#include "base/memory.h"
#include "tests/unit/mux/pair.h"
#include "tests/unit/support/range.h"

static void assert_refused_after(int (*make)(void **), const struct mux_frame *frame, int times,
                                 const char *reason)
{
    void *state;
    struct error err = {0};
    assert_int_equal(make(&state), 0);
    struct pair *pair = state;
    mux_expect(&pair->far, STREAM_INPUT, STREAM_SENDS);
    mux_expect(&pair->far, STREAM_OUTPUT, STREAM_RECEIVES);
    while (times-- > 0)
        mux_send(&pair->near, frame);
    mux_flush(&pair->near);
    assert_int_equal(turn(&pair->far, &err), -1);
    assert_false(pair->far.is_closed);
    assert_string_equal(err.message, reason);
    tear_down(&state);
}

static void assert_refused(const struct mux_frame *frame, int times, const char *reason)
{
    assert_refused_after(set_up, frame, times, reason);
}

static void test_each_breach_of_the_rings_rules_is_named(void **state)
{
    (void)state;
    static const struct {
        enum frame_type type;
        uint32_t number, word;
        const char *reason;
    } cases[] = {
        {FRAME_RING_DATA, STREAM_OUTPUT, 0, "0 bytes in the ring, where 1 to 1048576 are allowed"},
        {FRAME_RING_DATA, STREAM_ERRORS, RING_MAX_PAYLOAD + 1,
         "1048577 bytes in the ring, where 1 to 1048576 are allowed"},
        {FRAME_RING_DATA, STREAM_OUTPUT, FIRST_WINDOW + 1,
         "more data on stream 1 than it has credit for"},
        {FRAME_RING_DATA, STREAM_INPUT, 1, "more data on stream 0 than it has credit for"},
        {FRAME_RING_FREE, 0, 1, "1 bytes of the ring given back, where 0 were in use"},
        {FRAME_CREDIT, STREAM_INPUT, RING_WINDOW, "more credit for stream 0 than a window holds"},
    };
    char word[sizeof(uint32_t)];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        frame_write_word(cases[i].word, word);
        assert_refused_after(set_up_to_host,
                             &(struct mux_frame){cases[i].type, cases[i].number, word, sizeof word},
                             1, cases[i].reason);
    }
    assert_refused(&(struct mux_frame){FRAME_RING_DATA, STREAM_OUTPUT, word, sizeof word}, 1,
                   "data in a ring that this channel does not have");
}

static void test_each_breach_of_the_rules_is_named(void **state)
{
    (void)state;
    static const char bytes[FRAME_PAYLOAD_CAP + 1];
    assert_refused(&(struct mux_frame){0}, 1, "a frame of the unknown type 0");
    assert_refused(&(struct mux_frame){FRAME_DATA, STREAM_OUTPUT, bytes, sizeof bytes}, 1,
                   "the frame 'data' with 65537 bytes, where 1 to 65536 are allowed");
    assert_refused(&(struct mux_frame){FRAME_DATA, STREAM_OUTPUT, bytes, FIRST_WINDOW / 2 + 1}, 2,
                   "more data on stream 1 than it has credit for");
    assert_refused(&(struct mux_frame){FRAME_DATA, STREAM_INPUT, bytes, 1}, 1,
                   "the frame 'data', which stream 0 cannot take");
    assert_refused(&(struct mux_frame){FRAME_CREDIT, STREAM_INPUT, "\xff\xff\xff\xff", 4}, 1,
                   "more credit for stream 0 than a window holds");
    assert_refused(&(struct mux_frame){FRAME_END, STREAM_OUTPUT}, 2,
                   "the frame 'end', which stream 1 cannot take");
    assert_refused(&(struct mux_frame){FRAME_RESET, STREAM_OUTPUT}, 1,
                   "the frame 'reset', which stream 1 cannot take");
    assert_refused(&(struct mux_frame){FRAME_END, FIRST_CONNECTION}, 1,
                   "the frame 'end' for stream 7, which was never opened");
}

static void test_an_end_that_never_reads_is_given_up_on(void **state)
{
    struct pair *pair = *state;
    struct error err = {0};
    for (int i = 0; i < 1000 && turn(&pair->far, &err) == 0; i++)
        for (int connection = 0; connection < 1000; connection++)
            mux_add_connection(&pair->far, -1);
    assert_string_equal(err.message, "more than 2097152 bytes of answers left unread");
}

static void test_a_frame_parses_as_written_and_only_when_whole(void **state)
{
    (void)state;
    unsigned seed = 2;
    size_t accepted = 0;
    for (int i = 0; i < 20000; i++) {
        const struct mux_frame written = {(enum frame_type)below(&seed, FRAME_TYPE_END + 2),
                                          (uint32_t)rand_r(&seed) * 2, .length = below(&seed, 12)};
        size_t size = FRAME_HEADER_SIZE + written.length;
        AUTO_FREE char *bytes = must_alloc(size);
        struct mux_frame parsed;
        struct error err;
        frame_write_header(&written, bytes);
        ssize_t result = frame_parse(bytes, size, &parsed, &err);
        if (result < 0)
            continue;
        accepted++;
        assert_int_equal(result, size);
        assert_true(parsed.type == written.type && parsed.number == written.number &&
                    parsed.length == written.length && parsed.payload == bytes + FRAME_HEADER_SIZE);
        assert_non_null(frame_name(parsed.type));
        assert_int_equal(frame_parse(bytes, below(&seed, size), &parsed, &err), 0);
    }
    assert_between(accepted, 1000, 19000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_breach_of_the_rules_is_named),
        cmocka_unit_test(test_each_breach_of_the_rings_rules_is_named),
        cmocka_unit_test_setup_teardown(test_an_end_that_never_reads_is_given_up_on, set_up,
                                        tear_down),
        cmocka_unit_test(test_a_frame_parses_as_written_and_only_when_whole),
    };
    signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
