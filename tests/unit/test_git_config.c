#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "runtime/project/guard/git_settings.h"
#include "runtime/project/guard/rules.h"

static struct git_config parsed(struct arena *arena, const char *text)
{
    struct git_config config;
    assert_int_equal(git_config_parse(arena, text, strlen(text), &config), 0);
    return config;
}

static const char *listed(struct arena *arena, const struct git_config *config)
{
    const char *list = "";
    LIST_EACH (setting, config->settings)
        list = arena_printf(arena, "%s%s=%s|", list, setting->key, setting->value);
    return list;
}

/* As `git config --list` gives them. */
static void test_settings_read_as_git_reads_them_and_can_be_written_again(void **state)
{
    static const char *const cases[][2] = {
        {"\xef\xbb\xbf[Core]\r\n\tFSMonitor = a b \r\n", "core.fsmonitor=a b|"},
        {"[user] name = n\n[core]pager=p", "user.name=n|core.pager=p|"},
        {"[a][b]c\n", "b.c=true|"},
        {"[a.B]\nc=1\n[a \"B\\\"\\x]\"]\nc=2\n", "a.b.c=1|a.B\"x].c=2|"},
        {"[a]\nb = 1\\\n[c]\nd = 2\n", "a.b=1[c]|a.d=2|"},
        {"[a]\nb = 1 # \\\n[c]\nd = \" ;#\\n\"\n", "a.b=1|c.d= ;#\n|"},
        {"[a]\n; b = 1\\\nc = 2\rd = 3\n", "a.c=2\rd = 3|"},
    };
    AUTO_ARENA struct arena arena = {0};
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUFFER struct buffer written = {0};
        struct git_config config = parsed(&arena, cases[i][0]);
        assert_string_equal(listed(&arena, &config), cases[i][1]);
        LIST_EACH (setting, config.settings)
            git_config_append(&written, setting,
                              setting > config.settings.items ? setting - 1 : NULL);
        config = parsed(&arena, buffer_text(&written));
        assert_string_equal(listed(&arena, &config), cases[i][1]);
    }
}

static void test_what_git_refuses_or_could_read_otherwise_is_refused(void **state)
{
    static const char *const cases[] = {"[a",         "[]",          "[a \"b]\n", "[a \"b\" ]",
                                        "[a]\n1 = 2", "[a]\nb = \"", "[a]\nb c",  "[a]\nb = \\q"};
    static const char with_nul[] = "[branch \"x\0\"]\nmerge = 1\n";
    AUTO_ARENA struct arena arena = {0};
    struct git_config config;
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(git_config_parse(&arena, cases[i], strlen(cases[i]), &config), -1);
    assert_int_equal(git_config_parse(&arena, with_nul, sizeof with_nul - 1, &config), -1);
}

static void test_a_merge_keeps_the_users_text_and_takes_only_harmless_changes(void **state)
{
#define ORIGIN "# mine\n[remote \"origin\"]\n\turl = https://example.org/a\n"
#define MAIN "[branch \"main\"]\n\tremote = origin\n"
#define OLD "[branch \"old\"]\n\tremote = origin\n"
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer merged = {0};
    string_list dropped = {0};
    const struct git_config original = parsed(&arena, ORIGIN OLD MAIN);
    const struct git_config changed =
        parsed(&arena, "[remote \"origin\"]\nurl = https://example.org/b\n"
                       "[branch \"main\"]\nremote = https://example.org/b\n"
                       "[branch \"new\"]\nremote = origin\n[core]\nfsmonitor = x\n");
    struct git_config current = parsed(&arena, ORIGIN OLD MAIN "[alias]\n\ts = status");
    (void)state;
    git_settings_merge(&arena, &original, &changed, &current, &merged, &dropped);
    assert_string_equal(buffer_text(&merged),
                        ORIGIN MAIN "[alias]\n\ts = status\n[branch \"new\"]\n\tremote = origin\n");
    assert_int_equal(dropped.count, 3);
    assert_string_equal(dropped.items[0], "remote.origin.url");
    assert_string_equal(dropped.items[1], "branch.main.remote");
    assert_string_equal(dropped.items[2], "core.fsmonitor");
}

static void test_a_key_is_not_harmless_for_resembling_one_that_is(void **state)
{
    (void)state;
    assert_true(git_setting_is_harmless(&(struct git_setting){"branch.a.b.github-pr-base", "x"}));
    assert_true(git_setting_is_harmless(&(struct git_setting){"color.diff.meta", "x"}));
    assert_false(
        git_setting_is_harmless(&(struct git_setting){"branch.a.github-pr-.mergeoptions", "x"}));
}

static void test_names_compare_as_a_file_system_without_case_would(void **state)
{
    (void)state;
    assert_true(name_is(".VSCode", ".vscode"));
    assert_true(name_is(".v\u017fcode", ".vscode"));
    assert_true(name_is("con\ufb01g", "config"));
    assert_true(name_is(".g\u200cit", ".git"));
    assert_false(name_is(".git\u00e9", ".git"));
    assert_false(name_is(".gi", ".git"));
    assert_false(name_is(".git\xff", ".git"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_settings_read_as_git_reads_them_and_can_be_written_again),
        cmocka_unit_test(test_what_git_refuses_or_could_read_otherwise_is_refused),
        cmocka_unit_test(test_a_merge_keeps_the_users_text_and_takes_only_harmless_changes),
        cmocka_unit_test(test_a_key_is_not_harmless_for_resembling_one_that_is),
        cmocka_unit_test(test_names_compare_as_a_file_system_without_case_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
