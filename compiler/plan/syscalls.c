/*
 * Builds the seccomp program from the policy's rules and from guards. A guard is a set of rules,
 * written in the policy language, that closes a gap which the target's other mechanisms leave.
 */
#include "compiler/plan/guest.h"
#include "compiler/plan/steps.h"
#include "compiler/resolve/load.h"
#include "compiler/seccomp/table.h"

#include <linux/sched.h>

/* Wide enough for both bits: S_ISUID and S_ISGID. */
#define SETID " & 0xc00 != 0\n"
#define SETUID " & S_ISUID != 0\n"
#define SETGID " & S_ISGID != 0\n"
/* An id other than the task's own in its user namespace (1000), or -1 for no change. */
#define OTHER_ID(argument) argument " != 1000 and " argument " != 0xffffffff"
#define NOT_ROOT(argument) argument " != 0 and " argument " != 0xffffffff"
/* Without capabilities, NETLINK_ROUTE only lists interfaces and routes. */
#define LOCAL_SOCKET "arg0 == AF_UNIX or arg0 == AF_NETLINK and arg2 == NETLINK_ROUTE"
#define ONLY_TCP_AND_UDP                                                                           \
    "deny socket unless " LOCAL_SOCKET " or (arg0 == AF_INET or arg0 == AF_INET6) and\n"           \
    "    (arg1 & 15 == SOCK_STREAM and (arg2 == 0 or arg2 == IPPROTO_TCP) or\n"                    \
    "     arg1 & 15 == SOCK_DGRAM and (arg2 == 0 or arg2 == IPPROTO_UDP)) errno EACCES\n"

struct guard {
    const char *name;
    bool (*is_needed)(const struct plan *plan);
    const char *rules;
};

static bool always(const struct plan *plan)
{
    (void)plan;
    return true;
}

static bool has_init(const struct plan *plan)
{
    return plan->target.namespaces;
}

static bool has_listener(const struct plan *plan)
{
    return plan->target.seccomp_listener;
}

static bool has_tracer(const struct plan *plan)
{
    return plan->target.guest && plan->target.guest->traces_syscalls;
}

static bool has_core_handler(const struct plan *plan)
{
    return plan->target.core_handler;
}

static bool shares_namespaces(const struct plan *plan)
{
    return !plan->target.namespaces;
}

static bool shares_ipc(const struct plan *plan)
{
    return !plan->target.namespaces && !plan->target.rootfs;
}

static bool must_not_use_host_network(const struct plan *plan)
{
    return !plan_has_own_loopback(plan) && !plan->network.is_on;
}

static bool is_redirected(const struct plan *plan)
{
    return !plan_has_own_loopback(plan) && plan->network.is_on;
}

static bool has_only_a_network_namespace(const struct plan *plan)
{
    return !plan->target.namespaces && plan_has_own_loopback(plan);
}

static bool shares_callers_processes(const struct plan *plan)
{
    return !plan->target.namespaces && !plan->target.own_uid;
}

static bool can_reach_host_sockets(const struct plan *plan)
{
    int needed_abi = plan->target.rootfs ? LANDLOCK_SCOPES_ABI : LANDLOCK_UNIX_PATH_ABI;
    return !plan->target.namespaces && plan->target.landlock_abi < needed_abi;
}

static bool can_truncate_host_files(const struct plan *plan)
{
    return !plan->target.rootfs && plan->target.landlock_abi < LANDLOCK_TRUNCATE_ABI;
}

static bool writes_to_the_host(const struct plan *plan)
{
    LIST_EACH (grant, plan->grants)
        if (grant->rule && (grant->rights & RIGHT_WRITE))
            return true;
    return false;
}

static bool allows(const struct plan *plan, const char *name, uint64_t first_argument)
{
    return syscall_judge(&plan->policy->syscalls, syscall_by_name(name)->number,
                         (uint64_t[6]){first_argument})
               .action == SYSCALL_ALLOW;
}

/* In a user namespace that the task made for itself, other ids may be valid. */
static bool has_one_id(const struct plan *plan)
{
    return plan->target.namespaces && !plan->appears_as_root &&
           !allows(plan, "unshare", CLONE_NEWUSER) && !allows(plan, "clone", CLONE_NEWUSER);
}

static bool appears_as_root(const struct plan *plan)
{
    return plan->appears_as_root;
}

