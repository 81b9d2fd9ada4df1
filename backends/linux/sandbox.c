/* Bringing a sandbox up, as the supervisor sees it. */
#include "backends/linux/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/egress_listener.h"
#include "backends/linux/child/layer.h"
#include "backends/linux/child/mount_namespace.h"
#include "backends/linux/container.h"
#include "backends/linux/readonly.h"
#include "backends/linux/trace/calls.h"
#include "backends/linux/trace/paths.h"
#include "base/clock.h"
#include "base/cpus.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    PREPARE_DEADLINE_MS = 60000
};

static struct sandbox *new_sandbox(struct backend_host *host, const struct sandbox_spec *spec,
                                   struct ledger *ledger)
{
    struct sandbox *sandbox = arena_alloc(host->arena, sizeof *sandbox);
    *sandbox = (struct sandbox){
        .host = host,
        .ledger = ledger,
        .launch = {.plan = spec->plan,
                   .spec = *spec,
                   .channel = -1,
                   .gate = -1,
                   .loopback = -1,
                   .ledger = -1,
                   .disk = -1,
                   .writable_proc = -1,
                   .lower = -1},
        .init_pidfd = -1,
        .channel = -1,
        .gate = -1,
        .workspace = -1,
        .tmp = -1,
        .layer = -1,
        .upper = -1,
        .project = {-1, -1},
        .terminal = -1,
        .mount_namespace = -1,
        .events = -1,
        .listener = -1,
        .memory_event = -1,
        .sample_timer = -1,
        .resident_timer = -1,
        .resident_peak = UNMEASURED,
        .egress_listeners = {-1, -1},
        .loopback = -1,
        .relay_loopback = -1,
        .denial_counts = json_object(),
    };
    cgroup_init(&sandbox->launch.cgroup);
    sandbox->launch.idmaps = arena_alloc(host->arena, spec->plan->mounts.count * sizeof(int));
    for (size_t i = 0; i < spec->plan->mounts.count; i++)
        sandbox->launch.idmaps[i] = -1;
    return sandbox;
}

/* If init has died, the channel says why. */
static int open_gate(struct sandbox *sandbox, struct error *err)
{
    if (send(sandbox->gate, "", 1, MSG_NOSIGNAL) < 0 && errno != EPIPE && errno != ECONNRESET)
        return error_errno(err, "cannot reach the task's init");
    return 0;
}

/* Init serves it, but a jail's init is not in the task's network namespace. */
static int open_loopback_channel(struct sandbox *sandbox, struct error *err)
{
    struct launch *launch = &sandbox->launch;
    const struct plan *plan = launch->plan;
    const char kind = EGRESS_LOOPBACK_CHANNEL;
    if (!plan_has_own_loopback(plan) || !plan_network_has_way_in(&plan->network))
        return 0;
    int *server = plan->monitor_mounts.count > 0 ? &sandbox->relay_loopback : &launch->loopback;
    if (fd_socket_pair(SOCK_SEQPACKET, &sandbox->loopback, server) < 0 ||
        (launch->spec.egress_listeners >= 0 &&
         send_with_fds(launch->spec.egress_listeners, &kind, 1, (int[]){sandbox->loopback, -1}, 0) <
             0))
        return error_errno(err, "cannot make the channel to the task's loopback");
    return 0;
}

static int fork_init(struct sandbox *sandbox, struct error *err)
{
    struct launch *launch = &sandbox->launch;
    bool namespaces = launch->plan->target.namespaces;
    if (fd_socket_pair(SOCK_SEQPACKET, &sandbox->channel, &launch->channel) < 0 ||
        fd_socket_pair(SOCK_SEQPACKET, &sandbox->gate, &launch->gate) < 0)
        return error_errno(err, "cannot make the channel to the task's init");
    if (!namespaces && launch->cgroup.count == 0)
        launch->ledger = sandbox->ledger->fd;
    AUTO_FD int network = launch->early_network = early_network_take(&sandbox->host->network);
    launch->has_early_network = network >= 0;
    sandbox->init = cgroup_fork(namespaces ? &launch->cgroup : NULL, namespaces_clone_flags(launch),
                                &launch->joining, &sandbox->init_pidfd);
    if (sandbox->init == 0)
        init_main(launch);
    fd_close(&launch->channel);
    fd_close(&launch->gate);
    fd_close(&launch->loopback);
    fd_close(&launch->disk);
    fd_close(&launch->lower);
    sandbox_close_idmaps(sandbox);
    if (sandbox->init > 0)
        return 0;
    sandbox->init_pidfd = -1;
    namespaces = launch->starts_in_user_namespace || plan_has_own_loopback(launch->plan);
    error_errno(err, namespaces ? "cannot create the task's namespaces" : "cannot start the task");
    return namespaces ? namespaces_explain(err) : -1;
}

