/*
 * With `writable image`, the task's root is an overlay of three layers. From the top:
 *
 *   upper     what the task changes. It is on the task's disk, so it shares that disk's limits
 *             and its teardown, and the task reaches it only through the overlay.
 *   skeleton  what rootfs.c made for the plan: mount points, generated files, and whiteouts for
 *             denied paths. So none of these is ever a change of the task's.
 *   image     the stored image, which is never written.
 *
 * An overlay does not show the mounts in its layers, so each is then moved onto the overlay.
 */
#include "backends/linux/child/layer.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "backends/linux/child/filesystem.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/plan/etc.h"

#define IMAGE_MOUNT ".image"

static int clone_mount(int dir, const char *path)
{
    return open_tree(dir, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
}

static int open_beneath(int dir, const char *path)
{
    return fd_open_resolving(dir, path, O_PATH | O_NOFOLLOW, 0, RESOLVE_NO_SYMLINKS);
}

/* A folder hides the mode and times of those in lower layers, so it takes the image's. */
static int dress_entry(int skeleton, const struct mount_op *op)
{
    const char *path = op->target + 1;
    struct stat stored = {.st_mtim = GENERATED_FILE_TIME};
    AUTO_FD int original = op->kind == MOUNT_DIR ? open_beneath(AT_FDCWD, path) : -1;
    if (original >= 0 && (fstat(original, &stored) < 0 ||
                          (S_ISDIR(stored.st_mode) &&
                           fchmodat(skeleton, path, (stored.st_mode & ALLPERMS) | S_IRWXU, 0) < 0)))
        return -1;
    return utimensat(skeleton, path, (struct timespec[]){stored.st_mtim, stored.st_mtim},
                     AT_SYMLINK_NOFOLLOW);
}

static int dress_skeleton(const struct plan *plan, int skeleton)
{
    LIST_EACH (op, plan->mounts)
        if (op->is_in_layer && !op->is_from_image && dress_entry(skeleton, op) < 0)
            return -1;
    return 0;
}

/* Leaves the root's tmpfs as the working directory, from which the layers are named. */
static int attach_image(const struct launch *launch, int root)
{
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_RDONLY};
    for (size_t i = 0; i < launch->plan->mounts.count; i++) {
        if (launch->plan->mounts.items[i].is_from_image && launch->idmaps[i] >= 0) {
            attributes.attr_set |= MOUNT_ATTR_IDMAP;
            attributes.userns_fd = (unsigned)launch->idmaps[i];
        }
    }
    AUTO_FD int image = clone_mount(AT_FDCWD, ".");
    if (image < 0 || mount_setattr(image, "", AT_EMPTY_PATH, &attributes, sizeof attributes) < 0 ||
        fchdir(root) < 0 || mkdir(IMAGE_MOUNT, 0700) < 0)
        return -1;
    return move_mount(image, "", AT_FDCWD, IMAGE_MOUNT, MOVE_MOUNT_F_EMPTY_PATH);
}

static void locate_upper(const struct launch *launch, char path[static PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/" LAYER_UPPER, launch->places ? launch->places : ".");
}

static int make_overlay(const struct launch *launch)
{
    const bool is_privileged = !launch->starts_in_user_namespace;
    char upper[PATH_MAX], work[PATH_MAX];
    locate_upper(launch, upper);
    snprintf(work, sizeof work, "%s/.layer-work", launch->places ? launch->places : ".");
    if (mkdir(upper, 0755) < 0 || mkdir(work, 0700) < 0 ||
        (is_privileged && chown(upper, launch->identity.uid, launch->identity.gid) < 0))
        return -1;
    /* Without xattrs overlayfs still mounts, but a folder of the image could not be replaced. */
    if ((is_privileged ? setxattr(upper, UPPER_TRUSTED_MARK, "", 0, 0)
                       : setxattr(work, "user.sealcell", "", 0, 0)) < 0)
        return -1;
    /*
     * redirect_dir lets the image's folders be renamed. A user namespace may not have it. Nor may a
     * layer that can be kept: restoring it would copy such a folder, perhaps past the disk limit.
     */
    const char *redirects = launch->spec.hands_over_upper ? "nofollow" : "on";
    const char *const options[] = {"lowerdir",
                                   (LAYER_SKELETON ":" IMAGE_MOUNT),
                                   "upperdir",
                                   upper,
                                   "workdir",
                                   work,
                                   is_privileged ? "redirect_dir" : "userxattr",
                                   is_privileged ? redirects : NULL,
                                   "index",
                                   "off",
                                   "metacopy",
                                   "off",
                                   "xino",
                                   "auto",
                                   "volatile",
                                   NULL,
                                   NULL};
    return filesystem_create("overlay", options, MOUNT_ATTR_NODEV);
}

static int put_on_overlay(int tree, int overlay, const char *path)
{
    AUTO_FD int target = tree < 0 ? -1 : open_beneath(overlay, path);
    return target < 0 ? -1
                      : move_mount(tree, "", target, "",
                                   MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

static int show_read_only(int skeleton, int overlay, const char *path)
{
    struct mount_attr closed = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOEXEC};
    AUTO_FD int tree = clone_mount(skeleton, path);
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &closed, sizeof closed) < 0)
        return -1;
    return put_on_overlay(tree, overlay, path);
}

