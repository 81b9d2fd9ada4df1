/*
 * Lowers `readonly`. Inside a write grant it becomes a narrower grant, with a mount of its own.
 *
 * The task cannot change, remove, rename or hard-link the path, or rename a folder above it. It is
 * refused if the path is missing and could be created, or if a file there has a writable hard link.
 * Finding such links takes a scan at each start.
 */
#include "compiler/plan/readonly.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/walk.h"
#include "base/text.h"
#include "compiler/plan/project.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/text.h"
#include "compiler/policy/workspace_rules.h"

static void refuse_without_mounts(const struct plan *plan, struct span span, const char *rule,
                                  struct diagnostics *diags)
{
    diagnostics_error(diags, span,
                      "cannot enforce '%s' on the %s backend here: the task has no mounts of its "
                      "own",
                      rule, plan->target.backend);
    diagnostics_help(diags, "use the namespace backend");
}

void plan_readonly_workspace(struct plan *plan, struct diagnostics *diags)
{
    LIST_EACH (rule, plan->policy->workspace) {
        if (rule->access != WORKSPACE_READONLY)
            continue;
        const char *text = workspace_rule_text(plan->arena, rule);
        if (!plan->target.rootfs)
            refuse_without_mounts(plan, rule->span, text, diags);
        /* A project's matches are among its covers. */
        if (!plan->project)
            LIST_PUSH(plan->arena, plan->readonly_patterns, rule->pattern);
        plan_note(plan, rule->span, text, "a read-only mount on each match");
    }
}

void plan_narrow_grants(struct plan *plan)
{
    PATH_LIST_SORT(plan->readonly);
    struct plan before = *plan;
    before.grants.items =
        memcpy(arena_alloc(plan->arena, plan->grants.count * sizeof(struct grant)),
               plan->grants.items, plan->grants.count * sizeof(struct grant));
    const char *outer = NULL;
    size_t kept = 0;
    LIST_EACH (part, plan->readonly) {
        if (outer && path_is_within(part->path, outer))
            continue;
        outer = part->path;
        const struct grant *above = plan_grant_covering(&before, part->path);
        /* It keeps the owner of the grant above, so that both are idmapped alike. */
        if (part->mode && above && (above->rights & RIGHT_WRITE) &&
            !text_equal(above->path, part->path))
            LIST_PUSH(plan->arena, plan->grants,
                      {part->path, above->rights, part->mode, above->uid, above->gid, above->rule});
        plan->readonly.items[kept++] = *part;
    }
    plan->readonly.count = kept;
    PATH_LIST_SORT(plan->grants);
    LIST_EACH (grant, plan->grants)
        if ((grant->rule || !(grant->rights & RIGHT_DEVICE)) &&
            PATH_LIST_COVERING(plan->readonly, grant->path))
            grant->rights &= ~(unsigned)RIGHT_WRITE;
}

bool plan_is_readonly_path(const struct plan *plan, const char *path)
{
    LIST_EACH (part, plan->readonly)
        if (text_equal(part->path, path))
            return plan_rights_on(plan, path) != 0;
    return false;
}

struct readonly_file {
    dev_t device;
    ino_t inode;
    const char *path;
    const struct path_rule *rule;
};

struct hard_link_search {
    const struct plan *plan;
    struct diagnostics *diags;
    void *files;                  /* a search tree of the read-only files that have several names */
    const struct path_rule *rule; /* while those are gathered; NULL while other names are sought */
};

static int compare_files(const void *left_file, const void *right_file)
{
    const struct readonly_file *left = left_file, *right = right_file;
    if (left->device != right->device)
        return left->device < right->device ? -1 : 1;
    return (left->inode > right->inode) - (left->inode < right->inode);
}

static int meet_linked_file(struct hard_link_search *search, const char *path,
                            const struct stat *status)
{
    struct readonly_file *file = arena_alloc(search->plan->arena, sizeof *file);
    *file = (struct readonly_file){status->st_dev, status->st_ino, path, search->rule};
    if (search->rule) {
        if (!tsearch(file, &search->files, compare_files))
            abort();
        return 0;
    }
    struct readonly_file **known = tfind(file, &search->files, compare_files);
    if (!known || !(plan_rights_on(search->plan, path) & RIGHT_WRITE))
        return 0;
    diagnostics_error(search->diags, (*known)->rule->span,
                      "the task could write '%s' through its hard link '%s'", (*known)->path, path);
    return diagnostics_help(search->diags, "make that name read-only too, or make it a copy");
}

/* A folder that cannot be listed still gives up its files by name, if it can be crossed. */
static bool is_out_of_reach(const struct walk *walk)
{
    return errno == ENOENT ||
           (errno == EACCES && faccessat(walk->dir, walk->name, X_OK, AT_EACCESS) < 0);
}

