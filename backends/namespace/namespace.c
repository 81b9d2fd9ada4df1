/* The namespace backend: what the process backend has, inside seven namespaces. */
#include "backends/linux/linux.h"

static int probe(struct arena *arena, struct plan_target *target, struct backend_host **host,
                 struct error *err)
{
    target->namespaces = true;
    target->rootfs = true;
    return linux_probe(arena, target, host, err);
}

const struct backend namespace_backend = {
    .isolation = ISOLATION_NAMESPACE,
    .probe = probe,
    LINUX_BACKEND_FUNCTIONS,
};
