#include "runtime/project/view/git_dirs.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "runtime/project/view/host_git.h"

static const char *resolve_from(struct arena *arena, const char *dir, const char *path)
{
    AUTO_FREE char *real = realpath(*path == '/' ? path : path_join(arena, dir, path), NULL);
    return real ? arena_strdup(arena, real) : NULL;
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
    if (lstat(path, &status) == 0)
        LIST_PUSH(arena, *covers, {path, COVER_READONLY});
}

/* The folder as a whole is writable, since git takes a lock in it to delete any ref. */
void project_git_add_covers(struct arena *arena, const char *project, const struct project_git *git,
                            cover_list *covers)
{
    static const char *const names[] = {"commondir", "config", "config.worktree",
                                        "gitdir",    "hooks",  "modules"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        add_cover(arena, path_join(arena, git->common, names[i]), covers);
        if (git->own)
            add_cover(arena, path_join(arena, git->own, names[i]), covers);
    }
    string_list others;
    const char *worktrees = path_join(arena, git->common, "worktrees");
    dir_list(arena, AT_FDCWD, worktrees, &others);
    LIST_EACH (name, others) {
        const char *other = path_join(arena, worktrees, *name);
        if (text_equal(other, git->own))
            continue;
        add_cover(arena, other, covers);
        /* A bare repository often has its checkouts inside it. */
        const char *dot_git = follow(arena, other, "gitdir", "");
        const char *checkout = dot_git ? path_parent(arena, dot_git) : "/";
        if (path_is_within(path_parent(arena, checkout), git->common) &&
            !path_is_within(project, checkout))
            LIST_PUSH(arena, *covers, {checkout, COVER_HIDDEN});
    }
}
