/* What a loaded policy holds. Its diagnostics are tested through `policy check`. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/fs/fd.h"
#include "compiler/compile.h"
#include "compiler/policy/policy.h"
#include "compiler/resolve/load.h"
#include "compiler/seccomp/filter.h"
#include "policy-lang/profiles.h"
#include "tests/unit/support/range.h"

#define EVERYTHING "tests/fixtures/everything.policy"

static struct arena arena;

static int free_arena(void **state)
{
    (void)state;
    arena_free(&arena);
    return 0;
}

static const struct policy *load(const char *name, const char *text)
{
    struct diagnostics diags = {.arena = &arena};
    const struct policy *policy = policy_load(&arena, name, &(string_list){&text, 1}, &diags);
    if (!policy)
        fail_msg("%s: %s", text, diags.list.items[0].message);
    return policy;
}

static bool allows(const struct policy *policy, int call, uint64_t arg0, uint64_t arg1,
                   uint64_t arg2)
{
    return syscall_judge(&policy->syscalls, call, (uint64_t[6]){arg0, arg1, arg2}).action ==
           SYSCALL_ALLOW;
}

static void test_every_profile_allows_ordinary_calls_and_no_more(void **state)
{
    (void)state;
    static const uint64_t namespaces[] = {CLONE_NEWNS,  CLONE_NEWCGROUP, CLONE_NEWUTS,
                                          CLONE_NEWIPC, CLONE_NEWUSER,   CLONE_NEWPID,
                                          CLONE_NEWNET};
    for (const struct profile *profile = profiles; profile->name; profile++) {
        const struct policy *policy = load(profile->name, "");
        assert_true(allows(policy, SYS_clone, CLONE_VM | CLONE_VFORK | SIGCHLD, 0, 0));
        for (size_t i = 0; i < COUNT_OF(namespaces); i++)
            assert_false(allows(policy, SYS_clone, namespaces[i] | SIGCHLD, 0, 0));
        assert_int_equal(syscall_judge(&policy->syscalls, SYS_clone3, (uint64_t[6]){0}).errno_value,
                         ENOSYS);
        assert_true(allows(policy, SYS_ioctl, 0, TIOCGWINSZ, 0));
        assert_false(allows(policy, SYS_ioctl, 0, TIOCSTI, 0));
        assert_false(allows(policy, SYS_ioctl, 0, UINT64_C(1) << 32 | TIOCSTI, 0));
        assert_false(allows(policy, SYS_ioctl, 0, TIOCLINUX, 0));
        assert_true(allows(policy, SYS_socketpair, AF_UNIX, SOCK_STREAM, 0));
        assert_true(allows(policy, SYS_socket, AF_INET6, SOCK_STREAM, 0));
        assert_true(allows(policy, SYS_socket, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
        assert_false(allows(policy, SYS_socket, AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER));
        assert_false(allows(policy, SYS_socket, AF_VSOCK, SOCK_STREAM, 0));
        assert_true(allows(policy, SYS_personality, 0xffffffff, 0, 0));
        assert_true(allows(policy, SYS_personality, 0x40000, 0, 0));
        assert_false(allows(policy, SYS_personality, 0x400000, 0, 0));
        assert_true(allows(policy, SYS_ptrace, 0, 0, 0));
        assert_false(allows(policy, SYS_perf_event_open, 0, 0, 0));
        assert_false(policy->limits[LIMIT_OUTPUT].set || policy->limits[LIMIT_CPUS].set);
    }
}

static void test_profiles_rise_in_isolation_and_only_low_accepts_less(void **state)
{
    (void)state;
    static const char *const backends[] = {"process", "namespace", "gvisor", "microvm"};
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        const struct policy *policy = load(profiles[i].name, "");
        assert_string_equal(policy->name, profiles[i].name);
        assert_string_equal(threat_name(policy->threat), profiles[i].name);
        assert_string_equal(isolation_name(policy->isolation), backends[i]);
        assert_int_equal(policy->accept_weaker_isolation.set, i == 0);
        assert_int_equal(policy->limits[LIMIT_DISK].set, i > 0);
        assert_int_equal(policy->limits[LIMIT_FILES].set, i > 0);
    }
}

static void test_one_allow_widens_a_profile(void **state)
{
    (void)state;
    const struct policy *policy = load("medium", "syscalls { allow keyctl, socket }");
    assert_true(allows(policy, SYS_keyctl, 0, 0, 0));
    assert_true(allows(policy, SYS_socket, AF_VSOCK, 0, 0));
}

static void test_unless_is_the_exact_opposite_of_if(void **state)
{
    (void)state;
    static const char condition[] = "arg0 < 1 or arg0 > 2 and (arg1 <= 1 or arg1 >= 3) and arg2 & "
                                    "1 | 2 != 2 or arg0 == 2 and arg1 == 2";
    const struct policy *plain =
        load("medium", arena_printf(&arena, "syscalls { remove allow ptrace; allow ptrace if %s }",
                                    condition));
    const struct policy *inverse = load(
        "medium", arena_printf(&arena, "syscalls { remove allow ptrace; allow ptrace unless %s }",
                               condition));
    for (uint64_t i = 0; i < 128; i++) {
        uint64_t a = i % 4, b = i / 4 % 4, c = i / 16;
        bool holds = a < 1 || (a > 2 && (b <= 1 || b >= 3) && (c & 3) != 2) || (a == 2 && b == 2);
        assert_int_equal(allows(plain, SYS_ptrace, a, b, c), holds);
        assert_int_equal(allows(inverse, SYS_ptrace, a, b, c), !holds);
    }
}

static void test_every_block_reaches_the_snapshot(void **state)
{
    (void)state;
    AUTO_JSON *expected = json_load_file("tests/fixtures/everything.snapshot.json", 0, NULL);
    AUTO_BUFFER struct buffer canonical = {0};
    json_append_canonical(&canonical, expected);
    const struct policy *policy = load(EVERYTHING, "");
    assert_string_equal(policy->snapshot, canonical.data);
    assert_string_equal(policy->name, "everything");
}

static void test_a_snapshot_is_canonical_with_ceilings_and_stray_bytes(void **state)
{
    (void)state;
    const char *snapshot =
        load("medium", "within \"low\"; env { set \"TERM\" \"\\xff\"; set \"TZ\" \"[\\\"\\x01{\" }")
            ->snapshot;
    AUTO_JSON *parsed = json_loads(snapshot, JSON_REJECT_DUPLICATES, NULL);
    AUTO_BUFFER struct buffer canonical = {0};
    json_append_canonical(&canonical, parsed);
    assert_string_equal(snapshot, canonical.data);
    assert_non_null(strstr(snapshot, "{\"base64\":\"/w==\"}"));
    assert_non_null(strstr(snapshot, load("low", "")->sha256));
}

static void test_basic_replaces_an_inherited_header_and_reaches_the_snapshot(void **state)
{
    (void)state;
    const struct policy *policy = load(
        EVERYTHING, "credential forge { basic \"git\"; size 1KiB; revoke command \"b\", \"a\" }");
    assert_non_null(strstr(policy->snapshot,
                           "\"header\":{\"basic_user\":\"git\",\"name\":\"authorization\","
                           "\"value\":\"Basic {}\"},\"name\":\"forge\",\"requests\":100,"
                           "\"revoke\":[\"b\",\"a\"],\"size\":1024}"));
}

static void test_a_new_output_limit_replaces_the_inherited_kill(void **state)
{
    (void)state;
    assert_true(load(EVERYTHING, "")->output_kills.set);
    assert_false(load(EVERYTHING, "limits { output 2MiB }")->output_kills.set);
    assert_false(load(EVERYTHING, "limits { output unlimited }")->output_kills.set);
}

static void test_written_rules_read_back_as_the_same_policy(void **state)
{
    (void)state;
    const struct policy *policy = load(
        EVERYTHING,
        "syscalls { deny pread64 errno 4000 if (arg0 == 1 or arg1 == 2) and arg3 & (1 | 4) != 0 }");
    AUTO_BUFFER struct buffer text = {0};
    LIST_EACH (rule, policy->syscalls) {
        buffer_puts(&text, "syscalls { ");
        syscall_rule_format(rule, &text);
        buffer_puts(&text, " }\n");
    }
    assert_non_null(strstr(text.data, "deny socket if arg0 != AF_UNIX }"));
    assert_string_equal(load(EVERYTHING, text.data)->sha256, policy->sha256);
}

static void test_any_bytes_survive_as_a_string_literal(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer value = {0};
    AUTO_BUFFER struct buffer text = {0};
    for (int byte = 1; byte < 256; byte++)
        buffer_putc(&value, (char)byte);
    buffer_puts(&value, "\\u0041 \xe2\x80\xa8 \xe6\x97\xa5");
    buffer_puts(&text, "env { set \"A\" ");
    policy_append_string(&text, value.data);
    buffer_puts(&text, " }");
    assert_string_equal(load("medium", text.data)->env.items[0].value, value.data);
}

static void test_the_runtimes_own_rules_may_feign_success_and_keep_their_order(void **state)
{
    (void)state;
    struct diagnostics diags = {.arena = &arena};
    syscall_rule_list rules = {0};
    assert_int_equal(policy_load_syscalls(&arena, "<own>",
                                          "syscalls { deny setuid errno 0; deny chown }", &rules,
                                          &diags),
                     0);
    assert_int_equal(rules.count, 2);
    assert_string_equal(rules.items[0].name, "setuid");
    assert_int_equal(rules.items[0].errno_value, 0);
    assert_int_equal(rules.items[1].errno_value, EPERM);
    assert_int_equal(policy_load_syscalls(&arena, "<own>", "limits { pids 1 }", &rules, &diags),
                     -1);
}

static void mutate(struct buffer *text, unsigned short seed[3])
{
    static const char bytes[] = "{}();,\"\\\n\r#&|=<! a0.@*/\xe2\x80\xff";
    size_t at = (size_t)nrand48(seed) % text->length;
    size_t length = (size_t)nrand48(seed) % 12;
    if (length < 6 || at + length >= text->length) {
        text->data[at] = bytes[(size_t)nrand48(seed) % (sizeof bytes - 1)];
        return;
    }
    memmove(text->data + at, text->data + at + length, text->length - at - length);
    buffer_set_length(text, text->length - length);
}

