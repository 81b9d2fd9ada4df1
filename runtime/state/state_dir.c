#include "runtime/state/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/path.h"

int state_dir_path(struct arena *arena, const char **path, struct error *err)
{
    const char *chosen = getenv("SEALCELL_STATE");
    const char *state_home = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");
    if (chosen && *chosen)
        *path = chosen;
    else if (state_home && *state_home == '/')
        *path = path_join(arena, state_home, "sealcell");
    else if (home && *home == '/')
        *path = path_join(arena, home, ".local/state/sealcell");
    else
        return error_coded(err, ERROR_STATE_UNAVAILABLE,
                           "there is no state folder, because HOME is not set; set SEALCELL_STATE");
    return 0;
}

static int prepare(struct arena *arena, const char **path, struct error *err)
{
    char resolved[PATH_MAX];
    struct stat status;
    if (!realpath(*path, resolved) &&
        (path_make_dirs(AT_FDCWD, *path, 0700) < 0 || !realpath(*path, resolved)))
        return error_errno(err, "cannot create the state folder %s", *path);
    if (stat(resolved, &status) < 0)
        return error_errno(err, "cannot use the state folder %s", *path);
    if (!S_ISDIR(status.st_mode))
        return error_set(err, "the state folder %s is not a folder", *path);
    if (status.st_uid != geteuid())
        return error_set(err, "the state folder %s belongs to uid %u; set SEALCELL_STATE to yours",
                         *path, status.st_uid);
    /* Recovery runs the commands and removes the folders that a ledger there names. */
    if (status.st_mode & (S_IWGRP | S_IWOTH))
        return error_set(err, "%s can write to the state folder %s; chmod it to 700",
                         status.st_mode & S_IWOTH ? "anyone" : "its group", *path);
    *path = arena_strdup(arena, resolved);
    return 0;
}

int state_dir_prepare(struct arena *arena, const char **path, struct error *err)
{
    if (state_dir_path(arena, path, err) < 0 || prepare(arena, path, err) < 0)
        return error_classify(err, ERROR_STATE_UNAVAILABLE);
    return 0;
}

int state_dir_open_dir(const char *state_dir, const char *name, struct error *err)
{
    const int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    AUTO_ARENA struct arena arena = {0};
    const char *path = path_join(&arena, state_dir, name);
    int dir = open(path, flags);
    if (dir < 0 && errno == ENOENT && (mkdir(path, 0700) == 0 || errno == EEXIST))
        dir = open(path, flags);
    if (dir >= 0)
        return dir;
    error_errno(err, "cannot use %s in the state folder", path);
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}
