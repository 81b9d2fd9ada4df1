#include "runtime/project/guard/survey.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/inotify.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/policy/pattern.h"
#include "runtime/project/guard/git_config.h"
#include "runtime/project/guard/named.h"

struct project_survey {
    struct arena *arena;
    cover_list *covers;
    const struct plan *plan;
    LIST(struct inode_identity) linked; /* guarded files that have other names */
};

static bool is_in_cover(const struct guarded_tree *tree, const char *path)
{
    LIST_EACH (known, tree->known)
        if ((known->kind == KNOWN_READONLY || known->kind == KNOWN_CONFIG) &&
            path_is_within(path, known->path))
            return true;
    return false;
}

static void add_cover(struct tree_scan *scan, const char *path, enum cover_kind kind)
{
    struct project_survey *survey = scan->context;
    const char *shown = arena_strdup(survey->arena, guarded_tree_shown(scan->tree, path));
    LIST_PUSH(survey->arena, *survey->covers, {shown, kind});
}

/* A copy would show the task a hidden file, and carry its changes into a read-only one. */
static bool policy_lets_task_write(const struct tree_scan *scan, const char *path)
{
    const struct project_survey *survey = scan->context;
    LIST_EACH (cover, *survey->covers)
        if (path_is_within(guarded_tree_shown(scan->tree, path), cover->path))
            return false;
    return plan_rights_on(survey->plan, path) & RIGHT_WRITE;
}

static int remember(struct tree_scan *scan, const struct guarded_file *file, enum known_kind kind,
                    const char *text)
{
    struct project_survey *survey = scan->context;
    struct guarded_tree *tree = scan->tree;
    struct known_path known = {arena_strdup(&tree->arena, file->path), kind,
                               .text = arena_strdup(&tree->arena, text),
                               .cover = survey->covers->count};
    if (guarded_tree_find(tree, file->path, kind))
        return 0;
    known.has_copy = kind == KNOWN_CONFIG && policy_lets_task_write(scan, file->path);
    bool is_covered = kind == KNOWN_READONLY || kind == KNOWN_CONFIG;
    /* These tell the user's saving of the file from the task's writing to it. */
    uint32_t events = IN_DELETE | IN_MOVED_FROM | IN_CLOSE_WRITE;
    if (kind == KNOWN_READONLY && file->type != DT_DIR)
        events |= IN_MODIFY; /* which wakes the watcher for each write in the folder */
    if (is_covered && tree_watch_add(scan->watch, file->dir, path_parent(&scan->arena, file->path),
                                     events, scan->err) < 0)
        return -1;
    if (inode_identify(file->dir, file->name, &known.identity) < 0)
        return errno == ENOENT ? 0 : error_errno(scan->err, "cannot look at %s", file->path);
    LIST_PUSH(&tree->arena, tree->known, known);
    if (is_covered)
        add_cover(scan, file->path, known.has_copy ? COVER_COPY : COVER_READONLY);
    return 0;
}

/* "**" reaches into any folder, so a pattern that begins with it has to name this one. */
static bool holds_an_allowed_path(const struct guarded_tree *tree, const struct guarded_file *dir)
{
    LIST_EACH (pattern, tree->allowed)
        if (pattern_reaches_into(*pattern, guarded_tree_shown(tree, dir->path)) &&
            (!text_starts_with(*pattern, "**") || strstr(*pattern, dir->name)))
            return true;
    return false;
}

