/* Looks the filesystem rules up on the host, and settles what is granted and what is denied. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/path.h"
#include "compiler/plan/project.h"
#include "compiler/plan/steps.h"
#include "compiler/plan/unix_sockets.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/text.h"

/* A rule, with its path on this host. */
struct located {
    const struct path_rule *rule;
    const char *spelled; /* with "~" expanded */
    const char *path;    /* with links resolved */
    bool exists;
    struct stat status;
};

typedef LIST(struct located) located_list;

static const unsigned rights_by_access[] = {
    [PATH_READ] = RIGHT_LIST | RIGHT_READ,
    [PATH_EXEC] = RIGHT_LIST | RIGHT_READ | RIGHT_EXEC,
    [PATH_WRITE] = RIGHT_LIST | RIGHT_READ | RIGHT_WRITE,
    [PATH_DENY] = 0,
    [PATH_READONLY] = 0,
};

unsigned path_access_rights(enum path_access access)
{
    return rights_by_access[access];
}

/* Paths of which the task has a private version. A rule about the host's would be misleading. */
static bool is_the_tasks_own(const char *path, enum path_access access)
{
    bool is_replaced = text_equal(path, ROOTFS_TMP) || text_equal(path, ROOTFS_SHM) ||
                       text_equal(path, "/dev") || text_equal(path, "/dev/ptmx");
    return path_is_within(path, "/proc") || path_is_within(path, "/dev/pts") ||
           (is_replaced && access != PATH_DENY);
}

bool path_is_worth_suggesting(enum path_access access, const char *path)
{
    return path[1] && !strchr(path, '*') && !is_the_tasks_own(path, access) &&
           !(access == PATH_WRITE && path_is_within(path, "/sys"));
}

static bool would_hide_workspace(const struct plan *plan, const char *path)
{
    return plan->target.rootfs && !plan->project &&
           (path_is_within(path, ROOTFS_WORKSPACE) ||
            (plan->input.path && path_is_within(path, ROOTFS_INPUT)));
}

static int refuse_own_place(const struct plan *plan, const struct path_rule *rule, const char *path,
                            struct diagnostics *diags)
{
    if (would_hide_workspace(plan, path)) {
        diagnostics_error(diags, rule->span, "'%s' lies in the task's own workspace or input",
                          path);
        return diagnostics_help(diags,
                                "path rules name the host's files; pass a folder with --input, and "
                                "restrict it with 'deny workspace' or 'readonly workspace'");
    }
    if (!is_the_tasks_own(path, rule->access))
        return 0;
    diagnostics_error(diags, rule->span, "the task has its own '%s'", path);
    return diagnostics_help(diags, "remove the rule, or name a file or folder of the host's");
}

const char *resolve_existing_part(struct arena *arena, const char *path)
{
    char resolved[PATH_MAX];
    const char *known = path;
    while (!realpath(known, resolved))
        known = path_parent(arena, known);
    const char *rest = path + strlen(known);
    return path_join(arena, resolved, rest + (*rest == '/'));
}

static int locate(struct plan *plan, const struct path_rule *rule, struct located *out,
                  struct diagnostics *diags)
{
    *out = (struct located){.rule = rule, .spelled = expand_home(plan->arena, rule->path)};
    if (!out->spelled)
        return diagnostics_error(diags, rule->span, "'~' has no meaning: HOME is not set");
    if (refuse_own_place(plan, rule, out->spelled, diags) < 0)
        return -1;
    out->exists = stat(out->spelled, &out->status) == 0;
    bool is_missing = !out->exists && (errno == ENOENT || errno == ENOTDIR);
    if (!out->exists && !is_missing)
        return diagnostics_error(diags, rule->span, "cannot look up '%s': %s", out->spelled,
                                 strerror(errno));
    if (is_missing && !rule->optional) {
        diagnostics_error(diags, rule->span, "'%s' does not exist", out->spelled);
        return diagnostics_help(diags, "correct the path, or end the rule in 'optional'");
    }
    out->path = resolve_existing_part(plan->arena, out->spelled);
    if (rule->access == PATH_WRITE && path_is_within(out->path, "/sys"))
        return diagnostics_error(diags, rule->span,
                                 "a task that could write to /sys could leave its limits");
    return refuse_own_place(plan, rule, out->path, diags);
}

