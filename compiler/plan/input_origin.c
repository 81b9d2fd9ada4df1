/*
 * Makes the input's path on the host lead to the workspace, since virtual environments, scripts and
 * build folders have that path written in them.
 *
 * As a rule the path is a symbolic link. Inside a grant no link can be made, so the workspace is
 * mounted there a second time. A grant of the input itself, or of a part of it, asks for the host's
 * files and keeps them; the entries beside such a part are linked one by one.
 *
 * The path is left alone if it lies in /workspace, /input or the image, or holds system files as
 * /etc and /tmp do. Without mounts it leads to the host's files, read-only, or to nothing if the
 * input has something to withhold.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/path.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"

#define VAR_TMP "/var/tmp"

static bool is_reserved(const struct plan *plan, const char *path)
{
    static const char *const reserved[] = {ROOTFS_WORKSPACE, ROOTFS_INPUT, "/proc", "/sys"};
    struct stat status;
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (path_is_within(path, reserved[i]))
            return true;
    LIST_EACH (denied, plan->withheld)
        if (path_is_within(path, *denied))
            return true;
    return plan->policy->image && !plan_grant_covering(plan, path) &&
           image_resolve(plan->arena, plan->target.image, path, &status);
}

/* Whether the task needs something of the system's at or beneath the path. */
static bool holds_system_files(const op_list *ops, const char *path)
{
    LIST_EACH (op, *ops) {
        bool is_from_a_rule = op->is_from_policy || op->kind == MOUNT_MASK ||
                              op->kind == MOUNT_PIN ||
                              (op->kind == MOUNT_SYMLINK && !text_equal(op->target, path));
        if (!is_from_a_rule && path_is_within(op->target, path))
            return true;
    }
    return false;
}

/* A `readonly` rule splits a grant in two, but asks for none of the host's files. */
static bool is_split_off(const struct plan *plan, const char *path)
{
    const struct readonly_path *part = PATH_LIST_COVERING(plan->readonly, path);
    return part && text_equal(part->path, path) &&
           plan_grant_covering(plan, path_parent(plan->arena, path));
}

static bool holds_a_grant(const struct plan *plan, const char *path)
{
    LIST_EACH (grant, plan->grants)
        if (path_is_within(grant->path, path) && !is_split_off(plan, grant->path))
            return true;
    return false;
}

static void add_link(const struct plan *plan, const char *path, const char *target, op_list *ops)
{
    /* With no grant in it, /var/tmp is itself a link to /tmp. */
    if (text_starts_with(path, VAR_TMP "/") && !holds_a_grant(plan, VAR_TMP))
        path += strlen(VAR_TMP) - strlen(ROOTFS_TMP);
    LIST_PUSH(plan->arena, *ops, {MOUNT_SYMLINK, path, target});
}

static void link_around_grants(const struct plan *plan, const char *path, const char *copy,
                               op_list *ops)
{
    struct arena *arena = plan->arena;
    string_list names;
    if (!holds_a_grant(plan, path))
        add_link(plan, path, copy, ops);
    else if (!plan_grant_covering(plan, path) && dir_list(arena, AT_FDCWD, path, &names) == 0)
        LIST_EACH (name, names)
            link_around_grants(plan, path_join(arena, path, *name), path_join(arena, copy, *name),
                               ops);
}

/* The masks and pins there would lie hidden beneath the workspace. */
static void drop_ops_within(op_list *ops, const char *path)
{
    size_t kept = 0;
    LIST_EACH (op, *ops)
        if (!path_is_within(op->target, path))
            ops->items[kept++] = *op;
    ops->count = kept;
}

static const char *input_as_spelled(const struct plan *plan)
{
    struct arena *arena = plan->arena;
    const char *given = plan->target.input_origin ? plan->input_origin : plan->target.input;
    /* Unlike getcwd, this keeps the links through which the caller's shell came. */
    AUTO_FREE char *here = *given == '/' ? NULL : get_current_dir_name();
    const char *whole = here ? path_join(arena, here, given) : given;
    const char *clean = path_clean_relative(arena, whole + strspn(whole, "/"));
    const char *spelled = clean ? path_join(arena, "/", clean) : plan->input_origin;
    bool is_same = text_equal(resolve_existing_part(arena, spelled), plan->input_origin);
    return is_same ? spelled : plan->input_origin;
}

void plan_mount_input_origin(struct plan *plan, op_list *ops)
{
    const char *path = plan->input_origin;
    if (is_reserved(plan, path) || holds_system_files(ops, path) || plan->workspace_also_at)
        return;
    if (plan_grant_covering(plan, path) && !holds_a_grant(plan, path)) {
        /* A remembered path may be gone from the host, and nothing can be made in a grant. */
        struct stat status;
        if (lstat(path, &status) < 0 || !S_ISDIR(status.st_mode) ||
            !text_equal(resolve_existing_part(plan->arena, path), path))
            return;
        plan->workspace_also_at = path;
        drop_ops_within(ops, path);
    } else {
        link_around_grants(plan, path, ROOTFS_WORKSPACE, ops);
    }
    const char *spelled = input_as_spelled(plan);
    if (!text_equal(spelled, path) && !is_reserved(plan, spelled) &&
        !holds_system_files(ops, spelled))
        add_link(plan, spelled, path, ops);
}

bool plan_workspace_covers(const struct plan *plan, const char *path)
{
    return plan->workspace_also_at && path_is_within(path, plan->workspace_also_at);
}

const char *plan_place_in_input(const struct plan *plan, const char *path)
{
    if (!plan->input_origin || !path || *path != '/')
        return NULL;
    const char *resolved = resolve_existing_part(plan->arena, path);
    if (!plan->input_origin[1] || !path_is_within(resolved, plan->input_origin))
        return NULL;
    return resolved + strlen(plan->input_origin);
}
