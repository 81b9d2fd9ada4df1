#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_slice.h"
#include "base/memory.h"
#include "tests/unit/support/range.h"

static const char *const samples[] = {
    "{\"a\":[1,-20,true,false,null,{},[]],\"ab\":{\"\":0,\"x\":\"plain words, at some length\"}}",
    "{\"k\":\"\\\"\\\\\\b\\f\\n\\r\\t\\u0000\\u000b\\u001f\x7f/"
    "\",\"l\":\"\xc3\xa9\xf0\x9f\x98\x80\"}",
    "{\"n\":[0.5,1e+21,1e-7,9007199254740991,100000000000000000000,-1.5]}",
    "{\"\\n\":1,\"1\":2,\"\xc3\xa9\":3,\"\xf0\x9f\x98\x80\":4,\"\xef\xac\xb3\":5}",
};

static bool jansson_agrees(const char *text, size_t length)
{
    AUTO_JSON *value = json_load_canonical(text, length);
    AUTO_BUFFER struct buffer written = {0};
    if (!json_is_object(value))
        return false;
    json_append_canonical(&written, value);
    return written.length == length && memcmp(written.data, text, length) == 0;
}

static void test_the_scan_accepts_just_what_is_written_back_the_same(void **state)
{
    static const char likely[] = "{}[]\",:\\u0019abeEf.-+ \t\x80\xc3\xed\xf4";
    (void)state;
    unsigned seed = 7;
    size_t accepted = 0;
    for (int round = 0; round < 60000; round++) {
        const char *sample = samples[(size_t)round % COUNT_OF(samples)];
        size_t length = strlen(sample);
        assert_true(round >= (int)COUNT_OF(samples) || json_scan_object(sample, length, NULL, 0));
        size_t at = (size_t)rand_r(&seed) % length;
        size_t dropped = (size_t)rand_r(&seed) % 2;
        AUTO_BUFFER struct buffer edited = {0};
        buffer_append(&edited, sample, at);
        for (int added = rand_r(&seed) % 3; added > 0; added--)
            buffer_putc(&edited, likely[(size_t)rand_r(&seed) % sizeof likely]);
        buffer_puts(&edited, sample + at + dropped);
        /* With no byte to spare, so that a sanitizer sees a read past the end. */
        AUTO_FREE char *exact = memcpy(must_alloc(edited.length), edited.data, edited.length);
        bool is_canonical = json_scan_object(exact, edited.length, NULL, 0);
        if (is_canonical != jansson_agrees(exact, edited.length))
            fail_msg("%s", edited.data);
        accepted += is_canonical;
    }
    assert_between(accepted, 10000, 50000);
}

static void test_other_spellings_are_refused(void **state)
{
    static const char *const refused[] = {
        "{\"b\":1,\"a\":1}",
        "{\"a\":1,\"a\":1}",
        "{\"a\":-0}",
        "{\"a\":1.0}",
        "{\"a\":\"\\/\"}",
        "{\"a\":\"\\u0041\"}",
        "{\"a\":\"\\u000a\"}",
        "{\"a\":9007199254740993}",
        "{} ",
        "[]",
        "",
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_false(json_scan_object(refused[i], strlen(refused[i]), NULL, 0));
}

static void test_deep_nesting_is_refused_without_a_crash(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer text = {0};
    for (int i = 0; i < 1000000; i++)
        buffer_puts(&text, "{\"a\":");
    assert_false(json_scan_object(text.data, text.length, NULL, 0));
}

static void test_only_an_objects_own_members_are_found(void **state)
{
    static const char text[] = "{\"a\":{\"b\":1},\"c\":[7,\"x\\ny\"],\"d\":\"\\\"b\\\":2\"}";
    (void)state;
    struct json_slice inner;
    struct json_slice list;
    struct json_slice item = {0};
    const struct json_wanted wanted[] = {{"b", &inner}, {"c", &list}};
    AUTO_BUFFER struct buffer words = {0};
    uint64_t number = 0;
    assert_true(json_scan_object(text, strlen(text), wanted, COUNT_OF(wanted)));
    assert_null(inner.at);
    assert_true(json_slice_next(list, &item) && json_slice_count(item, &number));
    assert_int_equal(number, 7);
    assert_true(json_slice_next(list, &item) && json_slice_text(item, &words));
    assert_string_equal(words.data, "x\ny");
    assert_false(json_slice_next(list, &item));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_scan_accepts_just_what_is_written_back_the_same),
        cmocka_unit_test(test_other_spellings_are_refused),
        cmocka_unit_test(test_deep_nesting_is_refused_without_a_crash),
        cmocka_unit_test(test_only_an_objects_own_members_are_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
