#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "runtime/streams/escape_filter.h"

#define E "\033"
#define ST E "\\"

struct example {
    const char *written, *shown; /* NULL: the same */
};

/* However the output is cut into writes, the result is the same. */
static void check(const struct example *examples, size_t count, bool allows, bool finishes)
{
    for (const struct example *each = examples; each < examples + count; each++) {
        size_t length = strlen(each->written);
        for (size_t cut = 0; cut <= length; cut++) {
            struct escape_filter filter = {.allows_clipboard = allows};
            AUTO_BUFFER struct buffer out = {0};
            escape_filter_feed(&filter, each->written, cut, &out);
            escape_filter_feed(&filter, each->written + cut, length - cut, &out);
            if (finishes)
                escape_filter_finish(&filter, &out);
            assert_string_equal(buffer_text(&out),
                                each->shown && !allows ? each->shown : each->written);
        }
    }
}

static const struct example clipboard[] = {
    {"a" E "]52;c;eA==\007b", "ab"},
    {"a" E "]52;c;?" ST "b", "ab"},
    {"a" E "]00052;;eA==\007b", "ab"},
    {"a" E "]4294967348;c;eA==\007b", "ab"},
    {"a" E "]0000000000000000000052;c;eA==\007b", "ab"},
    {"a" E "] 52;c;eA==\007b", "ab"},
    {"a" E "]5\n2;c;eA==\007b", "ab"},
    {"a\23552;c;eA==\234b", "ab"},
    {"a\302\23552;c;eA==\302\234b", "ab"},
    {"a" E "]5522;type=read;eA==" ST "b", "ab"},
    {"a" E "]1337;Copy=:eA==\007b", "ab"},
    {"a" E "]1337;CopyToClipboard=\007b" E "]1337;EndCopy\007", "ab"},
    {"a" E "]50;CopyToClipboard=\007b", "ab"},
    {"a" E "Ptmux;" E E "]52;c;eA==" E ST ST "b", "ab"},
    {"a" E "P" E "]52;c;eA==\007" ST "b", "ab"},
    {"a" E "]52;c;eA==" E "[Kb", "a" E "[Kb"},
    {E "\n]52;c;eA==\007b", E "\n" ST "b"},
    {E "\303\251]52;c;eA==\007b", E "\303\251" ST "b"},
    {E E "]52;\007]52;c;eA==\007", E ST "]52;c;eA==\007"},
    {E "]5" E "]52;\0072;c;eA==\007", E "]5" ST "2;c;eA==\007"},
    {E "Px" E ST "]52;c;eA==\007", E "Px" ST E ST "]52;c;eA==\007"},
    {"a\340\202\23552;c;eA==\007b", "a\340\202b"},
};

static void test_clipboard_sequences_are_removed_in_any_spelling(void **state)
{
    (void)state;
    check(clipboard, COUNT_OF(clipboard), false, false);
}

static void test_they_pass_where_the_policy_allows_it(void **state)
{
    (void)state;
    check(clipboard, COUNT_OF(clipboard), true, false);
}

static void test_text_and_other_sequences_pass_unchanged(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"plain ]52;c; \t\r\n\007"},
        {"”52; ❝ Ý \302\240£ ě ܐ 𝐝 😐"},
        {E "[1;38:2::1:2:3mred" E "[m" E "[2J" E "7" E "8" E "(0q" E "(B"},
        {E "]0;”title”\007" E "]520;x" ST E "]5;x\007" E "]11;?" ST},
        {E "]8;;https://example.org" ST "link" E "]8;;" ST},
        {E "]1337;File=inline=1:eA==\007" E "]1337;CurrentDir=/\007" E "]50;?\007"},
        {E "Pq#0~~" ST E "P+q544e" ST E "Ptm" ST E "_Ga=T;eA==" ST},
        {E "[?1049h" E "[>1u" E "[?25l" E "[?25h" E "[<u" E "[?1049l"},
    };
    check(examples, COUNT_OF(examples), false, true);
}

static void test_what_was_left_set_or_unfinished_is_undone(void **state)
{
    (void)state;
#define UNDONE(written, undo)                                                                      \
    {                                                                                              \
        written, written undo                                                                      \
    }
    static const struct example examples[] = {
        UNDONE(E "[>1u" E "[?1049h" E "[>1u" E "[>3u", E "[<2u" E "[?1049l" E "[<1u"),
        UNDONE(E "[?1000;1006;2004h" E "[?25l", E "[?25h" E "[?1000l" E "[?1006l" E "[?2004l"),
        UNDONE(E "[31m" E "[5 q" E "=" E "[>4;2m", E "[>4m" E ">" E "[0 q" E "[0m"),
        UNDONE(E "]4;1;red\007" E "]10;#fff;#000\007", E "]104" ST E "]110" ST E "]111" ST),
        UNDONE(E "[2;9r" E "[4h" E "(0\016", E "7" E "[r" E "8" E "[4l" E "(B\017"),
        UNDONE(E "]0;title", ST),
        UNDONE(E "[3", ST),
        {"a" E "]5", "a"},
        {"a" E, "a"},
    };
    check(examples, COUNT_OF(examples), false, true);
}

static void test_an_endless_sequence_hides_only_so_much(void **state)
{
    (void)state;
    struct escape_filter filter = {0};
    AUTO_BUFFER struct buffer out = {0};
    escape_filter_feed(&filter, E "]52", 4, &out);
    for (size_t i = 0; i < MAX_REMOVED_BYTES + 3; i++)
        escape_filter_feed(&filter, ";", 1, &out);
    assert_string_equal(buffer_text(&out), ";;;");
}

static void test_no_mix_of_fragments_joins_into_a_clipboard_sequence(void **state)
{
    (void)state;
    static const char *const fragments[] = {E,      E,      "\033]", "]",     "5",    "2", "52;",
                                            ";",    "0",    "\007",  "\\",    "\030", "P", "\235",
                                            "\302", "\220", "\234",  "tmux;", "\n",   "["};
    static const char *const forbidden[] = {"\033]52;", "\033]052;", "\23552;"};
    unsigned seed = 1;
    for (int round = 0; round < 100000; round++) {
        struct escape_filter filter = {0};
        AUTO_BUFFER struct buffer out = {0};
        for (int i = 0; i < 12; i++) {
            const char *fragment = fragments[(size_t)rand_r(&seed) % COUNT_OF(fragments)];
            escape_filter_feed(&filter, fragment, strlen(fragment), &out);
        }
        escape_filter_finish(&filter, &out);
        buffer_puts(&out, "52;");
        /* A terminal skips new lines within a sequence. */
        size_t kept = 0;
        for (size_t i = 0; i < out.length; i++)
            if (out.data[i] != '\n')
                out.data[kept++] = out.data[i];
        buffer_set_length(&out, kept);
        for (size_t i = 0; i < COUNT_OF(forbidden); i++)
            assert_null(strstr(out.data, forbidden[i]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_clipboard_sequences_are_removed_in_any_spelling),
        cmocka_unit_test(test_they_pass_where_the_policy_allows_it),
        cmocka_unit_test(test_text_and_other_sequences_pass_unchanged),
        cmocka_unit_test(test_what_was_left_set_or_unfinished_is_undone),
        cmocka_unit_test(test_an_endless_sequence_hides_only_so_much),
        cmocka_unit_test(test_no_mix_of_fragments_joins_into_a_clipboard_sequence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
