#include "runtime/task/compile.h"

#include <stdlib.h>

#include "backends/user_cache.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/compile.h"
#include "compiler/explain/program.h"
#include "compiler/plan/environment.h"
#include "compiler/plan/etc.h"
#include "compiler/plan/guest.h"
#include "compiler/plan/steps.h"
#include "runtime/home/kept_home.h"
#include "runtime/image/store.h"
#include "runtime/kept/layer.h"
#include "runtime/project/view/git_dirs.h"
#include "runtime/state/config_dir.h"
#include "runtime/state/journal.h"
#include "runtime/state/state_dir.h"
#include "runtime/task/pausing.h"
#include "runtime/workspace/store.h"

void compile_protect_container_secrets(struct arena *arena, const struct policy *policy,
                                       struct plan_target *target)
{
    static const char *const dirs[] = {"/run/secrets", "/var/run/secrets"};
    char resolved[PATH_MAX];
    bool shows_host_files = policy->paths.count > 0 || target->input || target->project;
    for (size_t i = 0; i < COUNT_OF(dirs) && shows_host_files; i++)
        if (realpath(dirs[i], resolved))
            LIST_PUSH(arena, target->protected_dirs, arena_strdup(arena, resolved));
}

/* The user's lines for agents, and the agents' logins, even if the folders are yet to be made. */
static void protect_agents_from_project(struct arena *arena, struct plan_target *target)
{
    if (!target->project)
        return;
    const char *const dirs[] = {config_dir_path(arena), kept_homes_dir(arena)};
    for (size_t i = 0; i < COUNT_OF(dirs); i++) {
        const char *dir = dirs[i] ? resolve_existing_part(arena, dirs[i]) : NULL;
        if (dir && (path_is_within(dir, target->project) || path_is_within(target->project, dir)))
            LIST_PUSH(arena, target->protected_dirs, dir);
    }
}

/* All of a user's state folders can share the copy in the cache folder. */
static struct etc_view *open_etc(struct arena *arena, const struct plan_target *target,
                                 const char *state_dir)
{
    const char *cache = user_cache_find(arena);
    return plan_target_open_etc(arena, target,
                                cache ? cache : path_join(arena, state_dir, "cache"));
}

static int compile(struct arena *arena, const struct policy *policy,
                   const struct limit limits[LIMIT_COUNT], const char *backend_name,
                   struct plan_target target, const char *held_image, struct compiled *out,
                   struct diagnostics *diags, struct error *err)
{
    *out = (struct compiled){0};
    out->backend =
        backend_find(backend_name ? backend_name : isolation_name(policy->isolation), err);
    if (!out->backend && !backend_name) {
        diagnostics_error(diags, policy->isolation_span, "%s", err->message);
        return error_from_diagnostics(err, err->code, diags);
    }
    if (!out->backend || state_dir_prepare(arena, &out->state_dir, err) < 0)
        return -1;

    AUTO_FD int cache = state_dir_open_dir(out->state_dir, "cache", err);
    target.backend = isolation_name(out->backend->isolation);
    target.isolation = out->backend->isolation;
    target.monitor = policy->monitor;
    target.cache_dir = cache;
    target.listens = policy->listens.count > 0;
    LIST_PUSH(arena, target.protected_dirs, out->state_dir);
    const char *spelled = out->state_dir;
    state_dir_path(arena, &spelled, err);
    LIST_PUSH(arena, target.trusted_paths, path_from_here(arena, spelled));
    backends_protect(arena, policy, &target);
    compile_protect_container_secrets(arena, policy, &target);
    protect_agents_from_project(arena, &target);
    if (policy->image && !(target.image = out->image =
                               image_open_for(arena, out->state_dir, policy, held_image, err)))
        return -1;
    if (out->backend->probe(arena, &target, &out->host, err) < 0)
        return error_classify(err, ERROR_BACKEND_UNAVAILABLE);
    target.etc = out->etc = open_etc(arena, &target, out->state_dir);
    if (target.guest && target.guest->failure) {
        struct diagnostics beside_the_point = {.arena = arena};
        out->plan = plan_build(arena, policy, limits, &target, &beside_the_point);
        *err = *target.guest->failure;
        return -1;
    }
    out->plan = plan_build(arena, policy, limits, &target, diags);
    return out->plan ? 0 : error_from_diagnostics(err, ERROR_CANNOT_ENFORCE, diags);
}

