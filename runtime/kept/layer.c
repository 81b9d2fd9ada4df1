/*
 * A layer belongs to one image digest, and a hard link keeps that image stored. If the policy has
 * since denied or granted a path in the image, the layer's changes there are hidden, and new writes
 * there are not saved. Copies and hard links elsewhere are restored. A grant beneath one of the
 * layer's files or links refuses the resume.
 */
#include "runtime/kept/layer.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "runtime/checkpoint/apply.h"
#include "runtime/checkpoint/hidden.h"
#include "runtime/checkpoint/upper.h"
#include "runtime/files/input.h"
#include "runtime/image/store.h"

#define IMAGE_HOLD "image"

const char *kept_layer_digest_for(const struct kept_cell *cell, const struct policy *policy)
{
    return policy->writable_image.set && policy->image &&
                   text_equal(json_get_string(cell->layer, "image"), policy->image)
               ? json_get_string(cell->layer, "digest")
               : NULL;
}

int kept_layer_check(const struct kept_cell *cell, const struct plan *plan,
                     const struct task_folder *folder, struct error *err)
{
    const char *name = json_get_string(cell->layer, "image");
    const char *digest = json_get_string(cell->layer, "digest");
    bool was_root = json_is_true(json_object_get(cell->layer, "as_root"));
    if (json_get_integer(folder->store.record, "files") == 0)
        return 0;
    if (!name || !digest)
        return error_coded(err, ERROR_WORKSPACE_DAMAGED,
                           "the cell has changed an image, but its settings do not say which");
    const char *obstacle = NULL;
    if (!plan->has_layer)
        obstacle = "the policy has no 'writable image'";
    else if (!text_equal(digest, plan->target.image->digest))
        obstacle = "it would get another image now";
    /* Without `user root`, the image has stubs in place of its private files. */
    else if (was_root != plan->appears_as_root)
        obstacle =
            was_root ? "the policy has lost 'user root'" : "the policy has gained 'user root'";
    if (!obstacle)
        return 0;
    error_coded(err, ERROR_CANNOT_ENFORCE, "the cell has changed the image '%.300s' (%s), but %s",
                name, digest, obstacle);
    return error_remedy(err, "its files are kept; resume it with the `image` and the ?policy= "
                             "that it had");
}

void kept_layer_describe(struct kept_cell *cell, const struct plan *plan,
                         const struct task_folder *folder)
{
    json_t *own = json_array();
    LIST_EACH (op, plan->mounts)
        if (op->kind == MOUNT_WHITEOUT && !json_object_get(folder->hidden, op->target + 1))
            json_array_append_new(own, json_text(op->target));
    json_decref(cell->layer);
    cell->layer =
        json_pack("{s:s, s:s, s:b, s:o}", "image", plan->target.image->name, "digest",
                  plan->target.image->digest, "as_root", plan->appears_as_root, "own", own);
}

/* On another file system than the images, a cell can hold none. Its resume checks the digest. */
int kept_layer_hold_image(const struct kept_cell *cell, const struct plan *plan, struct error *err)
{
    if ((unlinkat(cell->dir, IMAGE_HOLD, 0) < 0 && errno != ENOENT) ||
        (image_hold(plan->target.image, cell->dir, IMAGE_HOLD) < 0 && errno != EXDEV) ||
        fsync(cell->dir) < 0)
        return kept_cell_fail(cell, err);
    return 0;
}

int kept_layer_share_image(const struct kept_cell *parent, const struct kept_cell *fork)
{
    if (linkat(parent->dir, IMAGE_HOLD, fork->dir, IMAGE_HOLD, 0) == 0)
        return fsync(fork->dir);
    return errno == ENOENT ? 0 : -1;
}

/* Like a manifest's paths, these are relative to the root. */
static string_list list_mount_points(struct arena *arena, const struct plan *plan)
{
    string_list points = {0};
    LIST_EACH (op, plan->mounts)
        if (!op->is_in_layer)
            LIST_PUSH(arena, points, op->target + 1);
    return points;
}

static const char *mount_point_within(const string_list *points, const char *path)
{
    LIST_EACH (point, *points)
        if (path_is_within(*point, path))
            return *point;
    return NULL;
}

static bool is_own(const struct kept_cell *cell, const char *denied)
{
    const json_t *own = json_object_get(cell->layer, "own");
    AUTO_JSON *wanted = json_text(denied);
    for (size_t i = 0; i < json_array_size(own); i++)
        if (json_equal(json_array_get(own, i), wanted))
            return true;
    return false;
}

int kept_layer_hide(const struct kept_cell *cell, const struct plan *plan,
                    struct task_folder *folder, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_JSON *closed = json_object();
    /* A file that was changed before its path was denied has the image's content. */
    LIST_EACH (op, plan->mounts)
        if (!op->is_in_layer || (op->kind == MOUNT_WHITEOUT && !is_own(cell, op->target)))
            json_object_set_new_nocheck(closed, op->target + 1, json_true());
    LIST_EACH (entry, folder->base.entries)
        if (json_object_get(closed, entry->path))
            task_folder_add_hidden(folder, entry->path);
    if (folder->hidden)
        hidden_drop(&folder->base, folder->hidden);
    const string_list points = list_mount_points(&arena, plan);
    LIST_EACH (entry, folder->base.entries) {
        bool is_leaf = S_ISREG(entry->mode) || S_ISLNK(entry->mode);
        const char *point = is_leaf ? mount_point_within(&points, entry->path) : NULL;
        if (!point)
            continue;
        error_coded(err, ERROR_CANNOT_ENFORCE,
                    "the cell made /%.300s a file or a link, but /%.300s needs a folder there",
                    entry->path, point);
        return error_remedy(err, "its files are kept; resume it with the ?policy= that it had");
    }
    return 0;
}