static void add_grant(struct plan *plan, const struct path_rule *rule, const char *path,
                      const struct stat *status)
{
    unsigned rights = rights_by_access[rule->access];
    if (S_ISCHR(status->st_mode) || S_ISBLK(status->st_mode))
        rights |= RIGHT_DEVICE;
    /* A guest's own root stands in for the host's system folders, whose rights a grant inherits. */
    if (plan->target.image && !plan->policy->image && plan_is_in_program_dir(path))
        rights |= RIGHT_EXEC;
    if (path_is_within(path, "/sys"))
        rights &= ~(unsigned)RIGHT_WRITE;
    LIST_PUSH(plan->arena, plan->grants,
              {path, rights, status->st_mode, status->st_uid, status->st_gid, rule});
}

/* A grant of "/" is expanded to its entries, so that the task keeps its private folders. */
static void add_root_members(struct plan *plan, const struct path_rule *rule)
{
    string_list names;
    if (dir_list(plan->arena, AT_FDCWD, "/", &names) < 0)
        return;
    LIST_EACH (name, names) {
        const char *path = path_join(plan->arena, "/", *name);
        struct stat status;
        if (is_the_tasks_own(path, rule->access) || would_hide_workspace(plan, path) ||
            lstat(path, &status) < 0)
            continue;
        if (S_ISLNK(status.st_mode))
            LIST_PUSH(plan->arena, plan->aliases, {path, resolve_existing_part(plan->arena, path)});
        else
            add_grant(plan, rule, path, &status);
    }
}

static void add_policy_grant(struct plan *plan, const struct located *located)
{
    if (text_equal(located->path, "/"))
        add_root_members(plan, located->rule);
    else
        add_grant(plan, located->rule, located->path, &located->status);
    if (!text_equal(located->spelled, located->path))
        LIST_PUSH(plan->arena, plan->aliases, {located->spelled, located->path});
}

/* Leaves one grant for each path, in order, holding the rights of those above it too. */
static void merge_grants(struct plan *plan)
{
    PATH_LIST_SORT(plan->grants);
    size_t count = plan->grants.count;
    plan->grants.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct grant grant = plan->grants.items[i];
        const struct grant *above = plan_grant_covering(plan, grant.path);
        unsigned rights = grant.rights | (above ? above->rights : 0);
        if (above && text_equal(above->path, grant.path)) {
            grant = grant.rule ? grant : *above;
            plan->grants.count--;
        } else if (above && !grant.rule && above->rights == rights) {
            continue;
        }
        grant.rights = rights;
        plan->grants.items[plan->grants.count++] = grant;
    }
}

static void add_policy_denial(struct plan *plan, const struct located *located,
                              struct diagnostics *diags)
{
    if (located->exists) {
        LIST_PUSH(plan->arena, plan->denied, {located->path, S_ISDIR(located->status.st_mode)});
    } else if (plan_can_write(plan, located->path)) {
        diagnostics_error(diags, located->rule->span,
                          "cannot deny '%s': it does not exist, and the task could create it",
                          located->spelled);
        diagnostics_help(diags, "create it first, or deny the folder that would hold it");
    } else {
        LIST_PUSH(plan->arena, plan->denied, {located->path, .is_missing = true});
    }
}

const char *secret_file(struct arena *arena, const struct credential_source *source)
{
    return text_equal(source->kind, "file") ? expand_home(arena, source->words.items[0]) : NULL;
}

static void deny_file(struct plan *plan, const char *path)
{
    LIST_PUSH(plan->arena, plan->denied,
              {resolve_existing_part(plan->arena, path), .is_missing = access(path, F_OK) < 0});
}

static void deny_secret_files(struct plan *plan)
{
    LIST_EACH (credential, plan->policy->credentials) {
        const char *path = secret_file(plan->arena, &credential->source);
        if (path)
            deny_file(plan, path);
    }
}

