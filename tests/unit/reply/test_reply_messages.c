/* WebSocket and gRPC messages. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "programs/proxy/reply/decoder.h"
#include "tests/unit/reply/rig.h"

#define WEBSOCKET "Upgrade: websocket\r\n"
#define GRPC "Content-Type: application/grpc\r\n"

static void add_frame(struct buffer *out, int first, struct slice payload)
{
    char header[] = {(char)first, 126, (char)(payload.length >> 8), (char)payload.length};
    if (payload.length < 126)
        header[1] = header[3];
    buffer_append(out, header, payload.length < 126 ? 2 : 4);
    buffer_append(out, payload.at, payload.length);
}

/* Returns the number of pings. */
static size_t join_fragments(struct slice frames, struct buffer *message)
{
    size_t pings = 0;
    while (frames.length) {
        const unsigned char *bytes = (const unsigned char *)frames.at;
        size_t header = bytes[1] < 126 ? 2 : 4;
        size_t length = header == 2 ? bytes[1] : (size_t)bytes[2] << 8 | bytes[3];
        assert_true(header + length <= frames.length);
        if (bytes[0] == 0x89)
            pings++;
        else
            buffer_append(message, frames.at + header, length);
        frames = slice_from(frames, header + length);
    }
    return pings;
}

static void test_any_fragments_of_a_websocket_message_hide_the_secret(void **state)
{
    (void)state;
    for (int round = 0; round < 300; round++) {
        AUTO_BUFFER struct buffer plain = {0}, masked = {0}, frames = {0}, joined = {0};
        AUTO_DRIVER struct reply_driver driver = {0};
        size_t pings = 0, largest = 2 + below(round % 2 ? 9 : 900);
        make_content(1 + below(600), true, &plain, &masked);
        int opcode = 2;
        for (struct slice rest = view(&plain); rest.length; opcode = 0) {
            size_t size = below(largest);
            size = MIN(size, rest.length);
            add_frame(&frames, opcode | (size == rest.length ? 0x80 : 0),
                      (struct slice){rest.at, size});
            rest = slice_from(rest, size);
            for (; below(4) == 0; pings++)
                add_frame(&frames, 0x89, slice_of("x"));
        }
        begin(&driver, "", 101, WEBSOCKET);
        feed_in_pieces(&driver, view(&frames));
        assert_int_equal(join_fragments(view(&driver.content), &joined), pings);
        assert_bytes(joined, view(&masked));
    }
}

static void test_messages_and_pings_go_at_once(void **state)
{
    (void)state;
    const struct {
        const char *fields;
        struct slice sent, expected;
    } cases[] = {
        {WEBSOCKET, BYTES("\x81\6s3cret"), BYTES("\x81\6s3cret")},
        {WEBSOCKET, BYTES("\1\6s3cret\x89\0"), BYTES("\1\0\x89\0")},
        {WEBSOCKET, BYTES("\x88\16\3\xe8" SECRET), BYTES("\x88\16\3\xe8" MASK)},
        {WEBSOCKET, BYTES("\x81\6s3cret\x81\6-TOKEN"), BYTES("\x81\6******\x81\6******")},
        {GRPC, BYTES("\0\0\0\0\6s3cret\0\0\0\0\0"), BYTES("\0\0\0\0\6s3cret\0\0\0\0\0")},
        {GRPC, BYTES("\0\0\0\0\6s3cret\0\0\0\0\6-TOKEN"),
         BYTES("\0\0\0\0\6******\0\0\0\0\6******")},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_DRIVER struct reply_driver driver = {0};
        begin(&driver, "", *cases[i].fields == 'U' ? 101 : 200, "%s", cases[i].fields);
        driver_feed(&driver, cases[i].sent);
        assert_bytes(driver.content, cases[i].expected);
    }
}

static void test_the_rest_of_a_secret_in_a_later_message_is_masked(void **state)
{
    (void)state;
    AUTO_DRIVER struct reply_driver driver = {0};
    begin(&driver, "", 101, WEBSOCKET);
    driver_feed(&driver, BYTES("\x81\2s3"));
    driver_feed(&driver, BYTES("\x81\12cret-TOKEN"));
    assert_bytes(driver.content, BYTES("\x81\2s3\x81\12**********"));
    assert_true(reply_filter_is_altered(driver.filter));
}

