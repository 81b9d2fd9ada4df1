#include "runtime/files/path_filter.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/policy/pattern.h"
#include "compiler/policy/workspace_rules.h"

/*
 * A rule begins to cover a tree at a path whose last name fits the pattern's. Comparing the plain
 * ends of that name first saves matching every pattern against every path.
 */
struct name_test {
    const struct workspace_rule *rule;
    const char *prefix, *suffix;
    size_t prefix_length, suffix_length;
};

void path_filter_begin(struct path_filter *filter, const struct policy *policy,
                       struct git_trees *git)
{
    *filter = (struct path_filter){policy, git};
    if (!policy)
        return;
    LIST_EACH (rule, policy->workspace) {
        if (!workspace_rule_denies(rule) || (rule->access == WORKSPACE_DENY_UNTRACKED && !git))
            continue;
        const char *name = path_basename(rule->pattern);
        const char *suffix = name + strlen(name);
        while (suffix > name && !strchr("*?[]\\", suffix[-1]))
            suffix--;
        LIST_PUSH(&filter->arena, filter->tests,
                  {rule, name, suffix, strcspn(name, "*?[\\"), strlen(suffix)});
    }
}

void path_filter_free(struct path_filter *filter)
{
    arena_free(&filter->arena);
}

static bool may_fit(const struct name_test *test, const char *name, size_t length)
{
    if (test->prefix_length > 0 && *name != *test->prefix)
        return false;
    return length >= test->prefix_length && length >= test->suffix_length &&
           memcmp(name, test->prefix, test->prefix_length) == 0 &&
           memcmp(name + length - test->suffix_length, test->suffix, test->suffix_length) == 0;
}

/* A branch may be called rotate.key, and the repository is broken without its files. */
static bool is_git_ref(const char *path)
{
    const char *git_dir = text_starts_with(path, ".git/") ? path : strstr(path, "/.git/");
    return git_dir && strstr(git_dir, "/refs/");
}

static enum withholding match(const struct path_filter *filter, const char *path)
{
    const char *name = path_basename(path);
    size_t length = strlen(name);
    enum withholding verdict = GIVEN;
    LIST_EACH (test, filter->tests) {
        if (!may_fit(test, name, length) || !pattern_matches_or_holds(test->rule->pattern, path))
            continue;
        if (test->rule->access == WORKSPACE_DENY)
            return WITHHELD_DENIED;
        if (!is_git_ref(path))
            verdict = WITHHELD_UNTRACKED;
    }
    return verdict;
}

bool path_filter_denies(const struct path_filter *filter, const char *path)
{
    return match(filter, path) == WITHHELD_DENIED;
}

bool path_filter_hides_if_untracked(const struct path_filter *filter, const char *path)
{
    enum withholding verdict = match(filter, path);
    return verdict == WITHHELD_DENIED ||
           (verdict != GIVEN && !workspace_rule_covering(filter->policy, WORKSPACE_ALLOW, path));
}

bool folder_holds_no_secrets(const char *name)
{
    return text_equal(name, "node_modules") || text_equal(name, "site-packages") ||
           text_equal(name, ".git");
}

bool path_is_in_public_folder(const char *path)
{
    AUTO_FREE char *copy = must_strdup(path);
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));)
        if (folder_holds_no_secrets(name))
            return true;
    return false;
}

/* Returns 1 if it has entered the current entry, 0 if that is no folder or has gone, or -1. */
static int enter_if_dir(struct walk *walk)
{
    if (walk->type != DT_DIR && walk->type != DT_UNKNOWN)
        return 0;
    if (walk->depth > MAX_INPUT_DEPTH) {
        errno = ELOOP;
        return -1;
    }
    if (walk_enter(walk, fd_open_dir(walk->dir, walk->name)) == 0)
        return 1;
    return errno == ENOTDIR || errno == ELOOP || errno == ENOENT ? 0 : -1;
}

/* A repository inside `top` does not count: a password store is one. */
static bool is_let_in(const struct path_filter *filter, const char *top, const char *path)
{
    return workspace_rule_covering(filter->policy, WORKSPACE_ALLOW, path) ||
           git_trees_track(filter->git, top, path);
}

static bool holds_something_let_in(const struct path_filter *filter, const char *top,
                                   const struct walk *at)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, at->dir, at->name);
    while (enter_if_dir(&walk) >= 0 && walk_next_in_tree(&walk) > 0) {
        AUTO_BUFFER struct buffer path = {0};
        buffer_printf(&path, "%s/%s", at->path.data, walk.path.data);
        if (is_let_in(filter, top, path.data))
            return true;
    }
    return false;
}

