/*
 * The folder must also have the project's owner. One from `git init --separate-git-dir` does not
 * name its project, so the task does not get it. The folder's settings, hooks and submodules are
 * protected, as are other checkouts' HEAD and index. The policy's rules for .git apply to it, and a
 * bare repository's other files are hidden.
 */
#include "runtime/project/view/git_dirs.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/plan/steps.h"
#include "runtime/project/view/host_git.h"

static const char *resolve_from(struct arena *arena, const char *dir, const char *path)
{
    return resolve_existing_part(arena, *path == '/' ? path : path_join(arena, dir, path));
}

/* Where the one-line file `name` in `dir` points, or NULL. */
static const char *follow(struct arena *arena, const char *dir, const char *name,
                          const char *prefix)
{
    AUTO_BUFFER struct buffer text = {0};
    struct stat status;
    const char *path = path_join(arena, dir, name);
    if (lstat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return NULL;
    AUTO_FD int file = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 || fd_read_all(file, PATH_MAX, &text) < 0 ||
        !text_starts_with(buffer_text(&text), prefix))
        return NULL;
    const char *target = buffer_text(&text) + strlen(prefix);
    return resolve_from(arena, dir, arena_strndup(arena, target, strcspn(target, "\r\n")));
}

static bool is_repository_of(struct arena *arena, const char *dir, uid_t owner)
{
    static const char *const parts[] = {".", "HEAD", "objects", "refs", "config"};
    struct stat status;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (stat(path_join(arena, dir, parts[i]), &status) < 0 ||
            (i == 0 && status.st_uid != owner))
            return false;
    return true;
}

static bool is_worktree_of(struct arena *arena, const char *dir, const char *project)
{
    const char *parent = path_parent(arena, dir);
    return text_equal(path_basename(parent), "worktrees") &&
           text_equal(follow(arena, dir, "commondir", ""), path_parent(arena, parent)) &&
           text_equal(follow(arena, dir, "gitdir", ""), path_join(arena, project, ".git"));
}

static bool is_submodule_of(struct arena *arena, const char *dir, const char *project)
{
    const char *const query[] = {"--file", path_join(arena, dir, "config"), "core.worktree", NULL};
    string_list values = host_git_config(arena, project, "/", query);
    return values.count == 1 && text_equal(resolve_from(arena, dir, values.items[0]), project);
}

const struct project_git *project_git_find(struct arena *arena, const char *project)
{
    struct stat status;
    const char *dir = follow(arena, project, ".git", "gitdir: ");
    if (!dir || stat(project, &status) < 0)
        return NULL;
    struct project_git *git = arena_alloc(arena, sizeof *git);
    *git = (struct project_git){dir};
    if (is_worktree_of(arena, dir, project))
        *git = (struct project_git){path_parent(arena, path_parent(arena, dir)), dir};
    if (path_is_within(git->common, project) ||
        !is_repository_of(arena, git->common, status.st_uid))
        return NULL;
    return git->own || is_submodule_of(arena, dir, project) ? git : NULL;
}

const char *project_git_explain_absence(struct arena *arena, const char *project)
{
    const char *named = follow(arena, project, ".git", "gitdir: ");
    if (named && !path_is_within(named, project))
        return arena_printf(arena,
                            "the task did not get the git folder %s, which does not name the "
                            "project as its worktree",
                            named);
    const char *top = project;
    while (top[1] && access(path_join(arena, top, ".git"), F_OK) < 0)
        top = path_parent(arena, top);
    if (top == project || !top[1])
        return NULL;
    return arena_printf(
        arena,
        "git does not work in a part of a repository; if the task needs it, make %s the project",
        top);
}

static void add_cover(struct arena *arena, const char *path, cover_list *covers)
{
    struct stat status;
    LIST_EACH (cover, *covers)
        if (text_equal(cover->path, path))
            return;
    const char *dir = path_parent(arena, path);
    if (lstat(path, &status) == 0 && text_equal(resolve_existing_part(arena, dir), dir))
        LIST_PUSH(arena, *covers, {path, COVER_READONLY});
}

