/*
 * The kernel refuses to rename or remove a mount point, so the folders above each cover are pinned:
 * they become mount points too. Nothing can be renamed from one mount to another, which would break
 * `git mv`. So the pins go on the project's first mount, and the task works in a second one on top
 * of it, which has only the covers. A name is busy whichever mount holds the pin.
 *
 * The second mount is shared, so that a later cover reaches the copy of it that runsc has made.
 */
#include "backends/linux/project/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "backends/linux/child/filesystem.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/ipc/spawn.h"
#include "compiler/plan/project.h"

#define EMPTY_FILE "file"
#define EMPTY_DIR "dir"
#define CLOSED_DIR "closed"

enum {
    MAX_MOUNTS = 8192,
    DEADLINE_MS = 60000
};

struct cover_target {
    const char *path; /* absolute */
    enum cover_kind kind;
    bool is_closed;
    const char *name; /* of its copy, and of the link to that */
};

/* In memory that the supervisor shares with the child. */
struct covers_report {
    struct error error;
    bool has_covered;
};

struct covering {
    const struct project_mounts *mounts;
    const struct plan *plan;
    LIST(struct cover_target) targets;
    bool is_repeat;
    int sources; /* a tmpfs with what stands in for the covered files */
    size_t count;
};

static int open_inside(int dir, const char *path, int flags)
{
    return fd_open_resolving(dir, path, flags | O_NOFOLLOW, 0,
                             RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

int project_mounts_open(struct project_mounts *mounts, const struct launch *launch, int copies,
                        struct error *err)
{
    mounts->root = openat(copies, "../..", O_PATH | O_CLOEXEC);
    if (mounts->root >= 0)
        mounts->base = open_inside(mounts->root, launch->plan->project + 1, O_RDONLY | O_DIRECTORY);
    return mounts->base < 0 ? error_errno(err, "cannot open the project in the task's root") : 0;
}

static int compare_targets(const void *left_target, const void *right_target)
{
    const struct cover_target *left = left_target, *right = right_target;
    int order = path_compare(left->path, right->path);
    return order ? order : (int)left->kind - (int)right->kind;
}

/* Outer ones come first, and for one path the strictest. */
static void list_targets(struct covering *covering, const cover_list *covers, size_t index)
{
    struct arena *arena = covering->plan->arena;
    for (size_t i = 0; i < covers->count; i++) {
        const char *path = covers->items[i].path;
        if (index == EVERY_COVER || text_equal(path, covers->items[index].path))
            LIST_PUSH(arena, covering->targets,
                      {*path == '/' ? path : path_join(arena, covering->plan->project, path),
                       covers->items[i].kind, covers->items[i].is_closed,
                       arena_printf(arena, "%zu", i)});
    }
    if (covering->targets.count > 0)
        qsort(covering->targets.items, covering->targets.count, sizeof(struct cover_target),
              compare_targets);
}

/* Only an attached mount can be cloned. No path leads to one that lies on top of the root. */
static int attach_sources(struct covering *covering)
{
    static const char *const no_options[] = {NULL};
    struct mount_attr closed = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOEXEC};
    int dir = covering->sources = filesystem_create("tmpfs", no_options, MOUNT_ATTR_NODEV);
    if (dir < 0 || mkdirat(dir, EMPTY_DIR, 0555) < 0 || mkdirat(dir, CLOSED_DIR, 0) < 0 ||
        mknodat(dir, EMPTY_FILE, S_IFREG | 0444, 0) < 0)
        return -1;
    LIST_EACH (target, covering->targets)
        if (target->kind == COVER_COPY &&
            symlinkat(path_join(covering->plan->arena, ROOTFS_COPIES, target->name), dir,
                      target->name) < 0)
            return -1;
    if (mount_setattr(dir, "", AT_EMPTY_PATH, &closed, sizeof closed) < 0)
        return -1;
    return move_mount(dir, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH);
}

/* Mounts a copy of `source`, with all that is mounted in it, on `place`. */
static int bind_on(struct covering *covering, int source, int place, struct mount_attr attributes)
{
    if (++covering->count > MAX_MOUNTS) {
        errno = E2BIG;
        return -1;
    }
    AUTO_FD int tree =
        open_tree(source, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
    if (tree < 0 ||
        mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof attributes) < 0)
        return -1;
    return move_mount(tree, "", place, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

static int pin(struct covering *covering, const char *dir)
{
    const char *project = covering->plan->project;
    struct statx status;
    AUTO_FD int place = path_is_within(dir, project) && !text_equal(dir, project)
                            ? open_inside(covering->mounts->base, dir + strlen(project) + 1, O_PATH)
                            : open_inside(covering->mounts->root, dir + 1, O_PATH);
    if (place < 0 || statx(place, "", AT_EMPTY_PATH, 0, &status) < 0)
        return -1;
    return status.stx_attributes & STATX_ATTR_MOUNT_ROOT
               ? 0
               : bind_on(covering, place, place, (struct mount_attr){0});
}

/* From the top down, and only where the task could rename them. */
static int pin_parents(struct covering *covering, const char *path)
{
    const struct plan *plan = covering->plan;
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        const char *dir = arena_strndup(plan->arena, path, (size_t)(slash - path));
        const struct grant *above = plan_grant_covering(plan, path_parent(plan->arena, dir));
        if (above && (above->rights & RIGHT_WRITE) && pin(covering, dir) < 0)
            return -1;
    }
    return 0;
}

/* Its name among the sources, or NULL where the file itself is shown. */
static const char *choose_stand_in(const struct cover_target *target, bool is_dir)
{
    if (target->kind == COVER_HIDDEN && is_dir)
        return target->is_closed ? CLOSED_DIR : EMPTY_DIR;
    if (target->kind == COVER_HIDDEN)
        return EMPTY_FILE;
    return target->kind == COVER_COPY && !is_dir ? target->name : NULL;
}

/* Returns 1 if it was mounted, 0 if it needs no mount, or -1. */
static int cover(struct covering *covering, const struct cover_target *target)
{
    struct statx status;
    struct statvfs mount;
    AUTO_FD int place = open_inside(covering->mounts->root, target->path + 1, O_PATH);
    if (place < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : -1;
    if (statx(place, "", AT_EMPTY_PATH, STATX_TYPE, &status) < 0 || fstatvfs(place, &mount) < 0)
        return -1;
    bool is_mount = status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    if ((mount.f_flag & ST_RDONLY) &&
        (target->kind != COVER_HIDDEN || (covering->is_repeat && is_mount)))
        return 0;
    const char *source = choose_stand_in(target, S_ISDIR(status.stx_mode));
    if (pin_parents(covering, target->path) < 0)
        return -1;
    /* Again, since a pin outside the project lies on the way to it. */
    fd_close(&place);
    place = open_inside(covering->mounts->root, target->path + 1, O_PATH);
    AUTO_FD int stand_in = source ? open_inside(covering->sources, source, O_PATH) : -1;
    const struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE};
    if (place < 0 || bind_on(covering, source ? stand_in : place, place, read_only) < 0)
        return -1;
    return 1;
}

static int cover_all(struct covering *covering, struct covers_report *report)
{
    LIST_EACH (target, covering->targets) {
        int covered = cover(covering, target);
        /* The host has removed or replaced it meanwhile, and the caller will hear of a new one. */
        if (covered < 0 && errno == ENOENT)
            covered = 1;
        if (covered < 0 && errno == E2BIG)
            return error_coded(&report->error, ERROR_CANNOT_ENFORCE,
                               "the project's hidden and read-only paths take more than the cap of "
                               "%d mounts; name the folders that hold them",
                               MAX_MOUNTS);
        if (covered < 0)
            return error_errno(&report->error, "cannot protect %s", target->path);
        report->has_covered |= covered > 0;
    }
    return 0;
}

static int add_second_mount(struct covering *covering)
{
    int base = covering->mounts->base;
    return bind_on(covering, base, base, (struct mount_attr){.propagation = MS_SHARED});
}

static int cover_as_child(const struct project_mounts *mounts, const struct launch *launch,
                          int mount_namespace, size_t index, struct covers_report *report)
{
    struct covering covering = {mounts, launch->plan, .is_repeat = index != EVERY_COVER};
    struct error *err = &report->error;
    umask(022);
    list_targets(&covering, launch->spec.covers, index);
    if (namespaces_enter_mounts(launch, mount_namespace) < 0 ||
        (!covering.is_repeat && add_second_mount(&covering) < 0) || attach_sources(&covering) < 0)
        return error_errno(err, "cannot prepare the project's mounts");
    int result = cover_all(&covering, report);
    if (result == 0 && (fchdir(covering.sources) < 0 || umount2(".", MNT_DETACH) < 0))
        return error_errno(err, "cannot finish the project's mounts");
    return result;
}

int project_mounts_cover(const struct project_mounts *mounts, const struct launch *launch,
                         int mount_namespace, size_t index, struct error *err)
{
    struct covers_report *report =
        mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (report == MAP_FAILED)
        return error_errno(err, "cannot prepare to protect the project");
    const struct spawn_watch child = {fork()};
    if (child.pid == 0)
        _exit(cover_as_child(mounts, launch, mount_namespace, index, report) < 0);
    int status, result = -1;
    int interrupt = index == EVERY_COVER ? launch->spec.interrupt : -1;
    if (child.pid < 0)
        error_errno(err, "cannot fork to protect the project");
    else if (spawn_wait(&child, DEADLINE_MS, interrupt, &status, err) == 0 &&
             spawn_check_status(status, err) == 0)
        result = report->has_covered;
    else if (*report->error.message)
        *err = report->error;
    else
        error_context(err, "protecting the project");
    munmap(report, sizeof *report);
    return result;
}
