#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "programs/proxy/reply/decoder.h"
#include "tests/fuzz/reply_driver.h"
#include "tests/fuzz/reply_encoder.h"

#define SECRET "s3cret-TOKEN"
#define MASK "************"
#define BYTES(literal) ((struct slice){literal, sizeof(literal) - 1})
#define WEBSOCKET "Upgrade: websocket\r\n"
#define GRPC "Content-Type: application/grpc\r\n"
#define EVENTS "Content-Type: text/event-stream\r\n"

static struct scrub_set secrets;

static size_t below(size_t bound)
{
    static unsigned short seed[3] = {7, 8, 9};
    return (size_t)nrand48(seed) % bound;
}

static struct slice view(const struct buffer *buffer)
{
    return (struct slice){buffer->data, buffer->length};
}

#define assert_bytes(buffer, expected)                                                             \
    do {                                                                                           \
        assert_int_equal((buffer).length, (expected).length);                                      \
        assert_memory_equal((buffer).data, (expected).at, (expected).length);                      \
    } while (0)

PRINTF(4)
static void begin(struct reply_driver *driver, const char *asked, int status, const char *format,
                  ...)
{
    char fields[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fields, sizeof fields, format, arguments);
    va_end(arguments);
    driver_free(driver);
    assert_true(driver_request(driver, &secrets, "GET", asked));
    assert_true(driver_head(driver, status, fields));
}

static void feed_in_pieces(struct reply_driver *driver, struct slice bytes)
{
    size_t largest = 1 + (bytes.length >> below(8));
    while (bytes.length) {
        size_t size = 1 + below(MIN(largest, bytes.length));
        driver_feed(driver, (struct slice){bytes.at, size});
        bytes = slice_from(bytes, size);
    }
    driver_end(driver);
}

/* Text with near misses, and with the secret if `masked` is to differ from it. */
static void make_content(size_t size, bool has_secret, struct buffer *plain, struct buffer *masked)
{
    static const char *const words[] = {"s3cret-TOKE ", " 3cret-TOKEN", "\n", "data", "aaaaaaaa"};
    size_t place = below(size);
    while (plain->length <= size) {
        char noise[] = {(char)(128 + below(128)), 0};
        const char *word = below(2) ? noise : words[below(COUNT_OF(words))];
        if (has_secret && plain->length >= place) {
            word = SECRET;
            place += 1 + below(4 * size);
        }
        buffer_puts(plain, word);
        buffer_puts(masked, strcmp(word, SECRET) ? word : MASK);
    }
    if (has_secret && !strstr(plain->data, SECRET)) {
        buffer_puts(plain, SECRET);
        buffer_puts(masked, MASK);
    }
}

static void compress_in_pieces(const char *coding, struct slice plain, struct buffer *out)
{
    struct encoder encoder = {coding, (int)below(10)};
    size_t largest = 1 + (plain.length >> below(5));
    do {
        size_t size = 1 + below(largest);
        size = MIN(size, plain.length);
        encoder_add(&encoder, (struct slice){plain.at, size}, size == plain.length, out);
        plain = slice_from(plain, size);
    } while (plain.length);
}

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

/* Answers the widened request as a server would. */
static void fetch_range(struct reply_driver *driver, struct slice file, const char *range)
{
    char text[200];
    snprintf(text, sizeof text, "Range: bytes=%s\r\n", range);
    driver_request(driver, &secrets, "GET", text);
    char *asked = strchr(driver->request.data, '=') + 1, *after;
    long first = strtol(asked, &after, 10), last = (long)file.length - 1;
    if (first < 0)
        first = MAX(0, last + 1 + first);
    else if (after[1] != '\n')
        last = MIN(last, strtol(after + 1, NULL, 10));
    snprintf(text, sizeof text, "Content-Range: bytes %ld-%ld/%zu\r\nContent-MD5: x\r\n", first,
             last, file.length);
    driver_head(driver, 206, text);
    feed_in_pieces(driver, (struct slice){file.at + first, (size_t)(last + 1 - first)});
    assert_false(driver->has_failed);
    assert_int_equal(driver->length, driver->content.length);
}

