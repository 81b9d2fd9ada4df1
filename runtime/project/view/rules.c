/*
 * A hidden file looks empty, and a denied folder with tracked files cannot be opened. Hard links to
 * a hidden file are hidden too. A folder that cannot be searched, or lies too deep, is hidden as
 * "unsearchable". The task cannot rename or remove the parents of a hidden or read-only path.
 */
#include "runtime/project/view/rules.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/plan/project.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/pattern.h"
#include "compiler/policy/workspace_rules.h"
#include "runtime/project/view/git_secrets.h"
#include "runtime/project/view/tracked.h"

struct rule_search {
    struct arena *arena;
    struct project *project;
    const struct plan *plan;
    struct git_trees *git;
    struct path_filter *filter;
    withheld_list *withheld;
    bool has_denials, has_readonly_wildcards;
    string_list readonly;
    size_t public_depth; /* of the folder that the walk is in, if it has no secrets; else 0 */
    json_t *linked;      /* the cover_kind of each covered file that has other names */
};

/* Returns whether to enter the entry, should it be a folder. */
typedef bool visitor(struct rule_search *search, const struct walk *at);

static void hide(struct rule_search *search, const char *path, enum withholding reason)
{
    LIST_PUSH(search->arena, *search->withheld, {arena_strdup(search->arena, path), reason});
}

static bool matches_readonly_wildcard(const struct policy *policy, const char *path)
{
    LIST_EACH (rule, policy->workspace)
        if (rule->access == WORKSPACE_READONLY && !readonly_holds_if_missing(rule) &&
            pattern_matches(rule->pattern, path))
            return true;
    return false;
}

static bool judge(struct rule_search *search, const struct walk *at)
{
    const char *path = at->path.data;
    if (at->depth <= search->public_depth)
        search->public_depth = 0;
    enum withholding verdict = search->public_depth == 0
                                   ? path_filter_judge_with_copies(search->filter, at)
                               : path_filter_denies(search->filter, path) ? WITHHELD_DENIED
                                                                          : GIVEN;
    if (verdict != GIVEN) {
        hide(search, path, verdict);
        return false;
    }
    if (search->filter->entered && path_is_within(path, search->filter->entered))
        LIST_PUSH(search->arena, search->project->let_in, arena_strdup(search->arena, path));
    if (search->has_readonly_wildcards && matches_readonly_wildcard(search->plan->policy, path))
        LIST_PUSH(search->arena, search->readonly, arena_strdup(search->arena, path));
    if (search->public_depth == 0 && at->type != DT_REG && folder_holds_no_secrets(at->name))
        search->public_depth = at->depth;
    return search->public_depth == 0 || search->has_denials || search->has_readonly_wildcards;
}

/* A task could open a closed folder with chmod, so one that cannot be searched is hidden whole. */
static int enter(struct rule_search *search, struct walk *walk, bool hides_closed)
{
    if (walk->type != DT_DIR && walk->type != DT_UNKNOWN)
        return 0;
    errno = EACCES;
    if (walk->depth <= MAX_INPUT_DEPTH && walk->path.length < PATH_MAX / 2 &&
        walk_enter(walk, fd_open_resolving(walk->dir,
                                           arena_printf(&search->filter->arena, "%s/.", walk->name),
                                           O_RDONLY | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS)) == 0)
        return 0;
    if (errno == EACCES && hides_closed)
        hide(search, walk->path.data, WITHHELD_UNSEARCHABLE);
    return errno == EACCES || errno == ENOTDIR || errno == ELOOP || errno == ENOENT ? 0 : -1;
}

static int visit_project(struct rule_search *search, visitor *visit, struct error *err)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, search->project->dir, ".");
    int more = walk_enter(&walk, fd_open_dir(walk.dir, walk.name)) < 0 ? -1 : 1;
    while (more > 0 && (more = walk_next_in_tree(&walk)) > 0)
        if (visit(search, &walk) && enter(search, &walk, visit == judge) < 0)
            more = -1;
    if (more < 0)
        return error_errno(err, "cannot search '%.500s' in the project", buffer_text(&walk.path));
    return 0;
}

