#include "tests/unit/support/syscall.h"

#include <errno.h>
#include <string.h>

static struct rulebook *fresh_default(void **state)
{
    rulebook_clear(*state);
    rule_allow(*state, "@default", NULL);
    return *state;
}

static void expect_clean(struct rulebook *book)
{
    assert_int_equal(syscall_rules_check(&book->rules, &book->diags), 0);
    assert_int_equal(book->diags.list.count, 0);
}

static void expect_error(struct rulebook *book, uint32_t line, const char *words)
{
    assert_int_equal(syscall_rules_check(&book->rules, &book->diags), -1);
    assert_int_equal(book->diags.list.count, 1);
    const struct diagnostic *error = &book->diags.list.items[0];
    if (!strstr(error->message, words))
        fail_msg("'%s' lacks '%s'", error->message, words);
    assert_int_equal(error->span.line, line);
    assert_non_null(error->help);
}

static void test_overlapping_denies_must_share_an_errno(void **state)
{
    struct rulebook *book = fresh_default(state);
    rule_deny(book, "@mount", EPERM, NULL);
    rule_deny(book, "@privileged", EPERM, NULL);
    rule_deny(book, "@ipc", ENOSYS, NULL);
    expect_clean(book);
    rule_deny(book, "chroot", ENOSYS, NULL);
    expect_error(book, 5, "chroot is denied with ENOSYS here, but with EPERM in test.policy:2");
}

static void test_denies_that_conditions_keep_apart_may_differ(void **state)
{
    struct rulebook *book = fresh_default(state);
    const struct condition *common = when(book, 1, COMPARE_NE, 5);
    for (unsigned argument = 2; argument < 6; argument++)
        common = when_both(book, common, when(book, argument, COMPARE_NE, 5));
    rule_deny(book, "mmap", EPERM, when_both(book, common, when(book, 0, COMPARE_LT, 1ULL << 40)));
    rule_deny(book, "mmap", EINVAL, when_both(book, common, when(book, 0, COMPARE_GT, 1ULL << 40)));
    expect_clean(book);
    rule_deny(book, "mmap", EINVAL, when(book, 0, COMPARE_GE, (1ULL << 40) - 1));
    expect_error(book, 4, "mmap is denied with EINVAL");
}

static void test_an_overlap_too_costly_to_rule_out_is_an_error(void **state)
{
    struct rulebook *book = fresh_default(state);
    const struct condition *choices = when(book, 0, COMPARE_NE, 0);
    for (unsigned bit = 0; bit < 40; bit++) {
        const struct condition *left = when_masked(book, 0, 1ULL << bit, COMPARE_EQ, 0);
        const struct condition *right = when_masked(book, 1, 1ULL << bit, COMPARE_EQ, 0);
        choices = when_both(book, choices, when_either(book, left, right));
    }
    rule_deny(book, "mmap", EPERM, when_both(book, choices, when(book, 2, COMPARE_EQ, 1)));
    rule_deny(book, "mmap", EINVAL, when(book, 2, COMPARE_EQ, 2));
    expect_error(book, 3, "too intricate");
}

static void test_a_value_or_mask_wider_than_its_argument_is_an_error(void **state)
{
    struct rulebook *book = fresh_default(state);
    rule_deny(book, "ioctl", EPERM, when(book, 1, COMPARE_EQ, 0xffffffff));
    rule_deny(book, "ioctl", EPERM, when(book, 2, COMPARE_EQ, 0x100000000));
    rule_deny(book, "openat", EPERM, when_masked(book, 0, ~UINT64_C(1), COMPARE_EQ, -100ULL));
    expect_clean(book);
    rule_deny(book, "ioctl", EPERM, when(book, 1, COMPARE_EQ, 0x100000000));
    expect_error(book, 5, "0x100000000 is wider than arg1 of ioctl");

    book = fresh_default(state);
    rule_deny(book, "fchmod", EPERM, when_masked(book, 1, 0x10000, COMPARE_NE, 0));
    expect_error(book, 2, "the kernel reads 16 bits");
}

static void test_an_argument_that_the_call_lacks_gets_a_warning(void **state)
{
    struct rulebook *book = fresh_default(state);
    rule_deny(book, "socket", EPERM, when(book, 3, COMPARE_EQ, 0));
    assert_int_equal(syscall_rules_check(&book->rules, &book->diags), 0);
    assert_int_equal(book->diags.list.count, 1);
    assert_string_equal(book->diags.list.items[0].message,
                        "socket takes 3 arguments, so arg3 can hold anything");
}

static void test_rules_at_the_cap_build_and_one_more_test_is_an_error(void **state)
{
    struct rulebook *book = fresh_default(state);
    for (uint64_t i = 0; i < SYSCALL_CASE_CAP; i++)
        rule_deny(book, "mmap", EPERM,
                  when_masked(book, 0, 0xffff0000ffff, COMPARE_EQ, i << 32 | i));
    expect_clean(book);
    struct syscall_program program = rulebook_build(book, false, -1);
    struct seccomp_data data = native_call(syscall_by_name("mmap")->number);
    for (uint64_t i = 0; i <= SYSCALL_CASE_CAP; i++) {
        data.args[0] = i << 32 | i;
        assert_int_equal(filter_run(program, &data).action,
                         i < SYSCALL_CASE_CAP ? SECCOMP_RET_ERRNO | EPERM : SECCOMP_RET_ALLOW);
    }
    rule_kill(book, "mmap", when(book, 1, COMPARE_EQ, 0));
    expect_error(book, SYSCALL_CASE_CAP + 2, "more than 400 tests");
}

static void test_a_very_deep_condition_meets_the_cap_before_the_stack_ends(void **state)
{
    struct rulebook *book = fresh_default(state);
    const struct condition *leaf = when(book, 0, COMPARE_EQ, 0), *deep = leaf;
    for (int i = 0; i < 200000; i++)
        deep = when_either(book, deep, leaf);
    rule_deny(book, "socket", EPERM, deep);
    expect_error(book, 2, "more than 400 tests");
}

static void test_rules_must_let_a_command_start(void **state)
{
    struct rulebook *book = *state;
    expect_error(book, 0, "execve, read, exit_group");

    rulebook_clear(book);
    rule_allow(book, "execve", NULL);
    rule_allow(book, "exit_group", NULL);
    rule_allow(book, "read", when(book, 0, COMPARE_EQ, 0));
    expect_error(book, 1, "any arguments: read");

    book = fresh_default(state);
    rule_kill(book, "execve", when(book, 2, COMPARE_EQ, 0));
    expect_error(book, 2, "stops execve");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RULEBOOK_TEST(test_overlapping_denies_must_share_an_errno),
        RULEBOOK_TEST(test_denies_that_conditions_keep_apart_may_differ),
        RULEBOOK_TEST(test_an_overlap_too_costly_to_rule_out_is_an_error),
        RULEBOOK_TEST(test_a_value_or_mask_wider_than_its_argument_is_an_error),
        RULEBOOK_TEST(test_an_argument_that_the_call_lacks_gets_a_warning),
        RULEBOOK_TEST(test_rules_at_the_cap_build_and_one_more_test_is_an_error),
        RULEBOOK_TEST(test_a_very_deep_condition_meets_the_cap_before_the_stack_ends),
        RULEBOOK_TEST(test_rules_must_let_a_command_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
