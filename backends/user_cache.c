#include "backends/user_cache.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/path.h"

const char *user_cache_path(struct arena *arena)
{
    const char *chosen = getenv("SEALCELL_CACHE");
    const char *cache_home = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    if (chosen && *chosen)
        return path_from_here(arena, chosen);
    if (cache_home && *cache_home == '/')
        return path_join(arena, cache_home, "sealcell");
    return home && *home == '/' ? path_join(arena, home, ".cache/sealcell") : NULL;
}

const char *user_cache_find(struct arena *arena)
{
    const char *path = user_cache_path(arena);
    char resolved[PATH_MAX];
    struct stat status;
    if (!path || !realpath(path, resolved) || stat(resolved, &status) < 0 ||
        !S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 022))
        return NULL;
    return arena_strdup(arena, resolved);
}
