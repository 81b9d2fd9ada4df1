/* What every task sees of the host: programs, libraries and devices. For /etc, see etc.c. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "compiler/plan/etc.h"
#include "compiler/plan/steps.h"

static const char *const program_dirs[] = {
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
};

/*
 * The parts of programs that a package manager builds or registers outside /usr. The rest of /var
 * holds servers' data, so it is never shown by default.
 */
static const struct {
    const char *path;
    unsigned more_rights;
} package_data[] = {
    {"/var/cache/fontconfig"},     {"/var/lib/aspell"}, {"/var/lib/dpkg/status"},
    {"/var/lib/gems", RIGHT_EXEC}, {"/var/lib/ghc"},    {"/var/lib/ispell"},
    {"/var/lib/sgml-base"},        {"/var/lib/texmf"},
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

/* A path that goes through a link may lead to anything, so it is left to the policy. */
static void add_package_data(struct plan *plan, unsigned read, struct diagnostics *diags)
{
    for (size_t i = 0; i < COUNT_OF(package_data); i++) {
        const char *path = package_data[i].path;
        char resolved[PATH_MAX];
        if (access(path, R_OK) == 0 && realpath(path, resolved) && text_equal(resolved, path))
            add_if_present(plan, path, read | package_data[i].more_rights, diags);
    }
}

static void add_host_system(struct plan *plan, unsigned read, struct diagnostics *diags)
{
    for (size_t i = 0; i < COUNT_OF(program_dirs); i++)
        add_if_present(plan, program_dirs[i], read | RIGHT_EXEC, diags);
    /* A monitor's jail has no policy, and needs only libraries. */
    if (plan->policy)
        add_package_data(plan, read, diags);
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
