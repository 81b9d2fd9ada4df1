/* Known answers from the model and the program, in the interpreter and in the kernel. */
#include "tests/unit/support/range.h"
#include "tests/unit/support/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FAILS_WITH(errno_value) (SECCOMP_RET_ERRNO | (errno_value))

static uint32_t answer(struct syscall_program program, int number, uint64_t first)
{
    struct seccomp_data data = native_call(number);
    data.args[0] = first;
    return filter_run(program, &data).action;
}

static void add_layered_rules(struct rulebook *book)
{
    rule_deny(book, "socket", EACCES, when(book, 0, COMPARE_GE, 4));
    rule_kill(book, "socket", when(book, 0, COMPARE_EQ, 5));
    rule_allow(book, "socket", when(book, 0, COMPARE_NE, 0));
    rule_deny(book, "socket", ENOSYS, when(book, 0, COMPARE_GE, 3));
    rule_deny(book, "socket", 0, when(book, 0, COMPARE_EQ, 2));
}

static void test_kill_beats_deny_beats_allow_and_the_earlier_deny_gives_the_errno(void **state)
{
    struct rulebook *book = *state;
    add_layered_rules(book);
    struct syscall_program program = rulebook_build(book, false, -1);
    const uint32_t actions[] = {FAILS_WITH(EPERM),  SECCOMP_RET_ALLOW,  FAILS_WITH(0),
                                FAILS_WITH(ENOSYS), FAILS_WITH(EACCES), SECCOMP_RET_KILL_PROCESS};
    const uint32_t lines[] = {0, 3, 5, 4, 1, 2};
    for (uint64_t value = 0; value < COUNT_OF(actions); value++) {
        assert_int_equal(answer(program, SYS_socket, value), actions[value]);
        struct syscall_verdict verdict =
            syscall_judge(&book->rules, SYS_socket, (uint64_t[6]){value});
        assert_int_equal(verdict.rule ? verdict.rule->span.line : 0, lines[value]);
    }
    assert_int_equal(answer(program, SYS_getpid, 0), FAILS_WITH(EPERM));
    assert_int_equal(answer(program, 400, 0), FAILS_WITH(ENOSYS));
}

static void test_the_supervisor_hears_of_refusals_but_not_of_enosys_or_feigned_success(void **state)
{
    add_layered_rules(*state);
    struct syscall_program program = rulebook_build(*state, true, -1);
    const uint32_t actions[] = {SECCOMP_RET_USER_NOTIF, SECCOMP_RET_ALLOW,
                                FAILS_WITH(0),          FAILS_WITH(ENOSYS),
                                SECCOMP_RET_USER_NOTIF, SECCOMP_RET_USER_NOTIF};
    for (uint64_t value = 0; value < COUNT_OF(actions); value++)
        assert_int_equal(answer(program, SYS_socket, value), actions[value]);
}

static void check_other_architectures(void **state, bool notify)
{
    struct syscall_program program = rulebook_build(*state, notify, -1);
    uint32_t action = notify ? SECCOMP_RET_USER_NOTIF : SECCOMP_RET_KILL_PROCESS;
    for (int number = 0; number < SYSCALL_NUMBER_LIMIT; number++) {
        struct seccomp_data i386 = {number, AUDIT_ARCH_I386}, arm = {number, AUDIT_ARCH_ARM};
        assert_int_equal(filter_run(program, &i386).action, action);
        assert_int_equal(filter_run(program, &arm).action, action);
#ifdef __x86_64__
        assert_int_equal(answer(program, __X32_SYSCALL_BIT | number, 0), action);
#endif
    }
}

static void test_calls_of_other_architectures_never_run(void **state)
{
    rule_allow(*state, "@default", NULL);
    check_other_architectures(state, false);
    check_other_architectures(state, true);
}

static void test_a_negative_constant_matches_however_the_caller_extends_it(void **state)
{
    rule_allow(*state, "openat", when(*state, 0, COMPARE_EQ, (uint64_t)AT_FDCWD));
    struct syscall_program program = rulebook_build(*state, false, -1);
    assert_int_equal(answer(program, SYS_openat, (uint64_t)AT_FDCWD), SECCOMP_RET_ALLOW);
    assert_int_equal(answer(program, SYS_openat, (uint32_t)AT_FDCWD), SECCOMP_RET_ALLOW);
    assert_int_equal(answer(program, SYS_openat, 100), FAILS_WITH(EPERM));
}

static void test_outright_allows_take_few_steps_and_never_read_an_argument(void **state)
{
    struct rulebook *book = *state;
    rule_allow(book, "read", when(book, 0, COMPARE_EQ, 0));
    rule_allow(book, "@default", NULL);
    rule_allow(book, "write", when(book, 0, COMPARE_EQ, 1));
    add_layered_rules(book);
    struct syscall_program program = rulebook_build(book, false, -1);
    assert_between(program.count, 1, 150);

    struct syscall_set allowed = syscall_set_named("@default");
    for (const struct syscall *call = NULL; (call = syscall_set_next(allowed, call));) {
        struct seccomp_data data = native_call(call->number);
        struct filter_run run = filter_run(program, &data);
        assert_int_equal(run.action, SECCOMP_RET_ALLOW);
        assert_false(run.read_arguments);
        assert_between(run.steps, 1, 16);
    }
}

