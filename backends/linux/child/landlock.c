#include "backends/linux/child/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>

#include "base/fs/fd.h"

static uint64_t access_for(const struct landlock_rule *rule)
{
    uint64_t access = (rule->rights & RIGHT_LIST ? FS_READ_DIR : 0) |
                      (rule->rights & RIGHT_READ ? FS_READ_FILE : 0) |
                      (rule->rights & RIGHT_EXEC ? FS_EXECUTE : 0) |
                      (rule->rights & RIGHT_WRITE ? FS_FOR_WRITING : 0) |
                      (rule->rights & RIGHT_DEVICE ? FS_IOCTL_DEV : 0);
    return rule->is_dir ? access : access & FS_FOR_FILES;
}

/* A task with mounts has a rule for its own /sys/fs/cgroup instead. */
static int allow_own_cgroups(int ruleset, int abi, const string_list *paths)
{
    LIST_EACH (path, *paths) {
        AUTO_FD int fd = open(*path, O_PATH | O_CLOEXEC);
        struct stat status;
        if (fd < 0 || fstat(fd, &status) < 0)
            continue;
        const struct landlock_rule rule = {.rights = RIGHT_LIST | RIGHT_READ,
                                           .is_dir = S_ISDIR(status.st_mode)};
        if (landlock_ruleset_allow(ruleset, abi, fd, access_for(&rule)) < 0)
            return -1;
    }
    return 0;
}

/* A restored layer may lack a path of the plan's, or have another kind of file there. */
static bool layer_has_replaced(int fd, const struct landlock_rule *rule)
{
    struct stat status;
    if (fd < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES;
    return fstat(fd, &status) == 0 && (bool)S_ISDIR(status.st_mode) != rule->is_dir;
}

int landlock_enforce(const struct plan *plan, const char *workspace, const char *tmp,
                     const string_list *cgroup_paths, struct error *err)
{
    int abi = plan->target.landlock_abi;
    if (abi == 0)
        return 0;
    AUTO_FD int ruleset = landlock_ruleset_new(abi);
    if (ruleset < 0)
        return error_errno(err, "cannot create a Landlock ruleset");
    LIST_EACH (rule, plan->landlock) {
        const char *path = rule->path ? rule->path : rule->place == PLACE_TMP ? tmp : workspace;
        /* The plan's paths hold no symlinks, so any that is found now was planted afterwards. */
        AUTO_FD int fd = fd_open_resolving(AT_FDCWD, path, O_PATH, 0, RESOLVE_NO_SYMLINKS);
        if ((fd < 0 && rule->is_optional) || (plan->has_layer && layer_has_replaced(fd, rule)))
            continue;
        if (fd < 0 || landlock_ruleset_allow(ruleset, abi, fd, access_for(rule)) < 0)
            return error_errno(err, "cannot grant %s to the task", path);
    }
    if (plan->shows_limits && !plan->target.rootfs &&
        allow_own_cgroups(ruleset, abi, cgroup_paths) < 0)
        return error_errno(err, "cannot let the task read its cgroups");
    if (landlock_ruleset_enforce(ruleset) < 0)
        return error_errno(err, "cannot apply the Landlock rules");
    return 0;
}
