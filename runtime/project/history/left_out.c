#include "runtime/project/history/left_out.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/policy/snapshot_read.h"
#include "compiler/policy/workspace_rules.h"

static const struct cache_kind {
    const char *name;
    const char *proof; /* a file that must be in it, where the name is an everyday word */
} caches[] = {
    {"node_modules"},
    {".next"},
    {".nuxt"},
    {".parcel-cache"},
    {".turbo"},
    {"__pycache__"},
    {".mypy_cache"},
    {".pytest_cache"},
    {".ruff_cache"},
    {".tox"},
    {".nox"},
    {".venv", "pyvenv.cfg"},
    {"venv", "pyvenv.cfg"},
    {"target", "CACHEDIR.TAG"},
    {".zig-cache"},
};

static const struct cache_kind *cache_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(caches); i++)
        if (text_equal(name, caches[i].name))
            return &caches[i];
    return NULL;
}

bool path_is_in_git_dir(const char *path)
{
    return text_starts_with(path, ".git/") || strstr(path, "/.git/");
}

bool left_out_is_cache_name(const char *name)
{
    const struct cache_kind *kind = cache_named(name);
    return kind && !kind->proof;
}

json_t *left_out_patterns_of(const struct policy *policy)
{
    json_t *patterns = json_array();
    LIST_EACH (rule, policy->workspace)
        if (rule->access != WORKSPACE_READONLY)
            json_array_append_new(patterns,
                                  json_pack("[s, o]", workspace_access_names[rule->access],
                                            json_text(rule->pattern)));
    return patterns;
}

static void load_patterns(struct left_out_judge *judge, const json_t *patterns)
{
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        const json_t *pair = json_array_get(patterns, i);
        const char *words = json_string_value(json_array_get(pair, 0));
        const char *pattern = text_from_json(&judge->arena, json_array_get(pair, 1));
        for (enum workspace_access access = 0; pattern && access < WORKSPACE_READONLY; access++)
            if (text_equal(words, workspace_access_names[access]))
                LIST_PUSH(&judge->arena, judge->patterns.workspace, {access, pattern});
    }
}

void left_out_begin(struct left_out_judge *judge, const char *project, const json_t *settings,
                    struct left_out_rules rules)
{
    const json_t *stored = json_object_get(settings, "not_caches");
    *judge = (struct left_out_judge){.rules = rules,
                                     .hidden = json_object(),
                                     .were_stored = json_object(),
                                     .not_caches = json_array()};
    for (size_t i = 0; i < json_array_size(stored); i++)
        json_object_set_new_nocheck(judge->were_stored,
                                    text_from_json(&judge->arena, json_array_get(stored, i)),
                                    json_true());
    if (rules.hidden) {
        LIST_EACH (path, *rules.hidden)
            json_object_set_new_nocheck(judge->hidden, *path, json_true());
    } else {
        load_patterns(judge, json_object_get(settings, "patterns"));
    }
    git_trees_open_on_host(&judge->git, project);
    path_filter_begin(&judge->filter, &judge->patterns, &judge->git);
}

void left_out_free(struct left_out_judge *judge)
{
    path_filter_free(&judge->filter);
    git_trees_close(&judge->git);
    json_decref(judge->hidden);
    json_decref(judge->were_stored);
    json_decref(judge->not_caches);
    arena_free(&judge->arena);
}

static bool is_secret(struct left_out_judge *judge, const struct walk_entry *entry)
{
    if (judge->rules.hidden)
        return json_object_size(judge->hidden) > 0 && json_object_get(judge->hidden, entry->path);
    if (judge->secret_dir && path_is_within(entry->path, judge->secret_dir))
        return true;
    const struct walk at = {.dir = entry->dir,
                            .name = entry->name,
                            .path = {(char *)entry->path},
                            .type = IFTODT(entry->status.st_mode)};
    enum withholding verdict = path_filter_judge_with_copies(&judge->filter, &at);
    if (verdict == GIVEN ||
        (verdict == WITHHELD_UNTRACKED && path_is_in_public_folder(entry->path)))
        return false;
    if (at.type == DT_DIR)
        judge->secret_dir = arena_strdup(&judge->arena, entry->path);
    return true;
}

static bool holds(const struct walk_entry *entry, const char *name)
{
    struct stat status;
    AUTO_FD int dir = fd_open_dir(entry->dir, entry->name);
    return dir >= 0 && fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool is_cache(struct left_out_judge *judge, const struct walk_entry *entry)
{
    const struct cache_kind *kind = cache_named(entry->name);
    if (!kind || path_is_in_git_dir(entry->path))
        return false;
    /* Marking tells whether git tracks anything there. The marks are never saved. */
    if (!json_object_get(judge->were_stored, entry->path) &&
        (!kind->proof || holds(entry, kind->proof)) && !holds(entry, ".git") &&
        !git_trees_mark(&judge->git, entry->path))
        return true;
    json_array_append_new(judge->not_caches, json_text(entry->path));
    return false;
}

enum left_out left_out_judge_entry(void *context, const struct walk_entry *entry)
{
    struct left_out_judge *judge = context;
    bool is_dir = S_ISDIR(entry->status.st_mode);
    bool looks_secret = is_secret(judge, entry); /* always, since the filter follows the walk */
    for (size_t i = 0; i < MAX_PRECEDENTS; i++) {
        const struct manifest *precedent = judge->rules.precedents[i];
        const struct manifest_entry *old =
            precedent ? manifest_seek(precedent, &judge->next[i], entry->path) : NULL;
        enum left_out why = manifest_left_out(old);
        if (why == LEFT_OUT_SECRET_NAME && !is_dir)
            return judge->rules.stores_new_secrets && i > 0 && !name_is_editors_copy(entry->name)
                       ? NOT_LEFT_OUT
                       : why;
        if (old)
            return why == LEFT_OUT_HIDDEN || (why == LEFT_OUT_CACHE && is_dir) ? why : NOT_LEFT_OUT;
    }
    if (looks_secret && judge->rules.hidden)
        return LEFT_OUT_HIDDEN;
    /* Each file of a folder is listed, so that a later edit of one shows. */
    if (looks_secret)
        return is_dir ? NOT_LEFT_OUT : LEFT_OUT_SECRET_NAME;
    return is_dir && judge->rules.finds_caches && is_cache(judge, entry) ? LEFT_OUT_CACHE
                                                                         : NOT_LEFT_OUT;
}

bool left_out_has_secret_name(const void *context, const char *path)
{
    const struct left_out_judge *judge = context;
    AUTO_BUFFER struct buffer start = {0};
    for (const char *name = path; *name; name = path + start.length) {
        buffer_append(&start, name, 1 + strcspn(name + 1, "/"));
        if (path_filter_hides_if_untracked(&judge->filter, start.data))
            return true;
    }
    return false;
}