enum withholding path_filter_judge(struct path_filter *filter, const struct walk *at)
{
    const char *path = at->path.data;
    bool is_inside = filter->entered && path_is_within(path, filter->entered);
    enum withholding verdict = match(filter, path);
    if (verdict == WITHHELD_DENIED || (verdict == GIVEN && !is_inside))
        return verdict;
    const char *top = is_inside ? filter->entered : path;
    if (!is_let_in(filter, top, path) && !holds_something_let_in(filter, top, at))
        return WITHHELD_UNTRACKED;
    if (!is_inside)
        filter->entered = arena_strdup(&filter->arena, path);
    return GIVEN;
}

/* The verdict on the file beside `path` whose name is the first `length` bytes of `name`. */
static enum withholding judge_original(const struct path_filter *filter, const char *path,
                                       const char *name, size_t length)
{
    AUTO_BUFFER struct buffer original = {0};
    buffer_append(&original, path, (size_t)(path_basename(path) - path));
    buffer_append(&original, name, length);
    enum withholding verdict = match(filter, buffer_text(&original));
    if (verdict == WITHHELD_UNTRACKED &&
        (is_let_in(filter, original.data, original.data) || is_let_in(filter, path, path)))
        return GIVEN;
    return verdict;
}

bool name_is_editors_copy(const char *name)
{
    return fnmatch("*~", name, 0) == 0 || fnmatch("#*#", name, 0) == 0 ||
           fnmatch(".*.swp", name, 0) == 0;
}

enum withholding path_filter_judge_with_copies(struct path_filter *filter, const struct walk *at)
{
    enum withholding verdict = path_filter_judge(filter, at);
    const char *path = at->path.data, *name = at->name;
    size_t length = strlen(name), swap = strlen(".swp");
    if (verdict != GIVEN || at->type == DT_DIR || length < 3)
        return verdict;
    if (name[length - 1] == '~')
        return judge_original(filter, path, name, length - 1);
    if (*name == '#' && name[length - 1] == '#')
        return judge_original(filter, path, name + 1, length - 2);
    if (*name != '.' || length <= swap + 1 || strcmp(name + length - swap, ".swp") != 0)
        return GIVEN;
    /* Vim adds a dot only to a name that has none. */
    verdict = judge_original(filter, path, name, length - swap);
    return verdict != GIVEN ? verdict : judge_original(filter, path, name + 1, length - swap - 1);
}

const char *path_filter_file_key(const struct stat *status, char key[FILE_KEY_SIZE])
{
    snprintf(key, FILE_KEY_SIZE, "%jx %jx", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino);
    return key;
}

/*
 * An empty file reveals nothing, and pnpm links all of its empty files together. What is withheld
 * need not be readable, so the search goes on past what is not.
 */
static void note_linked_files(const struct walk *at, json_t *linked)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, at->dir, at->name);
    do {
        struct stat status;
        char key[FILE_KEY_SIZE];
        if (enter_if_dir(&walk) == 0 && walk_stat(&walk, &status) == 0 && S_ISREG(status.st_mode) &&
            status.st_nlink > 1 && status.st_size > 0)
            json_object_set_new(linked, path_filter_file_key(&status, key), json_true());
    } while (walk_next_in_tree(&walk) > 0);
}

int path_filter_survey(const struct path_filter *like, int dir, json_t *linked)
{
    AUTO_PATH_FILTER struct path_filter filter;
    AUTO_WALK struct walk walk;
    int found = 0, more;
    path_filter_begin(&filter, like->policy, like->git);
    walk_begin(&walk, WALK_UNSORTED, dir, ".");
    if (filter.tests.count == 0)
        return 0;
    if (enter_if_dir(&walk) < 0)
        return -1;
    while ((more = walk_next_in_tree(&walk)) > 0) {
        if (path_filter_judge(&filter, &walk) != GIVEN) {
            if (!linked)
                return 1;
            found = 1;
            note_linked_files(&walk, linked);
        } else if (enter_if_dir(&walk) < 0 && !(linked && errno == EACCES)) {
            /* A copy gets nothing from a folder that cannot be listed, but a live view might. */
            return -1;
        }
    }
    return more < 0 ? -1 : found;
}
