#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/policy/limit.h"

static void test_units_have_their_usual_values(void **state)
{
    (void)state;
    static const struct {
        enum limit_id id;
        const char *text;
        uint64_t value;
    } cases[] = {
        {LIMIT_MEMORY, "512MiB", 536870912},
        {LIMIT_MEMORY, "512m", 536870912},
        {LIMIT_MEMORY, "512M", 536870912},
        {LIMIT_MEMORY, "512mb", 512000000},
        {LIMIT_MEMORY, "1.5 GIB", 1610612736},
        {LIMIT_MEMORY, "0.1GiB", 107374182},
        {LIMIT_OUTPUT, "0B", 0},
        {LIMIT_OUTPUT, "2KB", 2000},
        {LIMIT_WALL, "5m", 300000},
        {LIMIT_WALL, "1.5S", 1500},
        {LIMIT_WALL, "250ms", 250},
        {LIMIT_WALL, "0.25h", 900000},
        {LIMIT_CPUS, ".5", 500},
        {LIMIT_CPUS, "2", 2000},
        {LIMIT_PIDS, "128", 128},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t value = 1;
        struct error err;
        assert_int_equal(limit_parse(cases[i].id, cases[i].text, &value, &err), 0);
        assert_int_equal(value, cases[i].value);
    }
}

static void test_a_bad_value_is_refused_with_its_cause(void **state)
{
    (void)state;
    static const struct {
        enum limit_id id;
        const char *text, *cause;
    } cases[] = {
        {LIMIT_WALL, "30", "needs a unit"},
        {LIMIT_MEMORY, "512", "needs a unit"},
        {LIMIT_WALL, "30MiB", "unknown unit"},
        {LIMIT_WALL, "", "such as 30s"},
        {LIMIT_WALL, "-1s", "such as 30s"},
        {LIMIT_WALL, "0s", "at least 1ms"},
        {LIMIT_WALL, "1,5s", "comma"},
        {LIMIT_WALL, "0.0005s", "too fine"},
        {LIMIT_FILES, "100.000", "whole number"},
        {LIMIT_PIDS, "1k", "plain number"},
        {LIMIT_PIDS, "18446744073709551617", "at most"},
        {LIMIT_DISK, "16777217TiB", "at most"},
        {LIMIT_CPUS, "0.001", "at least 0.01"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t value;
        struct error err;
        assert_int_equal(limit_parse(cases[i].id, cases[i].text, &value, &err), -1);
        if (!strstr(err.message, cases[i].cause))
            fail_msg("%s: %s", cases[i].text, err.message);
    }
}

static void test_every_written_value_reads_back(void **state)
{
    (void)state;
    unsigned short seed[3] = {1, 2, 3};
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++) {
        const struct limit_kind *kind = &limit_kinds[id];
        for (unsigned i = 0; i < 1000; i++) {
            uint64_t random = (uint64_t)nrand48(seed) >> i % 31 << i % 41;
            uint64_t value =
                i == 0 ? kind->largest : kind->smallest + random % (kind->largest - kind->smallest);
            uint64_t read = 0;
            char text[LIMIT_TEXT_SIZE];
            struct error err;
            assert_int_equal(limit_parse(id, limit_format(id, value, text), &read, &err), 0);
            assert_int_equal(read, value);
        }
    }
}

static void test_a_value_is_written_in_its_largest_exact_unit(void **state)
{
    (void)state;
    char text[LIMIT_TEXT_SIZE];
    assert_string_equal(limit_format(LIMIT_MEMORY, 536870912, text), "512MiB");
    assert_string_equal(limit_format(LIMIT_WALL, 90000, text), "90s");
    assert_string_equal(limit_format(LIMIT_CPUS, 500, text), "0.5");
    assert_string_equal(limit_format(LIMIT_GRACE, 0, text), "0s");
    assert_string_equal(limit_format(LIMIT_OUTPUT, 0, text), "0B");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_units_have_their_usual_values),
        cmocka_unit_test(test_a_bad_value_is_refused_with_its_cause),
        cmocka_unit_test(test_every_written_value_reads_back),
        cmocka_unit_test(test_a_value_is_written_in_its_largest_exact_unit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
