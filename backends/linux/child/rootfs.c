/*
 * Builds the task's root file system from the plan's list of mount operations.
 *
 * The root is a new tmpfs. Each operation makes its mount point there and attaches a mount, with
 * nosuid, nodev, noexec and read-only set according to its rights. A denied path is masked by an
 * empty file or folder of mode 0. The root is then made read-only, and pivot_root enters it.
 *
 * The task's writable folders (workspace, tmp, shm) are bind mounts. Where they come from the
 * root's tmpfs or from one disk image, they share its size limit.
 *
 * With a writable layer, all this is built in a subfolder, which layer.c turns into an overlay.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "backends/linux/child/filesystem.h"
#include "backends/linux/child/launch.h"
#include "backends/linux/child/layer.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/plan/guest.h"
#include "compiler/plan/project.h"
#include "compiler/policy/remedy.h"

#define MASK_SOURCE ".denied"
#define LOWER_MOUNT ".lower"

struct rootfs {
    const struct launch *launch;
    int root;
    struct rootfs_report *report;
};

/* The plan resolved every symlink, so any that is on the path now was planted afterwards. */
static int open_without_links(int dir, const char *path)
{
    return fd_open_resolving(dir, path, O_PATH, 0, RESOLVE_NO_SYMLINKS);
}

static int clone_tree(int dir, const char *path)
{
    return open_tree(dir, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
}

static int clone_untrusted_tree(int dir, const char *path)
{
    AUTO_FD int source = open_without_links(dir, path);
    return source < 0 ? -1 : clone_tree(source, "");
}

static int restrict_tree(int tree, unsigned rights)
{
    /* Writing to a device does not write to its file system. */
    bool is_writable = (rights & RIGHT_WRITE) && !(rights & RIGHT_DEVICE);
    struct mount_attr attributes = {
        .attr_set = MOUNT_ATTR_NOSUID | (is_writable ? 0 : MOUNT_ATTR_RDONLY) |
                    (rights & RIGHT_EXEC ? 0 : MOUNT_ATTR_NOEXEC) |
                    (rights & RIGHT_DEVICE ? 0 : MOUNT_ATTR_NODEV),
    };
    return mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof attributes);
}

static int make_entry(int root, const char *path, bool is_dir, mode_t mode)
{
    return is_dir ? mkdirat(root, path, mode) : mknodat(root, path, S_IFREG | (mode & 0666), 0);
}

static int attach(const struct rootfs *rootfs, int tree, const struct mount_op *op)
{
    if (tree < 0)
        return -1;
    if (!op->target_exists)
        return move_mount(tree, "", rootfs->root, op->target + 1, MOVE_MOUNT_F_EMPTY_PATH);
    /* Mount over the name itself, without following it: /etc/resolv.conf is often a symlink. */
    AUTO_FD int target = fd_open_resolving(rootfs->root, op->target + 1,
                                           O_PATH | (op->kind == MOUNT_COVER ? O_NOFOLLOW : 0), 0,
                                           RESOLVE_NO_SYMLINKS);
    const unsigned flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH;
    return target < 0 ? -1 : move_mount(tree, "", target, "", flags);
}

static int attach_restricted(const struct rootfs *rootfs, int tree, const struct mount_op *op)
{
    return tree < 0 || restrict_tree(tree, op->rights) < 0 ? -1 : attach(rootfs, tree, op);
}

static int apply_bind(const struct rootfs *rootfs, const struct mount_op *op, struct error *err)
{
    /* namespaces_prepare has entered the image's folder, or the one with the copy of /etc. */
    AUTO_FD int tree =
        op->is_from_image || op->is_from_etc_copy
            ? clone_untrusted_tree(AT_FDCWD, op->target + 1)
            : (op->is_from_policy ? clone_untrusted_tree : clone_tree)(AT_FDCWD, op->source);
    if (tree >= 0 && op->idmap) {
        struct mount_attr attributes = {
            .attr_set = MOUNT_ATTR_IDMAP,
            .userns_fd = (unsigned)rootfs->launch->idmaps[op - rootfs->launch->plan->mounts.items],
        };
        bool is_idmapped = mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes,
                                         sizeof attributes) == 0;
        /* A grant without a rule is the input, which the task also gets in its workspace. */
        if (op->idmap->rule && !is_idmapped && !grant_is_usable_by_anyone(op->idmap)) {
            const struct span span = op->idmap->rule->span;
            error_errno(err, "the task's own uid cannot use %s, which cannot be idmapped",
                        op->source);
            if (span.source)
                error_context(err, "%s:%u", span.source->name, span.line);
            return error_remedy(err, REMEDY_IDMAP);
        }
    }
    if (attach_restricted(rootfs, tree, op) < 0)
        return error_errno(err, "cannot mount %s for the task", op->source);
    return 0;
}