/* Landlock's rights on the task's writable folders extend to all that is mounted beneath them. */
static bool can_connect_despite_read_only(const struct plan *plan, const char *path)
{
    const struct grant *grant = plan_grant_covering(plan, path);
    return grant && grant->rule && !(grant->rights & RIGHT_WRITE) &&
           (plan->target.landlock_abi < LANDLOCK_UNIX_PATH_ABI ||
            PATH_LIST_COVERING(plan->readonly, path) || path_is_within(path, ROOTFS_TMP) ||
            path_is_within(path, ROOTFS_SHM));
}

/* A read-only mount does not stop connect(2). */
static void deny_sockets_in_read_only_grants(struct plan *plan)
{
    bool is_needed = false;
    LIST_EACH (grant, plan->grants)
        is_needed |= plan->target.rootfs && can_connect_despite_read_only(plan, grant->path);
    if (!is_needed)
        return;
    string_list sockets = unix_socket_paths(plan, can_connect_despite_read_only);
    LIST_EACH (path, sockets)
        LIST_PUSH(plan->arena, plan->denied, {*path, .is_socket = true});
    plan_note(plan, (struct span){0}, "sockets in read-only grants",
              "a mount covers each one that is bound when the task starts");
}

/* Deny beats allow: drops what lies inside a denial, then the denials that no grant covers. */
static void apply_denials(struct plan *plan)
{
    PATH_LIST_SORT(plan->denied);
    size_t kept = 0;
    LIST_EACH (grant, plan->grants)
        if (!PATH_LIST_COVERING(plan->denied, grant->path))
            plan->grants.items[kept++] = *grant;
    plan->grants.count = kept;

    kept = 0;
    LIST_EACH (denied, plan->denied)
        if (plan_grant_covering(plan, denied->path) &&
            (kept == 0 || !path_is_within(denied->path, plan->denied.items[kept - 1].path)))
            plan->denied.items[kept++] = *denied;
    plan->denied.count = kept;
}

static bool anyone_can_reach(struct arena *arena, const char *path)
{
    struct stat status;
    do {
        path = path_parent(arena, path);
        if (stat(path, &status) < 0 || !(status.st_mode & S_IXOTH))
            return false;
    } while (path[1]);
    return true;
}

static void refuse_grants_that_need_an_idmap(struct plan *plan, struct diagnostics *diags)
{
    LIST_EACH (grant, plan->grants) {
        if (!grant->rule ||
            (grant_is_usable_by_anyone(grant) && anyone_can_reach(plan->arena, grant->path)))
            continue;
        diagnostics_error(diags, grant->rule->span,
                          "the task's own uid cannot use '%s' without an idmapped mount",
                          grant->path);
        diagnostics_help(diags, "give sealcell CAP_SYS_ADMIN, or run it as an ordinary user");
    }
}

static const char *mechanism_for(const struct plan *plan, const struct located *located)
{
    if (!located->exists && located->rule->access != PATH_DENY)
        return "nothing: the path does not exist";
    if (located->rule->access == PATH_DENY && !plan_grant_covering(plan, located->path))
        return "nothing grants it";
    if (located->rule->access == PATH_DENY)
        return plan->target.rootfs && located->exists
                   ? "a mount covers it"
                   : "Landlock: its neighbours are granted one by one";
    if (!plan_rights_on(plan, located->path) && !text_equal(located->path, "/"))
        return "nothing: a deny covers it";
    if (!plan->target.rootfs)
        return "Landlock";
    return plan->target.landlock_abi ? "a bind mount, and Landlock" : "a bind mount";
}

static void note_rule(struct plan *plan, const struct located *located)
{
    const struct path_rule *rule = located->rule;
    plan_note(plan, rule->span, path_rule_text(plan->arena, rule->access, rule->path),
              mechanism_for(plan, located));
}

/*
 * The input is at /input with mounts, and at its host path without. A missing one is refused later.
 */
static void locate_input(struct plan *plan)
{
    char resolved[PATH_MAX];
    struct stat status;
    if (!plan->target.input || !realpath(plan->target.input, resolved) ||
        stat(resolved, &status) < 0 || !S_ISDIR(status.st_mode))
        return;
    plan->input = (struct grant){arena_strdup(plan->arena, resolved), RIGHT_LIST | RIGHT_READ,
                                 status.st_mode, status.st_uid, status.st_gid};
    if (!plan->target.rootfs && (!plan->target.own_uid || anyone_can_reach(plan->arena, resolved)))
        LIST_PUSH(plan->arena, plan->grants, plan->input);
}

