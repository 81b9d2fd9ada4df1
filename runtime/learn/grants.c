#include "runtime/learn/grants.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs/path.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/sensitive.h"
#include "runtime/advice/file_denials.h"

/* Past this many, neighbours give way to the folder that holds them. */
enum {
    COMFORTABLE_GRANTS = 10
};

/* Libraries read these where they can, and do as well without. */
static const char *const dispensable[] = {
    "/etc/gai.conf",  "/etc/host.conf", "/etc/locale.alias",        "/etc/selinux",
    "/etc/timezone",  "/run/nscd",      "/sys/fs/cgroup",           "/sys/fs/selinux",
    "/sys/kernel/mm", "/var/run/nscd",  "/sys/devices/system/node",
};

/* Like the folders of the root, these hold the files of many programs. */
static const char *const shared_dirs[] = {
    "/var/cache",     "/var/lib", "/var/log", "/var/run",  "/var/tmp", "/run/user",
    "/dev/shm",       "~",        "~/.cache", "~/.config", "~/.local", "~/.local/share",
    "~/.local/state",
};

struct learner {
    struct arena *arena;
    const struct plan *base, *permissive;
    const char *home;
    bool has_failed; /* the command */
    struct learned_files files;
};

static bool is_dispensable(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(dispensable); i++)
        if (path_is_within(path, dispensable[i]))
            return true;
    return false;
}