/* Where a writable folder is stored: under `places` if there is one, else in the root's tmpfs. */
static void locate_place(const struct rootfs *rootfs, const struct mount_op *op,
                         char path[static PATH_MAX])
{
    const struct launch *launch = rootfs->launch;
    bool is_in_root = !launch->places || (text_equal(op->target, ROOTFS_SHM) && launch->disk < 0);
    if (is_in_root)
        snprintf(path, PATH_MAX, "%s", op->target + 1);
    else
        snprintf(path, PATH_MAX, "%s/%s", launch->places,
                 text_equal(op->target, ROOTFS_COPIES) ? "workspace" : path_basename(op->target));
}

/* Returns -1 where the kernel or a file system cannot do it; the supervisor then makes a copy. */
static int make_overlay(const struct rootfs *rootfs, const char *lower, const char *workspace)
{
    const char *places = rootfs->launch->places;
    char work[PATH_MAX];
    snprintf(work, sizeof work, "%s/.overlay", places ? places : "dev");
    /* Without redirect_dir, a folder of the lower layer could not be renamed. */
    const char *const options[] = {"lowerdir",     lower,  "upperdir", workspace, "workdir",  work,
                                   "redirect_dir", "on",   "index",    "off",     "metacopy", "off",
                                   "xino",         "auto", "volatile", NULL,      NULL};
    AUTO_FD int overlay =
        mkdir(work, 0700) < 0 ? -1 : filesystem_create("overlay", options, MOUNT_ATTR_NODEV);
    /* If the upper layer has no xattrs, overlayfs still mounts, but silently drops redirect_dir. */
    return overlay < 0 || setxattr(work, "trusted.sealcell", "", 0, 0) < 0 ? -1 : fd_take(&overlay);
}

/* Leaves `tree` at -1 where there is no overlay. Its layers are named relative to the new root. */
static int overlay_workspace(const struct rootfs *rootfs, const char *place, int *tree)
{
    const struct launch *launch = rootfs->launch;
    bool is_input = rootfs->report->lower_is_input;
    if (launch->lower < 0)
        return 0;
    AUTO_FD int previous = open(".", O_PATH | O_CLOEXEC);
    if (previous < 0 || fchdir(rootfs->root) < 0 ||
        (!is_input &&
         (mkdir(LOWER_MOUNT, 0700) < 0 ||
          move_mount(launch->lower, "", AT_FDCWD, LOWER_MOUNT, MOVE_MOUNT_F_EMPTY_PATH) < 0)))
        return -1;
    *tree = make_overlay(rootfs, is_input ? &ROOTFS_INPUT[1] : LOWER_MOUNT, place);
    rootfs->report->has_lower = *tree >= 0;
    /* The overlay keeps a mount of its own. */
    if (!is_input && (umount2(LOWER_MOUNT, MNT_DETACH) < 0 || rmdir(LOWER_MOUNT) < 0))
        return -1;
    return fchdir(previous);
}

static int give_to_task(const struct rootfs *rootfs, const char *path)
{
    const struct launch *launch = rootfs->launch;
    return launch->starts_in_user_namespace ? 0
                                            : fchownat(rootfs->root, path, launch->identity.uid,
                                                       launch->identity.gid, AT_SYMLINK_NOFOLLOW);
}

