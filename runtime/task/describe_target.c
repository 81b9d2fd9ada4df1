#include "runtime/task/describe_target.h"

#include <unistd.h>

#include "backends/backend.h"
#include "backends/linux/host.h"
#include "backends/microvm/parts.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/plan/guest.h"
#include "compiler/plan/steps.h"
#include "runtime/files/image_store.h"
#include "runtime/state/state_dir.h"

static const char *protect(struct arena *arena, struct plan_target *target, const char *path)
{
    path = resolve_existing_part(arena, path_from_here(arena, path));
    if (access(path, F_OK) < 0)
        return NULL;
    LIST_PUSH(arena, target->protected_dirs, path);
    return path;
}

/* Where no guest has been built, the host's system folders stand in for its root. */
static void describe_guest(struct arena *arena, const struct policy *policy,
                           struct plan_target *target)
{
    bool is_gvisor = target->isolation == ISOLATION_GVISOR;
    struct plan_guest *guest = arena_alloc(arena, sizeof *guest);
    *guest = (struct plan_guest){.landlock_abi = is_gvisor ? 0 : LANDLOCK_SCOPES_ABI,
                                 .traces_syscalls = is_gvisor,
                                 .boundary = "a guest",
                                 .host_landlock_abi = target->landlock_abi};
    target->guest = guest;
    target->landlock_abi = guest->landlock_abi;
    target->seccomp_listener = true;
    target->core_handler = false;
    AUTO_CACHE_ENTRY struct cache_entry built = CACHE_ENTRY_NONE;
    struct error absent;
    if (is_gvisor || policy->image || parts_open(arena, &built, &absent) < 0)
        return;
    struct image *root = arena_alloc(arena, sizeof *root);
    *root = (struct image){"guest", "guest", path_join(arena, built.path, PART_ROOT_DIR), -1};
    target->image = root;
}

int describe_target(struct arena *arena, const struct policy *policy, const char *backend_name,
                    struct plan_target *out, struct error *err)
{
    const struct backend *backend =
        backend_find(backend_name ? backend_name : isolation_name(policy->isolation), err);
    struct backend_host host = {arena};
    if (!backend || identity_find_range(&host.uids, err) < 0)
        return -1;
    *out = (struct plan_target){isolation_name(backend->isolation), backend->isolation,
                                .namespaces = backend->isolation != ISOLATION_PROCESS,
                                .cgroup_version = {2, 2, 2, 2}, .cache_dir = -1};
    if (out->isolation < policy->isolation)
        return error_set(err, "the %s backend is weaker than 'isolation %s'", out->backend,
                         isolation_name(policy->isolation));
    host_probe_kernel(&host, out);
    out->rootfs = out->namespaces || out->idmap;
    protect(arena, out, host_task_root(arena));
    if (out->own_uid)
        protect(arena, out, RESERVATIONS);
    cache_protect(arena, policy, out);
    const char *state;
    struct error absent;
    state = state_dir_path(arena, &state, &absent) < 0 ? NULL : protect(arena, out, state);
    struct image *image =
        state && policy->image ? image_open(arena, state, policy->image, &absent) : NULL;
    if (image)
        fd_close(&image->dir);
    out->image = image;
    if (out->isolation >= ISOLATION_GVISOR)
        describe_guest(arena, policy, out);
    return 0;
}