static void test_every_range_is_that_range_of_the_masked_file(void **state)
{
    (void)state;
    const struct slice file = BYTES(SECRET " some text between " SECRET "\nand the end " SECRET);
    const char *masked = MASK " some text between " MASK "\nand the end " MASK;
    for (size_t first = 0; first < file.length; first++) {
        for (size_t last = first; last < file.length + 2; last++) {
            AUTO_DRIVER struct reply_driver driver = {0};
            char range[60], fields[100];
            struct slice expected = {masked + first, MIN(last + 1, file.length) - first};
            if (last <= file.length)
                snprintf(range, sizeof range, "%zu-%zu", first, last);
            else
                snprintf(range, sizeof range, first % 2 ? "%zu-" : "-%zu",
                         first % 2 ? first : expected.length);
            fetch_range(&driver, file, range);
            assert_bytes(driver.content, expected);
            assert_int_equal(reply_filter_is_altered(driver.filter), slice_contains(expected, "*"));
            snprintf(fields, sizeof fields, "%sContent-Range: bytes %zu-%zu/%zu\n",
                     expected.length == file.length ? "Content-MD5: x\n" : "", first,
                     first + expected.length - 1, file.length);
            assert_memory_equal(driver.fields.data, fields, strlen(fields));
        }
    }
}

static void test_several_ranges_come_as_parts_and_none_as_416(void **state)
{
    (void)state;
    AUTO_DRIVER struct reply_driver driver = {0};
    AUTO_BUFFER struct buffer expected = {0};
    fetch_range(&driver, BYTES("ab" SECRET "cd"), "-3, 0-1,1-2, 99-");
    const char *boundary = strstr(driver.fields.data, "boundary=") + strlen("boundary=");
    buffer_printf(&expected,
                  "--%.32s\r\nContent-Range: bytes 0-2/16\r\n\r\nab*\r\n"
                  "--%.32s\r\nContent-Range: bytes 13-15/16\r\n\r\n*cd\r\n--%.32s--\r\n",
                  boundary, boundary, boundary);
    assert_bytes(driver.content, view(&expected));
    driver_free(&driver);
    fetch_range(&driver, BYTES("ab" SECRET "cd"), "16-");
    assert_int_equal(driver.status, 416);
    assert_string_equal(driver.fields.data, "Content-Range: bytes */16\nContent-Length: 0\n");
}

static void test_a_part_without_its_surroundings_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "Content-Range: bytes 3-5/99\r\n"},
        {"", "Content-Length: 3\r\n"},
        {"", "Content-Type: multipart/byteranges; boundary=x\r\n"},
        {"Range: bytes=30-32\r\n", "Content-Range: bytes 30-32/99\r\n"},
        {"Range: bytes=30-32\r\n", "Content-Length: 3\r\n"},
        {"Range: bytes=0-2\r\n", "Content-Range: bytes 0-2/*\r\n"},
        {"Range: bytes=0-2\r\n", "Content-Range: bytes 0-13/99\r\n"}, /* and it ends early */
        {"Range: bytes=0-2\r\n", "Content-Range: bytes 0-13/99\r\nContent-Encoding: gzip\r\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_DRIVER struct reply_driver driver = {0};
        begin(&driver, cases[i][0], 206, "%s", cases[i][1]);
        feed_in_pieces(&driver, BYTES("s3c"));
        assert_int_equal(driver.problem.kind, PROBLEM_PARTIAL_REPLY);
        assert_int_equal(driver.content.length, 0);
    }
}

static void test_a_reply_to_an_upload_may_name_the_range_that_was_written(void **state)
{
    (void)state;
    for (int is_get = 0; is_get < 2; is_get++) {
        AUTO_DRIVER struct reply_driver driver = {0};
        driver_request(&driver, &secrets, is_get ? "GET" : "PUT", "");
        driver_head(&driver, 200, "Content-Range: bytes 3-5/99\r\n");
        assert_int_equal(driver.has_failed, is_get);
    }
}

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
        cmocka_unit_test(test_every_range_is_that_range_of_the_masked_file),
        cmocka_unit_test(test_several_ranges_come_as_parts_and_none_as_416),
        cmocka_unit_test(test_a_part_without_its_surroundings_is_refused),
        cmocka_unit_test(test_a_reply_to_an_upload_may_name_the_range_that_was_written),
        cmocka_unit_test(test_any_fragments_of_a_websocket_message_hide_the_secret),
        cmocka_unit_test(test_messages_and_pings_go_at_once),
        cmocka_unit_test(test_the_rest_of_a_secret_in_a_later_message_is_masked),
        cmocka_unit_test(test_messages_that_cannot_be_read_are_refused),
        cmocka_unit_test(test_grpc_messages_in_any_coding_arrive_decoded_and_masked),
        cmocka_unit_test(test_a_grpc_message_may_not_expand_past_its_cap),
        cmocka_unit_test(test_a_secret_that_is_added_during_a_reply_is_masked_with_the_old_one),
    };
    if (sodium_init() < 0)
        return 1;
    scrub_set_add(&secrets, slice_of(SECRET));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
