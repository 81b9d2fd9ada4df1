#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "compiler/compile.h"
#include "compiler/policy/snapshot_read.h"

static const struct policy *load(struct arena *arena, const char *name, const char *with)
{
    struct diagnostics diags = {.arena = arena};
    const struct policy *policy = policy_load(arena, name, &(string_list){&with, 1}, &diags);
    assert_non_null(policy);
    return policy;
}

static void test_every_kind_of_rule_comes_back(void **state)
{
    (void)state;
    static const char *const names[] = {"low", "medium", "high", "critical",
                                        "tests/fixtures/everything.policy"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO_ARENA struct arena arena = {0};
        const struct policy *policy = load(&arena, names[i], "env { set \"STRAY\" \"\\xff\" }");
        const struct policy *restored = snapshot_restore(&arena, policy->name, policy->snapshot);
        assert_non_null(restored);
        assert_string_equal(restored->sha256, policy->sha256);
    }
}

static void test_a_rule_that_would_be_lost_refuses_the_whole(void **state)
{
    (void)state;
    AUTO_ARENA struct arena arena = {0};
    const char *known = load(&arena, "low", "")->snapshot;
    const char *const texts[] = {arena_printf(&arena, "{\"a_new_rule\":1,%s", known + 1), "", "[]",
                                 "{\"credentials\":[1],\"syscalls\":[{\"if\":{\"or\":[]}}]}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_null(snapshot_restore(&arena, "low", texts[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_kind_of_rule_comes_back),
        cmocka_unit_test(test_a_rule_that_would_be_lost_refuses_the_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
