/* The host's resources for one sandbox. Each enters the ledger before it exists. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/linux/disk_image.h"
#include "backends/linux/egress_redirect.h"
#include "backends/linux/sandbox.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/network/gateway.h"
#include "compiler/plan/environment.h"
#include "compiler/plan/etc.h"
#include "compiler/plan/guest.h"
#include "compiler/plan/project.h"

enum {
    NEARLY_FULL_BYTES = 1024 * 1024
};

static int make_own_dir(int places, const char *name, struct identity owner)
{
    if (mkdirat(places, name, 0700) < 0)
        return -1;
    return owner.uid == geteuid() ? 0 : fchownat(places, name, owner.uid, owner.gid, 0);
}

/* A task with mounts gets these from its list of mounts. */
static int make_home_links(const struct launch *launch, int places)
{
    struct arena *arena = launch->plan->arena;
    LIST_EACH (link, launch->plan->home.links) {
        const char *path = path_join(arena, "tmp", link->path);
        for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
            const char *dir = arena_strndup(arena, path, (size_t)(slash - path));
            if (make_own_dir(places, dir, launch->identity) < 0 && errno != EEXIST)
                return -1;
        }
        if (symlinkat(link->target, places, path) < 0)
            return -1;
    }
    return 0;
}

static int make_places(const struct launch *launch, int places)
{
    bool is_image = launch->plan->disk == DISK_IMAGE;
    if (places < 0 || make_own_dir(places, "workspace", launch->identity) < 0 ||
        make_own_dir(places, "tmp", launch->identity) < 0 ||
        (launch->plan->guest_disk.exists &&
         make_own_dir(places, path_basename(JAIL_IMAGE_DIR), launch->identity) < 0) ||
        (!launch->plan->target.rootfs && make_home_links(launch, places) < 0))
        return -1;
    return is_image ? make_own_dir(places, "shm", launch->identity) : 0;
}

static int refuse_task_root(const struct sandbox *sandbox, struct error *err)
{
    error_errno(err, "cannot make the task's folders in the task root %s",
                sandbox->host->task_root);
    return error_remedy(err, "repair that, or set SEALCELL_TASK_ROOT to another folder");
}

/* mke2fs reports only that it failed. */
static int explain_failed_image(const struct sandbox *sandbox, struct error *err)
{
    const char *root = sandbox->host->task_root;
    struct statvfs room;
    bool is_full = statvfs(root, &room) == 0 &&
                   ((room.f_blocks > 0 && room.f_bavail * room.f_frsize < NEARLY_FULL_BYTES) ||
                    (room.f_files > 0 && room.f_favail == 0));
    return is_full ? error_context(err, "the task root %s is full", root) : -1;
}

static int make_dirs(struct sandbox *sandbox, struct error *err)
{
    struct arena *arena = sandbox->host->arena;
    struct launch *launch = &sandbox->launch;
    const char *dir = path_join(arena, sandbox->host->task_root, launch->spec.id);
    /* Before it enters the ledger: where we may not look, it could never be shown to be gone. */
    if (faccessat(AT_FDCWD, sandbox->host->task_root, W_OK | X_OK, AT_EACCESS) < 0)
        return refuse_task_root(sandbox, err);
    if (ledger_add(sandbox->ledger, json_pack("{s:s, s:s}", "kind", "folder", "name", dir), err) <
        0)
        return -1;
    sandbox->dir = dir;
    bool is_image = launch->plan->disk == DISK_IMAGE;
    launch->places = is_image ? path_join(arena, dir, "disk") : dir;
    launch->host_workspace = path_join(arena, launch->places, "workspace");
    launch->host_tmp = path_join(arena, launch->places, "tmp");
    /* The task can chmod its own folders, so their parent admits only the task's group. */
    if (mkdir(dir, 0700) < 0 || (is_image && mkdir(launch->places, 0700) < 0) ||
        (launch->plan->target.own_uid &&
         (chown(dir, geteuid(), launch->identity.gid) < 0 || chmod(dir, 0710) < 0)))
        return refuse_task_root(sandbox, err);
    if (is_image &&
        (launch->disk = disk_image_create(dir, launch->plan->limits, sandbox->ledger, err)) < 0)
        return explain_failed_image(sandbox, err);
    AUTO_FD int on_host = is_image ? -1 : open(dir, O_PATH | O_CLOEXEC);
    if (make_places(launch, is_image ? launch->disk : on_host) < 0)
        return refuse_task_root(sandbox, err);
    return is_image ? disk_image_trim(launch->disk, launch->plan->limits, err) : 0;
}