static bool is_dir(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool is_too_wide(const struct learner *learner, const char *dir)
{
    AUTO_ARENA struct arena arena = {0};
    char real[PATH_MAX];
    if (realpath(dir, real) && !text_equal(real, dir) && is_too_wide(learner, real))
        return true;
    const char *above = path_parent(&arena, dir);
    for (size_t i = 0; i < COUNT_OF(shared_dirs); i++)
        if (text_equal(dir, expand_home(&arena, shared_dirs[i])))
            return true;
    return text_equal(above, "/") || text_equal(above, "/home") ||
           (learner->home && path_is_within(learner->home, dir));
}

/* Whether a rule may name this folder for the sake of something in it. */
static bool can_widen_to(const struct learner *learner, const char *dir)
{
    AUTO_ARENA struct arena arena = {0};
    return !is_too_wide(learner, dir) && !sensitive_path(&arena, dir, learner->home);
}

/*
 * A learning run lacks most of the host's /tmp. A command that passed did without it, and names
 * that begin with a dot were looked for because /tmp is the task's home.
 */
static bool was_missed_in_tmp(const struct learner *learner, const char *path)
{
    LIST_EACH (denied, learner->permissive->withheld)
        if (path_is_within(path, *denied))
            return false;
    return learner->has_failed && text_starts_with(path, ROOTFS_TMP "/") &&
           !text_starts_with(path, ROOTFS_TMP "/.");
}

/* An attempt that failed in the learning run too, such as to write in /usr, earns no rule. */
static bool was_given(const struct learner *learner, const struct file_need *need)
{
    AUTO_ARENA struct arena arena = {0};
    char real[PATH_MAX];
    const char *path = need->use == USE_ENTRY ? path_parent(&arena, need->path) : need->path;
    path = realpath(path, real) ? real : path;
    return (plan_rights_on(learner->permissive, path) & use_right(need->use)) ||
           was_missed_in_tmp(learner, path);
}

static bool covers(const struct learned_grant *wide, const struct learned_grant *narrow)
{
    return path_is_within(narrow->path, wide->path) &&
           (wide->access == narrow->access || narrow->access == PATH_READ);
}

static void add_unless_covered(struct arena *arena, learned_grant_list *list,
                               struct learned_grant grant)
{
    LIST_EACH (known, *list)
        if (covers(known, &grant))
            return;
    size_t kept = 0;
    LIST_EACH (known, *list)
        if (!covers(&grant, known))
            list->items[kept++] = *known;
    list->count = kept;
    LIST_PUSH(arena, *list, grant);
}

/* NULL where only a folder that is too wide would do. */
static const char *choose_path(const struct learner *learner, const struct file_need *need)
{
    struct stat status;
    const char *path = file_need_target(learner->arena, need);
    /* What the command made is there for its next run, so a rule can name just that. */
    if (need->use == USE_ENTRY && (!path || is_too_wide(learner, path)))
        path = strchr(need->path, '*') ? NULL : need->path;
    if (!path)
        return NULL;
    const char *dir = path_parent(learner->arena, path);
    if (stat(path, &status) < 0)
        return can_widen_to(learner, dir) && is_dir(dir) ? dir : NULL;
    if (S_ISDIR(status.st_mode))
        return is_too_wide(learner, path) ? NULL : path;
    bool widens = S_ISREG(status.st_mode) && need->use != USE_WRITE && can_widen_to(learner, dir);
    return widens ? dir : path;
}

static bool is_met(const struct learner *learner, const struct file_need *need)
{
    LIST_EACH (grant, learner->files.grants)
        if (covers(grant, &(struct learned_grant){need->path, use_access(need->use)}) ||
            (need->use == USE_LOOK && path_is_within(grant->path, need->path)))
            return true;
    return false;
}

static void meet(struct learner *learner, const struct file_need *need)
{
    struct learned_grant wanted = {need->path, use_access(need->use)};
    if (is_dispensable(need->path) || is_met(learner, need))
        return;
    if (!was_given(learner, need)) {
        if (need->use != USE_LOOK && learner->files.refused.count < MAX_TRACED_FILES)
            add_unless_covered(learner->arena, &learner->files.refused, wanted);
        return;
    }
    const char *path = choose_path(learner, need);
    if (path)
        add_unless_covered(learner->arena, &learner->files.grants,
                           (struct learned_grant){path, wanted.access});
    else if (need->use != USE_LOOK)
        add_unless_covered(learner->arena, &learner->files.left_out, wanted);
}

/* A rule on a link's folder grants the link, but not what it points to. */
static void meet_with_target(struct learner *learner, const struct file_need *need)
{
    char real[PATH_MAX];
    meet(learner, need);
    if (need->use == USE_ENTRY || !realpath(need->path, real) || text_equal(real, need->path))
        return;
    if (!(plan_rights_on(learner->base, real) & use_right(need->use)))
        meet(learner, &(struct file_need){arena_strdup(learner->arena, real), need->use});
}

static int compare_grants(const void *left_grant, const void *right_grant)
{
    const struct learned_grant *left = left_grant;
    const struct learned_grant *right = right_grant;
    return left->access != right->access ? (int)left->access - (int)right->access
                                         : path_compare(left->path, right->path);
}

static void sort_grants(learned_grant_list *grants)
{
    if (grants->count > 0)
        qsort(grants->items, grants->count, sizeof *grants->items, compare_grants);
}

/* Joins the two grants that lie closest together. The right to write is never spread. */
static bool join_neighbours(struct learner *learner)
{
    learned_grant_list *grants = &learner->files.grants;
    struct learned_grant best = {""};
    for (size_t i = 1; i < grants->count; i++) {
        const struct learned_grant *left = &grants->items[i - 1];
        const struct learned_grant *right = &grants->items[i];
        if (left->access != right->access || left->access == PATH_WRITE)
            continue;
        const char *dir = left->path;
        while (!path_is_within(right->path, dir))
            dir = path_parent(learner->arena, dir);
        if (strlen(dir) > strlen(best.path) && can_widen_to(learner, dir))
            best = (struct learned_grant){dir, left->access};
    }
    if (*best.path)
        add_unless_covered(learner->arena, grants, best);
    sort_grants(grants);
    return *best.path;
}

struct learned_files learn_files(struct arena *arena, const struct plan *permissive,
                                 const struct trace *trace, bool has_failed)
{
    struct learner learner = {arena, trace->against, permissive, caller_home(arena), has_failed};
    /* Most looks are at folders on the way to a file, which come with its grant. */
    LIST_EACH (need, trace->files)
        if (need->use != USE_LOOK)
            meet_with_target(&learner, need);
    LIST_EACH (need, trace->files)
        if (need->use == USE_LOOK && !is_dir(need->path))
            meet_with_target(&learner, need);
    for (size_t i = trace->files.count; i-- > 0;)
        if (trace->files.items[i].use == USE_LOOK)
            meet_with_target(&learner, &trace->files.items[i]);
    sort_grants(&learner.files.grants);
    while (learner.files.grants.count > COMFORTABLE_GRANTS && join_neighbours(&learner))
        continue;
    return learner.files;
}
