/*
 * Shows the grants beneath the caller's home in the task's home too.
 *
 * Each is a symbolic link to the granted path, so every rule holds by both names, with or without
 * mounts. A second mount would not do: the home is also $TMPDIR, and emptying that would empty a
 * write grant on the host. The supervisor makes the links in a kept home (runtime/home).
 */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs/dir.h"
#include "base/fs/path.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"

enum showing {
    SHOW_WHOLE,
    SHOW_ENTRIES, /* the task can add its own beside them */
    SHOW_OFFLINE, /* with a network, every download into it would fail */
    SHOW_NEVER,   /* its tool writes there even to read */
};

/* The folders that would break their tools if they were simply there and read-only. */
static const struct {
    const char *name;
    enum showing showing;
} read_only_folders[] = {
    {"", SHOW_ENTRIES},
    {".cargo/bin", SHOW_ENTRIES},
    {".cargo/registry", SHOW_OFFLINE},
    {".gradle/caches/modules-2", SHOW_NEVER},
    {".m2/repository", SHOW_OFFLINE},
    {".npm/_cacache", SHOW_NEVER},
    {"go/bin", SHOW_ENTRIES},
    {"go/pkg/mod", SHOW_OFFLINE},
};

static enum showing showing_of(const char *name, unsigned rights)
{
    for (size_t i = 0; i < COUNT_OF(read_only_folders) && !(rights & RIGHT_WRITE); i++)
        if (text_equal(read_only_folders[i].name, name))
            return read_only_folders[i].showing;
    return SHOW_WHOLE;
}

static unsigned rights_through_links(const struct plan *plan, const char *path)
{
    return plan_rights_on(plan, resolve_existing_part(plan->arena, path));
}

static void link_entries(struct plan *plan, const char *name, const char *dir)
{
    struct arena *arena = plan->arena;
    string_list entries;
    if (dir_list(arena, AT_FDCWD, dir, &entries) < 0)
        return;
    LIST_EACH (entry, entries) {
        const char *path = path_join(arena, dir, *entry);
        if (rights_through_links(plan, path))
            LIST_PUSH(arena, plan->home.links,
                      {*name ? path_join(arena, name, *entry) : *entry, path});
    }
}

static void keep_outermost_links(struct plan_home *home)
{
    size_t kept = 0;
    PATH_LIST_SORT(home->links);
    LIST_EACH (link, home->links)
        if (kept == 0 || !path_is_within(link->path, home->links.items[kept - 1].path))
            home->links.items[kept++] = *link;
    home->links.count = kept;
}

void plan_show_in_home(struct plan *plan, const struct path_rule *rule, const char *path)
{
    const char *home = caller_home(plan->arena), *kept = plan->policy->kept_home;
    if (text_equal(path, kept)) {
        plan->home.path = resolve_existing_part(plan->arena, kept);
        return;
    }
    /* A rule that names the home by its path, as a learning run's does, does not mean $HOME. */
    bool is_in_home = *rule->path == '~' ||
                      (home && home[1] && path_is_within(path, home) && !text_equal(path, home));
    unsigned rights = is_in_home ? rights_through_links(plan, path) : 0;
    if (!rights)
        return;
    const char *name = path + strlen(home);
    name += *name == '/';
    enum showing showing = showing_of(name, rights);
    /* A link to each entry of the caller's home would give an agent the caller's own settings. */
    if (kept && !*name)
        return;
    if (showing == SHOW_ENTRIES)
        link_entries(plan, name, path);
    else if (!*name)
        plan->home.path = home;
    else if (showing == SHOW_WHOLE || (showing == SHOW_OFFLINE && !plan->network.is_on))
        LIST_PUSH(plan->arena, plan->home.links, {name, path});
    if (plan->home.path && !kept)
        plan->home.links.count = 0;
    keep_outermost_links(&plan->home);
}

/* The second mount would hide these. Inside a grant, it needs a folder that is there already. */
static const char *find_obstacle_to_home(const struct plan *plan)
{
    struct stat status;
    LIST_EACH (grant, plan->grants)
        if (path_is_within(grant->path, WORKSPACE_HOME))
            return grant->path;
    const struct grant *above = plan_grant_covering(plan, WORKSPACE_HOME);
    bool has_dir = lstat(WORKSPACE_HOME, &status) == 0 && S_ISDIR(status.st_mode);
    LIST_EACH (denied, plan->denied)
        has_dir &= !path_is_within(WORKSPACE_HOME, denied->path);
    return above && !has_dir ? above->path : NULL;
}

void plan_make_workspace_home(struct plan *plan, struct diagnostics *diags)
{
    const char *obstacle = find_obstacle_to_home(plan);
    if (!plan->target.rootfs)
        diagnostics_error(diags, (struct span){0},
                          "the workspace cannot be at " WORKSPACE_HOME " on the %s backend here: "
                          "the task has no mounts of its own",
                          plan->target.backend);
    else if (obstacle)
        diagnostics_error(diags, (struct span){0},
                          "the workspace cannot be at " WORKSPACE_HOME ": the policy grants '%s'",
                          obstacle);
    plan->workspace_also_at = WORKSPACE_HOME;
    plan->home = (struct plan_home){WORKSPACE_HOME};
}

void plan_mount_home(const struct plan *plan, op_list *ops)
{
    if (plan->policy->workspace_is_home && !plan_grant_covering(plan, WORKSPACE_HOME))
        LIST_PUSH(plan->arena, *ops, {MOUNT_DIR, WORKSPACE_HOME, .is_dir = true});
    if (plan->policy->kept_home)
        return;
    LIST_EACH (link, plan->home.links) {
        const char *path = path_join(plan->arena, ROOTFS_TMP, link->path);
        /* The caller's home may be /tmp too. */
        if (!text_equal(path, link->target))
            LIST_PUSH(plan->arena, *ops, {MOUNT_SYMLINK, path, link->target});
    }
}

const char *plan_home_path(const struct plan *plan, const char *tmp)
{
    return plan->home.path ? plan->home.path : tmp;
}