/* A mount needs something to cover, and nothing may be made in the user's folder. */
static int add_named_readonly(struct rule_search *search, const char *path, struct error *err)
{
    AUTO_FD int found = fd_open_resolving(search->project->dir, path, O_PATH, 0,
                                          RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    if (found >= 0) {
        LIST_PUSH(search->arena, search->readonly, path);
        return 0;
    }
    /* A file on the way, such as a worktree's .git, is protected in the path's place. */
    if (errno == ENOTDIR && strchr(path, '/'))
        return add_named_readonly(
            search, arena_strndup(search->arena, path, (size_t)(strrchr(path, '/') - path)), err);
    if (errno != ELOOP && errno != ENOENT)
        return error_errno(err, "cannot make '%s' read-only in the project", path);
    return error_coded(err, ERROR_CANNOT_ENFORCE, "cannot make '%s' read-only in the project: %s",
                       path,
                       errno == ELOOP ? "the way to it is a link; name the path that it leads to"
                                      : "it does not exist, and the task could create it; create "
                                        "it first, or name the folder that would hold it");
}

static int read_rules(struct rule_search *search, struct error *err)
{
    LIST_EACH (rule, search->plan->policy->workspace) {
        search->has_denials |= rule->access == WORKSPACE_DENY;
        /* For the whole project, the plan has a read-only mount. */
        if (rule->access != WORKSPACE_READONLY || text_equal(rule->pattern, "**"))
            continue;
        if (!pattern_is_literal(rule->pattern))
            search->has_readonly_wildcards = true;
        else if (add_named_readonly(search, rule->pattern, err) < 0)
            return -1;
    }
    return 0;
}

/* An empty file reveals nothing, and pnpm links all of its empty files together. */
static void note_linked_files(struct rule_search *search, const char *top, enum cover_kind kind)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, search->project->dir, top);
    do {
        struct stat status;
        char key[FILE_KEY_SIZE];
        if (walk_stat(&walk, &status) < 0)
            continue;
        if (S_ISDIR(status.st_mode) && walk.depth <= MAX_INPUT_DEPTH)
            walk_enter(&walk, fd_open_dir(walk.dir, walk.name));
        else if (S_ISREG(status.st_mode) && status.st_nlink > 1 &&
                 (status.st_size > 0 || kind != COVER_HIDDEN))
            json_object_set_new(search->linked, path_filter_file_key(&status, key),
                                json_integer(kind));
    } while (walk_next_in_tree(&walk) > 0);
}

static bool cover_if_other_name(struct rule_search *search, const struct walk *at)
{
    struct stat status;
    char key[FILE_KEY_SIZE];
    const char *path = at->path.data;
    if (PATH_LIST_COVERING(search->project->hidden, path))
        return false;
    if (at->type == DT_DIR || walk_stat(at, &status) < 0 || status.st_nlink < 2)
        return true;
    const json_t *kind = json_object_get(search->linked, path_filter_file_key(&status, key));
    if (kind && json_integer_value(kind) == COVER_HIDDEN)
        hide(search, path, WITHHELD_HARD_LINK);
    else if (kind)
        LIST_PUSH(search->arena, search->readonly, arena_strdup(search->arena, path));
    return true;
}

static void list_hidden(struct rule_search *search)
{
    string_list *hidden = &search->project->hidden;
    PATH_LIST_SORT(*search->withheld);
    hidden->count = 0;
    LIST_EACH (withheld, *search->withheld)
        LIST_PUSH(search->arena, *hidden, withheld->path);
}

/* A mount covers one name of a file. The plan's own denials name files too, such as credentials. */
static int cover_other_names(struct rule_search *search, struct error *err)
{
    struct stat status;
    LIST_EACH (path, search->readonly)
        note_linked_files(search, *path, COVER_READONLY);
    LIST_EACH (withheld, *search->withheld)
        note_linked_files(search, withheld->path, COVER_HIDDEN);
    LIST_EACH (path, search->plan->withheld)
        if (stat(*path, &status) == 0 && S_ISREG(status.st_mode))
            note_linked_files(search, *path, COVER_HIDDEN);
    list_hidden(search);
    if (json_object_size(search->linked) > 0 && visit_project(search, cover_if_other_name, err) < 0)
        return -1;
    list_hidden(search);
    return 0;
}

