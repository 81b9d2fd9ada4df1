#include "backends/host_check.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/linux/child/landlock.h"
#include "backends/linux/linux.h"
#include "backends/linux/sandbox.h"
#include "base/digest.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/remedy.h"

struct host_check {
    struct arena *arena;
    diagnosis_list *diagnoses;
    struct backend_host host;
    struct plan_target target;
    struct identity caller;
};

typedef int attempt(const struct host_check *host_check, struct error *err);

static void add(const struct host_check *host_check, struct diagnosis diagnosis)
{
    LIST_PUSH(host_check->arena, *host_check->diagnoses, diagnosis);
}

static void add_failure(const struct host_check *host_check, const char *name,
                        const struct error *err)
{
    add(host_check, diagnosis_from_error(host_check->arena, name, err));
}

/* What an attempt changes ends with the child, which starts in the namespaces that `flags` name. */
static int in_child(const struct host_check *host_check, uint64_t flags, attempt *try_it,
                    struct error *err)
{
    struct error *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return error_errno(err, "cannot prepare to fork");
    error_set(shared, "the attempt was killed");
    pid_t child = cgroup_fork(NULL, flags, &(struct cgroup_joining){0}, NULL);
    if (child == 0)
        _exit(try_it(host_check, shared) < 0);
    int status = -1;
    if (child > 0) {
        waitpid(child, &status, 0);
        *err = *shared;
    } else {
        error_errno(err, flags ? "cannot create them" : "cannot fork");
        namespaces_explain(err);
    }
    munmap(shared, sizeof *shared);
    return status == 0 ? 0 : -1;
}

static int use_namespaces(const struct host_check *host_check, struct error *err)
{
    const struct identity inner = {INNER_ID, INNER_ID};
    if (host_check->caller.uid != 0 &&
        identity_write_maps(0, inner, host_check->caller, true) < 0) {
        error_errno(err, "cannot map a uid");
        return namespaces_explain(err);
    }
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0) {
        error_errno(err, "cannot use the capabilities that they give");
        return namespaces_explain(err);
    }
    return 0;
}

static int use_mounts(const struct host_check *host_check, struct error *err)
{
    (void)host_check;
    return rootfs_try_mounts(err);
}

static void check_namespaces_and_mounts(const struct host_check *host_check)
{
    const uint64_t for_mounts = CLONE_NEWNS | CLONE_NEWPID;
    const uint64_t all =
        for_mounts | CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
    struct error err;
    bool has_namespaces = in_child(host_check, all, use_namespaces, &err) == 0;
    if (has_namespaces)
        add(host_check,
            (struct diagnosis){"user namespaces", DIAGNOSIS_OK, "with the six other kinds"});
    else
        add_failure(host_check, "user namespaces", &err);

    bool is_admin = host_check->target.idmap;
    if (!has_namespaces && !is_admin)
        add(host_check,
            (struct diagnosis){"mounts", DIAGNOSIS_MISSING, "they need user namespaces"});
    else if (in_child(host_check, for_mounts | (is_admin ? 0 : CLONE_NEWUSER), use_mounts, &err) <
             0)
        add_failure(host_check, "mounts", &err);
    else
        add(host_check,
            (struct diagnosis){"mounts", DIAGNOSIS_OK, "a private root and a fresh /proc"});
}

static int idmap_current_dir(const struct host_check *host_check)
{
    const struct identity task = {host_check->host.uids.first, host_check->host.uids.first};
    AUTO_FD int idmap = sandbox_make_idmap(host_check->arena, host_check->caller, task);
    AUTO_FD int tree = idmap < 0 ? -1 : open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE | O_CLOEXEC);
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)idmap};
    return tree < 0 ? -1 : mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes);
}

static void check_idmap(const struct host_check *host_check)
{
    struct diagnosis diagnosis = {"idmapped mounts", DIAGNOSIS_OK, "on this folder's file system"};
    if (!host_check->target.own_uid)
        diagnosis.detail = "not needed, as tasks have your uid";
    else if (!host_check->target.idmap)
        diagnosis = (struct diagnosis){
            diagnosis.name, DIAGNOSIS_LIMITED,
            "none without CAP_SYS_ADMIN, so a task can use only grants that are open to all",
            "run sealcell as an ordinary user"};
    else if (idmap_current_dir(host_check) < 0)
        diagnosis = (struct diagnosis){diagnosis.name, DIAGNOSIS_LIMITED,
                                       arena_printf(host_check->arena, "none for this folder: %m"),
                                       REMEDY_IDMAP};
    add(host_check, diagnosis);
}

static int use_landlock(const struct host_check *host_check, struct error *err)
{
    const struct plan nothing_granted = {.target = host_check->target};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_errno(err, "cannot set no_new_privs");
    if (landlock_enforce(&nothing_granted, NULL, NULL, NULL, err) < 0)
        return -1;
    AUTO_FD int root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return root < 0 ? 0 : error_set(err, "its rules have no effect");
}

/* The namespace backend gets all of these from its mounts and namespaces. */
static const char *cost_of_old_landlock(const struct host_check *host_check)
{
    const struct plan_target *target = &host_check->target;
    AUTO_BUFFER struct buffer costs = {0};
    if (target->landlock_abi < 2)
        buffer_puts(&costs, "; no task can rename or link across folders");
    if (target->landlock_abi < (target->idmap ? LANDLOCK_SCOPES_ABI : LANDLOCK_UNIX_PATH_ABI))
        buffer_puts(&costs, "; a process task gets no Unix sockets");
    if (target->landlock_abi < LANDLOCK_TRUNCATE_ABI && !target->idmap)
        buffer_puts(&costs, ", cannot truncate by name");
    if (target->landlock_abi < LANDLOCK_SCOPES_ABI && !target->own_uid)
        buffer_puts(&costs, ", and can signal your processes");
    return arena_strdup(host_check->arena, buffer_text(&costs));
}

