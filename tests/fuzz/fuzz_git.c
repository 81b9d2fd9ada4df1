/*
 * Git's settings, as a task leaves them.
 *
 * They must survive a round trip, and only harmless ones may be carried back.
 */
#include <string.h>

#include "base/text.h"
#include "runtime/project/guard/git_settings.h"
#include "tests/fuzz/fuzz.h"

static const char users[] = "[core]\n\tpager = less\n[remote \"origin\"]\n\turl = ../a\n"
                            "[branch \"main\"]\n\tremote = origin\n\tmerge = refs/heads/main\n";

static struct git_config parse_own(struct arena *arena, const char *text)
{
    struct git_config config;
    REQUIRE(git_config_parse(arena, text, strlen(text), &config) == 0);
    return config;
}

static void write_again(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer written = {0};
    struct git_config config;
    if (git_config_parse(&arena, input.at, input.length, &config) < 0)
        return;
    LIST_EACH (setting, config.settings)
        git_config_append(&written, setting, setting > config.settings.items ? setting - 1 : NULL);
    const struct git_config again = parse_own(&arena, buffer_text(&written));
    REQUIRE(again.settings.count == config.settings.count);
    for (size_t i = 0; i < config.settings.count; i++)
        REQUIRE(text_equal(again.settings.items[i].key, config.settings.items[i].key) &&
                text_equal(again.settings.items[i].value, config.settings.items[i].value));
}

static void carry_back(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer text = {0};
    const struct git_config original = parse_own(&arena, users);
    struct git_config changed, current = parse_own(&arena, users);
    string_list dropped = {0};
    if (git_config_parse(&arena, input.at, input.length, &changed) < 0)
        return;
    git_settings_merge(&arena, &original, &changed, &current, &text, &dropped);
    const struct git_config merged = parse_own(&arena, buffer_text(&text));
    LIST_EACH (setting, merged.settings)
        REQUIRE(git_config_has(&original, setting) || git_setting_is_harmless(setting));
    LIST_EACH (setting, original.settings)
        REQUIRE(git_config_has(&merged, setting) || text_starts_with(setting->key, "branch."));
}

part *const parts[] = {write_again, carry_back, NULL};

void prepare(void)
{
    seed(write_again, BYTES("[a.B] c\r\n[a \"\\\"x\"]\n; d\ne = \" #\\t\" f\\\n g # h\n"));
    seed(write_again, BYTES(users));
    seed(carry_back, BYTES(users));
    seed(carry_back, BYTES("[branch \"a\"]\ndescription = \"b\\n\"\n[submodule \"c\"]\nurl = d\n"));
}
