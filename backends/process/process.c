/* The process backend: Landlock, seccomp and cgroups. It takes mounts of its own where it can. */
#include "backends/linux/linux.h"
#include "backends/table.h"

static int describe(struct arena *arena, const struct policy *policy, struct plan_target *target,
                    struct error *err)
{
    (void)policy;
    return linux_describe(arena, target, err);
}

const struct backend process_backend = {
    .isolation = ISOLATION_PROCESS,
    .describe = describe,
    .check_host = linux_host_check, /* the other backends use these mechanisms too */
    .probe = linux_probe,
    LINUX_BACKEND_FUNCTIONS,
};