static void make_up_files(struct arena *arena, struct launch *launch)
{
    bool namespaces = launch->plan->target.namespaces;
    struct identity seen = namespaces ? identity_inside(launch->plan) : launch->identity;
    struct utsname host = {0};
    if (!namespaces)
        uname(&host);
    etc_entry_list files = etc_generated_files(
        arena, (struct etc_facts){seen.uid, seen.gid, plan_home_path(launch->plan, ROOTFS_TMP),
                                  host.nodename, launch->plan->network.is_on,
                                  launch->plan->appears_as_root, plan_user_name(launch->plan)});
    LIST_PUSH(arena, files, etc_login_script);
    etc_entry_list for_root = etc_settings_for_root(arena);
    LIST_EACH (file, for_root)
        LIST_PUSH(arena, files, *file);
    LIST_EACH (op, launch->plan->mounts)
        if (op->kind == MOUNT_FILE && op->is_from_etc_view)
            LIST_PUSH(arena, files, *etc_view_find(launch->plan->target.etc, op->target));
    LIST_EACH (file, files)
        LIST_PUSH(arena, launch->spec.files, {file->path, file->text, file->length});
}

/* An idmap is a user namespace, and only a process can make one. */
int sandbox_make_idmap(struct arena *arena, struct identity owner, struct identity task)
{
    struct cgroup_joining unused;
    pid_t supervisor = getpid();
    pid_t holder = cgroup_fork(NULL, CLONE_NEWUSER, &unused, NULL);
    if (holder == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == supervisor)
            pause();
        _exit(0);
    }
    if (holder < 0)
        return -1;
    int idmap = -1;
    if (identity_write_maps(holder, owner, task, true) == 0)
        idmap = open(arena_printf(arena, "/proc/%d/ns/user", holder), O_RDONLY | O_CLOEXEC);
    int saved = errno;
    kill(holder, SIGKILL);
    waitpid(holder, NULL, 0);
    errno = saved;
    return idmap;
}

struct known_idmap {
    struct identity owner;
    int fd;
};

static int make_idmaps(struct arena *arena, struct launch *launch, struct error *err)
{
    LIST(struct known_idmap) known = {0};
    for (size_t i = 0; i < launch->plan->mounts.count; i++) {
        const struct grant *grant = launch->plan->mounts.items[i].idmap;
        if (!grant)
            continue;
        LIST_EACH (idmap, known)
            if (idmap->owner.uid == grant->uid && idmap->owner.gid == grant->gid)
                launch->idmaps[i] = idmap->fd;
        if (launch->idmaps[i] >= 0)
            continue;
        const struct identity owner = {grant->uid, grant->gid};
        launch->idmaps[i] = sandbox_make_idmap(arena, owner, launch->identity);
        if (launch->idmaps[i] < 0) {
            error_errno(err, "cannot create a user namespace to idmap %s", grant->path);
            return namespaces_explain(err);
        }
        LIST_PUSH(arena, known, {owner, launch->idmaps[i]});
    }
    return 0;
}