/* A layer and a guest's kernel keep leases to themselves. */
static bool owns_shared_image(const struct plan *plan)
{
    const struct plan_target *target = &plan->target;
    return plan->policy->image && !plan->has_layer && !target->guest &&
           (plan->appears_as_root || !target->own_uid);
}

/* A guest's tracers end with its kernel. runsc, in the jail, traces helpers of its own. */
static bool traces_on_the_host(const struct plan *plan)
{
    return !plan->target.guest && plan->monitor_mounts.count == 0;
}

static const struct guard guards[] = {
    /*
     * These hold a pipe's lock while they wait for a socket or terminal, and the supervisor would
     * hang on it. An offset shows that the other side is a file. On EINVAL, programs copy instead.
     */
    {"no stalling the streams", always,
     "deny splice if arg1 == 0 and arg3 == 0 errno EINVAL\n"
     "deny sendfile if arg2 == 0 errno EINVAL\n"},
    {"no changes to init", has_init, "deny prlimit64 if arg0 == 1 and arg2 != 0\n"},
    {"no second seccomp listener", has_listener,
     "deny seccomp if arg0 == 1 and arg1 & 8 != 0 errno EBUSY\n"},
    /*
     * The task could attach to an untraced process as its tracer, and let its denied calls through.
     */
    {"no leaving the tracer", has_tracer,
     "deny clone if arg0 & CLONE_UNTRACED != 0\n"
     "deny clone3 errno ENOSYS\n"},
    /* It would fail anyway. As a denial it is counted, and gets a hint. */
    {"no second tracer", has_tracer, "deny ptrace\n"},
    /* The kernel says EINVAL for an unmapped id. Programs such as fakeroot expect EPERM. */
    {"no other owners", has_one_id,
     "deny chown, lchown, fchown if " OTHER_ID("arg1") " or " OTHER_ID(
         "arg2") "\n"
                 "deny fchownat if " OTHER_ID("arg2") " or " OTHER_ID("arg3") "\n"},
    /* Package managers give files to other users, and run helpers as them. Only root is mapped. */
    {"changes of owner and user do nothing", appears_as_root,
     /* clang-format off */
     "deny chown, lchown, fchown if " NOT_ROOT("arg1") " or " NOT_ROOT("arg2") " errno 0\n"
     "deny fchownat if " NOT_ROOT("arg2") " or " NOT_ROOT("arg3") " errno 0\n"
     "deny setuid, setgid, setreuid, setregid, setresuid, setresgid, setgroups errno 0\n"},
    /* clang-format on */
    /* useradd and su give up on any error but one that a kernel without auditing gives. */
    {"no audit socket", appears_as_root,
     "deny socket if arg0 == AF_NETLINK and arg2 == 9 errno EINVAL\n"},
    /* A file's owner may take one, and each other task that opens the file would then wait. */
    {"no leases on the image", owns_shared_image,
     "deny fcntl if arg1 == F_SETLEASE errno EINVAL\n"},
    /* Only a limit of exactly 1 keeps a dump from a handler. Programs often lower it to 0. */
    {"no core dumps", has_core_handler,
     "deny setrlimit if arg0 == RLIMIT_CORE errno 0\n"
     "deny prlimit64 if arg1 == RLIMIT_CORE and arg2 != 0 and arg3 == 0 errno 0\n"
     "deny prlimit64 if arg1 == RLIMIT_CORE and arg2 != 0 and arg3 != 0\n"},
    {"no host IPC", shares_ipc, "deny @ipc\n"},
    {"no unchecked sockets", shares_namespaces,
     "deny socketpair unless arg0 == AF_UNIX errno EACCES\n"
     "deny @io_uring\n"},
    {"no host network", must_not_use_host_network,
     "deny socket unless " LOCAL_SOCKET " errno EACCES\n"},
    /* Joining a multicast or anycast group makes the kernel itself send, past the cgroup's filters.
     */
    {"only TCP and UDP, to the proxy", is_redirected,
     ONLY_TCP_AND_UDP
     "deny setsockopt if arg1 == 0 and (arg2 == 35 or arg2 >= 39 and arg2 <= 48)\n"
     "deny setsockopt if arg1 == 41 and (arg2 == 20 or arg2 == 27 or arg2 >= 42 and arg2 <= 48)\n"},
    /* A network namespace does not confine every family: AF_VSOCK reaches a hypervisor. */
    {"only TCP and UDP, on its own loopback", has_only_a_network_namespace, ONLY_TCP_AND_UDP},
    {"no changes to other processes' rlimits", shares_callers_processes,
     "deny prlimit64 if arg0 != 0 and arg2 != 0\n"},
    /* A datagram socket can send to any address; SOCK_RAW means the same for AF_UNIX. */
    {"no host Unix sockets", can_reach_host_sockets,
     "deny socket if arg0 == AF_UNIX errno EACCES\n"
     "deny socketpair if arg1 & 15 == SOCK_DGRAM or arg1 & 15 == SOCK_RAW errno EACCES\n"},
    /*
     * Landlock checks O_TRUNC only through the write right, which access modes 0 and 3 do not
     * request.
     */
    {"no truncating host files", can_truncate_host_files,
     "deny truncate errno EACCES\n"
     "deny open if arg1 & 0x203 == 0x200 or arg1 & 0x203 == 0x203 errno EACCES\n"
     "deny openat if arg2 & 0x203 == 0x200 or arg2 & 0x203 == 0x203 errno EACCES\n"
     "deny openat2 errno ENOSYS\n"},
    /* 0x400040 is O_CREAT or O_TMPFILE: without one, the mode is not read. */
    {"no setuid files on the host", writes_to_the_host,
     "deny chmod, fchmod if arg1" SETUID "deny fchmodat, fchmodat2 if arg2" SETUID
     "deny creat, mknod if arg1" SETID "deny mknodat if arg2" SETID
     "deny open if arg1 & 0x400040 != 0 and arg2" SETID
     "deny openat if arg2 & 0x400040 != 0 and arg3" SETID "deny openat2 errno ENOSYS\n"
     "deny @io_uring\n"},
};