static int map_ids(struct sandbox *sandbox, struct error *err)
{
    const struct launch *launch = &sandbox->launch;
    const struct identity inner =
        launch->plan->target.namespaces ? identity_inside(launch->plan) : launch->identity;
    if (identity_write_maps(sandbox->init, inner, launch->identity,
                            !launch->plan->target.own_uid) == 0)
        return 0;
    error_errno(err, "cannot map the task's uid");
    return namespaces_explain(err);
}

/* It sets itself up while we write the log. */
static int send_init_elsewhere(struct sandbox *sandbox, struct error *err)
{
    if (cpus_send_elsewhere(sandbox->init) < 0)
        return error_errno(err, "cannot give the task its CPUs");
    return 0;
}

/* A pid cannot be known beforehand. Until it is recorded, init is held at the gate, or exits. */
static int record_init(struct sandbox *sandbox, struct error *err)
{
    json_t *init = container_name_process(sandbox->init);
    if (!init)
        return error_errno(err, "cannot look up the task's init");
    const struct plan *plan = sandbox->launch.plan;
    json_object_update_new(init, json_pack("{s:s, s:o, s:b, s:b}", "kind",
                                           plan->target.namespaces ? "init" : "keeper", "name",
                                           json_sprintf("process %d", sandbox->init), "mounts",
                                           plan->target.rootfs, "tmpfs", plan->disk == DISK_TMPFS));
    return ledger_add(sandbox->ledger, init, err);
}

int linux_create(struct backend_host *host, const struct sandbox_spec *spec, struct ledger *ledger,
                 struct sandbox **out, struct error *err)
{
    struct sandbox *sandbox = *out = new_sandbox(host, spec, ledger);
    if (sandbox_allocate(sandbox, err) < 0 ||
        (spec->trace && trace_extend_filter(&sandbox->launch, err) < 0) ||
        open_loopback_channel(sandbox, err) < 0 || fork_init(sandbox, err) < 0 ||
        send_init_elsewhere(sandbox, err) < 0 ||
        (sandbox->launch.starts_in_user_namespace && map_ids(sandbox, err) < 0) ||
        record_init(sandbox, err) < 0 || readonly_hold_namespace(sandbox, err) < 0)
        return -1;
    return open_gate(sandbox, err);
}

int sandbox_setup_error(const struct message *failure, struct error *err)
{
    return error_coded(err, failure->value ? ERROR_BACKEND_UNAVAILABLE : ERROR_NONE, "%s",
                       failure->text);
}

/* The id is of use only if this process is allowed to see the namespace while it exists. */
static int record_mount_namespace(struct sandbox *sandbox, uint64_t id, struct error *err)
{
    if (id == 0 || mount_namespace_count_mounts(id) <= 0)
        return 0;
    return ledger_add(sandbox->ledger,
                      json_pack("{s:s, s:o, s:o}", "kind", "mount_namespace", "name",
                                json_sprintf("mount namespace %" PRIu64, id), "id",
                                json_sprintf("%" PRIu64, id)),
                      err);
}

static int wait_until_prepared(struct sandbox *sandbox, struct error *err)
{
    if (sandbox->is_prepared)
        return 0;
    if (fd_wait(sandbox->channel, POLLIN, clock_now_ms() + PREPARE_DEADLINE_MS) == 0)
        return error_set(err, "the sandbox was not ready within %d s", PREPARE_DEADLINE_MS / 1000);
    struct message message;
    int fds[MAX_PASSED_FDS];
    int received = channel_receive(sandbox->channel, &message, fds);
    if (received > 0 && (message.type == MESSAGE_TMP || message.type == MESSAGE_LAYER)) {
        *(message.type == MESSAGE_TMP ? &sandbox->tmp : &sandbox->layer) = fds[0];
        if (message.type == MESSAGE_LAYER)
            sandbox->upper = fds[1];
        return wait_until_prepared(sandbox, err);
    }
    sandbox->workspace = fds[0];
    sandbox->terminal = fds[1];
    if (received < 0)
        return error_errno(err, "cannot hear from the task's init");
    if (received == 0)
        return error_set(err, cgroup_ran_out_of_memory(&sandbox->launch.cgroup)
                                  ? "the memory limit is too small to set the sandbox up"
                                  : "the sandbox died while it was being set up");
    if (message.type != MESSAGE_PREPARED)
        return sandbox_setup_error(&message, err);
    sandbox->is_prepared = true;
    sandbox->rootfs = message.rootfs;
    if (sandbox->launch.spec.covers &&
        project_mounts_open(&sandbox->project, &sandbox->launch, sandbox->workspace, err) < 0)
        return -1;
    return record_mount_namespace(sandbox, message.mount_namespace, err);
}

