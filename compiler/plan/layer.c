/*
 * Plans `user root` and `writable image`.
 *
 * Root is only a name: uid 0 of the task's user namespace, with no capability. The layer is an
 * overlay on the image, which backends/linux/child/layer.c mounts as the task's root.
 *
 * The task cannot mount, make devices, set file capabilities or map ids. apt and dpkg get
 * APT::Sandbox::User "root" and force-unsafe-io. A denied path of the image is absent, and the task
 * may create it. On gvisor, the parents of a grant are mounts, which cannot be renamed or
 * hard-linked across. In a cell, or for an ordinary user, renaming a folder of the image fails with
 * EXDEV, and mv and pip then copy it.
 */
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "compiler/plan/etc.h"
#include "compiler/plan/steps.h"

enum {
    LAYER_RIGHTS = RIGHT_LIST | RIGHT_READ | RIGHT_EXEC | RIGHT_WRITE
};

static void refuse(const struct plan *plan, struct policy_flag line, const char *rule,
                   const char *cause, const char *remedy, struct diagnostics *diags)
{
    diagnostics_error(diags, line.span, "cannot enforce '%s' on the %s backend here: %s", rule,
                      plan->target.backend, cause);
    diagnostics_help(diags, "%s", remedy);
}

static void check_backend(const struct plan *plan, struct policy_flag line, const char *rule,
                          struct diagnostics *diags)
{
    const struct plan_target *target = &plan->target;
    const char *other_backend = "use the namespace or gvisor backend";
    if (!line.set)
        return;
    if (!target->namespaces)
        refuse(plan, line, rule, "the task has no user namespace", other_backend, diags);
    else if (target->isolation == ISOLATION_MICROVM)
        refuse(plan, line, rule, "a microVM's root is a read-only disk", other_backend, diags);
    else if (plan->policy->image && target->own_uid && !target->idmap)
        refuse(plan, line, rule, "the task's own uid cannot own the image's files",
               "give sealcell CAP_SYS_ADMIN, or run it as an ordinary user", diags);
}

void plan_check_root_and_layer(const struct plan *plan, struct diagnostics *diags)
{
    const struct policy *policy = plan->policy;
    check_backend(plan, policy->appears_as_root, "user root", diags);
    check_backend(plan, policy->writable_image, "writable image", diags);
    if (policy->writable_image.set && !policy->image) {
        diagnostics_error(diags, policy->writable_image.span, "'writable image' needs an image");
        diagnostics_help(diags, "name one with --image, or add: image \"NAME\"");
    }
}

static bool image_has(const struct plan *plan, const char *path)
{
    struct stat status;
    return image_resolve(plan->arena, plan->target.image, path, &status) != NULL;
}

static bool is_user_database(const char *path)
{
    return text_equal(path, "/etc/passwd") || text_equal(path, "/etc/group");
}

/* Packages look their own users up, and edit nsswitch.conf. */
static bool yields_to_image(const struct plan *plan, const struct mount_op *op)
{
    bool is_generated = op->kind == MOUNT_FILE || op->kind == MOUNT_COVER;
    bool is_wanted = is_user_database(op->target)
                         ? plan->appears_as_root
                         : plan->has_layer && text_equal(op->target, "/etc/nsswitch.conf");
    return is_generated && is_wanted && !plan_grant_covering(plan, op->target) &&
           image_has(plan, op->target);
}

void plan_adapt_generated_files(const struct plan *plan, op_list *ops)
{
    size_t kept = 0;
    LIST_EACH (op, *ops)
        if (!yields_to_image(plan, op))
            ops->items[kept++] = *op;
    ops->count = kept;
    etc_entry_list settings = etc_settings_for_root(plan->arena);
    LIST_EACH (file, settings)
        if (plan->appears_as_root && image_has(plan, path_parent(plan->arena, file->path)))
            LIST_PUSH(plan->arena, *ops, {MOUNT_FILE, file->path});
    if (image_has(plan, path_parent(plan->arena, etc_login_script.path)))
        LIST_PUSH(plan->arena, *ops, {MOUNT_FILE, etc_login_script.path});
}

const struct grant *plan_image_owner(const struct plan *plan)
{
    if (!plan->target.idmap || !(plan->appears_as_root || plan->has_layer))
        return NULL;
    struct grant *owner = arena_alloc(plan->arena, sizeof *owner);
    *owner = (struct grant){plan->target.image->root, .uid = geteuid(), .gid = getegid()};
    return owner;
}

/* Packages replace the trust stores. The other generated files stay read-only. */
static bool is_editable(const struct mount_op *op)
{
    if (op->kind == MOUNT_FILE || op->kind == MOUNT_COVER)
        return is_user_database(op->target) || (op->kind == MOUNT_COVER && op->source);
    return op->kind == MOUNT_DIR || op->kind == MOUNT_SYMLINK || op->kind == MOUNT_WHITEOUT;
}

static bool is_inside_a_mount(const struct mount_op *op, const char *mounted)
{
    return op->target_exists || path_is_within(op->target, "/dev") ||
           (mounted && path_is_within(op->target, mounted));
}

void plan_mark_layer(struct plan *plan)
{
    const char *mounted = NULL;
    LIST_EACH (op, plan->mounts) {
        if (is_inside_a_mount(op, mounted))
            continue;
        op->is_in_layer = op->is_from_image || is_editable(op);
        if (op->is_in_layer)
            op->rights = LAYER_RIGHTS;
        else
            mounted = op->target;
        op->is_tasks = op->is_in_layer;
    }
}

static bool is_system_path(const struct grant *grant)
{
    return plan_is_usual_device(grant->path) ||
           (!grant->rule && path_is_within(grant->path, "/sys"));
}

/*
 * Landlock's rights on a folder extend to all that is mounted beneath it. A read-only mount alone
 * does not stop writes to a device, a socket or a named pipe, and a denied path could not be
 * covered again once a folder above it was renamed. A regular file has none of these problems,
 * nor has the input, which a task with a layer sees only as a private copy.
 */
const char *plan_host_path_beneath(const struct plan *plan, const char *dir)
{
    LIST_EACH (grant, plan->grants)
        if (!is_system_path(grant) && !S_ISREG(grant->mode) && path_is_within(grant->path, dir))
            return grant->path;
    return plan->project && path_is_within(plan->project, dir) ? plan->project : NULL;
}

bool plan_layer_allows(const struct plan *plan, const char *path, bool is_entry)
{
    if (!plan->has_layer)
        return false;
    LIST_EACH (op, plan->mounts)
        if (!op->is_in_layer && path_is_within(path, op->target))
            return false;
    AUTO_ARENA struct arena arena = {0};
    return !is_entry || !plan_host_path_beneath(plan, path_parent(&arena, path));
}

bool plan_allow_in_layer(struct plan *plan, const char *path, bool is_dir)
{
    if (plan_host_path_beneath(plan, path))
        return false;
    LIST_PUSH(plan->arena, plan->landlock, {path, PLACE_NONE, LAYER_RIGHTS, is_dir});
    return true;
}

void plan_allow_layer(struct plan *plan)
{
    plan_allow_in_layer(plan, "/", true);
    LIST_EACH (op, plan->mounts)
        if (op->is_in_layer && op->kind != MOUNT_SYMLINK && op->kind != MOUNT_WHITEOUT)
            plan_allow_in_layer(plan, op->target, op->is_dir);
}
