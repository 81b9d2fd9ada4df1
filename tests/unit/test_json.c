#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/json.h"
#include "base/memory.h"

#define VECTORS "../shared/data/jcs"

static void assert_canonical(json_t *owned, const char *expected)
{
    AUTO_JSON *value = owned;
    AUTO_BUFFER struct buffer text = {0};
    assert_non_null(value);
    json_append_canonical(&text, value);
    assert_string_equal(buffer_text(&text), expected);
}

static void test_the_vectors_of_rfc_8785_come_out_byte_for_byte(void **state)
{
    static const char *const names[] = {"arrays",  "french", "structures",
                                        "unicode", "values", "weird"};
    (void)state;
    if (access(VECTORS, R_OK) < 0) {
        print_message("%s is absent\n", VECTORS);
        skip();
    }
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO_ARENA struct arena arena = {0};
        AUTO_BUFFER struct buffer expected = {0};
        struct error err;
        const char *input = arena_printf(&arena, VECTORS "/input/%s.json", names[i]);
        const char *output = arena_printf(&arena, VECTORS "/output/%s.json", names[i]);
        assert_int_equal(file_read(AT_FDCWD, output, 1 << 16, &expected, &err), 0);
        assert_canonical(json_load_file(input, JSON_ALLOW_NUL, NULL), expected.data);
    }
}

static void test_numbers_are_written_as_ecmascript_writes_them(void **state)
{
    static const struct {
        double value;
        const char *text;
    } cases[] = {
        {0.0, "0"},
        {-0.0, "0"},
        {-1.5, "-1.5"},
        {1e20, "100000000000000000000"},
        {1e21, "1e+21"},
        {1e23, "1e+23"},
        {1e-6, "0.000001"},
        {1e-7, "1e-7"},
        {5e-324, "5e-324"},
        {0.1 + 0.2, "0.30000000000000004"},
        {1.7976931348623157e308, "1.7976931348623157e+308"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_canonical(json_real(cases[i].value), cases[i].text);
}

static void test_a_power_of_two_gets_its_shortest_digits_though_they_round_up(void **state)
{
    (void)state;
    assert_canonical(json_real(0x1p-44), "5.684341886080802e-14");
    assert_canonical(json_real(0x1p-24), "5.960464477539063e-8");
    assert_canonical(json_real(0x1p89), "6.189700196426902e+26");
}

static void test_every_power_of_two_reads_back_as_itself(void **state)
{
    (void)state;
    for (int exponent = -1074; exponent <= 1023; exponent++) {
        AUTO_JSON *value = json_real(ldexp(1, exponent));
        AUTO_BUFFER struct buffer text = {0};
        json_append_canonical(&text, value);
        assert_true(strtod(text.data, NULL) == ldexp(1, exponent));
    }
}

static void test_integers_beyond_53_bits_become_the_nearest_double(void **state)
{
    (void)state;
    assert_canonical(json_integer(9007199254740991), "9007199254740991");
    assert_canonical(json_integer(-9007199254740991), "-9007199254740991");
    assert_canonical(json_integer(9007199254740993), "9007199254740992");
    assert_canonical(json_integer(INT64_MAX), "9223372036854776000");
}

static void test_keys_sort_by_utf16_code_units(void **state)
{
    (void)state;
    assert_canonical(
        json_pack("{sisisisisi}", "\uffff", 5, "\U0001f600", 4, "ab", 3, "a", 2, "", 1),
        "{\"\":1,\"a\":2,\"ab\":3,\"\U0001f600\":4,\"\uffff\":5}");
}

static void test_only_quotes_backslashes_and_controls_are_escaped(void **state)
{
    static const char text[] = "\0\x1f\"\\\b\f\n\r\t/\x7f\u2028";
    (void)state;
    assert_canonical(json_stringn(text, sizeof text - 1),
                     "\"\\u0000\\u001f\\\"\\\\\\b\\f\\n\\r\\t/\x7f\u2028\"");
}

static void test_bytes_that_are_not_utf8_survive_as_base64(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer decoded = {0};
    AUTO_JSON *encoded = json_bytes("a\xff\0", 3);
    AUTO_JSON *broken = json_pack("{ss}", "base64", "not base64");
    assert_canonical(json_incref(encoded), "{\"base64\":\"Yf8A\"}");
    assert_true(json_bytes_decode(encoded, &decoded));
    assert_false(json_bytes_decode(broken, &decoded));
    assert_int_equal(decoded.length, 3);
    assert_memory_equal(decoded.data, "a\xff\0", 3);
    assert_canonical(json_message("a\xff"), "\"a\ufffd\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_vectors_of_rfc_8785_come_out_byte_for_byte),
        cmocka_unit_test(test_numbers_are_written_as_ecmascript_writes_them),
        cmocka_unit_test(test_a_power_of_two_gets_its_shortest_digits_though_they_round_up),
        cmocka_unit_test(test_every_power_of_two_reads_back_as_itself),
        cmocka_unit_test(test_integers_beyond_53_bits_become_the_nearest_double),
        cmocka_unit_test(test_keys_sort_by_utf16_code_units),
        cmocka_unit_test(test_only_quotes_backslashes_and_controls_are_escaped),
        cmocka_unit_test(test_bytes_that_are_not_utf8_survive_as_base64),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
