/* Whole bodies, in each content coding. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "programs/proxy/reply/decoder.h"
#include "tests/unit/reply/rig.h"

#define EVENTS "Content-Type: text/event-stream\r\n"

/* As a client would, which knows no secret. */
static int decode(struct decoder *decoder, struct slice *input, struct queue *out,
                  struct problem *problem)
{
    static const struct scrub_set none;
    static struct reply_body body = {.scrubber.set = &none};
    return decoder_run(decoder, &body, input, false, out, problem);
}

/* However the client goes on from these bytes, it decodes nothing from the secret's first byte on.
 */
static void assert_stops_before_secret(const char *coding, struct slice sent, const char *plain)
{
    struct decoder decoder = {coding_named(slice_of(coding))};
    struct queue decoded = {0};
    struct problem problem;
    while (sent.length || decoder.has_more)
        assert_int_equal(decode(&decoder, &sent, &decoded, &problem), 0);
    assert_true(decoded.length <= (size_t)(strstr(plain, SECRET) - plain));
    queue_free(&decoded);
    decoder_free(&decoder);
}

static void test_any_coding_and_split_passes_a_clean_body_and_no_secret(void **state)
{
    (void)state;
    size_t cut_short = 0;
    for (size_t round = 0; round < 600; round++) {
        AUTO_BUFFER struct buffer plain = {0}, masked = {0}, packed = {0};
        AUTO_DRIVER struct reply_driver driver = {0};
        const char *coding = encoder_codings[round % ENCODER_CODINGS];
        bool has_secret = below(2), is_raw = !strcmp(coding, "deflate") && below(2);
        make_content(round % 25 ? 1 + below(3000) : 300000, has_secret, &plain, &masked);
        compress_in_pieces(is_raw ? "raw deflate" : coding, view(&plain), &packed);
        char length[40];
        snprintf(length, sizeof length, "Content-Length: %zu\r\n", packed.length);
        const char *kinds[] = {length, "", EVENTS}, *kind = kinds[below(3)];
        begin(&driver, "", 200, "Content-Encoding: %s\r\n%s", coding, kind);
        feed_in_pieces(&driver, view(&packed));
        assert_int_equal(reply_filter_is_altered(driver.filter), has_secret);
        if (driver.has_failed) {
            assert_true(has_secret && !*kind);
            assert_stops_before_secret(coding, view(&driver.content), plain.data);
            cut_short++;
            continue;
        }
        bool is_verbatim = !has_secret && kind != kinds[2];
        assert_bytes(driver.content, view(is_verbatim ? &packed : &masked));
        assert_int_equal(strstr(driver.fields.data, "Content-Encoding") != NULL, is_verbatim);
        assert_int_equal(driver.has_length, is_verbatim && kind == length);
    }
    assert_true(cut_short > 0);
}

static void test_a_compressed_event_is_not_delayed(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * ENCODER_CODINGS; i++) {
        AUTO_BUFFER struct buffer packed = {0}, plain = {0};
        AUTO_DRIVER struct reply_driver driver = {0};
        struct encoder encoder = {encoder_codings[i / 2], 6};
        begin(&driver, "", 200, "Content-Encoding: %s\r\n%s", encoder.coding, i % 2 ? EVENTS : "");
        for (int event = 0; event < 3; event++) {
            size_t before = packed.length;
            buffer_puts(&plain, "data: s3cret\n\n");
            encoder_add(&encoder, slice_of("data: s3cret\n\n"), event == 2, &packed);
            driver_feed(&driver, slice_from(view(&packed), before));
            if (event < 2)
                assert_bytes(driver.content, view(i % 2 ? &plain : &packed));
        }
    }
}

static void test_part_of_a_block_is_not_sent_with_the_clean_one_before_it(void **state)
{
    (void)state;
    static const char *const codings[] = {"gzip", "zstd"};
    for (size_t i = 0; i < COUNT_OF(codings); i++) {
        AUTO_BUFFER struct buffer packed = {0}, plain = {0}, masked = {0};
        AUTO_DRIVER struct reply_driver driver = {0};
        struct encoder encoder = {codings[i], 6};
        encoder_add(&encoder, slice_of("clean\n"), false, &packed);
        size_t clean = packed.length;
        make_content(900, false, &plain, &masked);
        encoder_add(&encoder, view(&plain), true, &packed);
        begin(&driver, "", 200, "Content-Encoding: %s\r\n", codings[i]);
        driver_feed(&driver, (struct slice){packed.data, clean + 30});
        assert_true(driver.content.length >= clean);
        assert_true(driver.content.length <= clean + 3); /* a zstd block's header */
    }
}