static int apply_own(const struct rootfs *rootfs, const struct mount_op *op)
{
    char place[PATH_MAX];
    locate_place(rootfs, op, place);
    if (*place != '/' && give_to_task(rootfs, place) < 0)
        return -1;
    AUTO_FD int tree = -1;
    if (text_equal(op->target, ROOTFS_WORKSPACE) && overlay_workspace(rootfs, place, &tree) < 0)
        return -1;
    if (tree < 0)
        tree = clone_tree(rootfs->root, place);
    return attach_restricted(rootfs, tree, op);
}

static int cover_with(const struct rootfs *rootfs, const char *entry, const struct mount_op *op)
{
    AUTO_FD int tree = clone_tree(rootfs->root, entry);
    return attach_restricted(rootfs, tree, op);
}

static int apply_mask(const struct rootfs *rootfs, const struct mount_op *op)
{
    if (make_entry(rootfs->root, MASK_SOURCE, op->is_dir, 0) < 0 ||
        (cover_with(rootfs, MASK_SOURCE, op) < 0 && !(op->may_vanish && errno == ENOENT)))
        return -1;
    return unlinkat(rootfs->root, MASK_SOURCE, op->is_dir ? AT_REMOVEDIR : 0);
}

static int write_generated(const struct rootfs *rootfs, const struct mount_op *op, const char *path)
{
    AUTO_FD int file = openat(rootfs->root, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    LIST_EACH (generated, rootfs->launch->spec.files)
        if (file >= 0 && text_equal(generated->name, op->source ? op->source : op->target))
            return fd_write_all(file, generated->bytes, generated->length);
    return file < 0 ? -1 : 0;
}

static int apply_file(const struct rootfs *rootfs, const struct mount_op *op)
{
    if (!op->target_exists)
        return write_generated(rootfs, op, op->target + 1);
    /* The source is never unlinked, so the root's share of the disk usage stays constant. */
    char entry[32];
    snprintf(entry, sizeof entry, "dev/.cover-%td", op - rootfs->launch->plan->mounts.items);
    return write_generated(rootfs, op, entry) < 0 ? -1 : cover_with(rootfs, entry, op);
}

static int new_proc(void)
{
    static const char *const options[] = {"hidepid", "ptraceable", NULL};
    return filesystem_create("proc", options, MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC);
}

/* A user namespace may mount a new one only for a pid namespace of its own. */
static int proc_for(const struct launch *launch)
{
    bool must_share = launch->starts_in_user_namespace && !launch->plan->target.namespaces;
    return must_share ? clone_tree(AT_FDCWD, "/proc") : new_proc();
}

static int apply_kernel_filesystem(const struct rootfs *rootfs, const struct mount_op *op)
{
    static const char *const devpts[] = {"mode", "620", "ptmxmode", "666", "max", "256", NULL};
    static const char *const scratch[] = {"mode", "1777", "size", "16m", "nr_inodes", "4096", NULL};
    AUTO_FD int tree =
        op->kind == MOUNT_PROC ? proc_for(rootfs->launch)
        : op->kind == MOUNT_DEVPTS
            ? filesystem_create("devpts", devpts, MOUNT_ATTR_NOEXEC)
            : filesystem_create("tmpfs", scratch, MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC);
    /* Landlock's right to write in a layer extends to the /proc beneath it. */
    const struct plan *plan = rootfs->launch->plan;
    if (op->kind == MOUNT_PROC && plan->has_layer && plan->monitor_mounts.count == 0)
        return attach_restricted(rootfs, tree, op);
    return attach(rootfs, tree, op);
}

/* The root is mounted nodev, so bind the node onto itself with that flag cleared. */
static int apply_device(const struct rootfs *rootfs, const struct mount_op *op)
{
    struct stat host;
    struct mount_attr usable = {.attr_clr = MOUNT_ATTR_NODEV};
    const char *path = op->target + 1;
    if (stat(op->source, &host) < 0 || unlinkat(rootfs->root, path, 0) < 0 ||
        mknodat(rootfs->root, path, S_IFCHR, host.st_rdev) < 0 ||
        fchmodat(rootfs->root, path, 0666, 0) < 0)
        return -1;
    AUTO_FD int node = clone_tree(rootfs->root, path);
    if (node < 0 || mount_setattr(node, "", AT_EMPTY_PATH, &usable, sizeof usable) < 0)
        return -1;
    return attach_restricted(rootfs, node, op);
}

static int apply_pin(const struct rootfs *rootfs, const struct mount_op *op)
{
    AUTO_FD int tree = clone_untrusted_tree(rootfs->root, op->target + 1);
    return attach(rootfs, tree, op);
}

static int apply_other(const struct rootfs *rootfs, const struct mount_op *op)
{
    switch (op->kind) {
    case MOUNT_MASK:
        return apply_mask(rootfs, op);
    case MOUNT_PIN:
        return apply_pin(rootfs, op);
    case MOUNT_OWN:
        return apply_own(rootfs, op);
    case MOUNT_WORKSPACE:
        return cover_with(rootfs, op->source + 1, op);
    case MOUNT_PROC:
    case MOUNT_DEVPTS:
    case MOUNT_SCRATCH:
        return apply_kernel_filesystem(rootfs, op);
    case MOUNT_CGROUP:
        return cgroup_view_mount(&rootfs->launch->cgroup_view, rootfs->root, op->target + 1);
    case MOUNT_DEVICE:
        return apply_device(rootfs, op);
    case MOUNT_COVER:
    case MOUNT_FILE:
        return apply_file(rootfs, op);
    case MOUNT_SYMLINK:
        return symlinkat(op->source, rootfs->root, op->target + 1);
    case MOUNT_WHITEOUT:
        return mknodat(rootfs->root, op->target + 1, S_IFCHR, 0);
    default:
        return 0;
    }
}

/* A snapshot holds nothing that is withheld, so the masks inside the input have nothing to cover.
 */
static int apply_input_snapshot(const struct rootfs *rootfs, const struct mount_op *op,
                                struct error *err)
{
    if (op->kind == MOUNT_BIND && attach_restricted(rootfs, rootfs->launch->lower, op) < 0)
        return error_errno(err, "cannot mount the snapshot of %s for the task", op->source);
    return 0;
}

static int apply(const struct rootfs *rootfs, const struct mount_op *op, struct error *err)
{
    if (op->is_in_layer && op->is_from_image)
        return 0;
    bool needs_entry = !op->target_exists && op->kind != MOUNT_FILE && op->kind != MOUNT_COVER &&
                       op->kind != MOUNT_SYMLINK && op->kind != MOUNT_WHITEOUT;
    if (needs_entry && make_entry(rootfs->root, op->target + 1, op->is_dir, 0755) < 0)
        return error_errno(err, "cannot make %s in the task's root", op->target);
    if (rootfs->report->lower_is_input && path_is_within(op->target, ROOTFS_INPUT))
        return apply_input_snapshot(rootfs, op, err);
    if (op->kind == MOUNT_BIND)
        return apply_bind(rootfs, op, err);
    if (apply_other(rootfs, op) == 0 &&
        (!op->is_tasks || give_to_task(rootfs, op->target + 1) == 0))
        return 0;
    error_errno(err, "cannot set up %s in the task's root", op->target);
    return op->kind == MOUNT_PROC ? fresh_proc_explain(err) : -1;
}

static int set_number(int context, const char *key, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    return fsconfig(context, FSCONFIG_SET_STRING, key, text, 0);
}

static int measure_disk(const struct rootfs *rootfs)
{
    struct statfs usage;
    if (fstatfs(rootfs->launch->disk >= 0 ? rootfs->launch->disk : rootfs->root, &usage) < 0)
        return -1;
    rootfs->report->disk_used = (usage.f_blocks - usage.f_bfree) * (uint64_t)usage.f_bsize;
    return 0;
}

/* The task may use its limits in full, so add what the root already occupies. */
static int limit_disk(const struct rootfs *rootfs)
{
    const struct limit *limits = rootfs->launch->plan->limits;
    struct statfs usage;
    AUTO_FD int context = fspick(rootfs->root, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH);
    if (context < 0 || fstatfs(rootfs->root, &usage) < 0)
        return -1;
    if (limits[LIMIT_DISK].set &&
        set_number(context, "size", rootfs->report->disk_used + limits[LIMIT_DISK].value) < 0)
        return -1;
    const uint64_t spare = rootfs->launch->spec.restores_layer ? LAYER_SPARE_INODES : 0;
    if (limits[LIMIT_FILES].set &&
        set_number(context, "nr_inodes",
                   usage.f_files - usage.f_ffree + spare + limits[LIMIT_FILES].value) < 0)
        return -1;
    return fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
}

static int pivot_into_working_dir(void)
{
    return syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ? -1 : chdir("/");
}

static int enter(const struct rootfs *rootfs)
{
    const struct plan *plan = rootfs->launch->plan;
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOEXEC};
    if (mount_setattr(rootfs->root, "", AT_EMPTY_PATH, &read_only, sizeof read_only) < 0 ||
        fchdir(rootfs->root) < 0 || pivot_into_working_dir() < 0)
        return -1;
    if (!plan->has_layer || plan->monitor_mounts.count > 0)
        return 0;
    /* Not in one step: the unmount would then take only the tmpfs that lies on the host's root. */
    return chdir(LAYER_SKELETON) < 0 ? -1 : pivot_into_working_dir();
}