/* A mount takes those beneath it along. */
static int move_to_overlay(int skeleton, int overlay, const struct mount_op *op, bool *was_mount)
{
    const char *path = op->target + 1;
    struct statx status;
    AUTO_FD int tree = open_beneath(skeleton, path);
    if (tree < 0 || statx(tree, "", AT_EMPTY_PATH, STATX_TYPE, &status) < 0)
        return -1;
    *was_mount = status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    if (*was_mount)
        return put_on_overlay(tree, overlay, path);
    bool is_shown_already = path_is_within(op->target, "/dev") && !text_equal(op->target, "/dev");
    return is_shown_already ? 0 : show_read_only(skeleton, overlay, path);
}

/*
 * A project's covers are mounted again by path, so the folders above it must stay where they are.
 * gVisor has no Landlock to see to that, but a mount point cannot be renamed.
 */
static int pin_if_above_host_path(const struct plan *plan, int overlay, const struct mount_op *op)
{
    if (plan->monitor_mounts.count == 0 || op->kind != MOUNT_DIR ||
        !plan_host_path_beneath(plan, op->target))
        return 0;
    AUTO_FD int dir = open_beneath(overlay, op->target + 1);
    AUTO_FD int tree = dir < 0 ? -1 : clone_mount(dir, "");
    return put_on_overlay(tree, overlay, op->target + 1);
}

/* The ops are sorted, but for the workspace's second mount, which comes last. */
static bool has_moved_along(const struct plan *plan, const struct mount_op *op, const char *moved)
{
    if (op->kind == MOUNT_WORKSPACE)
        return plan_grant_covering(plan, op->target) != NULL;
    return moved && path_is_within(op->target, moved);
}

static int move_mounts(const struct plan *plan, int skeleton, int overlay, struct error *err)
{
    const char *moved = NULL;
    LIST_EACH (op, plan->mounts) {
        bool was_mount = false;
        if (op->is_in_layer && pin_if_above_host_path(plan, overlay, op) < 0)
            return error_errno(err, "cannot keep %s from being renamed", op->target);
        if (op->is_in_layer || has_moved_along(plan, op, moved))
            continue;
        if (move_to_overlay(skeleton, overlay, op, &was_mount) < 0)
            return error_errno(err, "cannot mount %s on the task's writable layer", op->target);
        if (was_mount)
            moved = op->target;
    }
    return 0;
}

/* A clone of the overlay alone, so that none of the task's other mounts can be read through it. */
static int hand_over(const struct launch *launch, int overlay)
{
    char path[PATH_MAX];
    locate_upper(launch, path);
    AUTO_FD int alone = clone_mount(overlay, "");
    AUTO_FD int upper = launch->spec.hands_over_upper ? clone_mount(AT_FDCWD, path) : -1;
    if (alone < 0 || (launch->spec.hands_over_upper && upper < 0))
        return -1;
    return channel_send(launch->channel, &(struct message){.type = MESSAGE_LAYER},
                        (int[]){alone, upper});
}

int layer_mount(const struct launch *launch, int root, int skeleton, struct error *err)
{
    if (dress_skeleton(launch->plan, skeleton) < 0 || attach_image(launch, root) < 0)
        return error_errno(err, "cannot mount the image under the task's writable layer");
    AUTO_FD int overlay = make_overlay(launch);
    if (overlay < 0) {
        error_errno(err, "cannot make the task's writable layer");
        return error_remedy(err, "it takes overlayfs, and xattrs on the task's disk: "
                                 "Linux 5.19 for root, and 6.6 for other users");
    }
    if (umount2(IMAGE_MOUNT, MNT_DETACH) < 0 || rmdir(IMAGE_MOUNT) < 0 ||
        move_mount(overlay, "", root, LAYER_SKELETON, MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
        (launch->spec.hands_over_layer && hand_over(launch, overlay) < 0))
        return error_errno(err, "cannot attach the task's writable layer");
    return move_mounts(launch->plan, skeleton, overlay, err);
}
