/*
 * Sets up init's namespaces. The order depends on the supervisor's privilege.
 *
 * An ordinary user's init is cloned into a user namespace, and waits for its id maps first. With
 * CAP_SYS_ADMIN, init builds the mounts first, because only the host's root can idmap them. It then
 * takes the task's uid and creates the user namespace.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/linux/child/egress_listeners.h"
#include "base/fs/fd.h"
#include "compiler/etc/view.h"
#include "compiler/network/gateway.h"

uint64_t namespaces_clone_flags(const struct launch *launch)
{
    const struct plan_target *target = &launch->plan->target;
    return (target->rootfs ? CLONE_NEWNS | CLONE_NEWIPC : 0U) |
           (target->namespaces ? CLONE_NEWPID | CLONE_NEWUTS : 0U) |
           (plan_has_own_loopback(launch->plan) && !launch->has_early_network ? CLONE_NEWNET : 0U) |
           (launch->starts_in_user_namespace ? CLONE_NEWUSER : 0U);
}

int namespaces_bring_loopback_up(void)
{
    AUTO_FD int handle = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    return handle < 0 ? -1 : ioctl(handle, SIOCSIFFLAGS, &request);
}

static int set_up_network(const struct launch *launch)
{
    if (!launch->has_early_network)
        return namespaces_bring_loopback_up();
    AUTO_FD int network = launch->early_network;
    return setns(network, CLONE_NEWNET);
}

/* The task has no capability to bind one with. The setting is its network namespace's own. */
static int allow_low_ports(const struct plan *plan, struct error *err)
{
    const struct plan_network *network = &plan->network;
    if (network->open_ports.count == 0 || network->open_ports.items[0] >= IPPORT_RESERVED ||
        plan->monitor_mounts.count > 0 ||
        file_write_small(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0") == 0)
        return 0;
    error_errno(err, "cannot let the task listen on port %u", network->open_ports.items[0]);
    return error_remedy(err, "use a port from 1024 up");
}

static int configure_namespaces(const struct launch *launch, struct error *err)
{
    const struct plan *plan = launch->plan;
    if (!plan_has_own_loopback(plan))
        return 0;
    if (set_up_network(launch) < 0 ||
        (plan->target.namespaces && (unshare(CLONE_NEWCGROUP) < 0 ||
                                     sethostname(TASK_HOST_NAME, strlen(TASK_HOST_NAME)) < 0))) {
        error_errno(err, "cannot set up the task's namespaces");
        return namespaces_explain(err);
    }
    if (allow_low_ports(plan, err) < 0)
        return -1;
    return plan->network.is_on ? egress_listeners_open_in_namespace(launch, err) : 0;
}

int launch_open_own_proc(const struct launch *launch, const char *name, int flags)
{
    AUTO_FD int self = launch->plan->has_layer
                           ? openat(launch->writable_proc, "self", O_PATH | O_CLOEXEC)
                           : open("/proc/self", O_PATH | O_CLOEXEC);
    return self < 0 ? -1 : openat(self, name, flags | O_CLOEXEC);
}

/* A change of uid clears the dumpable flag, and only root could then write the id maps. */
static int leave_root_for_user_namespace(const struct launch *launch, struct error *err)
{
    if (identity_assume_keeping_capabilities(launch->identity) < 0)
        return error_errno(err, "cannot take the task's uid");
    AUTO_FD int self = launch_open_own_proc(launch, ".", O_PATH);
    if (self < 0 || unshare(CLONE_NEWUSER) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0 ||
        identity_write_maps_at(self, identity_inside(launch->plan), launch->identity, true) < 0) {
        error_errno(err, "cannot create a user namespace");
        return namespaces_explain(err);
    }
    return 0;
}

int namespaces_prepare(struct launch *launch, struct rootfs_report *report, struct error *err)
{
    const struct plan_target *target = &launch->plan->target;
    /* Enter the image, or the copy of /etc, first: the task's uid may not traverse the state
     * folder. */
    if (target->image && chdir(target->image->root) < 0)
        return error_errno(err, "cannot enter the image at %s", target->image->root);
    if (target->rootfs && target->etc && target->etc->copy && chdir(target->etc->copy) < 0)
        return error_errno(err, "cannot enter the copy of /etc at %s", target->etc->copy);
    if (launch->starts_in_user_namespace) {
        if (launch_wait_at_gate(launch, err) < 0)
            return -1;
        if (target->own_uid && identity_assume(identity_inside(launch->plan)) < 0)
            return error_errno(err, "cannot take the task's uid");
    }
    if (configure_namespaces(launch, err) < 0)
        return -1;
    if (target->rootfs && rootfs_build(launch, report, err) < 0)
        return -1;
    if (launch->starts_in_user_namespace)
        return 0;
    /* Wait before changing uid: the supervisor may need the same uid to set our CPU affinity. */
    if (launch_wait_at_gate(launch, err) < 0)
        return -1;
    return target->namespaces ? leave_root_for_user_namespace(launch, err) : 0;
}

int namespaces_enter_mounts(const struct launch *launch, int mount_namespace)
{
    if (launch->starts_in_user_namespace) {
        AUTO_FD int owner = ioctl(mount_namespace, NS_GET_USERNS);
        if (owner < 0 || setns(owner, CLONE_NEWUSER) < 0 ||
            (launch->plan->target.own_uid && identity_assume(identity_inside(launch->plan)) < 0))
            return -1;
    }
    return setns(mount_namespace, CLONE_NEWNS);
}
