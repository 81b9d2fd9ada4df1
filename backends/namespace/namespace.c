/* The namespace backend: what the process backend has, inside seven namespaces. */
#include "backends/linux/linux.h"
#include "backends/table.h"

static int describe(struct arena *arena, const struct policy *policy, struct plan_target *target,
                    struct error *err)
{
    (void)policy;
    target->namespaces = true;
    return linux_describe(arena, target, err);
}

static int probe(struct arena *arena, struct plan_target *target, struct backend_host **host,
                 struct error *err)
{
    target->namespaces = true;
    return linux_probe(arena, target, host, err);
}

const struct backend namespace_backend = {
    .isolation = ISOLATION_NAMESPACE,
    .describe = describe,
    .probe = probe,
    LINUX_BACKEND_FUNCTIONS,
};