/* The folder that holds the .git file of the worktree whose git folder is `dir`, or NULL. */
static const char *checkout_of(struct arena *arena, const char *dir)
{
    const char *dot_git = follow(arena, dir, "gitdir", "");
    return dot_git ? path_parent(arena, dot_git) : NULL;
}

const char *project_git_find_checkout(struct arena *arena, const char *dir)
{
    const char *checkout = checkout_of(arena, dir);
    return checkout && text_equal(follow(arena, checkout, ".git", "gitdir: "), dir) ? checkout
                                                                                    : NULL;
}

static string_list list_paths(struct arena *arena, const char *dir)
{
    string_list paths;
    dir_list(arena, AT_FDCWD, dir, &paths);
    LIST_EACH (name, paths)
        *name = path_join(arena, dir, *name);
    return paths;
}

static bool is_gits_own(const char *name)
{
    static const char *const patterns[] = {
        "*HEAD",     "*.lock",     "*MSG",     "BISECT_*",        "MERGE_*",  "branches",
        "config",    "gc.*",       "hooks",    "config.worktree", "index",    "info",
        "lfs",       "logs",       "modules",  "objects",         "rebase-*", "packed-refs",
        "refs",      "reftable",   "rr-cache", "sequencer",       "shallow",  "sharedindex.*",
        "worktrees", "description"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

/* People keep checkouts, and files that those share, in a bare repository's folder. */
string_list project_git_list_foreign(struct arena *arena, const char *project,
                                     const struct project_git *git)
{
    string_list foreign = {0};
    const char *dir = git->common;
    if (!git->own)
        return foreign;
    string_list worktrees = list_paths(arena, path_join(arena, dir, "worktrees"));
    LIST_EACH (worktree, worktrees) {
        const char *checkout = checkout_of(arena, *worktree);
        if (checkout && path_is_within(path_parent(arena, checkout), dir) &&
            !path_is_within(project, checkout) && !path_is_within(checkout, project))
            LIST_PUSH(arena, foreign, checkout);
    }
    /* Other programs keep their data in a .git, under names of their own. */
    if (text_equal(path_basename(dir), ".git"))
        return foreign;
    while (dir) {
        string_list paths = list_paths(arena, dir);
        bool is_top = dir == git->common;
        dir = NULL;
        LIST_EACH (path, paths) {
            if (text_equal(*path, project) || (is_top && is_gits_own(path_basename(*path))))
                continue;
            if (path_is_within(project, *path))
                dir = *path;
            else
                LIST_PUSH(arena, foreign, *path);
        }
    }
    return foreign;
}

/* The task cannot see these worktrees, so `git worktree prune` would take them for deleted. */
static void cover_other_worktrees(struct arena *arena, const char *project, const char *common,
                                  cover_list *covers)
{
    string_list worktrees = list_paths(arena, path_join(arena, common, "worktrees"));
    LIST_EACH (worktree, worktrees) {
        const char *checkout = project_git_find_checkout(arena, *worktree);
        if (checkout && !path_is_within(checkout, project))
            add_cover(arena, *worktree, covers);
    }
}

/* The folder as a whole is writable, since git takes a lock in it to delete any ref. */
void project_git_add_covers(struct arena *arena, const char *project, const struct project_git *git,
                            cover_list *covers)
{
    static const char *const names[] = {"commondir", "config", "config.worktree",
                                        "gitdir",    "hooks",  "modules"};
    static const char *const of_main_checkout[] = {"HEAD", "index", "logs/HEAD"};
    cover_other_worktrees(arena, project, git ? git->common : path_join(arena, project, ".git"),
                          covers);
    if (!git)
        return;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        add_cover(arena, path_join(arena, git->common, names[i]), covers);
        if (git->own)
            add_cover(arena, path_join(arena, git->own, names[i]), covers);
    }
    for (size_t i = 0; git->own && i < COUNT_OF(of_main_checkout); i++)
        add_cover(arena, path_join(arena, git->common, of_main_checkout[i]), covers);
    string_list foreign = project_git_list_foreign(arena, project, git);
    LIST_EACH (path, foreign)
        LIST_PUSH(arena, *covers, {*path, COVER_HIDDEN});
}