static void test_a_damaged_policy_gives_a_policy_or_errors_but_never_both(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer original = {0};
    struct error err;
    assert_int_equal(file_read(AT_FDCWD, EVERYTHING, 1 << 20, &original, &err), 0);
    unsigned short seed[3] = {4, 5, 6};
    unsigned valid = 0;
    for (unsigned round = 0; round < 2000; round++) {
        AUTO_ARENA struct arena scratch = {0};
        AUTO_BUFFER struct buffer text = {0};
        AUTO_BUFFER struct buffer report = {0};
        buffer_puts(&text, original.data);
        for (unsigned i = 0; i <= round % 8; i++)
            mutate(&text, seed);
        struct diagnostics diags = {.arena = &scratch};
        const char *with = text.data;
        const struct policy *policy =
            policy_load(&scratch, "medium", &(string_list){&with, 1}, &diags);
        assert_int_equal(policy != NULL, diags.error_count == 0);
        diagnostics_render(&diags, false, &report);
        assert_true(utf8_is_valid(buffer_text(&report), report.length));
        valid += policy != NULL;
    }
    assert_between(valid, 1, 1999);
}

#define TEST(name) cmocka_unit_test_teardown(name, free_arena)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_every_profile_allows_ordinary_calls_and_no_more),
        TEST(test_profiles_rise_in_isolation_and_only_low_accepts_less),
        TEST(test_one_allow_widens_a_profile),
        TEST(test_unless_is_the_exact_opposite_of_if),
        TEST(test_every_block_reaches_the_snapshot),
        TEST(test_a_snapshot_is_canonical_with_ceilings_and_stray_bytes),
        TEST(test_basic_replaces_an_inherited_header_and_reaches_the_snapshot),
        TEST(test_a_new_output_limit_replaces_the_inherited_kill),
        TEST(test_written_rules_read_back_as_the_same_policy),
        TEST(test_any_bytes_survive_as_a_string_literal),
        TEST(test_the_runtimes_own_rules_may_feign_success_and_keep_their_order),
        TEST(test_a_damaged_policy_gives_a_policy_or_errors_but_never_both),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
