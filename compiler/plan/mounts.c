/* Lowers the grants to the list of operations that builds the task's root. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/walk.h"
#include "compiler/plan/etc.h"
#include "compiler/plan/project.h"
#include "compiler/plan/steps.h"
#include "compiler/plan/unix_sockets.h"

static const struct mount_op fixtures[] = {
    {MOUNT_SYMLINK, "/dev/fd", "/proc/self/fd"},
    {MOUNT_SYMLINK, "/dev/ptmx", "pts/ptmx"},
    {MOUNT_DEVPTS, "/dev/pts", .is_dir = true},
    {MOUNT_OWN, ROOTFS_SHM, .rights = RIGHT_LIST | RIGHT_READ | RIGHT_WRITE, .is_dir = true},
    {MOUNT_SYMLINK, "/dev/stderr", "fd/2"},
    {MOUNT_SYMLINK, "/dev/stdin", "fd/0"},
    {MOUNT_SYMLINK, "/dev/stdout", "fd/1"},
    {MOUNT_FILE, "/etc/group"},
    {MOUNT_FILE, "/etc/hosts"},
    {MOUNT_SYMLINK, "/etc/mtab", "/proc/self/mounts"},
    {MOUNT_FILE, "/etc/nsswitch.conf"},
    {MOUNT_FILE, "/etc/passwd"},
    {MOUNT_FILE, "/etc/resolv.conf"},
    {MOUNT_PROC, "/proc", .is_dir = true},
    {MOUNT_SYMLINK, "/var/tmp", ROOTFS_TMP},
};

/*
 * Keeps the parents of a denied or read-only path from being renamed. Its mount would move with
 * them, and the next task could use the files under their new path.
 */
static void add_pins(const struct plan *plan, const char *denied, op_list *ops)
{
    for (const char *dir = path_parent(plan->arena, denied);
         plan_rights_on(plan, dir) & RIGHT_WRITE; dir = path_parent(plan->arena, dir))
        LIST_PUSH(plan->arena, *ops,
                  {MOUNT_PIN, dir, .rights = plan_rights_on(plan, dir), .is_dir = true});
}

static bool is_in_input(const struct plan *plan, const char *path)
{
    return path_is_within(path, plan->input.path);
}

static void mask_in_input(const struct plan *plan, const char *path, op_list *ops)
{
    struct stat status;
    if (!is_in_input(plan, path) || lstat(path, &status) < 0)
        return;
    const char *below = path + strlen(plan->input.path);
    LIST_PUSH(plan->arena, *ops,
              {MOUNT_MASK, path_join(plan->arena, ROOTFS_INPUT, below + (*below == '/')),
               .is_dir = S_ISDIR(status.st_mode)});
}

static bool is_withheld_file(const struct plan *plan, const struct stat *file)
{
    struct stat status;
    LIST_EACH (path, plan->withheld)
        if (stat(*path, &status) == 0 && status.st_dev == file->st_dev &&
            status.st_ino == file->st_ino)
            return true;
    return false;
}

static bool withholds_a_linked_file(const struct plan *plan)
{
    struct stat status;
    LIST_EACH (path, plan->withheld)
        if (stat(*path, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink > 1)
            return true;
    return false;
}

/* Masks the current entry if it is a hard link to a denied file, or enters it if it is a folder. */
static int search_entry(const struct plan *plan, struct walk *walk, op_list *ops)
{
    struct stat status;
    /* A mask is placed by its path, so a longer one could not be masked. */
    if (strlen(plan->input.path) + 1 + walk->path.length >= PATH_MAX ||
        walk_stat(walk, &status) < 0)
        return -1;
    if (S_ISDIR(status.st_mode) && walk_enter(walk, fd_open_dir(walk->dir, walk->name)) < 0) {
        /* A folder that cannot be listed still gives up its files by name, if it can be crossed. */
        bool is_closed = errno == EACCES && faccessat(walk->dir, walk->name, X_OK, AT_EACCESS) < 0;
        return is_closed || errno == ENOENT ? 0 : -1;
    }
    if (S_ISREG(status.st_mode) && status.st_nlink > 1 && is_withheld_file(plan, &status))
        mask_in_input(plan, path_join(plan->arena, plan->input.path, walk->path.data), ops);
    return 0;
}

/* The workspace omits every hard link to a denied file, so /input must mask them too. */
static void mask_other_names(const struct plan *plan, op_list *ops, struct diagnostics *diags)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, AT_FDCWD, plan->input.path);
    int more = 1;
    while (more > 0)
        more = search_entry(plan, &walk, ops) < 0 ? -1 : walk_next_in_tree(&walk);
    if (more < 0)
        diagnostics_error(diags, (struct span){0},
                          "cannot search %s for other names of a denied file",
                          path_join(plan->arena, plan->input.path, buffer_text(&walk.path)));
}

