/* Replies to range requests. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/unit/reply/rig.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_range_is_that_range_of_the_masked_file),
        cmocka_unit_test(test_several_ranges_come_as_parts_and_none_as_416),
        cmocka_unit_test(test_a_part_without_its_surroundings_is_refused),
        cmocka_unit_test(test_a_reply_to_an_upload_may_name_the_range_that_was_written),
    };
    return cmocka_run_group_tests(tests, set_up_secrets, NULL);
}