static bool holds_worktrees(struct arena *arena, const struct guarded_file *dir)
{
    struct stat status;
    return name_keeps_worktrees(dir->name) &&
           fstatat(dir->dir, path_join(arena, dir->name, AGENT_WORKTREES), &status,
                   AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(status.st_mode);
}

static int protect(struct tree_scan *scan, const struct guarded_file *file)
{
    AUTO_BUFFER struct buffer text = {0};
    struct git_config config;
    bool is_config = file->role == ROLE_GIT_CONFIG;
    if ((role_is_part_of_a_rebase(file->role) || is_config) &&
        read_regular_file(file->dir, file->name, O_NOFOLLOW, &text, NULL) == 0 &&
        (!is_config ||
         git_config_parse(&scan->arena, buffer_text(&text), text.length, &config) == 0))
        return remember(scan, file, is_config ? KNOWN_CONFIG : KNOWN_TEXT, buffer_text(&text));
    bool is_opened = file->type == DT_DIR && (holds_an_allowed_path(scan->tree, file) ||
                                              holds_worktrees(&scan->arena, file));
    return remember(scan, file, is_opened ? KNOWN_DIR : KNOWN_READONLY, "");
}

static void note_other_names(struct tree_scan *scan, const struct guarded_file *file)
{
    struct project_survey *survey = scan->context;
    struct inode_identity identity;
    struct stat status;
    if (file->type == DT_LNK && file->role != ROLE_GIT_LINK)
        named_add_path(scan->tree, file->path);
    if (file->type == DT_REG && fstatat(file->dir, file->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        status.st_nlink > 1 && inode_identify(file->dir, file->name, &identity) == 0)
        LIST_PUSH(survey->arena, survey->linked, identity);
}

static enum scan_step survey_file(struct tree_scan *scan, const struct guarded_file *file)
{
    if (!is_in_cover(scan->tree, file->path)) {
        if (protect(scan, file) < 0)
            return SCAN_FAILED;
    } else if (name_is(file->name, "node_modules")) {
        /* Packages are often hard links into a store that the project's own packages share. */
        return SCAN_SKIP;
    }
    if (file->role == ROLE_GIT_FILE)
        named_add_from_git(scan->tree, file->path, path_parent(&scan->arena, file->path));
    /* A .git link leads to a git folder, which is guarded as such. */
    if (file->role != ROLE_GIT_FILE || file->type != DT_LNK)
        note_other_names(scan, file);
    return SCAN_ENTER;
}

static void survey_git_dir(struct tree_scan *scan, const char *path)
{
    struct guarded_tree *tree = scan->tree;
    if (guarded_tree_find(tree, path, KNOWN_REPOSITORY))
        return;
    LIST_PUSH(&tree->arena, tree->known, {arena_strdup(&tree->arena, path), KNOWN_REPOSITORY});
    bool is_bare = !name_is(path_basename(path), ".git");
    named_add_from_git(tree, path, is_bare ? path : path_parent(&scan->arena, path));
}

static enum scan_step cover_other_name(struct tree_scan *scan, const struct guarded_file *file)
{
    struct project_survey *survey = scan->context;
    struct inode_identity identity;
    if (file->role != ROLE_NONE && is_in_cover(scan->tree, file->path))
        return SCAN_SKIP;
    if (file->type == DT_REG && inode_identify(file->dir, file->name, &identity) == 0)
        LIST_EACH (linked, survey->linked)
            if (inode_is_same(*linked, identity)) {
                add_cover(scan, file->path, COVER_READONLY);
                break;
            }
    return SCAN_ENTER;
}

/* Every entry of the tree is compared with those that remain. */
static void forget_names_inside_covers(struct guarded_tree *tree)
{
    size_t kept = 0;
    LIST_EACH (named, tree->named)
        if (!is_in_cover(tree, *named) || guarded_tree_find(tree, *named, KNOWN_READONLY))
            tree->named.items[kept++] = *named;
    tree->named.count = kept;
}

int survey_project(struct guarded_tree *tree, struct tree_watch *watch, struct new_secrets *secrets,
                   const struct plan *plan, struct arena *arena, cover_list *covers,
                   struct error *err)
{
    struct project_survey survey = {arena, covers, plan};
    struct tree_scan scan = {
        tree,      watch, survey_file, survey_git_dir, .secrets = secrets, .context = &survey,
        .err = err};
    named_add_from_above(tree);
    /* Again if a repository names a path that the checkouts read before it may have too. */
    size_t count;
    do {
        count = tree->named_in_checkouts.count;
        if (scan_all(&scan) < 0)
            return -1;
    } while (count != tree->named_in_checkouts.count);
    /* The list grows on the way, where a named folder holds links. */
    for (size_t i = 0; i < tree->named.count; i++)
        if (!is_in_cover(tree, tree->named.items[i]) && scan_path(&scan, tree->named.items[i]) < 0)
            return -1;
    forget_names_inside_covers(tree);
    scan = (struct tree_scan){tree, .on_file = cover_other_name, .wants_all = true,
                              .context = &survey, .err = err};
    return survey.linked.count > 0 ? scan_all(&scan) : 0;
}