static void add_input(const struct plan *plan, op_list *ops, struct diagnostics *diags)
{
    LIST_PUSH(plan->arena, *ops,
              {MOUNT_BIND, ROOTFS_INPUT, plan->input.path, plan->input.rights, true,
               .is_from_policy = true, .idmap = plan->target.idmap ? &plan->input : NULL});
    string_list sockets = {0};
    if (plan->target.landlock_abi < LANDLOCK_UNIX_PATH_ABI)
        sockets = unix_socket_paths(plan, is_in_input);
    LIST_EACH (path, sockets)
        mask_in_input(plan, *path, ops);
    LIST_EACH (path, plan->withheld)
        mask_in_input(plan, *path, ops);
    if (withholds_a_linked_file(plan))
        mask_other_names(plan, ops, diags);
}

static bool task_would_see(const struct plan *plan, const char *path)
{
    struct stat status;
    if (plan->target.image && !plan_grant_covering(plan, path))
        return image_resolve(plan->arena, plan->target.image, path, &status) != NULL;
    return plan_shows_etc_entry(plan, path) ||
           (plan_rights_on(plan, path) && lstat(path, &status) == 0);
}

/* What the network needs, even where the policy grants the host's /etc. */
static void add_network_files(struct plan *plan, op_list *ops)
{
    static const struct mount_op covers[] = {
        {MOUNT_COVER, "/etc/hosts"},
        {MOUNT_COVER, "/etc/nsswitch.conf"},
        {MOUNT_COVER, "/etc/resolv.conf"},
        {MOUNT_COVER, "/etc/ssl/certs/ca-certificates.crt", PEM_BUNDLE},
        {MOUNT_COVER, "/etc/ssl/certs/java/cacerts", JAVA_STORE},
        {MOUNT_COVER, "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", PEM_BUNDLE},
        {MOUNT_COVER, "/etc/pki/ca-trust/extracted/java/cacerts", JAVA_STORE},
    };
    struct arena *arena = plan->arena;
    for (const struct mount_op *op = covers; op < covers + COUNT_OF(covers); op++) {
        if ((!op->source || plan->network.has_trust_store) && task_would_see(plan, op->target))
            LIST_PUSH(arena, *ops, *op);
    }
    if (!plan->network.has_trust_store)
        return;
    /* Nothing can be added to a granted /etc, and /dev is never granted. */
    const char *dir = plan_grant_covering(plan, "/etc/sealcell") ? "/dev" : "/etc";
    plan->network.bundle_path = path_join(arena, dir, "sealcell/ca-bundle.pem");
    LIST_PUSH(arena, *ops, {MOUNT_FILE, plan->network.bundle_path, PEM_BUNDLE});
}

static op_list gather_ops(const struct plan *plan)
{
    struct arena *arena = plan->arena;
    op_list ops = {0};
    LIST_EACH (grant, plan->grants)
        LIST_PUSH(arena, ops,
                  {MOUNT_BIND, grant->path, grant->path, grant->rights, S_ISDIR(grant->mode),
                   .is_from_policy = grant->rule,
                   .idmap = grant->rule && plan->target.idmap ? grant : NULL});
    LIST_EACH (denied, plan->denied) {
        if (!denied->is_missing)
            LIST_PUSH(arena, ops,
                      {MOUNT_MASK, denied->path, .is_dir = denied->is_dir,
                       .may_vanish = denied->is_socket});
        add_pins(plan, denied->path, &ops);
    }
    LIST_EACH (part, plan->readonly)
        add_pins(plan, part->path, &ops);
    LIST_EACH (alias, plan->aliases)
        LIST_PUSH(arena, ops, {MOUNT_SYMLINK, alias->path, alias->target});
    for (size_t i = 0; i < COUNT_OF(fixtures); i++)
        LIST_PUSH(arena, ops, fixtures[i]);
    LIST_PUSH(arena, ops, {MOUNT_OWN, ROOTFS_TMP, NULL, plan_own_rights(plan, PLACE_TMP), true});
    LIST_PUSH(arena, ops,
              {MOUNT_OWN, plan_own_workspace_path(plan), NULL,
               plan_own_rights(plan, PLACE_WORKSPACE), true});
    return ops;
}