static int mount_root(struct error *err)
{
    static const char *const root_options[] = {"mode", "755", NULL};
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0) {
        error_errno(err, "cannot make the task's mounts private");
        return namespaces_explain(err);
    }
    /* Mounting on "/" hides nothing yet: absolute paths still resolve in the host's root. */
    AUTO_FD int root = filesystem_create("tmpfs", root_options, MOUNT_ATTR_NODEV);
    if (root < 0 || move_mount(root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0) {
        error_errno(err, "cannot mount the task's root");
        return namespaces_explain(err);
    }
    return fd_take(&root);
}

int rootfs_try_mounts(struct error *err)
{
    AUTO_FD int root = mount_root(err);
    if (root < 0)
        return -1;
    AUTO_FD int proc = new_proc();
    if (proc >= 0)
        return 0;
    error_errno(err, "cannot mount a fresh /proc");
    return fresh_proc_explain(err);
}

static int apply_all(const struct rootfs *rootfs, const op_list *ops, struct error *err)
{
    LIST_EACH (op, *ops)
        if (apply(rootfs, op, err) < 0)
            return -1;
    return 0;
}

/* In a jail, the task's root is the subfolder JAIL_TASK, and the monitor's mounts surround it. */
static int apply_plan(const struct rootfs *rootfs, struct error *err)
{
    const struct plan *plan = rootfs->launch->plan;
    if (plan->monitor_mounts.count == 0 && !plan->has_layer)
        return apply_all(rootfs, &plan->mounts, err);
    const char *name = &JAIL_TASK[1];
    AUTO_FD int task_root =
        mkdirat(rootfs->root, name, 0755) < 0 ? -1 : open_without_links(rootfs->root, name);
    if (task_root < 0)
        return error_errno(err, "cannot make the task's root");
    struct rootfs task = *rootfs;
    task.root = task_root;
    if (apply_all(&task, &plan->mounts, err) < 0 ||
        (plan->has_layer && layer_mount(rootfs->launch, rootfs->root, task_root, err) < 0))
        return -1;
    return apply_all(rootfs, &plan->monitor_mounts, err);
}

int rootfs_build(struct launch *launch, struct rootfs_report *report, struct error *err)
{
    AUTO_FD int root = mount_root(err);
    if (root < 0)
        return -1;
    report->lower_is_input = launch->spec.lower_is_input && launch->lower >= 0;
    const struct rootfs rootfs = {launch, root, report};
    if (launch->disk >= 0 &&
        move_mount(launch->disk, "", AT_FDCWD, launch->places, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_errno(err, "cannot attach the task's disk");
    if (apply_plan(&rootfs, err) < 0)
        return -1;
    if (launch->plan->has_layer && (launch->writable_proc = new_proc()) < 0)
        return error_errno(err, "cannot mount a fresh /proc");
    if (measure_disk(&rootfs) < 0 || (launch->plan->disk == DISK_TMPFS && limit_disk(&rootfs) < 0))
        return error_errno(err, "cannot limit the task's disk");
    return enter(&rootfs) < 0 ? error_errno(err, "cannot enter the task's root") : 0;
}
