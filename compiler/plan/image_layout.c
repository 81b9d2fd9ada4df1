/*
 * Lays an image out around the task's other mounts. A folder of the image is bind-mounted whole,
 * unless another mount lies inside it. In that case the folder is rebuilt in the task's root, entry
 * by entry. So nothing is created inside the stored image, and no mount's path passes through one
 * of the image's symlinks.
 *
 * Under a writable layer the same entries are listed, but the overlay shows them, and a denied
 * path needs a whiteout.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/path.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"

enum {
    MAX_IMAGE_ENTRIES = 20000
};

struct image_layout {
    struct arena *arena;
    const struct image *image;
    string_list taken; /* paths where the image must not show */
    op_list *ops;
    const struct grant *owner; /* see plan_image_owner */
    bool has_layer;
};

static int add_members(struct image_layout *layout, const char *dir);

static int add_entry(struct image_layout *layout, const char *path, const char *real)
{
    struct arena *arena = layout->arena;
    bool is_in_the_way = false;
    LIST_EACH (taken, layout->taken) {
        if (path_is_within(path, *taken))
            return 0;
        is_in_the_way |= path_is_within(*taken, path);
    }
    if (is_in_the_way)
        return add_members(layout, path);
    if (layout->ops->count >= MAX_IMAGE_ENTRIES) {
        errno = E2BIG;
        return -1;
    }
    /* The folder was a link, so its entries lead to where that did. */
    if (!text_equal(path, real)) {
        LIST_PUSH(arena, *layout->ops, {MOUNT_SYMLINK, path, real});
        return 0;
    }
    const char *stored = path_join(arena, layout->image->root, path + 1);
    char target[PATH_MAX];
    struct stat status;
    ssize_t length = readlink(stored, target, sizeof target);
    if (length > 0)
        LIST_PUSH(arena, *layout->ops,
                  {MOUNT_SYMLINK, path, arena_strndup(arena, target, (size_t)length),
                   .is_from_image = layout->has_layer});
    else if (lstat(stored, &status) == 0)
        LIST_PUSH(arena, *layout->ops,
                  {MOUNT_BIND, path, stored, RIGHT_LIST | RIGHT_READ | RIGHT_EXEC,
                   S_ISDIR(status.st_mode), .is_from_image = true, .idmap = layout->owner});
    else
        return -1;
    return 0;
}

static int add_members(struct image_layout *layout, const char *dir)
{
    struct arena *arena = layout->arena;
    struct stat status;
    const char *real = image_resolve(arena, layout->image, dir, &status);
    /* A folder of mode 0 stands for a private one, and is empty. */
    if (!real || !S_ISDIR(status.st_mode) || !(status.st_mode & ACCESSPERMS))
        return dir[1] ? 0 : -1;
    string_list names;
    if (dir_list(arena, AT_FDCWD, path_join(arena, layout->image->root, real + 1), &names) < 0)
        return -1;
    LIST_EACH (name, names)
        if (add_entry(layout, path_join(arena, dir, *name), path_join(arena, real, *name)) < 0)
            return -1;
    return 0;
}

/* A folder that holds a mount point must stay, so its members are hidden one by one. */
static int add_whiteouts(struct image_layout *layout, const char *path)
{
    struct arena *arena = layout->arena;
    const char *stored = path_join(arena, layout->image->root, path + 1);
    bool must_stay = false;
    LIST_EACH (op, *layout->ops) {
        /* A link may yet give way to a mount beneath it, and would then hide nothing. */
        if (op->kind != MOUNT_SYMLINK && path_is_within(path, op->target))
            return 0;
        must_stay |= op->kind != MOUNT_WHITEOUT && path_is_within(op->target, path) &&
                     !text_equal(op->target, path);
    }
    if (!must_stay) {
        LIST_PUSH(arena, *layout->ops, {MOUNT_WHITEOUT, path});
        return 0;
    }
    struct stat status;
    string_list names = {0};
    if (lstat(stored, &status) < 0 ||
        (S_ISDIR(status.st_mode) && dir_list(arena, AT_FDCWD, stored, &names) < 0))
        return -1;
    LIST_EACH (name, names)
        if (add_whiteouts(layout, path_join(arena, path, *name)) < 0)
            return -1;
    return 0;
}

static int leave_out_denied_paths(const struct plan *plan, struct image_layout *layout)
{
    LIST_EACH (rule, plan->policy->paths) {
        struct stat status;
        const char *path = rule->access == PATH_DENY ? expand_home(plan->arena, rule->path) : NULL;
        const char *denied = path ? image_resolve(plan->arena, layout->image, path, &status) : NULL;
        if (!denied)
            continue;
        LIST_PUSH(plan->arena, layout->taken, denied);
        if (layout->has_layer && add_whiteouts(layout, denied) < 0)
            return -1;
    }
    return 0;
}

void plan_add_image(struct plan *plan, op_list *ops, struct diagnostics *diags)
{
    struct arena *arena = plan->arena;
    struct image_layout layout = {arena, plan->target.image, .ops = ops,
                                  .owner = plan_image_owner(plan), .has_layer = plan->has_layer};
    LIST_PUSH(arena, layout.taken, "/dev");
    LIST_EACH (op, *ops)
        LIST_PUSH(arena, layout.taken, op->target);
    if (leave_out_denied_paths(plan, &layout) < 0 || add_members(&layout, "/") < 0)
        diagnostics_error(diags, plan->policy->image_span, "cannot use the image '%s': %s",
                          layout.image->name,
                          errno == E2BIG ? "too many of its entries lie beside the task's mounts"
                                         : strerror(errno));
    plan_note(plan, plan->policy->image_span, "image",
              arena_printf(arena, "read-only mounts of %s", layout.image->digest));
    if (plan->has_layer)
        plan_note(plan, plan->policy->writable_image.span, "writable image",
                  "an overlay, whose upper layer is on the task's disk");
}
