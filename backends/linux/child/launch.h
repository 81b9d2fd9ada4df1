/* All that init and the command need, prepared before the clone so that they allocate nothing. */
#pragma once

#include "backends/backend.h"
#include "backends/linux/child/cgroup_join.h"
#include "backends/linux/child/channel.h"
#include "backends/linux/child/explain.h"
#include "backends/linux/child/privileges.h"

struct launch {
    const struct plan *plan;
    struct sandbox_spec spec;
    struct identity identity; /* on the host */
    struct cgroup cgroup;
    struct cgroup_joining joining;

    /* With CAP_SYS_ADMIN, init mounts as root and enters its user namespace afterwards. */
    bool starts_in_user_namespace;
    /* It then enters a network namespace that is ready, if there is one. */
    bool has_early_network;
    int early_network;
    /* No signal is ignored and no exec gives a capability: gVisor is spared a hundred calls. */
    bool starts_clean;
    /* The folder that holds the task's own places, and two of them; NULL where that is the root. */
    const char *places, *host_workspace, *host_tmp;
    int disk; /* an image's file system, for init to mount on `places`; else -1 */
    const char *workspace, *tmp; /* as the task sees them */
    char **environment;
    struct syscall_program seccomp; /* only for a trace: the plan's, extended */
    int *idmaps;                    /* for each of the plan's mounts, a user namespace or -1 */

    int channel;
    /* The supervisor writes one byte for each step: ids and CPUs set, files in place, record
     * durable. */
    int gate;
    int ledger; /* for a keeper without cgroups to mark; else -1 */
};

/* When init must end a task that starts now, should its supervisor be stopped or stuck. */
uint64_t init_deadline(const struct plan *plan);
/* Becomes init. Call it in the new child. */
_Noreturn void init_main(struct launch *launch);

/* What the command leaves for init, in memory that they share until the exec. */
struct command_outcome {
    enum {
        COMMAND_DIED,
        COMMAND_SETUP_FAILED,
        COMMAND_EXEC_FAILED,
        COMMAND_EXECUTING
    } stage;
    int listener;
    int exec_errno;
    struct error error;
};

/* Confines this process and becomes the user's program. It shares init's descriptors till then. */
_Noreturn void command_main(const struct launch *launch, int terminal,
                            struct command_outcome *outcome);

int launch_wait_at_gate(const struct launch *launch, struct error *err);

/* Makes the namespaces and the root. */
int namespaces_prepare(const struct launch *launch, struct rootfs_report *report,
                       struct error *err);
int namespaces_bring_loopback_up(void);
uint64_t namespaces_clone_flags(const struct launch *launch);
int rootfs_build(const struct launch *launch, struct rootfs_report *report, struct error *err);
/* Mounts a root and a fresh /proc as a task would. Call it in a mount namespace of its own. */
int rootfs_try_mounts(struct error *err);
