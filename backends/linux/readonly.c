/*
 * Each read-only path gets a read-only bind mount. The kernel refuses to rename or remove a mount
 * point, and to link across mounts.
 *
 * The folders above such a path are pinned: they become mount points too. Nothing can be renamed
 * from one mount to another, which would break `git mv`, so the pins go on a bind of the workspace
 * that a second bind then covers. A name is busy whichever bind holds the mount. The supervisor's
 * descriptor lies beneath both, so artifacts and checkpoints meet no mount at all.
 */
#include "backends/linux/readonly.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/walk.h"
#include "base/ipc/spawn.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/pattern.h"

enum {
    MAX_MOUNTS = 4096,
    MAX_GVISOR_MOUNTS = 200, /* runsc needs a descriptor below 256 for each */
    PROTECT_DEADLINE_MS = 60000
};

/* In memory that the supervisor shares with the child. */
struct readonly_report {
    struct error error;
    /* For each pattern, the length of the first folder on its path that was made; else 0. */
    size_t made_from[];
};

struct target {
    const char *path;
};

typedef LIST(struct target) target_list;

struct protection {
    struct arena *arena;
    const struct launch *launch;
    int workspace;
    target_list targets;
    void *linked; /* a search tree of the read-only files that have several names */
};

static size_t report_size(const struct sandbox *sandbox)
{
    return sizeof(struct readonly_report) +
           sandbox->launch.plan->readonly_patterns.count * sizeof(size_t);
}