/* A folder that holds a grant has no rule, and the cell may have added to it before it held one. */
void kept_layer_allow(const struct task_folder *folder, struct plan *plan)
{
    const struct plan given = *plan;
    if (!plan_host_path_beneath(plan, "/") || given.landlock.count == 0)
        return;
    plan->landlock = (__typeof__(plan->landlock)){0};
    LIST_EACH (rule, given.landlock)
        LIST_PUSH(plan->arena, plan->landlock, *rule);
    const char *allowed = NULL;
    LIST_EACH (entry, folder->base.entries) {
        if (!(S_ISDIR(entry->mode) || S_ISREG(entry->mode)) ||
            (allowed && path_is_within(entry->path, allowed)))
            continue;
        if (plan_allow_in_layer(plan, path_join(plan->arena, "/", entry->path),
                                S_ISDIR(entry->mode)))
            allowed = entry->path;
    }
}

static int open_dir_beneath(int dir, const char *path)
{
    return fd_open_resolving(dir, path, O_PATH | O_DIRECTORY, 0,
                             RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

/* A private folder's stub has the mode 0. */
static int unlock_dir(int parent, const char *name, mode_t mode)
{
    return (mode & S_IRWXU) == S_IRWXU ? 0 : fchmodat(parent, name, (mode & ALLPERMS) | S_IRWXU, 0);
}

/*
 * Removes what the image or the plan has at `path`, whose depth is therefore capped. Mount points
 * and the folders above them stay: they are not busy in this mount namespace, and removing one
 * would unmount it for the task.
 */
static int remove_all_but_mounts(const string_list *points, int parent, const char *path)
{
    AUTO_ARENA struct arena arena = {0};
    const char *name = path_basename(path);
    struct stat status;
    string_list names;
    LIST_EACH (point, *points)
        if (text_equal(*point, path))
            return 0;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (!S_ISDIR(status.st_mode))
        return unlinkat(parent, name, 0);
    AUTO_FD int dir =
        unlock_dir(parent, name, status.st_mode) < 0 ? -1 : open_dir_beneath(parent, name);
    if (dir < 0 || dir_list(&arena, dir, ".", &names) < 0)
        return -1;
    LIST_EACH (member, names)
        if (remove_all_but_mounts(points, dir, path_join(&arena, path, *member)) < 0)
            return -1;
    return mount_point_within(points, path) ? 0 : unlinkat(parent, name, AT_REMOVEDIR);
}

/* Removes what the entry replaces. Returns 1 if a folder stays at its path, 0 if not, or -1. */
static int clear_place(const string_list *points, int root, const struct manifest_entry *entry)
{
    AUTO_ARENA struct arena arena = {0};
    const char *name = path_basename(entry->path);
    size_t length = (size_t)(name - entry->path);
    struct stat status;
    AUTO_FD int parent =
        open_dir_beneath(root, length ? arena_strndup(&arena, entry->path, length) : ".");
    if (parent < 0 || fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (S_ISDIR(status.st_mode) && S_ISDIR(entry->mode) && !(entry->mode & UPPER_OPAQUE))
        return unlock_dir(parent, name, status.st_mode) < 0 ? -1 : 1;
    if (remove_all_but_mounts(points, parent, entry->path) < 0)
        return -1;
    return mount_point_within(points, entry->path) != NULL;
}

/* All removals come first, since each needs room for a whiteout, if only for a moment. */
static int clear_places(const struct manifest *changes, const struct plan *plan, int root,
                        struct manifest *present, struct error *err)
{
    const string_list points = list_mount_points(&present->arena, plan);
    const char *cleared = NULL;
    LIST_EACH (entry, changes->entries) {
        if (cleared && path_is_within(entry->path, cleared))
            continue;
        int stays = clear_place(&points, root, entry);
        if (stays < 0)
            return error_errno(err, "cannot replace '/%.500s'", entry->path);
        if (!stays)
            cleared = entry->path;
        /* No entry has this time, so the folder gets the entry's mode and time. */
        else if (S_ISDIR(entry->mode))
            LIST_PUSH(&present->arena, present->entries,
                      {.path = entry->path, .mode = S_IFDIR, .modified.tv_nsec = -1});
    }
    return 0;
}

int kept_layer_restore(struct task_folder *folder, const struct plan *plan,
                       const struct workspace *root, int interrupt, struct error *err)
{
    AUTO_MANIFEST struct manifest present = {0};
    const struct apply_options options = {.present = &present, .interrupt = interrupt};
    input_act_as_task(root, true);
    int result = clear_places(&folder->base, plan, root->dir, &present, err);
    if (result == 0)
        result = manifest_apply(&folder->base, &folder->store.objects, root->dir, options, err);
    input_act_as_task(root, false);
    return result < 0 ? task_folder_fail_to_fill(folder, err) : 0;
}
