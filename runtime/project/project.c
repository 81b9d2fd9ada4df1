#include "runtime/project/project.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/fs/fd.h"

int project_resolve(struct arena *arena, const char *given, const char **path, struct error *err)
{
    struct stat status;
    AUTO_FREE char *resolved = realpath(given, NULL);
    if (!resolved || stat(resolved, &status) < 0)
        return error_errno(err, "cannot find the project '%s'", given);
    if (!S_ISDIR(status.st_mode))
        return error_set(err, "the project '%s' is not a folder", given);
    AUTO_JSON *text = json_string(resolved);
    if (!text)
        return error_set(err, "the path of the project '%s' is not UTF-8", given);
    *path = arena_strdup(arena, resolved);
    return 0;
}

int project_open(struct project *project, const char *path, struct error *err)
{
    *project = (struct project){.path = path};
    project->dir =
        fd_open_resolving(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
    return project->dir < 0 ? error_errno(err, "cannot open the project %s", path) : 0;
}

void project_close(struct project *project)
{
    fd_close(&project->dir);
}
