/*
 * With mounts of its own, a task finds nothing where it has no grant. So each name is looked up in
 * the task's root, and failing that on the host: what only the host has was denied.
 */
#include "backends/linux/trace/paths.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/resolve.h"
#include "compiler/plan/environment.h"
#include "compiler/plan/etc.h"

/* In the task's root it is a link to /tmp, which leads away from what the host has there. */
#define VAR_TMP "/var/tmp"

enum {
    MAX_STEPS = 512,
    MAX_INTERPRETERS = 4,
    MAX_SHEBANG_LENGTH = 256
};

struct trace_walker {
    struct arena *arena;
    const struct launch *launch;
    const char *root;      /* the task's root, as a host path; NULL before it has a process */
    const char *workspace; /* its workspace, as a host path, until then */
    bool takes_hosts_var_tmp;
};

struct found {
    const char *path;      /* without links */
    const char *spelled;   /* through the first link that the task lacks, or NULL */
    const char *host_path; /* as the supervisor reaches it; NULL if it does not exist */
    mode_t mode;
    bool crossed_var_tmp;
    bool is_visible; /* under the plan that it is measured against; if missing, its folder is */
};

static bool is_put_in_root(const struct plan *plan, const char *path)
{
    LIST_EACH (op, plan->mounts)
        if (text_equal(op->target, path))
            return true;
    return plan_shows_etc_entry(plan, path);
}

/* Where the plan makes a path lead that is something else on the host, or NULL. */
static const char *redirection_at(const struct plan *plan, const char *path)
{
    LIST_EACH (op, plan->mounts) {
        bool is_link = op->kind == MOUNT_SYMLINK && ((op->is_tasks && !op->is_in_layer) ||
                                                     path_is_within(op->source, ROOTFS_WORKSPACE));
        if ((is_link || op->kind == MOUNT_WORKSPACE) && text_equal(op->target, path))
            return op->source;
    }
    return NULL;
}

static enum own_place own_place_of(const struct launch *launch, const char *path)
{
    const struct plan *plan = launch->plan;
    if (plan->target.rootfs && plan_grant_covering(plan, path))
        return PLACE_NONE;
    if (path_is_within(path, launch->workspace))
        return PLACE_WORKSPACE;
    return path_is_within(path, launch->tmp) ? PLACE_TMP : PLACE_NONE;
}

static bool is_in_input(const struct plan *plan, const char *path)
{
    return plan->target.rootfs && plan->input.path && path_is_within(path, ROOTFS_INPUT);
}

__attribute__((nonnull)) static const char *host_path_in_rootfs(const struct trace_walker *walker,
                                                                const char *path)
{
    const struct plan *plan = walker->launch->plan;
    if (!plan->target.rootfs)
        return path;
    if (walker->takes_hosts_var_tmp && path_is_within(path, VAR_TMP))
        return NULL;
    if (walker->root)
        return arena_printf(walker->arena, "%s%s", walker->root, path);
    if (!plan->project && path_is_within(path, ROOTFS_WORKSPACE))
        return arena_printf(walker->arena, "%s/%s", walker->workspace,
                            path + strlen(ROOTFS_WORKSPACE));
    return plan_grant_covering(plan, path) || is_put_in_root(plan, path) ? path : NULL;
}

static void look_up(const struct trace_walker *walker, struct found *found)
{
    const struct plan *plan = walker->launch->plan;
    const struct plan *against = walker->launch->spec.trace->against;
    const char *path = found->path;
    const char *host_path = host_path_in_rootfs(walker, path);
    struct stat status;
    found->host_path = NULL;
    if (host_path && lstat(host_path, &status) == 0) {
        found->is_visible = !plan_grant_covering(plan, path) ||
                            plan_grant_covering(against, path) || is_put_in_root(against, path);
        found->host_path = host_path;
    } else if (plan->target.rootfs && !path_is_within(path, ROOTFS_WORKSPACE) &&
               !is_in_input(plan, path) && lstat(path, &status) == 0) {
        found->is_visible = false;
        found->host_path = path;
    }
    found->mode = found->host_path ? status.st_mode : 0;
}

