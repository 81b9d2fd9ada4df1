/* The process backend: Landlock, seccomp and cgroups. It takes mounts of its own where it can. */
#include "backends/linux/linux.h"

static int probe(struct arena *arena, struct plan_target *target, struct backend_host **host,
                 struct error *err)
{
    if (linux_probe(arena, target, host, err) < 0)
        return -1;
    target->rootfs = target->idmap;
    return 0;
}

const struct backend process_backend = {
    .isolation = ISOLATION_PROCESS,
    .probe = probe,
    LINUX_BACKEND_FUNCTIONS,
};
