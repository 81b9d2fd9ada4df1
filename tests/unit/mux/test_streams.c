#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/memory.h"
#include "tests/unit/mux/pair.h"
#include "tests/unit/support/range.h"

enum {
    MAX_TURNS = 100000,
    SETTLING_TURNS = 50
};

/* The ends that a test holds of a stream that runs from `near` to `far`. */
struct ends {
    int source, sink;
};

static struct ends add_pipe(struct pair *pair, enum stream_number number)
{
    int in[2], out[2];
    assert_int_equal(pipe2(in, O_NONBLOCK) | pipe2(out, O_NONBLOCK), 0);
    mux_expect(&pair->near, number, STREAM_SENDS);
    mux_expect(&pair->far, number, STREAM_RECEIVES);
    mux_attach(&pair->near, number, in[0]);
    mux_attach(&pair->far, number, out[1]);
    return (struct ends){in[1], out[0]};
}

static int connect_to(struct mux *mux)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    AUTO_FD int listener = socket(AF_INET, SOCK_STREAM, 0);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_false(bind(listener, (struct sockaddr *)&address, size) || listen(listener, 1) ||
                 getsockname(listener, (struct sockaddr *)&address, &size) ||
                 connect(fd, (struct sockaddr *)&address, size) || fd_set_nonblocking(fd));
    mux_add_connection(mux, accept(listener, NULL, NULL));
    return fd;
}

static struct ends add_connection(struct pair *pair)
{
    return (struct ends){connect_to(&pair->near), connect_to(&pair->far)};
}

static void close_ends(struct ends *ends)
{
    fd_close(&ends->source);
    fd_close(&ends->sink);
}

static void abort_socket(int *fd)
{
    const struct linger at_once = {.l_onoff = 1};
    assert_int_equal(setsockopt(*fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once), 0);
    fd_close(fd);
}

/* Writes until nothing more is taken. */
static size_t fill(struct pair *pair, int fd)
{
    static const char zeros[64 * 1024];
    size_t total = 0;
    for (int idle = 0; idle < SETTLING_TURNS; turn_both(pair, 1)) {
        ssize_t written = write(fd, zeros, sizeof zeros);
        total += (size_t)MAX(written, 0);
        idle = written > 0 ? 0 : idle + 1;
        assert_true(total < 100 * 1024 * 1024);
    }
    return total;
}

/* Reads to the end. Returns 0 for a clean one, or else its errno. */
static int read_to_end(struct pair *pair, int fd, struct buffer *out)
{
    for (int i = 0; i < MAX_TURNS; i++, turn_both(pair, 1)) {
        ssize_t got = read(fd, buffer_reserve(out, FRAME_PAYLOAD_CAP), FRAME_PAYLOAD_CAP);
        if (got > 0)
            buffer_set_length(out, out->length + (size_t)got);
        else if (got == 0 || errno != EAGAIN)
            return got == 0 ? 0 : errno;
    }
    return ETIMEDOUT;
}

static void assert_says(struct pair *pair, int fd, const char *text, int ending)
{
    AUTO_BUFFER struct buffer heard = {0};
    assert_int_equal(read_to_end(pair, fd, &heard), ending);
    assert_string_equal(buffer_text(&heard), text);
}

