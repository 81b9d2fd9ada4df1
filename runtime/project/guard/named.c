#include "runtime/project/guard/named.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/resolve.h"
#include "base/text.h"
#include "compiler/policy/path_search.h"
#include "runtime/project/guard/git_config.h"
#include "runtime/project/guard/rules.h"

enum {
    MAX_CONFIG_FILES = 256 /* for one repository, since includes can form a loop */
};

/* Where the folder of hooks is the project itself, only these names in it are protected. */
static const char hook_names[] =
    "applypatch-msg commit-msg post-applypatch post-checkout post-commit post-index-change "
    "post-merge post-rewrite pre-applypatch pre-auto-gc pre-commit pre-merge-commit pre-push "
    "pre-rebase prepare-commit-msg reference-transaction sendemail-validate";

/* Commands that git runs unasked, in the work tree. */
static const char *const command_keys[] = {
    "core.fsmonitor", "core.sshcommand", "core.editor",        "core.pager",
    "filter.*",       "diff.external",   "diff.*.textconv",    "diff.*.command",
    "merge.*.driver", "hook.*.command",  "credential*.helper", "core.askpass",
    "gpg*.program",   "pager.*",         "sequence.editor",    "interactive.difffilter"};

struct settings_search {
    struct guarded_tree *tree;
    struct arena arena;
    const char *work_tree;
    const char *set_work_tree; /* by core.worktree, or NULL */
    string_list files;
};

static void add_once(struct guarded_tree *tree, string_list *list, const char *path)
{
    LIST_EACH (named, *list)
        if (text_equal(*named, path))
            return;
    LIST_PUSH(&tree->arena, *list, arena_strdup(&tree->arena, path));
}

static void add(struct guarded_tree *tree, const char *path)
{
    const struct guarded_root *root = guarded_tree_root_of(tree, path);
    if (root && !text_equal(root->path, path))
        add_once(tree, &tree->named, path);
}

static int follow_link(void *tree, struct path_step *step)
{
    if (path_step_read_link(step, AT_FDCWD, step->path) == 0)
        add(tree, step->path);
    return 0;
}

static void add_resolved(struct guarded_tree *tree, const char *path, const char *suffix)
{
    const struct link_resolver resolver = {follow_link, .context = tree,
                                           .max_links = KERNEL_MAX_LINKS};
    AUTO_BUFFER struct buffer reached = {0};
    if (resolve_links(&resolver, path, &reached) < 0)
        return;
    buffer_puts(&reached, suffix);
    add(tree, buffer_text(&reached));
}

void named_add_path(struct guarded_tree *tree, const char *path)
{
    add_resolved(tree, path, "");
}

/*
 * An earlier task may have left a pointer to a folder, which this one could replace with a link out
 * of the project. It cannot if the folder holds a covered file.
 */
static void add_way_into(struct settings_search *search, const char *folder)
{
    static const char *const covered[] = {".git", "config", "commondir"};
    AUTO_FD int dir = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; dir >= 0 && i < COUNT_OF(covered); i++) {
        struct stat status;
        if (fstatat(dir, covered[i], &status, 0) == 0 && S_ISREG(status.st_mode) &&
            (i == 0 || dir_is_git_dir(dir)))
            return;
    }
    add_resolved(search->tree, folder, "/");
}

/* What follows the path's last "..", or NULL if it has none. */
static const char *after_way_up(struct arena *arena, const char *path)
{
    const char *rest = NULL;
    for (const char *at = arena_printf(arena, "/%s/", path); (at = strstr(at, "/../"));)
        rest = (at += strlen("/..")) + 1;
    return rest;
}

/* A worktree that the task adds shares the setting, and `git status` enters any gitlink. */
static void add_for_each_checkout(struct settings_search *search, const char *written)
{
    struct arena *arena = &search->arena;
    if (*written == '/' || text_starts_with(written, "~/"))
        return;
    const char *above = after_way_up(arena, written);
    const char *clean = path_clean_relative(arena, above ? above + strspn(above, "/") : written);
    if (*clean)
        add_once(search->tree, &search->tree->named_in_checkouts,
                 above ? path_join(arena, "..", clean) : clean);
}

static const char *from_folder(struct arena *arena, const char *folder, const char *path)
{
    return *path == '/' ? path : path_join(arena, folder, path);
}

static const char *from_folder_or_home(struct arena *arena, const char *folder, const char *path)
{
    const char *expanded = text_starts_with(path, "~/") ? expand_home(arena, path) : path;
    return expanded ? from_folder(arena, folder, expanded) : "/";
}

static string_list split_words(struct arena *arena, const char *text)
{
    static const char separators[] = " \t\n'\";&|!()";
    string_list words = {0};
    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        LIST_PUSH(arena, words, arena_strndup(arena, text, length));
        text += length;
    }
    return words;
}

static void add_hooks(struct settings_search *search, const char *value)
{
    struct arena *arena = &search->arena;
    const char *folder = from_folder_or_home(arena, search->work_tree, value);
    AUTO_FREE char *real = realpath(folder, NULL);
    bool is_work_tree = real && (text_equal(real, search->work_tree) ||
                                 text_equal(real, search->tree->roots.items->path));
    const string_list names = split_words(arena, hook_names);
    if (!is_work_tree)
        named_add_path(search->tree, folder);
    /* Above a checkout, any folder of that name could be the one, and most are ordinary. */
    if (is_work_tree || after_way_up(arena, value)) {
        LIST_EACH (name, names)
            add_for_each_checkout(search, path_join(arena, value, *name));
    } else {
        add_for_each_checkout(search, value);
    }
    if (!real || (!is_work_tree && guarded_tree_root_of(search->tree, real)))
        return;
    /* A hook outside the project may be a link into it. */
    LIST_EACH (name, names)
        named_add_path(search->tree, path_join(arena, real, *name));
}