static int search_tree(struct hard_link_search *search, const char *top, struct span span)
{
    struct arena *arena = search->plan->arena;
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, AT_FDCWD, top);
    for (int more = 1; more != 0; more = walk_next_in_tree(&walk)) {
        struct stat status = {0};
        if (more < 0 || ((walk_stat(&walk, &status) < 0 ||
                          (S_ISDIR(status.st_mode) &&
                           walk_enter(&walk, fd_open_dir(walk.dir, walk.name)) < 0)) &&
                         !is_out_of_reach(&walk)))
            return diagnostics_error(
                search->diags, span, "cannot search '%s' for hard links to read-only files: %s",
                path_join(arena, top, buffer_text(&walk.path)), strerror(errno));
        if (S_ISREG(status.st_mode) && status.st_nlink > 1 &&
            meet_linked_file(search, path_join(arena, top, buffer_text(&walk.path)), &status) < 0)
            return -1;
    }
    return 0;
}

static void keep_node(void *file)
{
    (void)file;
}

/* A mount protects one name of a file. */
static void refuse_writable_hard_links(const struct plan *plan, struct diagnostics *diags)
{
    struct hard_link_search search = {plan, diags};
    int result = 0;
    bool may_write = false;
    LIST_EACH (grant, plan->grants)
        may_write |= grant->rule && (grant->rights & RIGHT_WRITE);
    LIST_EACH (part, plan->readonly) {
        search.rule = part->rule;
        if (result == 0 && may_write && part->mode)
            result = search_tree(&search, part->path, part->rule->span);
    }
    search.rule = NULL;
    LIST_EACH (grant, plan->grants)
        if (result == 0 && search.files && grant->rule && (grant->rights & RIGHT_WRITE))
            result = search_tree(&search, grant->path, grant->rule->span);
    tdestroy(search.files, keep_node);
}

static bool is_git_dir(struct arena *arena, const char *dir)
{
    return access(path_join(arena, dir, "HEAD"), F_OK) == 0 &&
           access(path_join(arena, dir, "objects"), F_OK) == 0 &&
           access(path_join(arena, dir, "refs"), F_OK) == 0;
}

/* The git folder whose hooks or settings are at or above `path`, or NULL. */
static const char *find_git_dir_that_obeys(struct arena *arena, const char *path)
{
    for (; !text_equal(path, "/"); path = path_parent(arena, path)) {
        const char *name = path_basename(path);
        if ((text_equal(name, "hooks") || text_equal(name, "config")) &&
            is_git_dir(arena, path_parent(arena, path)))
            return path_parent(arena, path);
    }
    return NULL;
}

static bool is_guarded_as_project(const struct plan *plan, const char *path)
{
    const struct project_git *git = plan->target.project_git;
    return plan->project &&
           (path_is_within(path, plan->project) || (git && path_is_within(path, git->common)));
}

/*
 * A task that can write a git folder has many ways to give git other hooks and settings: a new
 * `commondir`, a submodule, an unfinished rebase. No mount can cover a file that does not exist
 * yet, so only a project's guard stops those.
 */
static void refuse_part_of_git_dir(const struct plan *plan, const char *path, struct span span,
                                   struct diagnostics *diags)
{
    const char *git_dir = find_git_dir_that_obeys(plan->arena, path);
    if (!git_dir || !(plan_rights_on(plan, git_dir) & RIGHT_WRITE) ||
        is_guarded_as_project(plan, git_dir))
        return;
    diagnostics_error(diags, span,
                      "cannot protect '%s': the task could point git at other hooks and settings, "
                      "by writing '%s/commondir'",
                      path, git_dir);
    diagnostics_help(
        diags, "make all of '%s' read-only; or use --project, where the task can commit", git_dir);
}

void plan_check_readonly(struct plan *plan, struct diagnostics *diags)
{
    LIST_EACH (part, plan->readonly) {
        const struct path_rule *rule = part->rule;
        const char *text = path_rule_text(plan->arena, PATH_READONLY, rule->path);
        bool is_inside = plan_rights_on(plan, part->path) &&
                         (plan_rights_on(plan, path_parent(plan->arena, part->path)) & RIGHT_WRITE);
        if (is_inside && !part->mode) {
            diagnostics_error(diags, rule->span,
                              "cannot make '%s' read-only: it does not exist, and the task could "
                              "create it",
                              part->path);
            diagnostics_help(diags, "create it first, or name the folder that would hold it");
        } else if (is_inside && !plan->target.rootfs) {
            refuse_without_mounts(plan, rule->span, text, diags);
        } else if (is_inside) {
            refuse_part_of_git_dir(plan, part->path, rule->span, diags);
        }
        plan_note(plan, rule->span, text,
                  is_inside ? "a read-only mount" : "no grant may write there");
    }
    refuse_writable_hard_links(plan, diags);
}