/* Without a home, nothing is at "~". A rule that restricts is still refused: it may mean a real
 * one. */
static bool is_optional_grant_without_home(const struct plan *plan, const struct path_rule *rule)
{
    bool grants =
        rule->access == PATH_READ || rule->access == PATH_EXEC || rule->access == PATH_WRITE;
    return grants && rule->optional && !expand_home(plan->arena, rule->path);
}

static void add_readonly_paths(struct plan *plan, struct diagnostics *diags)
{
    LIST_EACH (rule, plan->policy->readonly_paths) {
        struct located located;
        if (locate(plan, rule, &located, diags) < 0)
            continue;
        /* A link that leads nowhere yet resolves to itself. */
        plan_refuse_writable_link(plan, located.spelled, rule->span, diags);
        LIST_PUSH(plan->arena, plan->readonly,
                  {located.path, located.exists ? located.status.st_mode : 0, rule});
    }
    if (plan->readonly.count > 0)
        plan_narrow_grants(plan);
}

void plan_paths(struct plan *plan, struct diagnostics *diags)
{
    located_list rules = {0};
    plan_add_system_paths(plan, diags);
    locate_input(plan);
    plan->input_origin = plan->target.input_origin ? plan->target.input_origin : plan->input.path;
    LIST_EACH (rule, plan->policy->paths) {
        struct located located;
        if (is_optional_grant_without_home(plan, rule) || locate(plan, rule, &located, diags) < 0)
            continue;
        LIST_PUSH(plan->arena, rules, located);
        if (located.exists && rule->access != PATH_DENY)
            add_policy_grant(plan, &located);
    }
    if (plan->project)
        plan_grant_project(plan, diags);
    merge_grants(plan);

    bool may_write = plan->project;
    LIST_EACH (located, rules) {
        if (!text_equal(located->spelled, located->path))
            plan_refuse_writable_link(plan, located->spelled, located->rule->span, diags);
        may_write |= located->rule->access == PATH_WRITE;
        if (located->rule->access == PATH_DENY)
            add_policy_denial(plan, located, diags);
    }
    LIST_EACH (path, plan->target.trusted_paths)
        if (may_write)
            plan_guard_trusted_path(plan, *path, diags);
    LIST_EACH (dir, plan->target.protected_dirs)
        LIST_PUSH(plan->arena, plan->denied, {*dir, true});
    if (may_write) {
        plan_refuse_replaceable_monitor(plan, diags);
        plan_refuse_writable_service(plan, diags);
    }
    deny_secret_files(plan);
    LIST_EACH (path, plan->policy->service.files)
        deny_file(plan, *path);
    plan_refuse_replaceable_sources(plan, diags);
    LIST_EACH (denied, plan->denied)
        LIST_PUSH(plan->arena, plan->withheld, denied->path);
    add_readonly_paths(plan, diags);
    deny_sockets_in_read_only_grants(plan);
    apply_denials(plan);
    if (plan->project)
        plan_narrow_project(plan, diags);
    plan_check_readonly(plan, diags);

    if (plan->target.own_uid && !plan->target.idmap)
        refuse_grants_that_need_an_idmap(plan, diags);
    LIST_EACH (located, rules) {
        note_rule(plan, located);
        if (located->exists && located->rule->access != PATH_DENY)
            plan_show_in_home(plan, located->rule, located->spelled);
    }
}

const struct grant *plan_grant_covering(const struct plan *plan, const char *path)
{
    return PATH_LIST_COVERING(plan->grants, path);
}

unsigned plan_rights_on(const struct plan *plan, const char *path)
{
    const struct grant *grant = plan_grant_covering(plan, path);
    return grant && !PATH_LIST_COVERING(plan->denied, path) ? grant->rights : 0;
}

bool grant_is_usable_by_anyone(const struct grant *grant)
{
    bool writes = grant->rights & RIGHT_WRITE;
    mode_t needed = S_IROTH | (writes ? S_IWOTH : 0) | (S_ISDIR(grant->mode) ? S_IXOTH : 0);
    /* New files would belong to a uid that the next task may get. */
    return !(writes && S_ISDIR(grant->mode)) && (grant->mode & needed) == needed;
}
