/*
 * Everything that init and the command need. The supervisor prepares it before the clone, so that
 * neither has to allocate.
 *
 * To follow a task from clone to exec, read init.c, namespaces.c, rootfs.c and command.c, in that
 * order.
 */
#pragma once

#include "backends/backend.h"
#include "backends/linux/child/cgroup_join.h"
#include "backends/linux/child/cgroup_view.h"
#include "backends/linux/child/channel.h"
#include "backends/linux/child/explain.h"
#include "backends/linux/child/privileges.h"

/*
 * A command may stop its daemon as it exits, as fakeroot does, without waiting for it. Other
 * processes get this long to end before they are killed and reported.
 */
enum {
    STRAGGLER_MS = 50
};

struct launch {
    const struct plan *plan;
    struct sandbox_spec spec;
    struct identity identity; /* on the host */
    struct cgroup cgroup;
    struct cgroup_joining joining;
    struct cgroup_view cgroup_view;

    /* With CAP_SYS_ADMIN, init mounts as root and enters its user namespace afterwards. */
    bool starts_in_user_namespace;
    /* It then enters a network namespace that is ready, if there is one. */
    bool has_early_network;
    int early_network;
    /*
     * No signal is ignored and no exec can gain a capability, so the command skips resetting them.
     * That saves a hundred syscalls on gVisor.
     */
    bool starts_clean;
    /*
     * The folder that holds the task's writable folders, and two of those. NULL where they are in
     * the root's tmpfs.
     */
    const char *places, *host_workspace, *host_tmp;
    int disk;  /* an image's file system, for init to mount on `places`; else -1 */
    int lower; /* a detached mount of the spec's, which shows it as the task's own; else -1 */
    const char *workspace, *tmp; /* as the task sees them */
    const char *own_workspace;   /* the same as `workspace`, unless that is a project */
    const char *own_tmp;         /* as init sees it, which in a jail is not as the task does */
    /* Under a layer the task's /proc is read-only, so init sets up through this detached one. */
    int writable_proc;
    char **environment;
    struct syscall_program seccomp; /* only for a trace: the plan's, extended */
    int *idmaps;                    /* for each of the plan's mounts, a user namespace or -1 */

    int channel;
    /*
     * A pipe that the child waits on. The supervisor writes one byte after each of three steps: id
     * maps and CPUs are set; input files are in place; the audit record is durable.
     */
    int gate;
    int loopback; /* the end of the loopback channel that init serves, or -1 */
    int ledger;   /* for a keeper without cgroups to mark; else -1 */
};

/* For a task that starts now: when init must end it if the supervisor is stopped or stuck. */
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
/* Opens an entry of /proc/self, through a mount that can be written. */
int launch_open_own_proc(const struct launch *launch, const char *name, int flags);

/* Makes the namespaces and the root. */
int namespaces_prepare(struct launch *launch, struct rootfs_report *report, struct error *err);
/* For a child of the supervisor that changes a task's mounts later. Sets errno. */
int namespaces_enter_mounts(const struct launch *launch, int mount_namespace);
int namespaces_bring_loopback_up(void);
uint64_t namespaces_clone_flags(const struct launch *launch);
int rootfs_build(struct launch *launch, struct rootfs_report *report, struct error *err);
/* Mounts a root and a fresh /proc as a task would. Call it in a mount namespace of its own. */
int rootfs_try_mounts(struct error *err);
