#include "compiler/explain/walk.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "base/fs/resolve.h"

/* The ops are in order, so the last one that covers the path is on top. */
static void find_mount(const struct plan *plan, struct lookup *lookup)
{
    LIST_EACH (op, plan->mounts) {
        if (!path_is_within(lookup->path, op->target))
            continue;
        lookup->exists = text_equal(lookup->path, op->target);
        if ((op->kind == MOUNT_SYMLINK || op->kind == MOUNT_WORKSPACE) && lookup->exists)
            lookup->link = op->source;
        else if (op->kind != MOUNT_DIR && op->kind != MOUNT_PIN)
            lookup->mount = op;
    }
}

static struct lookup look_at(struct arena *arena, const struct plan *plan, const char *path)
{
    struct lookup lookup = {path, .exists = text_equal(path, "/")};
    find_mount(plan, &lookup);
    const struct mount_op *mount = lookup.mount;
    bool is_copy = plan->input.path && mount && text_equal(mount->target, ROOTFS_WORKSPACE);
    if (path_is_within(path, "/proc") || lookup.link ||
        (plan->target.rootfs && !is_copy && !(mount && mount->kind == MOUNT_BIND)))
        return lookup;
    const char *on_host =
        mount ? arena_printf(arena, "%s%s", is_copy ? plan->input.path : mount->source,
                             path + strlen(mount->target))
              : path;
    lookup.exists = lookup.has_status = lstat(on_host, &lookup.status) == 0;
    char text[PATH_MAX];
    ssize_t length = S_ISLNK(lookup.status.st_mode) ? readlink(on_host, text, sizeof text) : -1;
    if (length > 0)
        lookup.link = arena_strndup(arena, text, (size_t)length);
    /* The copy has another owner. */
    lookup.has_status &= !is_copy;
    return lookup;
}

bool lookup_mode_allows(const struct plan *plan, const struct lookup *lookup, mode_t wanted)
{
    const struct stat *status = &lookup->status;
    const struct grant *shown = lookup->mount ? lookup->mount->idmap : NULL;
    bool is_caller = !plan->target.own_uid;
    if (!lookup->has_status)
        return true;
    if (shown ? status->st_uid == shown->uid : is_caller && status->st_uid == geteuid())
        wanted <<= 6;
    else if (shown ? status->st_gid == shown->gid
                   : is_caller && (status->st_gid == getegid() || group_member(status->st_gid)))
        wanted <<= 3;
    return (status->st_mode & wanted) == wanted;
}

static bool is_proc_link(const char *path)
{
    static const char *const patterns[] = {"/proc/*/cwd", "/proc/*/exe", "/proc/*/fd/*",
                                           "/proc/*/map_files/*", "/proc/*/root"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], path, 0) == 0)
            return true;
    return false;
}

static enum obstruction try_entering(const struct plan *plan, const struct lookup *dir,
                                     const char *name)
{
    const struct mount_op *mount = dir->mount;
    if (mount && mount->kind == MOUNT_MASK)
        return WALK_NOT_SEARCHABLE;
    if ((mount && !mount->is_dir) || (dir->has_status && !S_ISDIR(dir->status.st_mode)))
        return WALK_NOT_A_DIR;
    if (*name && !lookup_mode_allows(plan, dir, S_IXOTH))
        return WALK_NOT_SEARCHABLE;
    bool could_exist =
        dir->exists || (mount && mount->kind == MOUNT_PROC) ||
        (mount && mount->kind == MOUNT_OWN && !path_is_within(dir->path, ROOTFS_TMP));
    return text_equal(name, "..") && !could_exist ? WALK_LOST : WALK_ARRIVED;
}

struct task_position {
    struct arena *arena;
    const struct plan *plan;
    struct lookup here;
    struct lookup last_link;
};

static int take_step(void *context, struct path_step *step)
{
    struct task_position *position = context;
    struct arena *arena = position->arena;
    struct lookup *here = &position->here;
    if (step->kind == PATH_STEP_ABSOLUTE_LINK)
        *here = look_at(arena, position->plan, "/");
    if (step->kind == PATH_STEP_ABSOLUTE_LINK || step->kind == PATH_STEP_RELATIVE_LINK)
        return 0;
    if ((here->obstruction = try_entering(position->plan, here, step->name)))
        return -1;
    if (step->kind == PATH_STEP_SAME)
        return 0;
    struct lookup next = look_at(arena, position->plan, arena_strdup(arena, step->path));
    if (is_proc_link(next.path)) {
        *here = next;
        here->obstruction = WALK_PROC_LINK;
        return -1;
    }
    if (next.link) {
        position->last_link = next;
        snprintf(step->target, sizeof step->target, "%s", next.link);
        return 0;
    }
    if (!next.exists) {
        next.has_status = here->has_status;
        next.status = here->status;
    }
    *here = next;
    return 0;
}

struct lookup query_walk(struct arena *arena, const struct plan *plan, const char *path)
{
    struct task_position position = {arena, plan, .here = look_at(arena, plan, "/")};
    const struct link_resolver resolver = {.look_up = take_step,
                                           .on_move = take_step,
                                           .context = &position,
                                           .max_links = KERNEL_MAX_LINKS};
    AUTO_BUFFER struct buffer reached = {0};
    if (resolve_links(&resolver, path, &reached) == 0 || position.here.obstruction)
        return position.here;
    position.last_link.obstruction = WALK_LOOPS;
    return position.last_link;
}