static void add_programs(struct settings_search *search, const char *command)
{
    const string_list words = split_words(&search->arena, command);
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        const char *path = from_folder_or_home(&search->arena, search->work_tree, word);
        struct stat status;
        if (stat(path, &status) == 0 ? S_ISREG(status.st_mode) : strchr(word, '/') != NULL) {
            named_add_path(search->tree, path);
            add_for_each_checkout(search, word);
        }
    }
}

static bool is_command(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(command_keys); i++)
        if (fnmatch(command_keys[i], key, 0) == 0)
            return true;
    return false;
}

/* An include counts whatever its condition, which may come to hold. */
static void read_settings(struct settings_search *search, const char *path)
{
    struct arena *arena = &search->arena;
    AUTO_BUFFER struct buffer text = {0};
    struct git_config config;
    if (read_regular_file(AT_FDCWD, path, 0, &text, NULL) < 0)
        return;
    git_config_parse(arena, buffer_text(&text), text.length, &config);
    LIST_EACH (setting, config.settings) {
        if (fnmatch("include*.path", setting->key, 0) == 0) {
            const char *included =
                from_folder_or_home(arena, path_parent(arena, path), setting->value);
            named_add_path(search->tree, included);
            LIST_PUSH(arena, search->files, included);
        } else if (text_equal(setting->key, "core.hookspath") && *setting->value) {
            add_hooks(search, setting->value);
        } else if (text_equal(setting->key, "core.worktree")) {
            search->set_work_tree = from_folder(arena, path_parent(arena, path), setting->value);
            add_way_into(search, search->set_work_tree);
        } else if (is_command(setting->key)) {
            add_programs(search, setting->value);
        }
    }
}

/* The folder that a .git file or a commondir names, or NULL. */
static const char *read_pointer(struct arena *arena, const char *path, const char *prefix)
{
    AUTO_BUFFER struct buffer text = {0};
    if (read_regular_file(AT_FDCWD, path, 0, &text, NULL) < 0 ||
        !text_starts_with(buffer_text(&text), prefix))
        return NULL;
    return from_folder(arena, path_parent(arena, path),
                       git_without_line_ends(arena, &text) + strlen(prefix));
}

static void add_users_files(struct settings_search *search)
{
    struct arena *arena = &search->arena;
    const char *xdg = getenv("XDG_CONFIG_HOME");
    const char *files[] = {"/etc/gitconfig", getenv("GIT_CONFIG_SYSTEM"),
                           getenv("GIT_CONFIG_GLOBAL"), expand_home(arena, "~/.gitconfig"),
                           xdg && *xdg ? path_join(arena, xdg, "git/config")
                                       : expand_home(arena, "~/.config/git/config")};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (!files[i] || *files[i] != '/')
            continue;
        named_add_path(search->tree, files[i]);
        LIST_PUSH(arena, search->files, files[i]);
    }
}

void named_add_from_git(struct guarded_tree *tree, const char *git_dir, const char *work_tree)
{
    struct settings_search search = {tree, .work_tree = work_tree};
    struct arena *arena = &search.arena;
    const char *elsewhere = read_pointer(arena, git_dir, "gitdir: ");
    if (elsewhere)
        add_way_into(&search, git_dir = elsewhere);
    const char *common = read_pointer(arena, path_join(arena, git_dir, "commondir"), "");
    common = common ? common : git_dir;
    LIST_PUSH(arena, search.files, path_join(arena, common, "config"));
    LIST_PUSH(arena, search.files, path_join(arena, git_dir, "config.worktree"));
    add_users_files(&search);
    AUTO_FREE char *real = realpath(common, NULL);
    if (real && !guarded_tree_root_of(tree, real))
        add_hooks(&search, path_join(arena, real, "hooks"));
    for (size_t i = 0; i < search.files.count && i < MAX_CONFIG_FILES; i++)
        read_settings(&search, search.files.items[i]);
    /* Git runs programs in the folder that core.worktree names, which need not hold a .git. */
    if (search.set_work_tree) {
        AUTO_FREE char *reached = realpath(search.set_work_tree, NULL);
        search.work_tree = reached ? reached : search.set_work_tree;
        for (size_t i = 0, count = search.files.count; i < count && i < MAX_CONFIG_FILES; i++)
            read_settings(&search, search.files.items[i]);
    }
    arena_free(arena);
}

void named_add_from_above(struct guarded_tree *tree)
{
    AUTO_ARENA struct arena arena = {0};
    for (const char *folder = tree->roots.items->path;; folder = path_parent(&arena, folder)) {
        const char *git_dir = path_join(&arena, folder, ".git");
        /* The user's own settings hold for a repository that the task makes, too. */
        if (folder == tree->roots.items->path || access(git_dir, F_OK) == 0)
            named_add_from_git(tree, git_dir, folder);
        if (text_equal(folder, "/"))
            return;
    }
}
