#include "runtime/project/guard/harmless.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/resolve.h"
#include "base/text.h"
#include "runtime/project/guard/git_settings.h"

enum {
    /* Programs write whole blocks. Any other length would let a task guess a hidden file bytewise.
     */
    WRITTEN_BLOCK_SIZE = 4096
};

static int refuse_link(void *context, struct path_step *step)
{
    const struct guarded_tree *tree = context;
    struct stat status;
    LIST_EACH (root, tree->roots)
        if (path_is_within(root->path, step->path))
            return 0;
    if (!guarded_tree_root_of(tree, step->path))
        return -1;
    return (lstat(step->path, &status) < 0 ? errno == ENOENT : !S_ISLNK(status.st_mode)) ? 0 : -1;
}

/* After a name, ".." depends on whether a later task makes that name a link. */
static bool turns_back(struct arena *arena, const char *written)
{
    while (text_starts_with(written, "../"))
        written += strlen("../");
    return strstr(arena_printf(arena, "%s/", written), "/../");
}

/* Where a path that a file holds leads, if that is in the tree and no link is on the way; or NULL.
 */
static const char *find_inside(struct arena *arena, const struct guarded_tree *tree,
                               const struct guarded_file *file, const char *written)
{
    const struct link_resolver resolver = {refuse_link, .context = (void *)tree};
    AUTO_BUFFER struct buffer reached = {0};
    const char *path =
        *written == '/' ? written : path_join(arena, path_parent(arena, file->path), written);
    if (turns_back(arena, written) || resolve_links(&resolver, path, &reached) < 0 ||
        !guarded_tree_root_of(tree, buffer_text(&reached)))
        return NULL;
    return arena_strdup(arena, buffer_text(&reached));
}

/* Nothing is guarded at an allowed path, so only a line for git itself makes one a git folder. */
static bool names_a_guarded_folder(struct arena *arena, const struct guarded_tree *tree,
                                   const struct guarded_file *file, const char *written)
{
    const char *path = find_inside(arena, tree, file, written);
    return path && (!guarded_tree_allows(tree, path) ||
                    guarded_tree_allows(tree, path_join(arena, tree->roots.items->path, ".git")));
}

/* A linked worktree's folder is GIT_DIR/worktrees/NAME, and shares the settings of GIT_DIR. */
static bool names_its_repository(struct arena *arena, const struct guarded_tree *tree,
                                 const struct guarded_file *file, const char *written)
{
    const char *worktrees = path_parent(arena, path_parent(arena, file->path));
    const char *repository = path_parent(arena, worktrees);
    AUTO_FD int dir = guarded_tree_open(tree, repository, O_PATH | O_DIRECTORY);
    return text_equal(path_basename(worktrees), "worktrees") &&
           text_equal(find_inside(arena, tree, file, written), repository) &&
           names_a_guarded_folder(arena, tree, file, written) && dir >= 0 && dir_is_git_dir(dir);
}

/* For any other, git runs a program of that name. */
static bool is_built_in_strategy(const char *name)
{
    static const char *const names[] = {"ort",     "recursive", "resolve",
                                        "octopus", "ours",      "subtree"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_equal(name, names[i]))
            return true;
    return false;
}

static bool names_no_strategy(struct arena *arena, const struct buffer *text)
{
    struct git_config options;
    if (git_config_parse(arena, buffer_text(text), text->length, &options) < 0)
        return false;
    LIST_EACH (option, options.settings)
        if (text_equal(option->key, "options.strategy") && !is_built_in_strategy(option->value))
            return false;
    return true;
}

static bool adds_no_command(struct arena *arena, const struct buffer *text, const char *before)
{
    const char *users = arena_printf(arena, "\n%s\n", before);
    for (const char *line = buffer_text(text), *end; *line; line = *end ? end + 1 : end) {
        const char *command = line + strspn(line, " \t\r");
        end = strchrnul(line, '\n');
        if ((*command == 'x' || text_starts_with(command, "exec")) &&
            !strstr(users, arena_printf(arena, "\n%.*s\n", (int)(end - line), line)))
            return false;
    }
    return strlen(buffer_text(text)) == text->length;
}

/* Those that `git am` passes on. Others, such as --build-fake-ancestor, write to any path. */
static bool is_option_of_am(const char *word)
{
    static const char *const patterns[] = {"-C[0-9]*",
                                           "-p[0-9]*",
                                           "--whitespace=*",
                                           "--directory=*",
                                           "--exclude=*",
                                           "--include=*",
                                           "--reject",
                                           "-q",
                                           "--ignore-whitespace",
                                           "--ignore-space-change"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], word, 0) == 0)
            return true;
    return false;
}

