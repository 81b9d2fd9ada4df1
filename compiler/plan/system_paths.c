/* What every task sees of the host: programs, libraries and devices. For /etc, see etc.c. */
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "compiler/plan/etc.h"
#include "compiler/plan/steps.h"

static const char *const program_dirs[] = {
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
};

static const char *const devices[] = {
    "/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero",
};

static void report_unless_absent(const char *path, struct diagnostics *diags)
{
    if (errno != ENOENT && errno != ENOTDIR && errno != EACCES)
        diagnostics_error(diags, (struct span){0}, "cannot look up '%s': %s", path,
                          strerror(errno));
}

static void add_if_present(struct plan *plan, const char *path, unsigned rights,
                           struct diagnostics *diags)
{
    struct stat status;
    char target[PATH_MAX];
    ssize_t length = 0;
    if (lstat(path, &status) < 0 ||
        (S_ISLNK(status.st_mode) && (length = readlink(path, target, sizeof target)) < 0))
        report_unless_absent(path, diags);
    else if (S_ISLNK(status.st_mode))
        LIST_PUSH(plan->arena, plan->aliases,
                  {path, arena_strndup(plan->arena, target, (size_t)length)});
    else
        LIST_PUSH(plan->arena, plan->grants,
                  {.path = path, .rights = rights, .mode = status.st_mode});
}

static void add_host_system(struct plan *plan, unsigned read, struct diagnostics *diags)
{
    for (size_t i = 0; i < COUNT_OF(program_dirs); i++)
        add_if_present(plan, program_dirs[i], read | RIGHT_EXEC, diags);
    if (plan->target.etc && !plan->target.rootfs)
        plan_grant_etc(plan);
}

bool plan_is_in_program_dir(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(program_dirs); i++)
        if (path_is_within(path, program_dirs[i]))
            return true;
    return false;
}

bool plan_is_usual_device(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        if (text_equal(devices[i], path))
            return true;
    return false;
}

void plan_add_system_paths(struct plan *plan, struct diagnostics *diags)
{
    const unsigned read = RIGHT_LIST | RIGHT_READ;
    const unsigned device = RIGHT_READ | RIGHT_WRITE | RIGHT_DEVICE;
    if (!plan->target.image)
        add_host_system(plan, read, diags);
    add_if_present(plan, "/sys/devices/system/cpu", read, diags);
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        add_if_present(plan, devices[i], device, diags);
    if (plan->target.rootfs)
        return;
    add_if_present(plan, "/proc", read, diags);
    add_if_present(plan, "/dev/ptmx", device, diags);
    add_if_present(plan, "/dev/pts", device, diags);
    add_if_present(plan, ROOTFS_SHM, read | RIGHT_WRITE, diags);
}
