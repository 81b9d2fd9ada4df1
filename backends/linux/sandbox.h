/* The supervisor's side of a running sandbox. */
#pragma once

#include "backends/linux/cgroup.h"
#include "backends/linux/child/channel.h"
#include "backends/linux/child/launch.h"
#include "backends/linux/host.h"
#include "backends/linux/linux.h"
#include "backends/linux/procfs.h"
#include "backends/linux/project/mounts.h"
#include "backends/linux/review/review.h"

/* How long killed processes get to disappear. */
enum {
    KILL_DEADLINE_MS = 10000
};

struct sandbox {
    struct backend_host *host;
    struct ledger *ledger;
    struct launch launch;

    pid_t init;
    int init_pidfd, channel, gate;
    bool is_prepared;
    int workspace, terminal; /* the workspace is the one on the task's disk, even with a project */
    int tmp, layer, upper;   /* -1 unless the spec asks for them */
    struct project_mounts project;
    struct rootfs_report rootfs;
    int mount_namespace; /* for readonly.h, and to cover a denied path again; else -1 */
    struct readonly_report *readonly;
    const char *dir; /* on the host; NULL where the disk is a tmpfs */

    int egress_listeners[2]; /* without a network namespace */
    int loopback;            /* the client's end of the task's loopback channel, or -1 */
    int relay_loopback;      /* in a jail, the other end, until the relay has it */

    int events; /* an epoll of the channel and these four */
    int listener, memory_event, sample_timer, resident_timer;
    uint64_t watched_since_ms;
    uint64_t sampled_cpu_ms;
    int64_t resident_peak; /* the highest sample so far, or UNMEASURED */
    bool command_ended, killed_background, out_of_memory;
    int64_t sampled_oom_kills; /* our own, where memory is sampled */
    int64_t told_oom_kills;    /* how many `observe` has reported */
    json_t *denial_counts;     /* by syscall name */
    exit_tracer_list exit_tracers;
    process_list stopped; /* by a pause where no cgroup can be frozen, parents first */
    struct arena stop_arena;

    struct guest *guest;   /* where this is the jail of one */
    int64_t spared_cpu_ms; /* what bringing that up took, which is not the task's */
    bool winds_down;       /* see sandbox_allow_wind_down */
};

/* Makes what `launch` needs: identity, folders, cgroups, made-up files and idmaps. */
int sandbox_allocate(struct sandbox *sandbox, struct error *err);
/* Fills in the launch's `cgroup_view`, once the cgroups are made. */
void sandbox_choose_cgroup_view(struct sandbox *sandbox);
/* Returns a descriptor, or -1 with errno. */
int sandbox_make_idmap(struct arena *arena, struct identity owner, struct identity task);
void sandbox_close_idmaps(struct sandbox *sandbox);
int sandbox_watch(struct sandbox *sandbox, struct error *err);
void sandbox_sample_resident_memory(struct sandbox *sandbox);
/* Processes that were killed for memory since `observe` last reported any. */
int64_t sandbox_untold_oom_kills(const struct sandbox *sandbox);
/* The part of linux_next_event that watches limits. It leaves `out` alone if none is reached. */
void sandbox_check_limits(struct sandbox *sandbox, struct sandbox_event *out);
/* Should the supervisor go away, or miss the wall limit, the command gets so long to end itself. */
int sandbox_allow_wind_down(struct sandbox *sandbox, uint64_t timeout_ms, struct error *err);
int sandbox_setup_error(const struct message *failure, struct error *err);
