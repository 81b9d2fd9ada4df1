#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "compiler/compile.h"
#include "compiler/decompile/decompile.h"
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

static void assert_decompiles(const char *name, const char *with)
{
    AUTO_ARENA struct arena arena = {0};
    const struct policy *policy = load(&arena, name, with);
    struct decompiled decompiled;
    struct error err;
    if (policy_decompile(&arena, policy->snapshot, &decompiled, &err) < 0)
        fail_msg("%s with %s: %s", name, with, err.message);
    assert_string_equal(decompiled.policy->sha256, policy->sha256);
}

static void test_every_kind_of_rule_is_printed_as_text_that_gives_it_again(void **state)
{
    (void)state;
    static const char *const names[] = {"low", "critical", "agent:claude",
                                        "tests/fixtures/everything.policy"};
    static const char credential[] =
        "network { allow \"a.example.org\" port 80 }; credential a { from command \"a\", \"\"\n"
        "basic \"git\"; allow PUT \"https://a.example.org:80\"; size 1KB; refresh 90s\n"
        "revoke command \"b\"; placeholder stable }";
    static const char *const lines[] = {
        "within \"medium\"; project { forbid }",
        "image \"a\"; writable image; user root; terminal { allow clipboard }",
        "project { allow \".idea\" }; artifacts { release \"a.pem\"; size 1001B }",
        "env { set \"A\" \"\\xff\\n\\\"\\\\ \\xe2\\x80\\xae\\x01\" }",
        "filesystem { readonly \"~\" optional; readonly workspace \"a/**\" }",
        "limits { wall unlimited; cpus 1.25; grace 0s; output 0B }",
        "syscalls { deny kill errno 4000 if arg0 == 1 and (arg1 < 2 or arg1 & 0xf0 > 16) }",
        "syscalls { deny openat if arg0 == AT_FDCWD }",
        "network { deny \"a.example.org\"; deny \"::1\" port 25; allow \"*\" port 1; listen 80 }",
        "network { allow GET \"http://[fd00::1]:443/a*\" at \"fd00::/8\" }",
        credential,
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_decompiles(names[i], "");
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_decompiles("medium", lines[i]);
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
        cmocka_unit_test(test_every_kind_of_rule_is_printed_as_text_that_gives_it_again),
        cmocka_unit_test(test_a_rule_that_would_be_lost_refuses_the_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