static int open_inside(int dir, const char *path, int flags)
{
    return fd_open_resolving(dir, path, flags | O_NOFOLLOW, 0,
                             RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

static int make_stand_in(const struct protection *protection, const char *path)
{
    const struct launch *launch = protection->launch;
    if (mkdirat(protection->workspace, path, 0755) < 0)
        return -1;
    return launch->starts_in_user_namespace
               ? 0
               : fchownat(protection->workspace, path, launch->identity.uid, launch->identity.gid,
                          AT_SYMLINK_NOFOLLOW);
}

/* A mount needs something to cover. A file on the way is protected in the path's place. */
static int add_named_path(struct protection *protection, const char *path, size_t *made_from,
                          struct error *err)
{
    for (const char *end = strchrnul(path, '/');; end = strchrnul(end + 1, '/')) {
        const char *part = arena_strndup(protection->arena, path, (size_t)(end - path));
        struct stat status = {.st_mode = S_IFDIR};
        if (fstatat(protection->workspace, part, &status, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno != ENOENT || make_stand_in(protection, part) < 0)
                return error_errno(err, "cannot make '%s' read-only in the workspace", path);
            *made_from = *made_from ? *made_from : strlen(part);
        }
        if (S_ISLNK(status.st_mode))
            return error_coded(err, ERROR_CANNOT_ENFORCE,
                               "cannot make '%s' read-only in the workspace: '%s' is a link; name "
                               "the path that it leads to",
                               path, part);
        if (!*end || !S_ISDIR(status.st_mode)) {
            LIST_PUSH(protection->arena, protection->targets, {part});
            return 0;
        }
    }
}

/* Each returns whether to enter the entry, should it be a folder. */
typedef bool visitor(struct protection *protection, const char *path, const struct stat *status);

static int visit_tree(struct protection *protection, const char *top, visitor *visit,
                      struct error *err)
{
    AUTO_WALK struct walk walk;
    AUTO_BUFFER struct buffer path = {0};
    walk_begin(&walk, WALK_UNSORTED, protection->workspace, *top ? top : ".");
    for (int more = 1; more != 0; more = walk_next_in_tree(&walk)) {
        struct stat status;
        buffer_set_length(&path, 0);
        buffer_printf(&path, "%s%s%s", top, *top && walk.depth ? "/" : "", buffer_text(&walk.path));
        if (more < 0 || walk_stat(&walk, &status) < 0 ||
            (visit(protection, buffer_text(&path), &status) && S_ISDIR(status.st_mode) &&
             walk_enter(&walk, walk_open_dir(&walk)) < 0))
            return error_errno(err, "cannot search '%s' in the workspace for read-only files",
                               buffer_text(&path));
    }
    return 0;
}

static bool add_if_matched(struct protection *protection, const char *path,
                           const struct stat *status)
{
    bool may_hold_a_match = false;
    LIST_EACH (pattern, protection->launch->plan->readonly_patterns) {
        if (*path && pattern_matches(*pattern, path)) {
            LIST_PUSH(protection->arena, protection->targets,
                      {arena_strdup(protection->arena, path)});
            return false;
        }
        may_hold_a_match |= S_ISDIR(status->st_mode) && pattern_reaches_into(*pattern, path);
    }
    return may_hold_a_match;
}

static int compare_inodes(const void *left, const void *right)
{
    ino_t first = *(const ino_t *)left, second = *(const ino_t *)right;
    return (first > second) - (first < second);
}

static bool has_other_names(const struct stat *status)
{
    return S_ISREG(status->st_mode) && status->st_nlink > 1;
}

static bool note_if_linked(struct protection *protection, const char *path,
                           const struct stat *status)
{
    (void)path;
    if (has_other_names(status)) {
        ino_t *inode = arena_alloc(protection->arena, sizeof *inode);
        *inode = status->st_ino;
        if (!tsearch(inode, &protection->linked, compare_inodes))
            abort();
    }
    return true;
}

static bool add_if_other_name(struct protection *protection, const char *path,
                              const struct stat *status)
{
    if (has_other_names(status) && tfind(&status->st_ino, &protection->linked, compare_inodes))
        LIST_PUSH(protection->arena, protection->targets, {arena_strdup(protection->arena, path)});
    return true;
}

static void keep_outermost(target_list *targets)
{
    size_t kept = 0;
    PATH_LIST_SORT(*targets);
    LIST_EACH (target, *targets)
        if (kept == 0 || !path_is_within(target->path, targets->items[kept - 1].path))
            targets->items[kept++] = *target;
    targets->count = kept;
}

static int find_targets(struct protection *protection, struct readonly_report *report)
{
    const string_list *patterns = &protection->launch->plan->readonly_patterns;
    struct error *err = &report->error;
    for (size_t i = 0; i < patterns->count; i++)
        if (pattern_is_literal(patterns->items[i]) &&
            add_named_path(protection, patterns->items[i], &report->made_from[i], err) < 0)
            return -1;
    if (visit_tree(protection, "", add_if_matched, err) < 0)
        return -1;
    keep_outermost(&protection->targets);
    LIST_EACH (target, protection->targets)
        if (visit_tree(protection, target->path, note_if_linked, err) < 0)
            return -1;
    if (protection->linked && visit_tree(protection, "", add_if_other_name, err) < 0)
        return -1;
    keep_outermost(&protection->targets);
    return 0;
}

/* Binds a path on itself. Returns the new mount. */
static int bind_in_place(int dir, const char *path, bool is_read_only)
{
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    AUTO_FD int place = open_inside(dir, path, O_PATH);
    AUTO_FD int tree =
        place < 0 ? -1 : open_tree(place, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    if (tree < 0 ||
        (is_read_only &&
         mount_setattr(tree, "", AT_EMPTY_PATH, &read_only, sizeof read_only) < 0) ||
        move_mount(tree, "", place, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return -1;
    return fd_take(&tree);
}

/* The targets are sorted, so a folder is listed already exactly if the previous one lies in it. */
static string_list list_parents(const struct protection *protection)
{
    string_list parents = {0};
    const char *previous = "";
    LIST_EACH (target, protection->targets) {
        const char *path = target->path;
        for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
            const char *parent = arena_strndup(protection->arena, path, (size_t)(slash - path));
            if (!path_is_within(previous, parent))
                LIST_PUSH(protection->arena, parents, parent);
        }
        previous = path;
    }
    return parents;
}

static int mount_targets(const struct protection *protection, struct error *err)
{
    bool is_gvisor = protection->launch->plan->target.isolation == ISOLATION_GVISOR;
    string_list parents = list_parents(protection);
    size_t count = parents.count + protection->targets.count;
    size_t cap = is_gvisor ? MAX_GVISOR_MOUNTS : MAX_MOUNTS;
    if (protection->launch->plan->workspace_also_at)
        count *= 2;
    if (count > cap)
        return error_coded(err, ERROR_CANNOT_ENFORCE,
                           "'readonly workspace' takes %zu mounts, more than this backend's cap of "
                           "%zu; name the folders that hold its matches",
                           count, cap);
    AUTO_FD int layer = bind_in_place(protection->workspace, ".", false);
    if (layer < 0)
        return error_errno(err, "cannot bind the workspace to enforce 'readonly workspace'");
    LIST_EACH (parent, parents) {
        AUTO_FD int pin = bind_in_place(layer, *parent, false);
        if (pin < 0)
            return error_errno(err, "cannot pin '%s' in the workspace", *parent);
    }
    /* gVisor copies only the mounts that can be seen. */
    AUTO_FD int cover = is_gvisor ? fd_take(&layer) : bind_in_place(layer, ".", false);
    LIST_EACH (target, protection->targets) {
        AUTO_FD int mount = cover < 0 ? -1 : bind_in_place(cover, target->path, true);
        if (mount < 0)
            return error_errno(err, "cannot make '%s' read-only in the workspace", target->path);
    }
    return 0;
}

/* The workspace's second mount was made before these mounts, so it is covered with a copy. */
static int repeat_mounts(const struct protection *protection, struct error *err)
{
    const struct launch *launch = protection->launch;
    const char *again = launch->plan->workspace_also_at;
    if (!again)
        return 0;
    AUTO_FD int root = open(path_parent(protection->arena, launch->workspace), O_PATH | O_CLOEXEC);
    AUTO_FD int place = open_inside(root, again + 1, O_PATH);
    AUTO_FD int tree =
        open_tree(AT_FDCWD, launch->workspace, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    if (place < 0 || tree < 0 ||
        move_mount(tree, "", place, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return error_errno(err, "cannot enforce 'readonly workspace' at %s", again);
    return 0;
}

static int protect(const struct sandbox *sandbox, struct readonly_report *report)
{
    struct protection protection = {sandbox->host->arena, &sandbox->launch, sandbox->workspace};
    struct error *err = &report->error;
    umask(022);
    if (namespaces_enter_mounts(&sandbox->launch, sandbox->mount_namespace) < 0)
        return error_errno(err, "cannot enter the task's mounts to enforce 'readonly workspace'");
    LIST_EACH (pattern, sandbox->launch.plan->readonly_patterns) {
        if (!text_equal(*pattern, "**"))
            continue;
        AUTO_FD int whole = bind_in_place(sandbox->workspace, ".", true);
        return whole < 0 ? error_errno(err, "cannot make the workspace read-only")
                         : repeat_mounts(&protection, err);
    }
    if (find_targets(&protection, report) < 0 || mount_targets(&protection, err) < 0)
        return -1;
    return repeat_mounts(&protection, err);
}

int readonly_hold_namespace(struct sandbox *sandbox, struct error *err)
{
    const struct plan *plan = sandbox->launch.plan;
    if (!plan->project && plan->readonly_patterns.count == 0 &&
        (!plan->target.rootfs || (plan->denied.count == 0 && plan->readonly.count == 0)))
        return 0;
    const char *path = arena_printf(sandbox->host->arena, "/proc/%d/ns/mnt", sandbox->init);
    sandbox->mount_namespace = open(path, O_RDONLY | O_CLOEXEC);
    /* If init has died, the channel says why. */
    if (sandbox->mount_namespace < 0 && errno != ENOENT)
        return error_errno(err, "cannot open the task's mount namespace");
    return 0;
}

int readonly_protect_workspace(struct sandbox *sandbox, struct error *err)
{
    struct readonly_report *report =
        mmap(NULL, report_size(sandbox), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (report == MAP_FAILED)
        return error_errno(err, "cannot prepare to enforce 'readonly workspace'");
    sandbox->readonly = report;
    const struct spawn_watch child = {fork()};
    if (child.pid == 0)
        _exit(protect(sandbox, report) < 0);
    if (child.pid < 0)
        return error_errno(err, "cannot fork to enforce 'readonly workspace'");
    int status;
    if (spawn_wait(&child, PROTECT_DEADLINE_MS, sandbox->launch.spec.interrupt, &status, err) ==
            0 &&
        spawn_check_status(status, err) == 0)
        return 0;
    if (!*report->error.message)
        return error_context(err, "enforcing 'readonly workspace'");
    *err = report->error;
    return -1;
}

/* A folder that the task has put files in stays. */
static void remove_stand_ins(struct arena *arena, int workspace, const char *path, size_t made_from)
{
    char *rest = arena_strdup(arena, path);
    for (char *slash = rest; slash && strlen(rest) >= made_from;) {
        slash = strrchr(rest, '/');
        if (slash)
            *slash = '\0';
        AUTO_FD int parent = open_inside(workspace, slash ? rest : ".", O_PATH | O_DIRECTORY);
        if (parent < 0 || unlinkat(parent, slash ? slash + 1 : rest, AT_REMOVEDIR) < 0)
            return;
    }
}

void readonly_clean_up(struct sandbox *sandbox)
{
    const string_list *patterns = &sandbox->launch.plan->readonly_patterns;
    fd_close(&sandbox->mount_namespace);
    if (!sandbox->readonly)
        return;
    for (size_t i = patterns->count; i-- > 0;)
        if (sandbox->readonly->made_from[i])
            remove_stand_ins(sandbox->host->arena, sandbox->workspace, patterns->items[i],
                             sandbox->readonly->made_from[i]);
    munmap(sandbox->readonly, report_size(sandbox));
    sandbox->readonly = NULL;
}
