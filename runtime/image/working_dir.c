#include "runtime/image/working_dir.h"

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/policy/path_search.h"

/* A folder that is mounted at the path itself will do. One above it need not hold the path. */
static bool is_covered(const struct plan *plan, const char *path)
{
    LIST_EACH (op, plan->mounts) {
        bool shows_other_files = op->kind == MOUNT_OWN || op->kind == MOUNT_WORKSPACE ||
                                 op->kind == MOUNT_PROC || op->kind == MOUNT_SYMLINK ||
                                 (op->kind == MOUNT_BIND && !op->is_from_image);
        bool is_usable = shows_other_files && op->is_dir && text_equal(path, op->target);
        if ((shows_other_files || op->kind == MOUNT_MASK) && path_is_within(path, op->target) &&
            !is_usable)
            return true;
    }
    return path_is_within(path, "/dev");
}

static bool is_denied(const struct plan *plan, const char *path)
{
    LIST_EACH (rule, plan->policy->paths) {
        struct stat status;
        const char *spelled =
            rule->access == PATH_DENY ? expand_home(plan->arena, rule->path) : NULL;
        const char *denied =
            spelled ? image_resolve(plan->arena, plan->target.image, spelled, &status) : NULL;
        if (denied && path_is_within(path, denied))
            return true;
    }
    return false;
}

/* The workspace stands in for a WorkingDir that this task cannot enter, such as /root. */
static const char *working_dir_of_image(const struct plan *plan)
{
    const struct image *image = plan->policy->image ? plan->target.image : NULL;
    struct stat status;
    const char *path = image && image->working_dir
                           ? image_resolve(plan->arena, image, image->working_dir, &status)
                           : NULL;
    bool can_enter = path && S_ISDIR(status.st_mode) && (status.st_mode & S_IXUSR) &&
                     !is_covered(plan, path) && !is_denied(plan, path);
    return can_enter ? path : "";
}

/* A cell's executor always starts in the workspace, from which it resolves relative paths. */
const char *working_dir_of_task(const struct plan *plan, const struct request *request)
{
    if (plan->policy->executor || request_uses_workspace(request))
        return request->cwd;
    return working_dir_of_image(plan);
}

const char *working_dir_of_command(const struct plan *plan, const struct request *cell,
                                   const struct request *command)
{
    if (command->has_cwd)
        return command->cwd;
    if (cell->default_cwd)
        return cell->default_cwd;
    if (request_uses_workspace(cell) || request_uses_workspace(command))
        return "";
    return working_dir_of_image(plan);
}
