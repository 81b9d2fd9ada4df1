/* The gvisor backend: runsc in a jail, serving the task's root from a kernel in user space. */
#include "backends/gvisor/gvisor.h"

#include <sys/param.h>

#include "backends/guest/agent_libraries.h"
#include "backends/guest/guest.h"
#include "backends/gvisor/limit_probe.h"
#include "backends/gvisor/runsc.h"
#include "backends/host_check.h"
#include "backends/linux/linux.h"
#include "backends/table.h"
#include "base/fs/path.h"
#include "base/ipc/spawn.h"

enum {
    TIMEOUT_MS = 60000,
    /* What runsc's three processes and the agent take when the task takes nothing. */
    OWN_MEMORY = 32 * 1024 * 1024,
    OWN_THREADS = 256,
    IDLE_THREADS = 16,
    BUSY_THREADS_CAP = 4096,
    MAX_HOST_THREADS = 4000000 /* pids.max takes little more */
};

/* gVisor's kernel and its file server each narrow this further, once they are set up. */
static const char monitor_syscalls[] =
    "allow @default\n"
    "allow clone, ioctl, socket, socketpair, personality\n"
    "allow unshare, setns, mount, umount2, pivot_root, chroot, ptrace\n"
    "allow open_tree, move_mount, mount_setattr\n"
    "deny clone3 errno ENOSYS\n"
    /*
     * With a cgroup namespace it could mount its cgroup, and an ordinary user's task owns those
     * limits.
     */
    "deny clone, unshare if arg0 & CLONE_NEWCGROUP != 0\n"
    /* As root of a user namespace, it could give a file in a write grant capabilities. */
    "deny setxattr, lsetxattr, fsetxattr, setxattrat errno EOPNOTSUPP\n";

struct gvisor {
    struct arena *arena;
    struct runsc runsc;
    const char *agent;
    struct backend_host *host;
    bool is_probing;
};

static void set_abilities(struct plan_guest *guest)
{
    guest->seccomp_listener = guest->traces_syscalls = true;
    guest->boundary = "gVisor's kernel in user space";
    guest->files = "gVisor has no Landlock; its file server sees only the task's mounts";
    guest->memory = "the cgroup around gVisor, which allows 32MiB more for gVisor itself";
    guest->pids = "RLIMIT_NPROC and gVisor's own pids cgroup";
}

static int find_programs(struct arena *arena, struct backend_host *host, struct plan_target *target,
                         struct plan_guest *guest, void **state, struct error *err)
{
    struct gvisor *gvisor = *state = arena_alloc(arena, sizeof *gvisor);
    gvisor->arena = arena;
    gvisor->host = host;
    if (runsc_find(arena, target->cache_dir, &gvisor->runsc, err) < 0)
        return -1;
    gvisor->agent = spawn_find_helper(arena, "sealcell-agent", err);
    if (!gvisor->agent)
        return -1;
    LIST_PUSH(arena, target->monitors, gvisor->runsc.path);
    if (gvisor->runsc.programs)
        LIST_PUSH(arena, target->monitors, gvisor->runsc.programs);
    LIST_PUSH(arena, guest->facts,
              {"monitor", arena_printf(arena, "runsc %s", gvisor->runsc.version)});
    set_abilities(guest);
    return 0;
}

/*
 * A process has a thread on the host for each of gVisor's threads that has run it, and gVisor has
 * one more for each busy process. gVisor dies where it cannot have one.
 */
static uint64_t host_threads_for(uint64_t pids)
{
    pids = MIN(pids, MAX_HOST_THREADS);
    uint64_t for_the_busy = MIN(pids * pids, BUSY_THREADS_CAP);
    return MIN(OWN_THREADS + pids * IDLE_THREADS + for_the_busy, MAX_HOST_THREADS);
}

/* A probe is a guest too, and so comes back here. */
static int prove_limits(struct gvisor *gvisor, const struct plan *plan, int interrupt,
                        struct error *err)
{
    if (gvisor->is_probing)
        return 0;
    const struct limit_probe probe = {gvisor->host, &gvisor->runsc, gvisor->agent, plan, interrupt};
    gvisor->is_probing = true;
    int result = limit_probe_all(&probe, err);
    gvisor->is_probing = false;
    return result;
}

static int describe_launch(void *state, const struct plan *plan, int interrupt,
                           struct monitor_launch *out, struct error *err)
{
    struct gvisor *gvisor = state;
    if (prove_limits(gvisor, plan, interrupt, err) < 0)
        return -1;
    *out = (struct monitor_launch){
        .needs = {.syscalls = monitor_syscalls,
                  .mounts = true,
                  .memory = plan->limits[LIMIT_MEMORY].value + OWN_MEMORY,
                  .pids = host_threads_for(plan->limits[LIMIT_PIDS].value)},
        .timeout_ms = TIMEOUT_MS,
    };
    const unsigned rights = RIGHT_READ | RIGHT_EXEC;
    LIST_PUSH(gvisor->arena, out->needs.paths, {gvisor->runsc.path, JAIL_RUNSC, rights});
    if (gvisor->runsc.programs)
        LIST_PUSH(gvisor->arena, out->needs.paths,
                  {gvisor->runsc.programs, JAIL_RUNSC_PROGRAMS, rights});
    LIST_PUSH(gvisor->arena, out->needs.paths,
              {gvisor->agent, JAIL_AGENT_DIR "/" GVISOR_AGENT, rights});
    agent_library_list libraries = agent_libraries(gvisor->arena);
    LIST_EACH (library, libraries)
        LIST_PUSH(gvisor->arena, out->needs.paths,
                  {library->path, path_join(gvisor->arena, JAIL_AGENT_DIR, library->name), rights});
    LIST_PUSH(gvisor->arena, out->words, "runsc");
    if (gvisor->runsc.has_directfs)
        LIST_PUSH(gvisor->arena, out->words, RUNSC_HAS_DIRECTFS);
    return 0;
}

static int describe(struct arena *arena, const struct policy *policy, struct plan_target *target,
                    struct error *err)
{
    (void)policy;
    struct plan_guest abilities = {0};
    set_abilities(&abilities);
    return guest_describe(arena, &abilities, target, err);
}

static int probe(struct arena *arena, struct plan_target *target, struct backend_host **host,
                 struct error *err)
{
    static const struct guest_kind kind = {find_programs, describe_launch};
    return guest_probe(&kind, arena, target, host, err);
}

static void check_host(struct arena *arena, diagnosis_list *diagnoses)
{
    struct runsc runsc;
    struct error err;
    if (runsc_find(arena, -1, &runsc, &err) < 0)
        LIST_PUSH(arena, *diagnoses, diagnosis_from_error(arena, "runsc", &err));
    else
        LIST_PUSH(
            arena, *diagnoses,
            {"runsc", DIAGNOSIS_OK, arena_printf(arena, "%s, at %s", runsc.version, runsc.path)});
}

static void protect(struct arena *arena, const struct policy *policy, struct plan_target *target)
{
    (void)policy;
    if (runsc_named_path())
        LIST_PUSH(arena, target->monitors, runsc_named_path());
}

const struct backend gvisor_backend = {
    .isolation = ISOLATION_GVISOR,
    .describe = describe,
    .check_host = check_host,
    .protect = protect,
    .probe = probe,
    .sampled_cpu_ms = linux_sampled_cpu_ms,
    .create = guest_create,
    .finish_preparing = guest_finish_preparing,
    GUEST_BACKEND_FUNCTIONS,
};