/* Where editors keep a copy of a file while it is open. These are covered if they appear. */
static void hide_editors_copies(struct rule_search *search, const char *path)
{
    struct arena *arena = search->arena;
    const char *name = path_basename(path);
    const char *dir = arena_strndup(arena, path, (size_t)(name - path));
    const char *const copies[] = {
        arena_printf(arena, "%s%s%s.swp", dir, *name == '.' ? "" : ".", name),
        arena_printf(arena, "%s%s~", dir, name), arena_printf(arena, "%s#%s#", dir, name)};
    for (size_t i = 0; i < COUNT_OF(copies) && strlen(name) + strlen("..swp") <= NAME_MAX; i++) {
        LIST_PUSH(arena, search->project->covers, {copies[i], COVER_HIDDEN});
        LIST_PUSH(arena, search->project->hidden, copies[i]);
    }
}

static void add_covers(struct rule_search *search)
{
    struct project *project = search->project;
    LIST_EACH (withheld, *search->withheld) {
        /* Git takes the files of an empty folder for deleted ones, but not those of a closed one.
         */
        bool is_in_index = git_trees_mark(search->git, withheld->path);
        LIST_PUSH(search->arena, project->covers, {withheld->path, COVER_HIDDEN, is_in_index});
        hide_editors_copies(search, withheld->path);
        withheld->is_tracked = is_in_index && withheld->reason == WITHHELD_DENIED;
    }
    PATH_LIST_SORT(project->hidden);
    PATH_LIST_SORT(project->let_in);
    LIST_EACH (path, search->readonly)
        LIST_PUSH(search->arena, project->covers, {*path, COVER_READONLY});
    /* The next run would obey a policy that the task had changed. */
    LIST_EACH (file, search->plan->policy->files) {
        AUTO_FREE char *real = realpath(*file, NULL);
        if (real && path_is_within(real, project->path))
            LIST_PUSH(
                search->arena, project->covers,
                {arena_strdup(search->arena, real + strlen(project->path) + 1), COVER_READONLY});
    }
}

/* The folder with the repository's objects, or NULL if the task gets none. */
static const char *find_given_git_dir(const struct project *project, const struct plan *plan)
{
    const struct project_git *git = plan->target.project_git;
    struct stat status;
    if (git)
        return plan_rights_on(plan, git->common) ? git->common : NULL;
    if (fstatat(project->dir, ".git", &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISDIR(status.st_mode) || PATH_LIST_COVERING(project->hidden, ".git"))
        return NULL;
    return path_join(plan->arena, project->path, ".git");
}

int project_apply_rules(struct project *project, const struct plan *plan, const char *state_dir,
                        withheld_list *withheld, struct error *err)
{
    AUTO_GIT_TREES struct git_trees git;
    AUTO_PATH_FILTER struct path_filter filter;
    AUTO_TRACKED_SECRETS struct tracked_secrets tracked;
    AUTO_JSON *linked = json_object();
    git_trees_open_on_host(&git, project->path);
    path_filter_begin(&filter, plan->policy, &git);
    struct rule_search search = {plan->arena, project,         plan, &git, &filter,
                                 withheld,    .linked = linked};
    if (tracked_secrets_begin(&tracked, plan->arena, project, state_dir, &git, err) < 0 ||
        read_rules(&search, err) < 0 || visit_project(&search, judge, err) < 0 ||
        cover_other_names(&search, err) < 0)
        return -1;
    add_covers(&search);
    const char *git_dir = find_given_git_dir(project, plan);
    if (git_dir && git_secrets_protect(project, git_dir, &tracked, &filter, withheld, err) < 0)
        return -1;
    return tracked_secrets_save(&tracked, err);
}