static void check_landlock(const struct host_check *host_check)
{
    int abi = host_check->target.landlock_abi;
    const char *cost = cost_of_old_landlock(host_check);
    struct error err;
    error_set(&err, "this kernel has none");
    if (abi == 0 || in_child(host_check, 0, use_landlock, &err) < 0)
        add(host_check,
            (struct diagnosis){"Landlock", DIAGNOSIS_MISSING,
                               arena_strdup(host_check->arena, err.message), REMEDY_LANDLOCK});
    else
        add(host_check,
            (struct diagnosis){"Landlock", *cost ? DIAGNOSIS_LIMITED : DIAGNOSIS_OK,
                               arena_printf(host_check->arena, "ABI %d%s", abi, cost),
                               *cost ? "use the namespace backend, or a newer kernel" : NULL});
}

static int use_seccomp(const struct host_check *host_check, struct error *err)
{
    (void)host_check;
    if (host_load_empty_filter(0) < 0)
        return error_errno(err, "cannot load a filter");
    return 0;
}

static void check_seccomp(const struct host_check *host_check)
{
    struct error err;
    if (in_child(host_check, 0, use_seccomp, &err) < 0) {
        error_remedy(&err, REMEDY_SECCOMP);
        add_failure(host_check, "seccomp", &err);
    } else if (host_check->target.seccomp_listener) {
        add(host_check, (struct diagnosis){"seccomp", DIAGNOSIS_OK, "filters, and a listener"});
    } else {
        add(host_check,
            (struct diagnosis){"seccomp", DIAGNOSIS_LIMITED,
                               "no listener, so denied syscalls are not named or counted",
                               "run sealcell outside the runtime that holds the listener"});
    }
}

static int make_and_remove_group(struct arena *arena, const char *parent, struct error *err)
{
    char id[17];
    random_hex(id, sizeof id);
    const char *group = arena_printf(arena, "%s/sealcell-doctor-%s", parent, id);
    if (mkdir(group, 0755) < 0 || rmdir(group) < 0)
        return error_errno(err, "cannot make a group in %s", parent);
    return 0;
}

static void check_cgroup(const struct host_check *host_check, enum cgroup_role role)
{
    static const char *const names[CGROUP_ROLE_COUNT] = {
        [CGROUP_MEMORY] = "cgroup memory",
        [CGROUP_PIDS] = "cgroup pids",
        [CGROUP_CPU] = "cgroup cpu",
        [CGROUP_CPU_TIME] = "cgroup cpu time",
    };
    const char *parent = host_check->host.cgroups.parents[role];
    struct error err;
    error_set(&err, "no cgroup can be made for it");
    if (!parent || make_and_remove_group(host_check->arena, parent, &err) < 0)
        add(host_check, (struct diagnosis){names[role], DIAGNOSIS_MISSING,
                                           arena_strdup(host_check->arena, err.message),
                                           host_check->target.cgroup_problem});
    else
        add(host_check,
            (struct diagnosis){names[role], DIAGNOSIS_OK,
                               arena_printf(host_check->arena, "v%d, under %s",
                                            host_check->target.cgroup_version[role], parent)});
}

static void check_swap(const struct host_check *host_check)
{
    struct sysinfo system;
    struct diagnosis diagnosis = {"swap accounting", DIAGNOSIS_OK,
                                  "the memory limit allows no swap"};
    if (sysinfo(&system) == 0 && system.totalswap == 0)
        diagnosis.detail = "not needed, as there is no swap";
    else if (host_check->target.swap_is_unaccounted)
        diagnosis = (struct diagnosis){diagnosis.name, DIAGNOSIS_MISSING,
                                       "swap is on, and cgroups do not account for it",
                                       REMEDY_SWAP_ACCOUNTING};
    else if (!host_check->host.cgroups.parents[CGROUP_MEMORY])
        diagnosis =
            (struct diagnosis){diagnosis.name, DIAGNOSIS_MISSING, "it needs a memory cgroup"};
    add(host_check, diagnosis);
}

static void check_cgroups(struct host_check *host_check)
{
    struct error err;
    if (cgroup_layout_find(host_check->arena, &host_check->host.cgroups, &host_check->target,
                           &err) < 0) {
        add_failure(host_check, "cgroups", &err);
    } else {
        for (enum cgroup_role role = 0; role < CGROUP_ROLE_COUNT; role++)
            check_cgroup(host_check, role);
        check_swap(host_check);
    }
    cgroup_layout_leave(&host_check->host.cgroups);
}

static void check_core_handler(const struct host_check *host_check)
{
    struct diagnosis diagnosis = {"core dumps", DIAGNOSIS_OK, "no handler is set"};
    if (host_check->target.core_handler_is_unavoidable)
        diagnosis = (struct diagnosis){diagnosis.name, DIAGNOSIS_MISSING,
                                       "no core size limit can stop this host's handler",
                                       REMEDY_CORE_HANDLER};
    else if (host_check->target.core_handler)
        diagnosis.detail = "a task's are kept from the handler";
    add(host_check, diagnosis);
}

void linux_host_check(struct arena *arena, diagnosis_list *diagnoses)
{
    struct host_check host_check = {arena, diagnoses, .caller = {geteuid(), getegid()}};
    struct error err;
    if (identity_find_range(&host_check.host.uids, &err) < 0)
        add_failure(&host_check, "task uids", &err);
    host_probe_kernel(&host_check.host, &host_check.target);
    check_namespaces_and_mounts(&host_check);
    check_idmap(&host_check);
    check_landlock(&host_check);
    check_seccomp(&host_check);
    check_cgroups(&host_check);
    check_core_handler(&host_check);
}
