#include "backends/linux/host.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/linux/child/landlock.h"
#include "backends/linux/disk_image.h"
#include "backends/linux/linux.h"
#include "base/fs/boot_id.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

static bool can_mount(void)
{
    AUTO_FD int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    return context >= 0;
}

int host_load_empty_filter(unsigned flags)
{
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog program = {1, &allow};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

/* A process has at most one seccomp listener above it, and some container runtimes take it. */
static bool can_have_seccomp_listener(void)
{
    if (prctl(PR_GET_SECCOMP) == 0)
        return true;
    pid_t child = fork();
    if (child == 0)
        _exit(host_load_empty_filter(SECCOMP_FILTER_FLAG_NEW_LISTENER) < 0);
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void probe_core_handler(struct plan_target *target)
{
    char pattern[2];
    struct rlimit limit = {0};
    file_read_small(AT_FDCWD, "/proc/sys/kernel/core_pattern", pattern, sizeof pattern);
    getrlimit(RLIMIT_CORE, &limit);
    target->core_handler = pattern[0] == '|' && limit.rlim_max > 0;
    target->core_handler_is_unavoidable =
        pattern[0] == '@' || (pattern[0] == '|' && limit.rlim_max == 0);
}

void host_probe_kernel(const struct backend_host *host, struct plan_target *target)
{
    target->own_uid = host->uids.count > 0;
    target->idmap = target->own_uid && can_mount();
    /*
     * A project needs mounts, and a `listen` line needs a loopback. For those, an ordinary user's
     * `process` task gets a user namespace.
     */
    target->rootfs = target->namespaces || target->idmap ||
                     ((target->project || target->listens) && !target->own_uid);
    target->landlock_abi = landlock_abi();
    target->seccomp_listener = can_have_seccomp_listener();
    probe_core_handler(target);
}

/* As configured: it is neither resolved nor created. */
static const char *task_root_path(struct arena *arena)
{
    const char *path = getenv("SEALCELL_TASK_ROOT");
    return path && *path ? path : arena_printf(arena, "/var/tmp/sealcell-%u", geteuid());
}

/* Others may cross it but not list it. It is often in /var/tmp, where anyone could plant one. */
static int prepare_task_root(struct backend_host *host, struct plan_target *target,
                             struct error *err)
{
    const char *path = task_root_path(host->arena);
    struct stat status;
    char resolved[PATH_MAX];
    bool exists = lstat(path, &status) == 0;
    if (!exists && (mkdir(path, 0700) == 0 || errno == EEXIST))
        exists = lstat(path, &status) == 0;
    if (!exists || !realpath(path, resolved))
        return error_errno(err, "cannot make the folder for tasks, %s", path);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 022))
        return error_set(err, "%s is not a folder that only you can write", path);
    if (host->uids.count > 0 && !(status.st_mode & S_IXOTH) &&
        chmod(resolved, (status.st_mode & 0777) | 0011) < 0)
        return error_errno(err, "cannot let tasks cross %s", path);
    host->task_root = arena_strdup(host->arena, resolved);
    LIST_PUSH(host->arena, target->protected_dirs, host->task_root);
    LIST_PUSH(host->arena, target->trusted_paths, path_from_here(host->arena, path));
    return 0;
}

int linux_describe(struct arena *arena, struct plan_target *target, struct error *err)
{
    struct backend_host host = {.arena = arena};
    if (identity_find_range(&host.uids, err) < 0)
        return -1;
    host_probe_kernel(&host, target);
    /* Finding the cgroups can change them, so assume that every controller is there. */
    for (size_t i = 0; i < COUNT_OF(target->cgroup_version); i++)
        target->cgroup_version[i] = 2;
    plan_target_protect(arena, target, task_root_path(arena));
    if (target->own_uid)
        plan_target_protect(arena, target, RESERVATIONS);
    return 0;
}

int linux_probe(struct arena *arena, struct plan_target *target, struct backend_host **out,
                struct error *err)
{
    struct backend_host *host = *out = arena_alloc(arena, sizeof *host);
    host->arena = arena;
    if (boot_id_read(host->boot_id, err) < 0 || identity_find_range(&host->uids, err) < 0)
        return -1;
    host_probe_kernel(host, target);
    if (prepare_task_root(host, target, err) < 0)
        return error_remedy(err, "set SEALCELL_TASK_ROOT to another folder");
    target->disk_images = target->idmap && disk_image_is_possible();
    if (target->own_uid) {
        const char *reservations;
        if (identity_prepare_reservations(arena, &reservations, err) < 0)
            return -1;
        LIST_PUSH(arena, target->protected_dirs, reservations);
    }
    if (cgroup_layout_find(arena, &host->cgroups, target, err) < 0)
        return -1;
    /* A thread that is exiting would stay behind when this process changes its cgroup. */
    if (target->will_run && target->namespaces && target->idmap && !host->cgroups.leaf)
        early_network_start(&host->network);
    return 0;
}

int backend_make_room_for_children(struct arena *arena, struct backend_host **host,
                                   struct error *err)
{
    struct plan_target unused = {.cache_dir = -1};
    if (linux_probe(arena, &unused, host, err) < 0)
        return -1;
    return cgroup_layout_export_parent(&(*host)->cgroups, err);
}

void backend_release_room(struct backend_host *host)
{
    if (host)
        linux_leave(host);
}

void linux_leave(struct backend_host *host)
{
    int unused = early_network_take(&host->network);
    fd_close(&unused);
    cgroup_layout_leave(&host->cgroups);
}