static void test_the_size_of_unchecked_compressed_text_is_withheld(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer packed = {0};
    size_t size = 2 * (size_t)MAX_HELD_WHOLE;
    AUTO_FREE char *zeros = must_alloc(size);
    encoder_add(&(struct encoder){"gzip", 0}, (struct slice){zeros, size}, true, &packed);
    for (int is_file = 0; is_file < 2; is_file++) {
        AUTO_DRIVER struct reply_driver driver = {0};
        begin(&driver, "", 200, "Content-Encoding: gzip\r\nContent-Length: %zu\r\n%s%s",
              packed.length, "Content-Type: text/plain\r\n", is_file ? "ETag: \"1\"\r\n" : "");
        driver_feed(&driver, view(&packed));
        driver_end(&driver);
        assert_bytes(driver.content, view(&packed));
        assert_int_equal(driver.has_length, is_file);
    }
    AUTO_DRIVER struct reply_driver driver = {0};
    driver_request(&driver, &secrets, "HEAD", "");
    driver_head(&driver, 200,
                "Content-Encoding: br\r\nContent-Type: text/plain\r\nContent-Length: 9\r\n");
    assert_true(driver.status == 200 && !driver.has_length);
}

static void test_a_secret_in_gzips_file_name_is_found(void **state)
{
    (void)state;
    AUTO_DRIVER struct reply_driver driver = {0};
    begin(&driver, "", 200, "Content-Encoding: gzip\r\n");
    feed_in_pieces(&driver, BYTES("\x1f\x8b\x08\x08\0\0\0\0\0\3" SECRET "\0\3\0\0\0\0\0\0\0\0\0"));
    assert_true(!driver.has_failed && reply_filter_is_altered(driver.filter));
    assert_int_equal(driver.content.length, 0);
}

static void test_a_body_that_cannot_be_decoded_is_refused(void **state)
{
    (void)state;
    const struct {
        const char *coding, *why;
        struct slice body;
    } cases[] = {
        {"compress", "not one of", BYTES("x")},
        {"gzip, br", "not one of", BYTES("x")},
        {"gzip\r\nContent-Encoding: gzip", "not one of", BYTES("x")},
        {"gzip", "corrupt", BYTES(SECRET)},
        {"gzip", "ends early", BYTES("\x1f\x8b\x08")},
        {"br", "corrupt", BYTES("\x06more")},
        {"zstd", "window", BYTES("\x28\xb5\x2f\xfd\x00\x70\x01\x00\x00")},
        {"zstd", "corrupt", BYTES("\x27\xb5\x2f\xfd\x00\x88\xc0\x00\x00")},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_DRIVER struct reply_driver driver = {0};
        begin(&driver, "", 200, "Content-Encoding: %s\r\n", cases[i].coding);
        feed_in_pieces(&driver, cases[i].body);
        assert_true(driver.has_failed && !driver.status);
        assert_non_null(strstr(driver.problem.detail, cases[i].why));
    }
}

static void test_a_body_may_not_expand_past_its_cap(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer packed = {0};
    buffer_append(&packed, "\x28\xb5\x2f\xfd\x00\x38", 6);
    for (int i = 0; i < 9000; i++)
        buffer_append(&packed, "\x02\x00\x10x", 4); /* a run of 128 KiB */
    struct decoder decoder = {CODING_ZSTD};
    struct queue out = {0};
    struct problem problem = {0};
    for (struct slice rest = view(&packed);
         rest.length && decode(&decoder, &rest, &out, &problem) == 0;)
        out.length = 0;
    assert_int_equal(problem.kind, PROBLEM_ENCODED_REPLY);
    assert_true(decoder.given > FREE_EXPANSION);
    queue_free(&out);
    decoder_free(&decoder);
}

static void test_bytes_that_decode_to_nothing_are_not_held_for_ever(void **state)
{
    (void)state;
    AUTO_DRIVER struct reply_driver driver = {0};
    AUTO_FREE char *zeros = must_alloc(MAX_HELD_BLOCK);
    begin(&driver, "", 200, "Content-Encoding: zstd\r\n");
    driver_feed(&driver, BYTES("\x50\x2a\x4d\x18\0\0\0\x10")); /* a frame to skip */
    driver_feed(&driver, (struct slice){zeros, MAX_HELD_BLOCK});
    assert_true(driver.has_failed && strstr(driver.problem.detail, "4 MiB"));
}