/* Where its file system cannot be idmapped there is no overlay, and the caller makes a copy. */
static void open_lower(struct arena *arena, struct launch *launch)
{
    if (!launch->spec.lower || !launch->plan->target.idmap)
        return;
    AUTO_FD int idmap =
        sandbox_make_idmap(arena, (struct identity){geteuid(), getegid()}, launch->identity);
    AUTO_FD int tree = open_tree(AT_FDCWD, launch->spec.lower, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_IDMAP | MOUNT_ATTR_RDONLY,
                                    .propagation = MS_PRIVATE,
                                    .userns_fd = (unsigned)idmap};
    if (idmap >= 0 && tree >= 0 &&
        mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes) == 0)
        launch->lower = fd_take(&tree);
}

void sandbox_close_idmaps(struct sandbox *sandbox)
{
    int *idmaps = sandbox->launch.idmaps;
    size_t count = sandbox->launch.plan->mounts.count;
    for (size_t i = 0; i < count; i++) {
        for (size_t later = i + 1; idmaps[i] >= 0 && later < count; later++)
            if (idmaps[later] == idmaps[i])
                idmaps[later] = -1;
        fd_close(&idmaps[i]);
    }
}

/* Opening /dev/stdout reopens the pipe, and that needs the permission of the pipe's owner. */
static int chown_pipes(const struct launch *launch, struct error *err)
{
    for (size_t i = 0; launch->plan->target.own_uid && i < COUNT_OF(launch->spec.stdio); i++)
        if (launch->spec.stdio[i] >= 0 &&
            fchown(launch->spec.stdio[i], launch->identity.uid, launch->identity.gid) < 0)
            return error_errno(err, "cannot give the task its streams");
    return 0;
}

static int record_shared_memory(struct sandbox *sandbox, struct error *err)
{
    const struct launch *launch = &sandbox->launch;
    if (launch->plan->target.rootfs || !launch->plan->target.own_uid)
        return 0;
    return ledger_add(sandbox->ledger,
                      json_pack("{s:s, s:s, s:I, s:s}", "kind", "shared_memory", "name", ROOTFS_SHM,
                                "uid", (json_int_t)launch->identity.uid, "holder", launch->spec.id),
                      err);
}

int sandbox_allocate(struct sandbox *sandbox, struct error *err)
{
    struct backend_host *host = sandbox->host;
    struct launch *launch = &sandbox->launch;
    const struct plan *plan = launch->plan;
    if (ledger_add(sandbox->ledger, json_pack("{s:s, s:s}", "kind", "boot", "name", host->boot_id),
                   err) < 0 ||
        identity_reserve(host->uids, launch->spec.id, sandbox->ledger, &launch->identity, err) <
            0 ||
        record_shared_memory(sandbox, err) < 0 ||
        (plan->disk != DISK_TMPFS && make_dirs(sandbox, err) < 0) ||
        cgroup_create(&launch->cgroup, &host->cgroups, plan, launch->spec.id, sandbox->ledger,
                      err) < 0 ||
        make_idmaps(host->arena, launch, err) < 0 || chown_pipes(launch, err) < 0)
        return -1;
    open_lower(host->arena, launch);
    sandbox_choose_cgroup_view(sandbox);
    launch->starts_in_user_namespace = plan->target.rootfs && !plan->target.idmap;
    const char *root = plan->monitor_mounts.count > 0 ? JAIL_TASK : "";
    launch->workspace = launch->own_workspace = launch->host_workspace;
    if (plan->target.rootfs) {
        launch->workspace = arena_printf(host->arena, "%s%s", root, plan_workspace_path(plan));
        launch->own_workspace =
            arena_printf(host->arena, "%s%s", root, plan_own_workspace_path(plan));
    }
    launch->tmp = plan->target.rootfs ? ROOTFS_TMP : launch->host_tmp;
    launch->own_tmp = arena_printf(host->arena, "%s%s", root, launch->tmp);
    launch->environment = launch->spec.environment;
    if (!launch->environment)
        launch->environment =
            plan_environment(plan, launch->workspace, launch->tmp, &launch->spec.variables);
    make_up_files(host->arena, launch);
    if (plan->network.is_on && !plan_has_own_loopback(plan))
        return egress_listeners_open_on_host(host->arena, launch, sandbox->egress_listeners, err);
    return 0;
}
