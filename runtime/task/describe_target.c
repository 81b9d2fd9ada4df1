#include "runtime/task/describe_target.h"

#include "backends/backend.h"
#include "base/fs/fd.h"
#include "compiler/plan/etc.h"
#include "runtime/image/store.h"
#include "runtime/state/state_dir.h"
#include "runtime/task/compile.h"

/* A state directory or an image that does not exist yet is left out. */
static void describe_state(struct arena *arena, const struct policy *policy,
                           struct plan_target *target)
{
    const char *state;
    struct error absent;
    if (state_dir_path(arena, &state, &absent) < 0)
        return;
    state = plan_target_protect(arena, target, state);
    struct image *image =
        state && policy->image ? image_open_for(arena, state, policy, NULL, &absent) : NULL;
    if (image) {
        fd_close(&image->dir);
        target->image = image;
    }
}

int describe_target(struct arena *arena, const struct policy *policy, const char *backend_name,
                    struct plan_target *out, struct error *err)
{
    const struct backend *backend =
        backend_find(backend_name ? backend_name : isolation_name(policy->isolation), err);
    if (!backend)
        return -1;
    *out = (struct plan_target){.backend = isolation_name(backend->isolation),
                                .isolation = backend->isolation,
                                .listens = policy->listens.count > 0,
                                .cache_dir = -1};
    if (out->isolation < policy->isolation)
        return error_set(err, "the %s backend is weaker than 'isolation %s'", out->backend,
                         isolation_name(policy->isolation));
    if (backend->describe(arena, policy, out, err) < 0)
        return -1;
    backends_protect(arena, policy, out);
    compile_protect_container_secrets(arena, policy, out);
    describe_state(arena, policy, out);
    out->etc = policy->image ? NULL : plan_target_open_etc(arena, out, NULL);
    return 0;
}
