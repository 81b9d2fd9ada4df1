/* Refuses write grants that would let a task change what sealcell or the service trusts. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "base/fs/resolve.h"
#include "compiler/plan/steps.h"

bool plan_can_write(const struct plan *plan, const char *path)
{
    const struct grant *grant = plan_grant_covering(plan, path);
    return grant && (grant->rights & RIGHT_WRITE);
}

/*
 * Landlock's rights on a folder extend to all that is mounted beneath it. So the rule of a write
 * grant reaches into its `readonly` folders, and that of the task's /tmp into a grant there.
 */
static bool landlock_allows_reading(const struct plan *plan, const char *path)
{
    LIST_EACH (rule, plan->landlock)
        if ((rule->rights & RIGHT_READ) && path_is_within(path, landlock_path_in_rootfs(rule)))
            return true;
    return plan->landlock.count == 0;
}

bool plan_hides_only_by_mount(const struct plan *plan, const char *path)
{
    return plan->target.rootfs && plan_grant_covering(plan, path) &&
           landlock_allows_reading(plan, path);
}

struct link_search {
    const struct plan *plan;
    const char *writable_link;
};

/* A name that is missing or cannot be read counts as no link, so that the rest is still followed.
 */
static int stop_at_writable_link(void *context, struct path_step *step)
{
    struct link_search *search = context;
    struct arena *arena = search->plan->arena;
    if (path_step_read_link(step, AT_FDCWD, step->path) < 0 ||
        !plan_can_write(search->plan, path_parent(arena, step->path)))
        return 0;
    search->writable_link = arena_strdup(arena, step->path);
    return -1;
}

const char *plan_follow_path(const struct plan *plan, const char *path, const char **end)
{
    struct link_search search = {plan};
    const struct link_resolver resolver = {
        .look_up = stop_at_writable_link, .context = &search, .max_links = KERNEL_MAX_LINKS};
    AUTO_BUFFER struct buffer reached = {0};
    /* A path that loops ends where the resolver gives up. */
    resolve_links(&resolver, path, &reached);
    if (!search.writable_link)
        *end = arena_strdup(plan->arena, reached.data);
    return search.writable_link;
}

static const char *find_writable_link(const struct plan *plan, const char *path)
{
    const char *end;
    return plan_follow_path(plan, path, &end);
}

/* A task could retarget such a symlink, and so change what the path means for the next task. */
void plan_refuse_writable_link(const struct plan *plan, const char *path, struct span span,
                               struct diagnostics *diags)
{
    const char *link = find_writable_link(plan, path);
    if (!link)
        return;
    diagnostics_error(diags, span,
                      "the way to '%s' is a link in a folder that the task can write: '%s'", path,
                      link);
    diagnostics_help(diags, "name the real path, if that is what you mean: '%s'",
                     resolve_existing_part(plan->arena, path));
}

/* A mount can hide only a path that exists. The task could create a missing one, to be trusted. */
void plan_guard_trusted_path(const struct plan *plan, const char *path, struct diagnostics *diags)
{
    const char *end;
    struct stat status;
    plan_refuse_writable_link(plan, path, (struct span){0}, diags);
    if (stat(path, &status) == 0 || plan_follow_path(plan, path, &end) ||
        !plan_can_write(plan, end))
        return;
    diagnostics_error(diags, (struct span){0},
                      "the task could create '%s', which sealcell trusts and cannot make", path);
    diagnostics_help(diags, "make that folder, or narrow the write grant");
}

bool plan_could_replace(const struct plan *plan, const char *path)
{
    const char *whole = path_from_here(plan->arena, path);
    return find_writable_link(plan, whole) ||
           plan_can_write(plan, resolve_existing_part(plan->arena, whole));
}

static bool is_in_denied_folder(const struct plan *plan, const char *path)
{
    LIST_EACH (denied, plan->denied)
        if (denied->is_dir && path_is_within(path, denied->path))
            return true;
    return false;
}

/* A monitor is asked for its version outside any sandbox, so its replacement would run there. */
void plan_refuse_replaceable_monitor(const struct plan *plan, struct diagnostics *diags)
{
    LIST_EACH (spelled, plan->target.monitors) {
        const char *whole = path_from_here(plan->arena, *spelled);
        const char *path = resolve_existing_part(plan->arena, whole);
        if (!find_writable_link(plan, whole) &&
            (!plan_can_write(plan, path) || is_in_denied_folder(plan, path)))
            continue;
        diagnostics_error(diags, (struct span){0},
                          "the task could replace '%s', which sealcell runs on the host", whole);
        diagnostics_help(diags, "keep it, and each link to it, outside every write grant");
        return;
    }
}

