#include "tests/unit/support/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/digest.h"
#include "base/fs/fd.h"
#include "compiler/seccomp/list.h"

/* Members on any architecture, each followed by a space. */
static size_t list_members(const char *group, struct buffer *out)
{
    size_t count = 0;
    for (size_t i = 0; i < syscall_list_count; i++) {
        if (syscall_set_has(syscall_set_named(group), &syscall_list[i])) {
            buffer_printf(out, "%s ", syscall_list[i].name);
            count++;
        }
    }
    return count;
}

static void test_every_call_is_found_by_its_name_and_its_number(void **state)
{
    (void)state;
    for (size_t i = 0; i < syscall_list_count; i++) {
        const struct syscall *call = &syscall_list[i];
        assert_ptr_equal(syscall_by_name(call->name), call);
        assert_true(call->number < SYSCALL_NUMBER_LIMIT);
        assert_int_equal(strspn(call->widths, "248"), syscall_argument_count(call));
        if (call->number >= 0)
            assert_ptr_equal(syscall_by_number(call->number), call);
    }
    assert_string_equal(syscall_name_of(SYS_openat), "openat");
    assert_string_equal(syscall_name_of(462), "mseal");
    assert_null(syscall_name_of(-1));
    assert_null(syscall_name_of(400));
}

static void test_numbers_agree_with_libseccomp_as_far_as_it_knows_them(void **state)
{
    (void)state;
    for (int number = 0; number <= 472; number++) {
        AUTO_FREE char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);
        if (name)
            assert_true(text_equal(syscall_name_of(number), name));
    }
}

/* A policy that says `version 1` must mean the same for ever: never change these. */
static void test_the_groups_of_version_1_never_change(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        size_t count;
        const char *digest;
    } pins[] = {
        {"@aio", 6, "94d065d22451ac93"},         {"@bpf", 1, "ac591a614f0e834a"},
        {"@chown", 4, "6710c3aa5979f2c7"},       {"@clock", 4, "692055be7ac2a3a1"},
        {"@debug", 8, "ffffb86c1d9ad18f"},       {"@default", 297, "d08b4107a3e53ac2"},
        {"@handle", 2, "a6683a0e2d415e70"},      {"@io_uring", 3, "92c0fb1eb69c8851"},
        {"@ipc", 18, "bb9791d7a78b79fc"},        {"@keyring", 3, "27305a83b27f6c29"},
        {"@module", 6, "2a2e24e57dd21ce4"},      {"@mount", 13, "f1412a9ca2fe4ef4"},
        {"@namespace", 3, "b9af8e7535352595"},   {"@network", 18, "afd83f64e7ab4f13"},
        {"@numa", 6, "987c6747cf4bce3a"},        {"@obsolete", 19, "7d22d6abca9a3a63"},
        {"@privileged", 43, "67bc967a3b8cd64b"}, {"@raw_io", 2, "a665319845ee68c3"},
        {"@reboot", 3, "449ccf632c84d2fe"},      {"@setuid", 9, "5c9fa902f30f4ae6"},
        {"@swap", 2, "483eddd4f2c0cdd2"},
    };
    for (size_t i = 0; i < COUNT_OF(pins); i++) {
        AUTO_BUFFER struct buffer members = {0};
        char digest[SHA256_HEX_SIZE];
        assert_string_equal(syscall_group_name(i), pins[i].name);
        assert_int_equal(list_members(pins[i].name, &members), pins[i].count);
        sha256_hex(members.data, members.length, digest);
        assert_memory_equal(digest, pins[i].digest, strlen(pins[i].digest));
    }
    assert_null(syscall_group_name(COUNT_OF(pins)));
}

static void test_default_leaves_out_what_is_dangerous_or_needs_a_condition(void **state)
{
    (void)state;
    static const char *const left_out[] = {"clone",      "clone3",      "ioctl",       "socket",
                                           "socketpair", "personality", "@namespace",  "@debug",
                                           "@io_uring",  "@bpf",        "userfaultfd", "@keyring",
                                           "@mount",     "@privileged", "@handle"};
    for (size_t i = 0; i < COUNT_OF(left_out); i++) {
        struct syscall_set set = syscall_set_named(left_out[i]);
        assert_non_null(syscall_set_next(set, NULL));
        for (const struct syscall *call = NULL; (call = syscall_set_next(set, call));)
            assert_false(syscall_set_has(syscall_set_named("@default"), call));
    }
}

