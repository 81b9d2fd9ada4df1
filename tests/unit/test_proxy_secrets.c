#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/network/url_path.h"
#include "programs/proxy/credentials/scrub.h"

static size_t below(size_t bound)
{
    static unsigned short seed[3] = {4, 5, 6};
    return (size_t)nrand48(seed) % bound;
}

static bool matches(const char *pattern, const char *path)
{
    AUTO_BUFFER struct buffer normal = {0};
    return url_path_normalise(slice_of(path), &normal) && url_path_matches(pattern, normal.data);
}

static void test_a_star_matches_any_run_of_characters(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"/a/*", "/a/"},          {"/a/*", "/a/%62/c"},
                                           {"/~a/*", "/%7ea/b"},     {"/a/*/z", "/a/b%2fc/z"},
                                           {"/a/*/z", "/a/%41/z"},   {"/a/*", "/a/@scope%2fname"},
                                           {"/a/*", "/a/.git/x..y"}, {"/a/*/z", "/a/b/z/z"},
                                           {"/*.tgz", "/a/b.tgz"},   {"/a%2Fb/*/z", "/a%2fb/c/z"},
                                           {"/%C3%A9", "/\xc3\xa9"}, {"/a/*", "/a/100%25"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (!matches(cases[i][0], cases[i][1]))
            fail_msg("%s should match %s", cases[i][0], cases[i][1]);
}

static void test_a_path_that_a_server_could_read_as_outside_does_not_match(void **state)
{
    (void)state;
    static const char *const outside_a[] = {
        "/a",          "/A/b",       "//a/b",           "/a%2Fb",
        "/a;/b",       "/a/..",      "/a/../b",         "/a/%2e%2E/b",
        "/a/.%2e%2fb", "/a/..%5cb",  "/a/b\\c",         "/a/..;x/b",
        "/a/..%20/b",  "/a/..%00/b", "/a/%252e%252e/b", "/a/%c0%ae%c0%ae/b",
        "/a/%u002e",   "/%61/b",     "/a/%2",           "/a/%25252525252e"};
    static const char *const outside_z[] = {"/a//z",         "/a/b;/z",   "/a/b%3f/z", "/a/b%23/z",
                                            "/a/b%00/z",     "/a/b%2f/z", "/a/b/z/c",  "/a/%2f/z",
                                            "/a/b%2f%2fc/z", "/a/b%2fz",  "/a/b/%7a"};
    for (size_t i = 0; i < COUNT_OF(outside_a); i++)
        if (matches("/a/*", outside_a[i]))
            fail_msg("%s matched", outside_a[i]);
    for (size_t i = 0; i < COUNT_OF(outside_z); i++)
        if (matches("/a/*/z", outside_z[i]))
            fail_msg("%s matched", outside_z[i]);
    assert_false(matches("/a/*41", "/a/%41"));
    assert_false(matches("/a%2F*/z", "/a%2F/z"));
}

static void test_only_the_end_of_an_unfinished_line_is_held_back(void **state)
{
    (void)state;
    struct scrub_set set = {0};
    struct scrubber scrubber = {&set};
    scrub_set_add(&set, slice_of("secret"));
    scrubber_feed(&scrubber, slice_of("just a sec"));
    assert_true(slice_equals(scrubber_settled(&scrubber), "just "));
    scrubber_feed(&scrubber, slice_of("ond secret\nx"));
    assert_true(slice_equals(scrubber_settled(&scrubber), "just a second ******\n"));
    scrubber_free(&scrubber);
    scrub_set_free(&set);
}

/* With two letters, secrets often overlap themselves and each other. */
static struct slice random_text(char *out, size_t length)
{
    for (size_t i = 0; i < length; i++)
        out[i] = "ab"[below(2)];
    return (struct slice){out, length};
}

static void scrub_in_pieces(const struct scrub_set *set, struct slice input, struct buffer *out)
{
    struct scrubber scrubber = {set};
    while (input.length) {
        size_t size = 1 + below(input.length < 9 ? input.length : 9);
        scrubber_feed(&scrubber, (struct slice){input.at, size});
        input = slice_from(input, size);
        if (input.length == 0)
            scrubber_end(&scrubber);
        struct slice settled = scrubber_settled(&scrubber);
        buffer_append(out, settled.at, settled.length);
        queue_drop(&scrubber.scrubbed, settled.length);
    }
    scrubber_free(&scrubber);
}

static void test_any_split_hides_exactly_the_secrets(void **state)
{
    (void)state;
    for (int round = 0; round < 1000; round++) {
        char text[200], expected[sizeof text], word[10];
        struct slice input = random_text(text, sizeof text);
        struct scrub_set set = {0};
        memcpy(expected, text, sizeof text);
        for (int i = 0; i < 3; i++) {
            struct slice secret = scrub_set_add(&set, random_text(word, 3 + below(7)));
            for (size_t at = 0; at + secret.length <= sizeof text; at++)
                if (memcmp(text + at, secret.at, secret.length) == 0)
                    memset(expected + at, '*', secret.length);
        }
        AUTO_BUFFER struct buffer scrubbed = {0};
        scrub_in_pieces(&set, input, &scrubbed);
        assert_int_equal(scrubbed.length, sizeof text);
        assert_memory_equal(scrubbed.data, expected, sizeof text);
        scrub_set_free(&set);
    }
}

static void test_a_sensitive_queue_keeps_no_copy_of_what_has_left(void **state)
{
    (void)state;
    struct queue queue = {.is_sensitive = true};
    memset(queue_reserve(&queue, 1024), 0, 1024);
    for (int round = 0; round < 2000; round++) {
        size_t added = below(1024 - queue.length + 1), present = 0;
        memset(queue_reserve(&queue, added), 's', added);
        queue.length += added;
        queue_drop(&queue, below(queue.length + 1));
        for (size_t i = 0; i < queue.capacity; i++)
            present += queue.data[i] == 's';
        assert_int_equal(present, queue.length);
    }
    queue_free(&queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_star_matches_any_run_of_characters),
        cmocka_unit_test(test_a_path_that_a_server_could_read_as_outside_does_not_match),
        cmocka_unit_test(test_only_the_end_of_an_unfinished_line_is_held_back),
        cmocka_unit_test(test_any_split_hides_exactly_the_secrets),
        cmocka_unit_test(test_a_sensitive_queue_keeps_no_copy_of_what_has_left),
    };
    return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
