#include "runtime/confine/confine.h"

#include <linux/seccomp.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/privilege/landlock.h"
#include "compiler/policy/remedy.h"

static int drop_privileges(const struct identity *identity, struct error *err)
{
    static const struct identity nobody = {.uid = 65534, .gid = 65534};
    if (!identity && geteuid() == 0)
        identity = &nobody;
    if (identity && identity->uid != geteuid() && identity_assume(*identity) < 0)
        return error_errno(err, "cannot become uid %u", identity->uid);
    /* A change of uid resets the dumpable flag, so that is cleared afterwards. */
    if (identity_drop_capabilities() < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(err, "cannot drop its privileges");
    return 0;
}

static int set_limits(struct resource_limit *limits, size_t count, struct error *err)
{
    for (struct resource_limit *limit = limits; limit < limits + count; limit++) {
        struct rlimit current;
        if (getrlimit(limit->resource, &current) < 0)
            return error_errno(err, "cannot read its resource limits");
        limit->value = MIN(limit->value, current.rlim_max);
        if (setrlimit(limit->resource, &(struct rlimit){limit->value, limit->value}) < 0)
            return error_errno(err, "cannot set its resource limits");
    }
    return 0;
}

/* A change of uid clears the parent-death signal, so this must come after it. */
static int exit_with_parent(pid_t parent, struct error *err)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return error_errno(err, "cannot set its parent-death signal");
    return getppid() == parent ? 0 : error_set(err, "its parent has exited");
}

static int restrict_to_dirs(int abi, const struct confined_dir *dirs, size_t count)
{
    AUTO_FD int ruleset = landlock_ruleset_new(abi);
    if (ruleset < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        uint64_t access = FS_READ_DIR | FS_READ_FILE | (dirs[i].is_writable ? FS_FOR_WRITING : 0);
        if (landlock_ruleset_allow(ruleset, abi, dirs[i].fd, access) < 0)
            return -1;
    }
    return landlock_ruleset_enforce(ruleset);
}

static int apply_landlock(const struct confined_dir *dirs, size_t count, struct error *err)
{
    int abi = landlock_abi();
    if ((abi == 0 && count == 0) || restrict_to_dirs(abi, dirs, count) == 0)
        return 0;
    error_errno(err, "cannot confine itself with Landlock");
    return error_remedy(err, REMEDY_LANDLOCK);
}

static int load_filter(const struct sock_fprog *filter, struct error *err)
{
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter) == 0)
        return 0;
    error_errno(err, "cannot load its seccomp filter");
    return error_remedy(err, REMEDY_SECCOMP);
}

int confine_helper(const struct confinement *confinement, struct error *err)
{
    if (chdir("/") < 0)
        return error_errno(err, "cannot leave its working directory");
    if (drop_privileges(confinement->identity, err) < 0 ||
        set_limits(confinement->limits, confinement->limit_count, err) < 0 ||
        (confinement->parent && exit_with_parent(*confinement->parent, err) < 0) ||
        apply_landlock(confinement->dirs, confinement->dir_count, err) < 0)
        return -1;
    return load_filter(confinement->filter, err);
}