static void test_messages_that_cannot_be_read_are_refused(void **state)
{
    (void)state;
    const struct {
        const char *fields;
        struct slice sent;
    } cases[] = {
        {WEBSOCKET "Sec-WebSocket-Extensions: permessage-deflate\r\n", BYTES("\x81\1x")},
        {WEBSOCKET, BYTES("\xc1\1x")},
        {WEBSOCKET, BYTES("\x81\x81keysx")},
        {WEBSOCKET, BYTES("\x80\1x")},
        {GRPC, BYTES("\1\0\0\0\1x")},
        {GRPC, BYTES(SECRET)},
        {GRPC "grpc-encoding: snappy\r\n", BYTES("\1\0\0\0\1x")},
        {"grpc-encoding: gzip\r\n", BYTES("\1\0\0\0\1x")},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_DRIVER struct reply_driver driver = {0};
        begin(&driver, "", *cases[i].fields == 'U' ? 101 : 200, "%s", cases[i].fields);
        driver_feed(&driver, cases[i].sent);
        assert_true(driver.has_failed && !driver.content.length);
    }
}

static void add_message(struct buffer *out, bool is_compressed, struct slice payload)
{
    char header[] = {(char)is_compressed, (char)(payload.length >> 24),
                     (char)(payload.length >> 16), (char)(payload.length >> 8),
                     (char)payload.length};
    buffer_append(out, header, sizeof header);
    buffer_append(out, payload.at, payload.length);
}

static void test_grpc_messages_in_any_coding_arrive_decoded_and_masked(void **state)
{
    (void)state;
    for (size_t round = 0; round < 100; round++) {
        AUTO_BUFFER struct buffer sent = {0}, expected = {0};
        AUTO_DRIVER struct reply_driver driver = {0};
        const char *coding = encoder_codings[round % ENCODER_CODINGS];
        for (int message = 0; message < 4; message++) {
            AUTO_BUFFER struct buffer plain = {0}, masked = {0}, packed = {0};
            make_content(below(20) ? 1 + below(300) : 200000, below(2), &plain, &masked);
            compress_in_pieces(coding, view(&plain), &packed);
            bool is_compressed = below(3);
            add_message(&sent, is_compressed, view(is_compressed ? &packed : &plain));
            add_message(&expected, false, view(&masked));
        }
        begin(&driver, "", 200, GRPC "grpc-encoding: %s\r\n", coding);
        feed_in_pieces(&driver, view(&sent));
        assert_false(driver.has_failed);
        assert_bytes(driver.content, view(&expected));
    }
}

static void test_a_grpc_message_may_not_expand_past_its_cap(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer packed = {0}, sent = {0};
    AUTO_DRIVER struct reply_driver driver = {0};
    AUTO_FREE char *zeros = must_alloc(MAX_MESSAGE + 1);
    encoder_add(&(struct encoder){"zstd", 9}, (struct slice){zeros, MAX_MESSAGE + 1}, true,
                &packed);
    add_message(&sent, true, view(&packed));
    begin(&driver, "", 200, GRPC "grpc-encoding: zstd\r\n");
    driver_feed(&driver, view(&sent));
    assert_true(driver.has_failed && strstr(driver.problem.detail, "16 MiB"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_fragments_of_a_websocket_message_hide_the_secret),
        cmocka_unit_test(test_messages_and_pings_go_at_once),
        cmocka_unit_test(test_the_rest_of_a_secret_in_a_later_message_is_masked),
        cmocka_unit_test(test_messages_that_cannot_be_read_are_refused),
        cmocka_unit_test(test_grpc_messages_in_any_coding_arrive_decoded_and_masked),
        cmocka_unit_test(test_a_grpc_message_may_not_expand_past_its_cap),
    };
    return cmocka_run_group_tests(tests, set_up_secrets, NULL);
}
