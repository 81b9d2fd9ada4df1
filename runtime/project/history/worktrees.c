#include "runtime/project/history/worktrees.h"

#include <limits.h>
#include <string.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"
#include "runtime/project/history/changes.h"
#include "runtime/project/view/git_dirs.h"

enum {
    MAX_WORKTREES = 1000 /* each takes several passes over the list of files */
};

struct worktree_search {
    struct project_store *store;
    struct arena *arena;
    const struct manifest *before, *after;
    const char *git_dir; /* how the paths in it begin */
    string_list found;
};

/* The files of the main checkout that show it was used. A linked one has the same in its folder. */
static const char *const signs_of_use[] = {"HEAD", "index", "logs/HEAD"};

static const struct manifest_entry *find(const struct manifest *manifest, const char *path)
{
    size_t next = 0;
    return manifest_seek(manifest, &next, path);
}

static const char *in_dir(const struct worktree_search *search, const char *dir, const char *name)
{
    return arena_printf(search->arena, "%s%s", dir, name);
}

/* The first line of a file, or "". */
static const char *read_line(const struct worktree_search *search, const struct manifest *manifest,
                             const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct manifest_entry *entry = find(manifest, path);
    if (!entry || !S_ISREG(entry->mode) ||
        manifest_read_content(&search->store->files.objects, entry, PATH_MAX, &text) < 0)
        return "";
    return arena_strndup(search->arena, buffer_text(&text), strcspn(buffer_text(&text), "\r\n"));
}

static bool was_written(const struct worktree_search *search, const char *path)
{
    const struct manifest_entry *after = find(search->after, path);
    return after && S_ISREG(after->mode) &&
           !changes_is_same(&search->store->files.objects, find(search->before, path), after);
}

static void add_if_written(struct worktree_search *search, const char *path)
{
    if (was_written(search, path))
        LIST_PUSH(search->arena, search->found, path);
}

/* A worktree that is new has no cover, so it has no say over a branch that is not new. */
static void add_branch(struct worktree_search *search, const char *dir)
{
    const char *head_log = in_dir(search, dir, "logs/HEAD");
    const char *line = read_line(search, search->after, in_dir(search, dir, "HEAD"));
    if (!text_starts_with(line, "ref: refs/heads/") || !was_written(search, head_log))
        return;
    const char *ref = line + strlen("ref: "), *branch = in_dir(search, search->git_dir, ref);
    const char *log = arena_printf(search->arena, "%slogs/%s", search->git_dir, ref);
    if (!find(search->before, head_log) &&
        (find(search->before, branch) || find(search->before, log)))
        return;
    add_if_written(search, branch);
    add_if_written(search, log);
}

static bool is_elsewhere(const struct worktree_search *search, const char *dir)
{
    struct arena *arena = search->arena;
    const struct project_store *store = search->store;
    const char *link = in_dir(search, dir, "gitdir");
    const char *named =
        read_line(search, find(search->before, link) ? search->before : search->after, link);
    const char *project = project_store_is_of_git_folder(store)
                              ? path_parent(arena, store->known_as)
                              : store->known_as;
    if (*named && *named != '/')
        named = arena_printf(arena, "%s/%s%s", store->files.project, dir, named);
    return *named && !path_is_within(resolve_existing_part(arena, named), project);
}

static void add_linked(struct worktree_search *search, const char *path)
{
    const char *dir = in_dir(search, path, "/");
    bool was_used = false;
    for (size_t i = 0; i < COUNT_OF(signs_of_use); i++)
        was_used |= was_written(search, in_dir(search, dir, signs_of_use[i]));
    /* One that the task added in its own /tmp, or made up, has no checkout on the host. */
    if (!was_used || !is_elsewhere(search, dir) ||
        !project_git_find_checkout(search->arena,
                                   path_join(search->arena, search->store->files.project, path)))
        return;
    LIST_PUSH(search->arena, search->found, path);
    add_branch(search, dir);
}

static bool is_folder_in(const struct manifest_entry *entry, const char *dir)
{
    return S_ISDIR(entry->mode) && text_starts_with(entry->path, dir) &&
           !strchr(entry->path + strlen(dir), '/');
}

/* Otherwise it is a submodule, and itself the main checkout. */
static bool project_is_linked(const struct worktree_search *search, const char *linked)
{
    LIST_EACH (entry, search->before->entries)
        if (is_folder_in(entry, linked) && !is_elsewhere(search, in_dir(search, entry->path, "/")))
            return true;
    return false;
}

string_list worktrees_list_others_work(struct project_store *store, const struct manifest *before,
                                       const struct manifest *after)
{
    bool is_outside = project_store_is_of_git_folder(store);
    struct worktree_search search = {store, store->files.arena, before, after,
                                     is_outside ? "" : ".git/"};
    const char *linked = in_dir(&search, search.git_dir, "worktrees/");
    unsigned count = 0;
    LIST_EACH (entry, after->entries)
        if (is_folder_in(entry, linked) && count++ < MAX_WORKTREES)
            add_linked(&search, entry->path);
    /* The task could have made any of these files that was not there to be covered. */
    if (is_outside && project_is_linked(&search, linked)) {
        for (size_t i = 0; i < COUNT_OF(signs_of_use); i++)
            if (find(before, signs_of_use[i]))
                add_if_written(&search, signs_of_use[i]);
        if (find(before, "logs/HEAD"))
            add_branch(&search, "");
    }
    PATH_LIST_SORT(search.found);
    return search.found;
}