/* A filter cannot tell which of these calls are harmless, so the supervisor reviews each one. */
static const struct guard reviewed_guards[] = {
    {"no setgid programs on the host", writes_to_the_host,
     "deny chmod, fchmod if arg1" SETGID "deny fchmodat, fchmodat2 if arg2" SETGID},
    /* The requests are PTRACE_SETOPTIONS, its old number and PTRACE_SEIZE; 0x40 is TRACEEXIT. */
    {"no cycle of tracers", traces_on_the_host,
     "deny ptrace if (arg0 == 0x4200 or arg0 == 21 or arg0 == 0x4206) and arg3 & 0x40 != 0\n"},
};

static int add_guards(struct plan *plan, const struct guard *table, size_t count,
                      struct diagnostics *diags)
{
    struct arena *arena = plan->arena;
    for (const struct guard *guard = table; guard < table + count; guard++) {
        if (!guard->is_needed(plan))
            continue;
        if (policy_load_syscalls(arena, arena_printf(arena, "<%s>", guard->name),
                                 arena_printf(arena, "syscalls {\n%s}\n", guard->rules),
                                 &plan->syscalls, diags) < 0)
            return -1;
        plan_note(plan, (struct span){0}, guard->name, "seccomp");
    }
    return 0;
}

void plan_syscalls(struct plan *plan, struct diagnostics *diags)
{
    struct arena *arena = plan->arena;
    LIST_EACH (rule, plan->policy->syscalls)
        LIST_PUSH(arena, plan->syscalls, *rule);
    plan->first_guard = plan->syscalls.count;
    plan_note(plan, (struct span){0}, "syscalls",
              has_tracer(plan) ? "a seccomp allowlist; with no listener, a tracer counts denials"
              : plan->target.seccomp_listener ? "a seccomp allowlist; denials are counted"
                                              : "a seccomp allowlist");
    if (add_guards(plan, guards, COUNT_OF(guards), diags) < 0)
        return;
    size_t unreviewed = plan->syscalls.count;
    if (add_guards(plan, reviewed_guards, COUNT_OF(reviewed_guards), diags) < 0)
        return;
    plan->reviewed_rules = plan->syscalls.count - unreviewed;
    const struct syscall_filter_options options = {.notify = plan->target.seccomp_listener,
                                                   .cache_dir = plan->target.cache_dir};
    syscall_filter_build(arena, &plan->syscalls, &options, &plan->seccomp, diags);
}