struct traced_resolution {
    const struct trace_walker *walker;
    struct found *found;
    bool follows_last_link;
    unsigned steps;
};

static int read_link(struct arena *arena, struct found *found, struct path_step *step)
{
    const char *rest = step->rest ? step->rest : "";
    const char *below = path_clean_relative(arena, rest + strspn(rest, "/"));
    if (!found->is_visible && !found->spelled && below)
        found->spelled = path_join(arena, found->path, below);
    return path_step_read_link(step, AT_FDCWD, found->host_path) == 0 && *step->target ? 0 : -1;
}

static int take_step(void *context, struct path_step *step)
{
    struct traced_resolution *resolution = context;
    struct arena *arena = resolution->walker->arena;
    struct found *found = resolution->found;
    if (step->kind == PATH_STEP_SAME)
        return 0;
    if (step->kind == PATH_STEP_NAME || step->kind == PATH_STEP_PARENT) {
        if (!S_ISDIR(found->mode) || ++resolution->steps > MAX_STEPS ||
            path_is_within(step->path, "/proc") || path_is_within(step->path, "/dev/pts"))
            return -1;
        found->crossed_var_tmp |= text_equal(step->path, VAR_TMP);
    }
    const char *redirection = redirection_at(resolution->walker->launch->plan, step->path);
    if (redirection && step->kind == PATH_STEP_NAME) {
        snprintf(step->target, sizeof step->target, "%s", redirection);
        return 0;
    }
    found->path = arena_strdup(arena, step->path);
    look_up(resolution->walker, found);
    bool follows = step->kind == PATH_STEP_NAME && (step->rest || resolution->follows_last_link);
    return follows && S_ISLNK(found->mode) ? read_link(arena, found, step) : 0;
}

/* False where the path leads nowhere that a rule could name. Only its last name may be missing. */
static bool walk(const struct trace_walker *walker, const char *path, bool follows,
                 struct found *found)
{
    struct traced_resolution resolution = {walker, found, follows};
    const struct link_resolver resolver = {.look_up = take_step,
                                           .on_move = take_step,
                                           .context = &resolution,
                                           .max_links = KERNEL_MAX_LINKS};
    AUTO_BUFFER struct buffer reached = {0};
    *found = (struct found){"/", .host_path = "/", .mode = S_IFDIR, .is_visible = true};
    return resolve_links(&resolver, path, &reached) == 0;
}

static bool own_place_allows(const struct policy *policy, enum own_place place, enum use use)
{
    return use != USE_EXEC ||
           !(place == PLACE_WORKSPACE ? policy->noexec_workspace : policy->noexec_tmp).set;
}

static bool is_allowed(const struct trace_walker *walker, const struct found *found, enum use use)
{
    const struct plan *plan = walker->launch->spec.trace->against;
    const char *path = found->path;
    bool has_rootfs = plan->target.rootfs;
    if (has_rootfs && (!found->is_visible || found->spelled))
        return false;
    if (use == USE_LOOK)
        return true;
    enum own_place place = own_place_of(walker->launch, path);
    if (place != PLACE_NONE)
        return own_place_allows(plan->policy, place, use);
    if (!has_rootfs || plan_grant_covering(plan, path)) {
        const char *changed = use == USE_ENTRY ? path_parent(walker->arena, path) : path;
        return (plan_rights_on(plan, changed) & use_right(use)) && plan_rights_on(plan, path);
    }
    /* What is left was made for the task, or is its image's or its input's. */
    if (path_is_within(path, ROOTFS_SHM))
        return use != USE_EXEC;
    if (plan_layer_allows(plan, path, use == USE_ENTRY))
        return true;
    return use == USE_READ || (use == USE_EXEC && !is_in_input(plan, path));
}

/* A final name that only the host has does not stop the task from making its own. */
static bool makes_its_own(const struct trace_walker *walker, const struct found *found)
{
    struct found dir = {path_parent(walker->arena, found->path)};
    look_up(walker, &dir);
    return !found->is_visible && !found->spelled && dir.is_visible &&
           (own_place_of(walker->launch, found->path) != PLACE_NONE ||
            text_equal(dir.path, ROOTFS_SHM) ||
            plan_layer_allows(walker->launch->plan, found->path, true));
}