static void test_decoders_share_one_cap_on_memory(void **state)
{
    (void)state;
    struct reply_driver drivers[40] = {0};
    for (int round = 0; round < 2; round++) {
        size_t refused = 0;
        for (size_t i = 0; i < COUNT_OF(drivers); i++) {
            begin(&drivers[i], "", 200, "Content-Encoding: zstd\r\n");
            driver_feed(&drivers[i], BYTES("\x28\xb5\x2f\xfd\x00\x68\x08\x00\x00x"));
            refused += drivers[i].has_failed;
        }
        assert_true(refused >= 8 && refused <= 12); /* each has a window of 8 MiB */
        for (size_t i = 0; i < COUNT_OF(drivers); i++)
            driver_free(&drivers[i]);
    }
}

static void test_a_request_asks_only_for_what_can_be_checked(void **state)
{
    (void)state;
#define PLAIN "Accept-Encoding: identity\n"
    static const char *const cases[][2] = {
        {"accept-encoding: gzip,br;q=1\r\n", "accept-encoding: gzip,br;q=1\n"},
        {"Accept-Encoding: dcb, zstd, *\r\n", "Accept-Encoding: zstd\n"},
        {"Accept-Encoding: compress\r\n", PLAIN},
        {"TE: gzip, trailers\r\nA-IM: gzip\r\n", "TE: trailers\n" PLAIN},
        {"grpc-accept-encoding: snappy,gzip\r\n", "grpc-accept-encoding: gzip\n" PLAIN},
        {"Sec-WebSocket-Extensions: permessage-deflate\r\n", PLAIN},
        {"Accept-Encoding: gzip\r\nRange: bytes=20-20\r\n", "Range: bytes=9-31\n" PLAIN},
        {"Range: bytes=-1\r\n", "Range: bytes=-12\n" PLAIN},
        {"Range: bytes=5-\r\n", "Range: bytes=0-\n" PLAIN},
        {"Range: bytes=1-1\r\nx-ms-range: bytes=20-20\r\n", "x-ms-range: bytes=9-31\n" PLAIN},
        {"Range: bytes=1-1\r\nRange: bytes=2-2\r\nRequest-Range: bytes=1-1\r\n", PLAIN},
        {"Range: bytes=2-1\r\n", PLAIN},
        {"Range: items=1-1\r\n", PLAIN},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_DRIVER struct reply_driver driver = {0};
        assert_true(driver_request(&driver, &secrets, "GET", cases[i][0]));
        assert_string_equal(driver.request.data, cases[i][1]);
    }
}

static void test_a_secret_that_is_added_during_a_reply_is_masked_with_the_old_one(void **state)
{
    (void)state;
    struct scrub_set set = {0};
    struct reply_driver driver = {0};
    scrub_set_add(&set, slice_of("old-value"));
    driver_request(&driver, &set, "GET", "");
    driver_head(&driver, 200, "Echo: old-value\r\n");
    driver_feed(&driver, slice_of("one\nnew-"));
    scrub_set_add(&set, slice_of("new-longer-value"));
    driver_feed(&driver, slice_of("longer-value old-value\n"));
    assert_string_equal(driver.fields.data, "Echo: *********\n");
    assert_string_equal(driver.content.data, "one\n**************** *********\n");
    driver_free(&driver);
    scrub_set_free(&set);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_coding_and_split_passes_a_clean_body_and_no_secret),
        cmocka_unit_test(test_a_compressed_event_is_not_delayed),
        cmocka_unit_test(test_part_of_a_block_is_not_sent_with_the_clean_one_before_it),
        cmocka_unit_test(test_the_size_of_unchecked_compressed_text_is_withheld),
        cmocka_unit_test(test_a_secret_in_gzips_file_name_is_found),
        cmocka_unit_test(test_a_body_that_cannot_be_decoded_is_refused),
        cmocka_unit_test(test_a_body_may_not_expand_past_its_cap),
        cmocka_unit_test(test_bytes_that_decode_to_nothing_are_not_held_for_ever),
        cmocka_unit_test(test_decoders_share_one_cap_on_memory),
        cmocka_unit_test(test_a_request_asks_only_for_what_can_be_checked),
        cmocka_unit_test(test_a_secret_that_is_added_during_a_reply_is_masked_with_the_old_one),
    };
    return cmocka_run_group_tests(tests, set_up_secrets, NULL);
}