static void test_the_manual_lists_the_members_of_every_group(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer manual = {0};
    struct error err;
    assert_int_equal(file_read(AT_FDCWD, "docs/reference/syscalls.md", 1 << 20, &manual, &err), 0);
    for (char *line_end = manual.data; (line_end = strchr(line_end, '\n'));)
        *line_end = ' ';
    for (size_t i = 0; syscall_group_name(i); i++) {
        AUTO_BUFFER struct buffer entry = {0};
        buffer_printf(&entry, "**%s**: `", syscall_group_name(i));
        list_members(syscall_group_name(i), &entry);
        entry.data[entry.length - 1] = '`';
        if (!strstr(manual.data, entry.data))
            fail_msg("the manual lacks %s", entry.data);
    }
}

static void test_widths_are_those_that_the_kernel_uses(void **state)
{
    (void)state;
    assert_int_equal(syscall_argument_bits(syscall_by_name("ioctl"), 1), 32);
    assert_int_equal(syscall_argument_bits(syscall_by_name("ioctl"), 2), 64);
    assert_int_equal(syscall_argument_bits(syscall_by_name("clone"), 0), 32);
    assert_int_equal(syscall_argument_bits(syscall_by_name("unshare"), 0), 64);
    assert_int_equal(syscall_argument_bits(syscall_by_name("writev"), 0), 32);
    assert_int_equal(syscall_argument_bits(syscall_by_name("openat"), 3), 16);
    assert_int_equal(syscall_argument_bits(syscall_by_name("getpid"), 0), 64);
}

static void test_a_call_of_another_architecture_is_a_name_with_no_members(void **state)
{
    (void)state;
    const struct syscall elsewhere = {.name = "elsewhere", .number = -1};
    assert_null(syscall_set_next((struct syscall_set){.call = &elsewhere}, NULL));
    assert_true(syscall_name_is_known("arch_prctl"));
    assert_false(syscall_name_is_known("@nothing"));
    assert_false(syscall_name_is_known(""));
}

static void test_constants_and_errnos_resolve_by_name(void **state)
{
    (void)state;
    uint64_t value;
    assert_true(syscall_constant_value("TIOCSTI", &value));
    assert_int_equal(value, 0x5412);
    assert_true(syscall_constant_value("CLONE_IO", &value));
    assert_int_equal(value, 0x80000000);
    assert_false(syscall_constant_value("AF_NOTHING", &value));

    int number;
    assert_true(errno_value_of("EWOULDBLOCK", &number));
    assert_string_equal(errno_name_of(number), "EAGAIN");
    assert_false(errno_value_of("ENOTHING", &number));
    assert_null(errno_name_of(0));
}

static const char *suggested(void (*offer)(struct suggestion *), const char *typed)
{
    struct suggestion suggestion = {.typed = typed};
    offer(&suggestion);
    return suggestion.best ? suggestion.best : "";
}

static void test_mistyped_names_get_a_suggestion(void **state)
{
    (void)state;
    assert_string_equal(suggested(syscall_name_suggest, "ptrce"), "ptrace");
    assert_string_equal(suggested(syscall_name_suggest, "@defalt"), "@default");
    assert_string_equal(suggested(syscall_constant_suggest, "AF_UNX"), "AF_UNIX");
    assert_string_equal(suggested(errno_name_suggest, "EACCESS"), "EACCES");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_call_is_found_by_its_name_and_its_number),
        cmocka_unit_test(test_numbers_agree_with_libseccomp_as_far_as_it_knows_them),
        cmocka_unit_test(test_the_groups_of_version_1_never_change),
        cmocka_unit_test(test_default_leaves_out_what_is_dangerous_or_needs_a_condition),
        cmocka_unit_test(test_the_manual_lists_the_members_of_every_group),
        cmocka_unit_test(test_widths_are_those_that_the_kernel_uses),
        cmocka_unit_test(test_a_call_of_another_architecture_is_a_name_with_no_members),
        cmocka_unit_test(test_constants_and_errnos_resolve_by_name),
        cmocka_unit_test(test_mistyped_names_get_a_suggestion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