static void say(int fd, const char *text)
{
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

struct transfer {
    struct ends ends;
    size_t length, written, read;
};

static char byte_at(const struct transfer *transfer, size_t offset)
{
    return (char)((offset + transfer->length) * 2654435761U >> 13);
}

/* Writes or reads a piece of any size. Returns true once the end has been read. */
static bool advance(struct transfer *transfer, unsigned *seed)
{
    static char bytes[100 * 1000];
    size_t size = 1 + below(seed, below(seed, 2) ? sizeof bytes : 100);
    if (below(seed, 2) && transfer->ends.source >= 0) {
        size = MIN(size, transfer->length - transfer->written);
        for (size_t i = 0; i < size; i++)
            bytes[i] = byte_at(transfer, transfer->written + i);
        ssize_t written = write(transfer->ends.source, bytes, size);
        transfer->written += (size_t)MAX(written, 0);
        if (transfer->written == transfer->length)
            fd_close(&transfer->ends.source);
        return false;
    }
    ssize_t got = read(transfer->ends.sink, bytes, size);
    for (ssize_t i = 0; i < got; i++)
        if (bytes[i] != byte_at(transfer, transfer->read++))
            fail_msg("byte %zu differs", transfer->read - 1);
    return got == 0;
}

static void test_streams_arrive_whole_however_they_are_interleaved(void **state)
{
    struct pair *pair = *state;
    struct transfer transfers[10];
    struct error err;
    size_t open = COUNT_OF(transfers);
    for (unsigned i = 0; i < open; i++)
        transfers[i] =
            (struct transfer){i < STREAM_GUEST_CONFIG ? add_pipe(pair, i) : add_connection(pair),
                              i == 0 ? 0 : below(&pair->seed, 2000 * 1000)};
    for (int i = 0; open > 0 && i < 10 * MAX_TURNS; i++) {
        struct transfer *transfer = &transfers[below(&pair->seed, open)];
        assert_int_equal(turn(below(&pair->seed, 2) ? &pair->near : &pair->far, &err), 0);
        if (!advance(transfer, &pair->seed))
            continue;
        assert_int_equal(transfer->read, transfer->length);
        close_ends(&transfer->ends);
        *transfer = transfers[--open];
    }
    turn_both(pair, SETTLING_TURNS);
    assert_int_equal(open + pair->near.stream_count + pair->far.stream_count, 0);
    assert_int_equal(pair->far.spare_window, SPARE_WINDOW_BYTES);
}

static void test_a_stalled_stream_holds_little_and_delays_nothing_else(void **state)
{
    struct pair *pair = *state;
    struct ends stalled = add_pipe(pair, STREAM_OUTPUT), other = add_pipe(pair, STREAM_ERRORS);
    size_t held = fill(pair, stalled.source);
    assert_between(held, FIRST_WINDOW, 2 * LARGE_WINDOW);
    assert_int_equal(mux_stream_state(&pair->far, STREAM_OUTPUT), STREAM_STALLED);

    mux_send(&pair->near, &(struct mux_frame){FRAME_MESSAGE, 0, "x", 1});
    say(other.source, "through");
    fd_close(&other.source);
    assert_says(pair, other.sink, "through", 0);
    assert_int_equal(pair->messages, 1);

    AUTO_BUFFER struct buffer rest = {0};
    fd_close(&stalled.source);
    assert_int_equal(read_to_end(pair, stalled.sink, &rest), 0);
    assert_int_equal(rest.length, held);
    assert_int_equal(pair->far.delivered[STREAM_OUTPUT], held);
    close_ends(&stalled);
    close_ends(&other);
}

/* The second stream is over at the far end, and its payloads must leave the ring all the same. */
static void test_a_bulk_stream_keeps_to_the_ring_and_to_its_window(void **state)
{
    struct pair *pair = *state;
    struct transfer bulk = {add_pipe(pair, STREAM_OUTPUT), SIZE_MAX};
    struct ends dropped = add_pipe(pair, STREAM_ERRORS);
    mux_drop_all_but(&pair->far, STREAM_OUTPUT);
    fill(pair, dropped.source);
    assert_int_equal(pair->near.ring.in_flight, FIRST_WINDOW);
    while (bulk.read < 2 * (size_t)RING_HALF) {
        assert_false(advance(&bulk, &pair->seed));
        turn_both(pair, below(&pair->seed, 8) == 0);
    }
    size_t held = bulk.written - bulk.read + fill(pair, bulk.ends.source);
    assert_between(held, 2 * RING_WINDOW, 3 * RING_WINDOW);
    assert_int_equal(pair->near.ring.send_cursor, pair->far.ring.receive_cursor);
    assert_int_equal(pair->near.ring.in_flight, pair->far.ring.to_free);
    assert_true(pair->near.ring.in_flight < RING_MAX_PAYLOAD);
    close_ends(&bulk.ends);
    close_ends(&dropped);
}

static void test_a_full_ring_is_passed_by(void **state)
{
    struct pair *pair = *state;
    struct transfer transfer = {add_pipe(pair, STREAM_OUTPUT), LARGE_WINDOW};
    pair->near.ring.in_flight = RING_HALF;
    while (!advance(&transfer, &pair->seed))
        turn_both(pair, 1);
    assert_int_equal(transfer.read, transfer.length);
    assert_int_equal(pair->near.ring.send_cursor, 0);
    close_ends(&transfer.ends);
}

static void test_a_writer_learns_that_its_reader_has_gone(void **state)
{
    struct pair *pair = *state;
    struct ends ends = add_pipe(pair, STREAM_OUTPUT);
    fd_close(&ends.sink);
    turn_both(pair, SETTLING_TURNS);
    assert_int_equal(write(ends.source, "x", 1), -1);
    assert_int_equal(errno, EPIPE);
    close_ends(&ends);
}

static void test_a_stream_can_be_ended_while_its_pipe_is_held_open(void **state)
{
    struct pair *pair = *state;
    struct ends ends = add_pipe(pair, STREAM_OUTPUT);
    say(ends.source, "last words");
    mux_end_when_dry(&pair->near, STREAM_OUTPUT);
    assert_says(pair, ends.sink, "last words", 0);
    close_ends(&ends);
}

static void test_an_answer_follows_a_half_close(void **state)
{
    struct pair *pair = *state;
    struct ends ends = add_connection(pair);
    say(ends.source, "question");
    shutdown(ends.source, SHUT_WR);
    assert_says(pair, ends.sink, "question", 0);
    say(ends.sink, "answer");
    fd_close(&ends.sink);
    assert_says(pair, ends.source, "answer", 0);
    close_ends(&ends);
}

static void test_an_abort_is_seen_as_one_after_what_came_before_it(void **state)
{
    struct pair *pair = *state;
    for (int half_closes = 0; half_closes < 2; half_closes++) {
        struct ends ends = add_connection(pair);
        if (half_closes)
            shutdown(ends.source, SHUT_WR);
        turn_both(pair, SETTLING_TURNS);
        say(ends.sink, "partial");
        abort_socket(&ends.sink);
        assert_says(pair, ends.source, "partial", ECONNRESET);
        close_ends(&ends);
    }
    assert_int_equal(pair->near.stream_count + pair->far.stream_count, 0);
}

static void test_a_late_write_does_not_turn_a_clean_end_into_an_abort(void **state)
{
    struct pair *pair = *state;
    struct ends ends = add_connection(pair);
    say(ends.sink, "whole");
    fd_close(&ends.sink);
    for (int i = 0; i < 2; i++)
        mux_send(&pair->near, &(struct mux_frame){FRAME_DATA, FIRST_CONNECTION, "late", 4});
    turn_both(pair, SETTLING_TURNS);
    assert_says(pair, ends.source, "whole", 0);
    assert_int_equal(write(ends.source, "x", 1), -1);
    close_ends(&ends);
}

static void test_an_abort_reaches_a_writer_that_does_not_read(void **state)
{
    struct pair *pair = *state;
    struct ends ends = add_connection(pair);
    fill(pair, ends.source);
    fill(pair, ends.sink);
    abort_socket(&ends.sink);
    turn_both(pair, SETTLING_TURNS);
    assert_int_equal(write(ends.source, "x", 1), -1);
    assert_int_equal(errno, ECONNRESET);
    close_ends(&ends);
}

static void test_a_connection_beyond_the_cap_is_reset(void **state)
{
    struct pair *pair = *state;
    while (pair->far.stream_count < MAX_STREAMS)
        mux_expect(&pair->far, STREAM_FUSE, STREAM_SOCKET);
    struct ends ends = add_connection(pair);
    assert_says(pair, ends.source, "", ECONNRESET);
    assert_int_equal(pair->far.stream_count, MAX_STREAMS);
    close_ends(&ends);
}

static void test_what_was_sent_before_a_close_is_taken(void **state)
{
    struct pair *pair = *state;
    struct error err;
    mux_send(&pair->near, &(struct mux_frame){FRAME_FAILURE, 0, "why", 3});
    mux_flush(&pair->near);
    mux_close(&pair->near);
    mux_send(&pair->far, &(struct mux_frame){FRAME_HELLO});
    assert_int_equal(turn(&pair->far, &err), -1);
    assert_true(pair->far.is_closed);
    assert_int_equal(pair->messages, 1);
}

int main(void)
{
#define PAIR_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
#define RING_TESTS(test)                                                                           \
    {#test "_to_guest", test, set_up_to_guest, tear_down},                                         \
    {                                                                                              \
#test "_to_host", test, set_up_to_host, tear_down                                          \
    }
    const struct CMUnitTest tests[] = {
        RING_TESTS(test_streams_arrive_whole_however_they_are_interleaved),
        RING_TESTS(test_a_stalled_stream_holds_little_and_delays_nothing_else),
        RING_TESTS(test_a_bulk_stream_keeps_to_the_ring_and_to_its_window),
        RING_TESTS(test_a_full_ring_is_passed_by),
        RING_TESTS(test_an_abort_reaches_a_writer_that_does_not_read),
        PAIR_TEST(test_streams_arrive_whole_however_they_are_interleaved),
        PAIR_TEST(test_a_stalled_stream_holds_little_and_delays_nothing_else),
        PAIR_TEST(test_a_writer_learns_that_its_reader_has_gone),
        PAIR_TEST(test_a_stream_can_be_ended_while_its_pipe_is_held_open),
        PAIR_TEST(test_an_answer_follows_a_half_close),
        PAIR_TEST(test_an_abort_is_seen_as_one_after_what_came_before_it),
        PAIR_TEST(test_a_late_write_does_not_turn_a_clean_end_into_an_abort),
        PAIR_TEST(test_an_abort_reaches_a_writer_that_does_not_read),
        PAIR_TEST(test_a_connection_beyond_the_cap_is_reset),
        PAIR_TEST(test_what_was_sent_before_a_close_is_taken),
    };
    signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
