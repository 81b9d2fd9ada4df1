#include "compiler/plan/input.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "base/text.h"

bool plan_can_show_input_copy(const struct plan *plan)
{
    return !plan->target.own_uid || plan->target.idmap;
}

/* The masks inside the input go too, since the copy lacks what they cover. */
static void replace_mounts(const struct plan *plan, const char *copy, struct plan *out)
{
    out->mounts = (op_list){0};
    LIST_EACH (op, plan->mounts) {
        struct mount_op changed = *op;
        if (text_equal(op->target, ROOTFS_INPUT) && copy) {
            changed.source = copy;
            changed.idmap = op->idmap ? &out->input : NULL;
        } else if (text_equal(op->target, ROOTFS_INPUT)) {
            changed = (struct mount_op){MOUNT_DIR, ROOTFS_INPUT, .is_dir = true};
        } else if (path_is_within(op->target, ROOTFS_INPUT)) {
            continue;
        }
        LIST_PUSH(plan->arena, out->mounts, changed);
    }
}

/* Without mounts the input is a grant, which has been merged with the policy's. */
static const struct plan *lower_without_input(const struct plan *plan, struct diagnostics *diags)
{
    struct plan_target target = plan->target;
    target.input = NULL;
    target.cache_dir = -1;
    const struct plan *lowered =
        plan_lower(plan->arena, plan->policy, plan->limits, &target, diags);
    return diags->error_count > 0 ? NULL : lowered;
}

const struct plan *plan_replace_input(const struct plan *plan, const char *copy,
                                      struct diagnostics *diags)
{
    const struct plan *base = plan->target.rootfs ? plan : lower_without_input(plan, diags);
    if (!base)
        return NULL;
    struct plan *out = arena_alloc(plan->arena, sizeof *out);
    *out = *base;
    out->input_origin = plan->input_origin;
    copy = plan_can_show_input_copy(plan) ? copy : NULL;
    if (copy)
        out->input =
            (struct grant){copy, RIGHT_LIST | RIGHT_READ, S_IFDIR | 0755, geteuid(), getegid()};
    if (plan->target.rootfs)
        replace_mounts(plan, copy, out);
    else if (copy && out->landlock.count > 0)
        LIST_PUSH(plan->arena, out->landlock, {copy, PLACE_NONE, out->input.rights, true});
    return out;
}