static const char *interpreter_of(struct arena *arena, const struct found *script)
{
    char head[MAX_SHEBANG_LENGTH];
    struct stat status;
    /* The task may have put a pipe or a device there since, which must not be opened. */
    AUTO_FD int handle = open(script->host_path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (handle < 0 || fstat(handle, &status) < 0 || !S_ISREG(status.st_mode) ||
        !(status.st_mode & 0111))
        return NULL;
    AUTO_FD int file =
        open(arena_printf(arena, "/proc/self/fd/%d", handle), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t length = file < 0 ? -1 : read(file, head, sizeof head - 1);
    head[length < 0 ? 0 : length] = '\0';
    if (!text_starts_with(head, "#!"))
        return NULL;
    const char *start = head + 2 + strspn(head + 2, " \t");
    return *start == '/' ? arena_strndup(arena, start, strcspn(start, " \t\n")) : NULL;
}

static enum use use_of(struct attempt attempt, const struct found *found)
{
    if (!found->host_path)
        return USE_ENTRY;
    bool only_looks = attempt.only_creates || (attempt.use == USE_EXEC && !S_ISREG(found->mode));
    return only_looks ? USE_LOOK : attempt.use;
}

static bool leads_somewhere(const struct trace_walker *walker, const char *path,
                            struct attempt attempt, struct found *found)
{
    return walk(walker, path, attempt.follows, found) && (found->host_path || attempt.creates);
}

/* Returns the interpreter that the kernel will go on to, or NULL. */
static const char *judge(struct trace_walker walker, const char *path, struct attempt attempt)
{
    const struct launch *launch = walker.launch;
    struct trace *trace = launch->spec.trace;
    struct found found;
    if (!leads_somewhere(&walker, path, attempt, &found)) {
        walker.takes_hosts_var_tmp = true;
        if (!found.crossed_var_tmp || !leads_somewhere(&walker, path, attempt, &found))
            return NULL;
    }
    if (attempt.creates && makes_its_own(&walker, &found))
        return NULL;
    enum use use = use_of(attempt, &found);
    bool allowed = is_allowed(&walker, &found, use);
    if (!allowed)
        trace_add_file(trace, (struct file_need){found.spelled ? found.spelled : found.path, use,
                                                 found.is_visible ? own_place_of(launch, found.path)
                                                                  : PLACE_NONE});
    bool will_run = allowed || (trace->is_learning && plan_rights_on(launch->plan, found.path));
    return attempt.runs && use == USE_EXEC && will_run ? interpreter_of(walker.arena, &found)
                                                       : NULL;
}

static void judge_with_interpreters(struct trace_walker walker, const char *path,
                                    struct attempt attempt)
{
    for (int depth = 0; path && depth <= MAX_INTERPRETERS; depth++)
        path = judge(walker, path, attempt);
}

void trace_path(const struct launch *launch, pid_t pid, const char *path, struct attempt attempt)
{
    AUTO_ARENA struct arena arena = {0};
    const struct trace_walker walker = {&arena, launch, arena_printf(&arena, "/proc/%d/root", pid)};
    if (!attempt.needs_mounts || launch->plan->target.rootfs)
        judge_with_interpreters(walker, path, attempt);
}

void trace_command(const struct launch *launch, int workspace)
{
    AUTO_ARENA struct arena arena = {0};
    const char *name = launch->spec.argv[0];
    const char *program = find_program(&arena, plan_search_path(launch->plan), name);
    program = program ? program : find_program(&arena, getenv("PATH"), name);
    if (!program || launch->plan->target.image)
        return;
    if (*program != '/')
        program = arena_printf(&arena, "%s/%s/%s", launch->workspace, launch->spec.cwd, program);
    judge_with_interpreters(
        (struct trace_walker){&arena, launch, NULL,
                              arena_printf(&arena, "/proc/self/fd/%d", workspace)},
        program, (struct attempt){USE_EXEC, .follows = true, .runs = true});
}
