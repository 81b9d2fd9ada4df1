#include "backends/gvisor/relay/bundle.h"

#include <libgen.h>
#include <limits.h>
#include <mntent.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "backends/gvisor/gvisor.h"
#include "base/fs/path.h"
#include "compiler/network/gateway.h"
#include "compiler/plan/guest.h"

static const char *outside(struct arena *arena, const char *path)
{
    return arena_printf(arena, JAIL_TASK "%s", path);
}

static json_t *bind_mount(const char *source, const char *target, unsigned rights)
{
    return json_pack("{s:s, s:s, s:s, s:[s, s, s]}", "type", "bind", "source", source,
                     "destination", target, "options", "rbind", rights & RIGHT_WRITE ? "rw" : "ro",
                     rights & RIGHT_EXEC ? "exec" : "noexec");
}

/*
 * The jail's mounts hold the task to its rights, and gVisor's root shows them all. But the root
 * knows nothing of noexec, and its cache misses the host's changes and writes through a hard link.
 * That suits only the system's own files.
 */
static bool needs_own_mount(const struct mount_op *op)
{
    /* gVisor's /dev hides the root's. */
    if (op->kind == MOUNT_FILE)
        return path_is_within(op->target, "/dev");
    /* gVisor may rename from a mount namespace in which the jail's mount points are not busy. */
    if (op->kind == MOUNT_PIN)
        return true;
    return op->kind == MOUNT_BIND && op->is_from_policy && !(op->rights & RIGHT_DEVICE);
}

/* A type that runsc does not know keeps it from putting a file system of its own there. */
static json_t *no_mount(const char *target)
{
    return json_pack("{s:s, s:s, s:s}", "type", "absent", "source", "absent", "destination",
                     target);
}

/* The read-only paths and their pins are mounted after the plan is made, so the kernel is asked. */
static int add_workspace_mounts(struct arena *arena, const char *workspace, json_t *mounts)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return -1;
    static char line[16 * PATH_MAX];
    struct mntent mount;
    int result = 0;
    while (result == 0 && getmntent_r(table, &mount, line, sizeof line)) {
        struct stat status;
        /* runsc would follow a link. */
        if (!text_starts_with(mount.mnt_dir, JAIL_TASK ROOTFS_WORKSPACE "/") ||
            (lstat(mount.mnt_dir, &status) == 0 && S_ISLNK(status.st_mode)))
            continue;
        unsigned rights = (hasmntopt(&mount, "rw") ? RIGHT_WRITE : 0U) |
                          (hasmntopt(&mount, "noexec") ? 0U : RIGHT_EXEC);
        const char *target =
            path_join(arena, workspace, mount.mnt_dir + strlen(JAIL_TASK ROOTFS_WORKSPACE "/"));
        result = json_array_append_new(mounts, bind_mount(mount.mnt_dir, target, rights));
    }
    endmntent(table);
    return result;
}

static json_t *list_mounts(struct arena *arena, const struct plan *plan)
{
    json_t *mounts = json_pack("[o, o]", no_mount("/proc"), no_mount("/sys"));
    LIST_EACH (op, plan->mounts) {
        bool is_workspace =
            !plan->project && text_equal(op->source, GUEST_FUSE_MOUNT ROOTFS_WORKSPACE);
        if ((needs_own_mount(op) &&
             json_array_append_new(
                 mounts, bind_mount(outside(arena, op->target), op->target, op->rights)) < 0) ||
            (is_workspace && add_workspace_mounts(arena, op->target, mounts) < 0)) {
            json_decref(mounts);
            return NULL;
        }
    }
    return mounts;
}

/* It starts as root, since gVisor takes the capabilities of any other first process. */
static json_t *describe_agent(void)
{
    AUTO_JSON *held =
        json_pack("[s, s, s, s, s, s, s, s, s, s, s, s]", "CAP_CHOWN", "CAP_DAC_OVERRIDE",
                  "CAP_FOWNER", "CAP_KILL", "CAP_NET_ADMIN", "CAP_NET_BIND_SERVICE", "CAP_SETGID",
                  "CAP_SETFCAP", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_ADMIN", "CAP_SYS_PTRACE");
    return json_pack("{s:[s, s], s:s, s:{s:i, s:i}, s:{s:O, s:O, s:O}}", "args",
                     GVISOR_AGENT_DIR "/" GVISOR_AGENT, "gvisor", "cwd", "/", "user", "uid",
                     GVISOR_TASK_ID, "gid", GVISOR_TASK_ID, "capabilities", "bounding", held,
                     "effective", held, "permitted", held);
}

json_t *runsc_configuration(struct arena *arena, const struct plan *plan)
{
    return json_pack("{s:s, s:s, s:{s:s}, s:o, s:o}", "ociVersion", "1.0.2", "hostname",
                     TASK_HOST_NAME, "root", "path", JAIL_TASK, "process", describe_agent(),
                     "mounts", list_mounts(arena, plan));
}

static bool is_mounted_by_runsc(const json_t *configuration, const char *target)
{
    size_t index;
    const json_t *mount;
    json_array_foreach (json_object_get(configuration, "mounts"), index, mount)
        if (text_equal(json_string_value(json_object_get(mount, "destination")), target))
            return true;
    return false;
}

bool runsc_knows_every_removable_mount(const json_t *configuration)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return false;
    static char line[16 * PATH_MAX];
    struct mntent mount;
    bool knows = true;
    while (knows && getmntent_r(table, &mount, line, sizeof line)) {
        struct statvfs parent;
        knows = !text_starts_with(mount.mnt_dir, JAIL_TASK "/") ||
                is_mounted_by_runsc(configuration, mount.mnt_dir + strlen(JAIL_TASK)) ||
                (statvfs(dirname(mount.mnt_dir), &parent) == 0 && (parent.f_flag & ST_RDONLY));
    }
    endmntent(table);
    return knows;
}