int compile_for_host(struct arena *arena, const struct policy *policy,
                     const struct limit limits[LIMIT_COUNT], const char *backend_name,
                     const struct inputs *inputs, struct compiled *out, struct diagnostics *diags,
                     struct error *err)
{
    const struct plan_target target = {.input = inputs ? inputs->dir : NULL,
                                       .input_origin = inputs ? inputs->origin : NULL};
    return compile(arena, policy, limits, backend_name, target, NULL, out, diags, err);
}

/* A service's tenants must not learn the host's paths. Any failure here recurs at the lock. */
static const char *origin_of_seed(struct arena *arena, const struct policy *policy,
                                  const struct request *request)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    struct error ignored;
    const char *state_dir;
    if (!request->workspace || request->inputs.dir || policy->service.files.count > 0 ||
        state_dir_prepare(arena, &state_dir, &ignored) < 0 ||
        workspace_store_locate(&store, arena, state_dir,
                               request->tenant ? request->tenant : DEFAULT_TENANT, &ignored) < 0 ||
        workspace_store_enter(&store, request->workspace, false, &ignored) < 0)
        return NULL;
    return workspace_store_read_origin(&store);
}

static int check_project(const struct policy *policy, const struct request *request,
                         struct diagnostics *diags)
{
    if (!request->project || !policy->forbids_project.set)
        return 0;
    diagnostics_error(diags, policy->forbids_project.span, "the policy forbids --project");
    return diagnostics_help(diags, "use --input, which gives the task a copy of the folder");
}

int compile_request(struct arena *arena, const struct policy *policy, const char *backend_name,
                    const struct request *request, struct compiled *out, struct diagnostics *diags,
                    struct error *err)
{
    struct limit limits[LIMIT_COUNT];
    *out = (struct compiled){0};
    policy = request_narrow_policy(arena, request, policy);
    policy = image_choose_for_request(arena, policy, request, diags);
    if (!policy || check_project(policy, request, diags) < 0 ||
        request_apply_limits(request, policy, limits, diags) < 0)
        return error_from_diagnostics(err, ERROR_WIDENS_POLICY, diags);
    const struct plan_target target = {
        .input = request->inputs.dir,
        .input_origin = origin_of_seed(arena, policy, request),
        .project = request->project,
        .project_git = request->project ? project_git_find(arena, request->project) : NULL,
        .will_run = true};
    const char *held_image =
        request->pausing ? kept_layer_digest_for(&request->pausing->cell, policy) : NULL;
    if (compile(arena, policy, limits, backend_name, target, held_image, out, diags, err) < 0)
        return out->plan ? 0 : -1;
    if (plan_check_variables(out->plan, &request->env, diags) < 0)
        return error_from_diagnostics(err, ERROR_WIDENS_POLICY, diags);
    if (!request->argv)
        return 0;
    if (plan_check_command(out->plan, request->argv[0], diags) < 0 ||
        (!env_has(&request->env, "PATH") &&
         program_check_not_passed_over(out->plan, request->argv[0], diags) < 0))
        return error_from_diagnostics(err, ERROR_COMMAND_DENIED, diags);
    return 0;
}

void compiled_leave(struct compiled *compiled)
{
    if (compiled->host)
        compiled->backend->leave(compiled->host);
    compiled->host = NULL;
    if (compiled->image)
        fd_close(&compiled->image->dir);
    if (compiled->etc)
        etc_view_close(compiled->etc);
}
