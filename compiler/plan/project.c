#include "compiler/plan/project.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs/path.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/sensitive.h"
#include "compiler/policy/workspace_rules.h"

static const struct path_rule project_rule = {PATH_WRITE, "--project"};

const char *plan_workspace_path(const struct plan *plan)
{
    return plan->project ? plan->project : ROOTFS_WORKSPACE;
}

const char *plan_own_workspace_path(const struct plan *plan)
{
    return plan->project ? ROOTFS_COPIES : ROOTFS_WORKSPACE;
}

bool grant_is_for_project(const struct grant *grant)
{
    return grant->rule == &project_rule;
}

static bool is_system_dir(const char *path)
{
    static const char *const trees[] = {"/boot", "/dev", "/etc", "/proc", "/sys"};
    static const char *const tops[] = {
        "/media",   "/mnt",     "/opt",     "/run",     "/srv",       "/tmp",      "/var",
        "/var/lib", "/var/log", "/var/tmp", "/usr/src", "/var/cache", "/run/user", "/var/spool"};
    for (size_t i = 0; i < COUNT_OF(trees); i++)
        if (path_is_within(path, trees[i]) && !text_starts_with(path, ROOTFS_SHM "/"))
            return true;
    for (size_t i = 0; i < COUNT_OF(tops); i++)
        if (text_equal(path, tops[i]))
            return true;
    return plan_is_in_program_dir(path) && !text_starts_with(path, "/usr/src/") &&
           !text_starts_with(path, "/usr/local/src/");
}

/* What follows the folder's path in a message, or NULL if a task may have the folder. */
static const char *why_unfit(const struct plan *plan, const char *path)
{
    struct arena *arena = plan->arena;
    const char *home = caller_home(arena);
    home = home ? resolve_existing_part(arena, home) : NULL;
    if (!path[1])
        return "is the whole machine";
    if (text_equal(path, home) || text_equal(path, "/root") ||
        text_equal(path_parent(arena, path), "/home"))
        return "is a home folder";
    if (text_equal(path, "/home") || (home && path_is_within(home, path)))
        return "holds a home folder";
    if (is_system_dir(path))
        return "is one of the system's folders";
    LIST_EACH (dir, plan->target.protected_dirs)
        if (path_is_within(*dir, path) || path_is_within(path, *dir))
            return arena_printf(arena, "%s '%s', which no task may reach",
                                path_is_within(*dir, path) ? "holds" : "lies in", *dir);
    return sensitive_path(arena, path, home);
}

static void add_grant(struct plan *plan, const char *path, unsigned rights,
                      struct diagnostics *diags)
{
    struct stat status;
    const char *why = why_unfit(plan, path);
    if (why) {
        diagnostics_error(diags, (struct span){0}, "'%s' cannot be a project: it %s", path, why);
        diagnostics_help(diags, "name the folder of one project, such as ~/src/app");
    } else if (stat(path, &status) < 0) {
        diagnostics_error(diags, (struct span){0}, "cannot look up '%s': %s", path,
                          strerror(errno));
    } else {
        LIST_PUSH(plan->arena, plan->grants,
                  {path, rights, status.st_mode, status.st_uid, status.st_gid, &project_rule});
    }
}

void plan_grant_project(struct plan *plan, struct diagnostics *diags)
{
    const struct project_git *git = plan->target.project_git;
    if (!plan->target.rootfs) {
        diagnostics_error(diags, (struct span){0},
                          "cannot protect a project on the %s backend here: the task has no mounts "
                          "of its own",
                          plan->target.backend);
        diagnostics_help(diags, "use the namespace backend");
        return;
    }
    unsigned rights = plan_own_rights(plan, PLACE_WORKSPACE);
    add_grant(plan, plan->project, rights, diags);
    /* The folder that .git stands for follows the rules for that name. */
    if (workspace_rule_covering(plan->policy, WORKSPACE_READONLY, ".git"))
        rights &= ~(unsigned)RIGHT_WRITE;
    if (git && !workspace_rule_covering(plan->policy, WORKSPACE_DENY, ".git"))
        add_grant(plan, git->common, rights, diags);
    plan_note(plan, (struct span){0}, "project",
              "a bind mount, with a mount on each hidden or read-only path; 'disk' and 'files' do "
              "not count it");
}

void plan_narrow_project(struct plan *plan, struct diagnostics *diags)
{
    unsigned lost = plan->policy->noexec_workspace.set ? RIGHT_EXEC : 0;
    LIST_EACH (rule, plan->policy->workspace)
        if (rule->access == WORKSPACE_READONLY && text_equal(rule->pattern, "**"))
            lost |= RIGHT_WRITE;
    /* Other grants, above the project or in it, have added their rights. */
    LIST_EACH (grant, plan->grants)
        if (path_is_within(grant->path, plan->project))
            grant->rights &= ~lost;
    LIST_EACH (denied, plan->withheld) {
        if (!path_is_within(plan->project, *denied) || diags->error_count > 0)
            continue;
        diagnostics_error(diags, (struct span){0}, "the policy denies '%s', and so the project",
                          *denied);
    }
}