/* Any folder of PATH counts, since the task could add the program to one that lacks it. */
static const char *find_replaceable_program(const struct plan *plan, const char *program)
{
    if (strchr(program, '/'))
        return plan_could_replace(plan, program) ? program : NULL;
    const char *search = getenv("PATH");
    for (char *rest = arena_strdup(plan->arena, search ? search : "/bin:/usr/bin"); rest;) {
        const char *dir = strsep(&rest, ":");
        const char *path = path_join(plan->arena, *dir ? dir : ".", program);
        struct stat status;
        if (plan_could_replace(plan, path))
            return path;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0)
            break;
    }
    return NULL;
}

/* An argument that names a file may be a script. */
static void refuse_replaceable_command(const struct plan *plan, string_list words, struct span span,
                                       struct diagnostics *diags)
{
    const char *path = words.count ? find_replaceable_program(plan, words.items[0]) : NULL;
    struct stat status;
    for (size_t i = 1; i < words.count && !path; i++)
        if (stat(words.items[i], &status) == 0 && S_ISREG(status.st_mode) &&
            plan_could_replace(plan, words.items[i]))
            path = words.items[i];
    if (!path)
        return;
    diagnostics_error(diags, span, "the task could write '%s', which a command uses on the host",
                      path);
    diagnostics_help(diags, "keep it outside every write grant, and name it by its whole path");
}

static void refuse_replaceable_sources(const struct plan *plan, credential_list credentials,
                                       struct diagnostics *diags)
{
    LIST_EACH (credential, credentials) {
        const char *file = secret_file(plan->arena, &credential->source);
        if (file)
            plan_refuse_writable_link(plan, file, credential->span, diags);
        if (text_equal(credential->source.kind, "command"))
            refuse_replaceable_command(plan, credential->source.words, credential->span, diags);
        refuse_replaceable_command(plan, credential->revoke, credential->span, diags);
    }
}

void plan_refuse_replaceable_sources(const struct plan *plan, struct diagnostics *diags)
{
    refuse_replaceable_sources(plan, plan->policy->credentials, diags);
}

static int stop_at_link(void *found, struct path_step *step)
{
    *(bool *)found = path_step_read_link(step, AT_FDCWD, step->path) == 0;
    return *(bool *)found ? -1 : 0;
}

static bool passes_a_link(const char *path)
{
    bool found = false;
    const struct link_resolver resolver = {
        .look_up = stop_at_link, .context = &found, .max_links = KERNEL_MAX_LINKS};
    AUTO_BUFFER struct buffer reached = {0};
    resolve_links(&resolver, path, &reached);
    return found;
}

/* A secret is often rotated by pointing a link at a new file, which no mount would cover. */
static void refuse_movable_secrets(const struct plan *plan, credential_list credentials,
                                   struct diagnostics *diags)
{
    struct arena *arena = plan->arena;
    LIST_EACH (credential, credentials) {
        const char *file = secret_file(arena, &credential->source);
        if (!file)
            continue;
        const char *whole = path_from_here(arena, file);
        const char *real = resolve_existing_part(arena, whole), *dir = path_parent(arena, real);
        if (!plan_hides_only_by_mount(plan, real) || !plan_rights_on(plan, dir) ||
            !passes_a_link(whole))
            continue;
        diagnostics_error(diags, credential->span,
                          "a link leads '%s' into a grant, where the task could read the next "
                          "secret that it is pointed at",
                          file);
        diagnostics_help(diags,
                         "deny the folder that holds each version of the secret, or name the real "
                         "path if the link never changes: '%s'",
                         real);
    }
}

void plan_refuse_movable_secrets(const struct plan *plan, struct diagnostics *diags)
{
    refuse_movable_secrets(plan, plan->policy->credentials, diags);
    refuse_movable_secrets(plan, plan->policy->service.credentials, diags);
}

/* Inside a write grant only a mount can hide a file, and it is lost when an editor saves by rename.
 */
void plan_refuse_writable_service(const struct plan *plan, struct diagnostics *diags)
{
    refuse_replaceable_sources(plan, plan->policy->service.credentials, diags);
    LIST_EACH (spelled, plan->policy->service.files) {
        const char *path = resolve_existing_part(plan->arena, *spelled);
        struct stat status;
        plan_refuse_writable_link(plan, *spelled, (struct span){0}, diags);
        if (!plan_can_write(plan, path) || is_in_denied_folder(plan, path) ||
            (stat(path, &status) == 0 && S_ISSOCK(status.st_mode)))
            continue;
        diagnostics_error(diags, (struct span){0},
                          "the task could write '%s', which the service trusts", path);
        diagnostics_help(diags, "move it out of every write grant, or deny its folder");
    }
}