static int compare_ops(const void *left_op, const void *right_op)
{
    const struct mount_op *left = left_op;
    const struct mount_op *right = right_op;
    int order = path_compare(left->target, right->target);
    return order ? order : (int)left->kind - (int)right->kind;
}

/* The ops are sorted, so a folder has been made exactly if the previous target lies in it. */
static void add_missing_parents(struct arena *arena, op_list *ordered, const char *target)
{
    const char *previous = ordered->count ? ordered->items[ordered->count - 1].target : "/";
    for (const char *slash = strchr(target + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        const char *parent = arena_strndup(arena, target, (size_t)(slash - target));
        if (!path_is_within(previous, parent))
            LIST_PUSH(arena, *ordered, {MOUNT_DIR, parent, .is_dir = true});
    }
}

static bool is_made_up(const struct mount_op *op)
{
    return op->kind == MOUNT_FILE || op->kind == MOUNT_SYMLINK || op->kind == MOUNT_WHITEOUT;
}

static bool hides_a_later_mount(const op_list *ops, const struct mount_op *op)
{
    for (const struct mount_op *next = op + 1;
         next < ops->items + ops->count && path_is_within(next->target, op->target); next++)
        if (!is_made_up(next))
            return true;
    return false;
}

op_list plan_order_mounts(struct arena *arena, op_list ops)
{
    op_list ordered = {0};
    qsort(ops.items, ops.count, sizeof *ops.items, compare_ops);

    const char *previous = "/";
    const char *host_tree = NULL; /* nothing is ever created inside the host's folders */
    const char *leaf = NULL;
    LIST_EACH (op, ops) {
        op->target_exists = host_tree && path_is_within(op->target, host_tree);
        if (text_equal(op->target, previous) || (leaf && path_is_within(op->target, leaf)) ||
            (is_made_up(op) && (op->target_exists || hides_a_later_mount(&ops, op))))
            continue;
        if (!op->target_exists) {
            add_missing_parents(arena, &ordered, op->target);
            host_tree = op->kind == MOUNT_BIND ? op->target : NULL;
        }
        leaf = is_made_up(op) || op->kind == MOUNT_MASK ? op->target : NULL;
        previous = op->target;
        LIST_PUSH(arena, ordered, *op);
    }
    return ordered;
}

void plan_mounts(struct plan *plan, struct diagnostics *diags)
{
    op_list ops = gather_ops(plan);
    if (plan->network.is_on)
        add_network_files(plan, &ops);
    if (plan->input.path)
        add_input(plan, &ops, diags);
    if (plan->shows_limits)
        LIST_PUSH(plan->arena, ops, {MOUNT_CGROUP, ROOTFS_CGROUP, .is_dir = true});
    if (plan->input_origin)
        plan_mount_input_origin(plan, &ops);
    plan_mount_home(plan, &ops);
    if (plan->policy->executor)
        plan_mount_executor(plan, &ops);
    if (plan->target.etc)
        plan_mount_etc(plan, &ops);
    if (plan->target.image) {
        plan_adapt_generated_files(plan, &ops);
        plan_add_image(plan, &ops, diags);
    }
    plan->mounts = plan_order_mounts(plan->arena, ops);
    LIST_EACH (op, plan->mounts)
        op->is_tasks = (op->kind == MOUNT_DIR || op->kind == MOUNT_SYMLINK) &&
                       path_is_within(op->target, ROOTFS_TMP);
    if (plan->has_layer)
        plan_mark_layer(plan);
    if (plan->workspace_also_at)
        LIST_PUSH(plan->arena, plan->mounts,
                  {MOUNT_WORKSPACE, plan->workspace_also_at, ROOTFS_WORKSPACE,
                   plan_own_rights(plan, PLACE_WORKSPACE), true, .target_exists = true});
}