int linux_open_workspace(struct sandbox *sandbox, struct workspace *out, struct error *err)
{
    if (wait_until_prepared(sandbox, err) < 0)
        return -1;
    const struct identity *owner = &sandbox->launch.identity;
    *out =
        (struct workspace){sandbox->workspace, owner->uid, owner->gid, sandbox->rootfs.has_lower};
    out->copies = sandbox->launch.plan->project ? sandbox->workspace : -1;
    if (sandbox->launch.plan->project)
        out->dir = sandbox->project.base;
    else if (sandbox->launch.plan->disk == DISK_HOST_DIR && !out->has_lower)
        out->host_path = sandbox->launch.host_workspace;
    return 0;
}

int linux_open_tmp(struct sandbox *sandbox, struct workspace *out, struct error *err)
{
    const struct launch *launch = &sandbox->launch;
    if (wait_until_prepared(sandbox, err) < 0)
        return -1;
    *out = (struct workspace){sandbox->tmp,
                              launch->identity.uid,
                              launch->identity.gid,
                              .may_have_mounts = true,
                              .host_path =
                                  launch->plan->disk == DISK_HOST_DIR ? launch->host_tmp : NULL,
                              .copies = -1};
    return 0;
}

int linux_take_layer(struct sandbox *sandbox, struct error *err)
{
    if (wait_until_prepared(sandbox, err) < 0)
        return -1;
    return sandbox->layer >= 0 ? fd_take(&sandbox->layer)
                               : error_set(err, "the task has no writable layer");
}

int linux_open_upper(struct sandbox *sandbox, struct workspace *out, struct error *err)
{
    const struct launch *launch = &sandbox->launch;
    if (wait_until_prepared(sandbox, err) < 0)
        return -1;
    *out = (struct workspace){.dir = sandbox->upper,
                              .uid = launch->identity.uid,
                              .gid = launch->identity.gid,
                              .copies = -1};
    if (launch->plan->disk == DISK_HOST_DIR)
        out->host_path = path_join(launch->plan->arena, launch->places, LAYER_UPPER);
    return 0;
}

int linux_finish_preparing(struct sandbox *sandbox, struct error *err)
{
    if (sandbox->launch.plan->readonly_patterns.count > 0 &&
        (wait_until_prepared(sandbox, err) < 0 || readonly_protect_workspace(sandbox, err) < 0))
        return -1;
    if (sandbox->launch.spec.covers &&
        (wait_until_prepared(sandbox, err) < 0 ||
         project_mounts_cover(&sandbox->project, &sandbox->launch, sandbox->mount_namespace,
                              EVERY_COVER, err) < 0))
        return -1;
    return open_gate(sandbox, err);
}

int sandbox_allow_wind_down(struct sandbox *sandbox, uint64_t timeout_ms, struct error *err)
{
    uint64_t seconds = MIN(timeout_ms / 1000 + 1, INT_MAX);
    /* If init has died, the channel says why. */
    if (!sandbox->winds_down &&
        channel_send_value(sandbox->channel, MESSAGE_WIND_DOWN, (int)seconds) < 0 && errno != EPIPE)
        return error_errno(err, "cannot reach the task's init");
    sandbox->winds_down = true;
    return 0;
}

int linux_death_notice(struct sandbox *sandbox)
{
    return sandbox->init_pidfd;
}

int linux_start(struct sandbox *sandbox, struct sandbox_handles *out, struct error *err)
{
    if (wait_until_prepared(sandbox, err) < 0 || sandbox_watch(sandbox, err) < 0)
        return -1;
    if (sandbox->launch.ledger >= 0 && ledger_add(sandbox->ledger,
                                                  json_pack("{s:s, s:s}", "kind", "descendants",
                                                            "name", "the keeper's descendants"),
                                                  err) < 0)
        return -1;
    if (sandbox->launch.spec.trace)
        trace_command(&sandbox->launch, sandbox->workspace);
    if (open_gate(sandbox, err) < 0)
        return -1;
    *out = (struct sandbox_handles){sandbox->events, fd_take(&sandbox->terminal)};
    return 0;
}

int linux_connect(struct sandbox *sandbox, uint16_t port, struct loopback_dial *out)
{
    *out = LOOPBACK_DIAL_NONE;
    LIST_EACH (open, sandbox->launch.plan->network.open_ports) {
        if (*open != port)
            continue;
        int result = loopback_dial_start(out, sandbox->loopback, loopback_localhost(port));
        out->distrusts_server = sandbox->launch.plan->monitor_mounts.count > 0;
        return result;
    }
    errno = EACCES;
    return -1;
}