static void expect_refusal(struct rulebook *book, const char *words)
{
    struct syscall_filter_options options = {.cache_dir = -1};
    struct syscall_program program;
    assert_int_equal(
        syscall_filter_build(&book->arena, &book->rules, &options, &program, &book->diags), -1);
    assert_int_equal(book->diags.list.count, 1);
    assert_non_null(strstr(book->diags.list.items[0].message, words));
    assert_int_not_equal(book->diags.list.items[0].span.line, 0);
    rulebook_clear(book);
}

static void test_unchecked_rules_that_cannot_be_enforced_are_refused(void **state)
{
    struct rulebook *book = *state;
    rule_deny(book, "ptrce", EPERM, NULL);
    expect_refusal(book, "unknown syscall 'ptrce'");
    rule_deny(book, "ptrace", 65536, NULL);
    expect_refusal(book, "errno 65536");
    rule_allow(book, "@default", when(book, 0, COMPARE_LT, 0x7fff));
    expect_refusal(book, "do not fit");
    for (uint64_t i = 0; i < 750; i++)
        rule_allow(book, "mmap", when_masked(book, 0, 0xffff0000ffff, COMPARE_EQ, i << 32 | i));
    expect_refusal(book, "do not fit");
}

/* Makes one call in a child under the rules. Gives its errno, 0, or minus the fatal signal. */
static int in_kernel(struct rulebook *book, long number, uint64_t first, uint64_t second)
{
    struct syscall_program program = rulebook_build(book, false, -1);
    struct sock_fprog filter = {(unsigned short)program.count, (void *)program.instructions};
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
            syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter) < 0)
            _exit(255);
        _exit(syscall(number, first, second, 0L) < 0 ? errno : 0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void test_the_kernel_enforces_each_action(void **state)
{
    struct rulebook *book = *state;
    rule_allow(book, "@default", NULL);
    rule_deny(book, "getppid", EXDEV, NULL);
    rule_deny(book, "fsync", 0, NULL);
    rule_kill(book, "getsid", NULL);
    assert_int_equal(in_kernel(book, SYS_getpid, 0, 0), 0);
    assert_int_equal(in_kernel(book, SYS_getppid, 0, 0), EXDEV);
    assert_int_equal(in_kernel(book, SYS_fsync, UINT64_MAX, 0), 0);
    assert_int_equal(in_kernel(book, SYS_getsid, 0, 0), -SIGSYS);
    assert_int_equal(in_kernel(book, SYS_personality, 0xffffffff, 0), EPERM);
#ifdef __x86_64__
    assert_int_equal(in_kernel(book, __X32_SYSCALL_BIT | SYS_getpid, 0, 0), -SIGSYS);
#endif
}

static void test_high_bits_do_not_get_a_call_past_the_kernel(void **state)
{
    struct rulebook *book = *state;
    const uint64_t no_descriptor = UINT64_MAX, high = UINT64_C(1) << 32;
    rule_allow(book, "@default", NULL);
    rule_allow(book, "ioctl", NULL);
    rule_deny(book, "ioctl", EXDEV, when(book, 1, COMPARE_EQ, FIOCLEX));
    rule_deny(book, "fchmod", EXDEV, when(book, 1, COMPARE_EQ, 0600));
    assert_int_equal(in_kernel(book, SYS_ioctl, no_descriptor, FIONCLEX), EBADF);
    assert_int_equal(in_kernel(book, SYS_ioctl, no_descriptor, FIOCLEX | high), EXDEV);
    assert_int_equal(in_kernel(book, SYS_fchmod, no_descriptor, 0644), EBADF);
    assert_int_equal(in_kernel(book, SYS_fchmod, no_descriptor, 0600 | 0x10000), EXDEV);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RULEBOOK_TEST(test_kill_beats_deny_beats_allow_and_the_earlier_deny_gives_the_errno),
        RULEBOOK_TEST(test_the_supervisor_hears_of_refusals_but_not_of_enosys_or_feigned_success),
        RULEBOOK_TEST(test_calls_of_other_architectures_never_run),
        RULEBOOK_TEST(test_a_negative_constant_matches_however_the_caller_extends_it),
        RULEBOOK_TEST(test_outright_allows_take_few_steps_and_never_read_an_argument),
        RULEBOOK_TEST(test_unchecked_rules_that_cannot_be_enforced_are_refused),
        RULEBOOK_TEST(test_the_kernel_enforces_each_action),
        RULEBOOK_TEST(test_high_bits_do_not_get_a_call_past_the_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
