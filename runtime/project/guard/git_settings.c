#include "runtime/project/guard/git_settings.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"

enum setting_value {
    VALUE_ANY,
    VALUE_URL,
    VALUE_REMOTE /* the name of one, or else git takes it for a URL */
};

/* Not a partial clone's keys: with those, `git status` fetches from an address of the task's. */
static const struct setting_rule {
    const char *key;
    enum setting_value value;
    bool is_carried_back; /* into a repository of the user's */
} harmless[] = {
    {"branch.*.merge", VALUE_ANY, true},
    {"branch.*.rebase", VALUE_ANY, true},
    {"branch.*.description", VALUE_ANY, true},
    {"branch.*.remote", VALUE_REMOTE, true},
    {"branch.*.pushremote", VALUE_REMOTE, true},
    {"core.sparsecheckout", VALUE_ANY, true},
    {"core.sparsecheckoutcone", VALUE_ANY, true},
    {"extensions.worktreeconfig", VALUE_ANY, true},
    {"index.sparse", VALUE_ANY, true},
    {"lfs.repositoryformatversion", VALUE_ANY, true},
    {"submodule.*.active", VALUE_ANY, true},
    {"submodule.*.url", VALUE_URL, true}, /* .gitmodules can say the same */
    {"advice.*"},
    {"branch.*.github-pr-*"},
    {"branch.*.vscode-merge-base"},
    {"color.*"},
    {"commit.gpgsign"},
    {"core.autocrlf"},
    {"core.bare"},
    {"core.eol"},
    {"core.filemode"},
    {"core.ignorecase"},
    {"core.logallrefupdates"},
    {"core.precomposeunicode"},
    {"core.quotepath"},
    {"core.repositoryformatversion"},
    {"core.symlinks"},
    {"extensions.objectformat"},
    {"extensions.refstorage"},
    {"extensions.relativeworktrees"},
    {"fetch.prune"},
    {"gc.auto"},
    {"init.defaultbranch"},
    {"lfs.*.access"},
    {"maintenance.auto"},
    {"pull.ff"},
    {"pull.rebase"},
    {"push.autosetupremote"},
    {"push.default"},
    {"remote.*.fetch"},
    {"remote.*.gh-resolved"},
    {"remote.*.mirror"},
    {"remote.*.pushurl", VALUE_URL},
    {"remote.*.tagopt"},
    {"remote.*.url", VALUE_URL},
    {"submodule.active"},
    {"tag.gpgsign"},
    {"user.email"},
    {"user.name"},
};

/* For any other scheme, and for NAME::ADDRESS, git runs a program of that name. */
static bool is_plain_url(const char *url)
{
    static const char *const schemes[] = {"https://", "http://", "ssh://", "git://", "file://"};
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (text_starts_with(url, schemes[i]))
            return true;
    return *url != '-' && !strstr(url, "::") && !strstr(url, "://");
}

static const struct setting_rule *rule_for(const struct git_setting *setting)
{
    /* A wildcard in the last name must not take a subsection's end and another name. */
    const char *name = strrchr(setting->key, '.');
    for (const struct setting_rule *rule = harmless; rule < harmless + COUNT_OF(harmless); rule++)
        if (fnmatch(rule->key, setting->key, 0) == 0 &&
            fnmatch(strrchr(rule->key, '.'), name, 0) == 0)
            return rule->value == VALUE_ANY || is_plain_url(setting->value) ? rule : NULL;
    return NULL;
}

bool git_setting_is_harmless(const struct git_setting *setting)
{
    return rule_for(setting) != NULL;
}

static bool has_key(const struct git_config *config, const char *key)
{
    LIST_EACH (setting, config->settings)
        if (text_equal(setting->key, key))
            return true;
    return false;
}

static bool may_carry_back(struct arena *arena, const struct git_setting *setting,
                           const struct git_config *current)
{
    const struct setting_rule *rule = rule_for(setting);
    if (!rule || !rule->is_carried_back)
        return false;
    return rule->value != VALUE_REMOTE || text_equal(setting->value, ".") ||
           has_key(current, arena_printf(arena, "remote.%s.url", setting->value));
}

/* A branch's settings all go with the branch, also those that an editor added. */
static bool may_remove(const struct git_setting *setting)
{
    const struct setting_rule *rule = rule_for(setting);
    return (rule && rule->is_carried_back) || fnmatch("branch.*.*", setting->key, 0) == 0;
}

static void note_dropped(struct arena *arena, string_list *dropped, const char *key)
{
    LIST_EACH (known, *dropped)
        if (text_equal(*known, key))
            return;
    LIST_PUSH(arena, *dropped, key);
}

void git_settings_merge(struct arena *arena, const struct git_config *original,
                        const struct git_config *changed, struct git_config *current,
                        struct buffer *out, string_list *dropped)
{
    LIST_EACH (setting, current->settings) {
        if (!git_config_has(original, setting) || git_config_has(changed, setting))
            continue;
        setting->is_removed = may_remove(setting);
        /* The old value stays where the new one will not be taken. */
        LIST_EACH (successor, changed->settings)
            if (text_equal(successor->key, setting->key) &&
                !may_carry_back(arena, successor, current))
                setting->is_removed = false;
        if (!setting->is_removed)
            note_dropped(arena, dropped, setting->key);
    }
    git_config_format(current, out);
    const struct git_setting *previous = NULL;
    LIST_EACH (setting, changed->settings) {
        if (git_config_has(original, setting) || git_config_has(current, setting))
            continue;
        if (may_carry_back(arena, setting, current)) {
            git_config_append(out, setting, previous);
            previous = setting;
        } else if (fnmatch("branch.*.vscode-merge-base", setting->key, 0) != 0) {
            note_dropped(arena, dropped, setting->key);
        }
    }
}