/* Git writes a space and then the word in single quotes, for each. */
static bool has_only_options_of_am(struct arena *arena, const char *line)
{
    while (text_starts_with(line, " '")) {
        const char *word = line + strlen(" '"), *end = strchr(word, '\'');
        if (!end || !is_option_of_am(arena_strndup(arena, word, (size_t)(end - word))))
            return false;
        line = end + 1;
    }
    return !*line;
}

static bool is_read_only(const struct guarded_tree *tree, const char *path)
{
    LIST_EACH (known, tree->known)
        if (known->kind == KNOWN_READONLY && !known->replacement.has_begun &&
            path_is_within(path, known->path))
            return true;
    return false;
}

/* A new worktree or clone of the project repeats the project's own files. */
static bool is_copy_of_users(struct arena *arena, const struct guarded_tree *tree,
                             const struct guarded_file *file, const struct buffer *text,
                             bool may_grow)
{
    const char *shown = guarded_tree_shown(tree, file->path);
    for (const char *slash = strchr(shown, '/'); slash; slash = strchr(slash + 1, '/')) {
        const char *original = path_join(arena, tree->roots.items->path, slash + 1);
        AUTO_BUFFER struct buffer users = {0};
        if (!is_read_only(tree, original) ||
            read_regular_file(AT_FDCWD, original, 0, &users, NULL) < 0)
            continue;
        bool is_start =
            may_grow && text->length < users.length && text->length % WRITTEN_BLOCK_SIZE == 0;
        if ((is_start || text->length == users.length) &&
            memcmp(buffer_text(text), buffer_text(&users), text->length) == 0)
            return true;
    }
    return false;
}

bool file_is_harmless(const struct guarded_tree *tree, const struct guarded_file *file,
                      const struct buffer *text, bool may_grow)
{
    static const char git_file_prefix[] = "gitdir: ";
    AUTO_ARENA struct arena arena = {0};
    const struct known_path *before = guarded_tree_find(tree, file->path, KNOWN_TEXT);
    const char *line = git_without_line_ends(&arena, text);
    if ((may_grow && text->length == 0) || (before && text->length == strlen(before->text) &&
                                            text_equal(buffer_text(text), before->text)))
        return true;
    switch (file->role) {
    case ROLE_OBEYED:
        return is_copy_of_users(&arena, tree, file, text, may_grow);
    case ROLE_GIT_FILE:
        return !text_starts_with(line, git_file_prefix) ||
               names_a_guarded_folder(&arena, tree, file, line + strlen(git_file_prefix));
    case ROLE_COMMON_DIR:
        return names_its_repository(&arena, tree, file, line);
    case ROLE_REBASE_TODO:
        return adds_no_command(&arena, text, before ? before->text : "");
    case ROLE_STRATEGY:
        return is_built_in_strategy(line);
    case ROLE_SEQUENCER_OPTIONS:
        return names_no_strategy(&arena, text);
    case ROLE_APPLY_OPTIONS:
        return has_only_options_of_am(&arena, line);
    default:
        return false;
    }
}

/* A checkout writes wherever this says, so only a submodule's own folder will do. */
static bool is_submodules_work_tree(const struct guarded_tree *tree,
                                    const struct guarded_file *file, const char *written)
{
    AUTO_ARENA struct arena arena = {0};
    const char *path = find_inside(&arena, tree, file, written);
    const char *shown = path ? guarded_tree_shown(tree, path) : "/";
    if (*shown == '/' || text_equal(shown, ".") ||
        !strstr(guarded_tree_shown(tree, file->path), "/modules/"))
        return false;
    /* A relative core.hooksPath would count there, and is guarded only in checkouts. */
    AUTO_FD int dir = guarded_tree_open(tree, path, O_PATH);
    if (dir >= 0 && !guarded_tree_has_checkout(tree, path))
        return false;
    return !strcasestr(arena_printf(&arena, "/%s/", shown), "/.git/") && !is_read_only(tree, path);
}

bool config_mark_harmful(const struct guarded_tree *tree, const struct guarded_file *file,
                         const struct git_config *users, struct git_config *config)
{
    /* It adds to the settings of a repository that may be the user's. */
    bool is_addition = !name_is(file->name, "config");
    bool has_marked = false;
    LIST_EACH (setting, config->settings) {
        const char *key = setting->key;
        bool is_harmless = text_equal(key, "core.worktree")
                               ? is_submodules_work_tree(tree, file, setting->value)
                               : git_setting_is_harmless(setting);
        if (is_addition && !text_starts_with(key, "core.") && !text_starts_with(key, "index."))
            is_harmless = false;
        setting->is_removed = !is_harmless && !git_config_has(users, setting);
        has_marked |= setting->is_removed;
    }
    return has_marked;
}
