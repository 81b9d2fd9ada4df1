#include "base/fs/path.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *path_join(struct arena *arena, const char *dir, const char *name)
{
    size_t length = strlen(dir);
    bool needs_slash = length > 0 && dir[length - 1] != '/' && *name;
    return arena_printf(arena, "%s%s%s", dir, needs_slash ? "/" : "", name);
}

const char *path_from_here(struct arena *arena, const char *path)
{
    char here[PATH_MAX];
    return *path == '/' || !getcwd(here, sizeof here) ? path : path_join(arena, here, path);
}

const char *path_parent(struct arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return ".";
    return slash == path ? "/" : arena_strndup(arena, path, (size_t)(slash - path));
}

const char *path_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_is_dot_or_dot_dot(const char *name)
{
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

bool path_is_within(const char *path, const char *tree)
{
    size_t length = strcmp(tree, "/") == 0 ? 0 : strlen(tree);
    return strncmp(path, tree, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

static int sort_rank(char byte)
{
    return byte == '\0' ? 0 : byte == '/' ? 1 : (unsigned char)byte + 1;
}

int path_compare(const char *left, const char *right)
{
    for (; *left && *left == *right; left++)
        right++;
    return sort_rank(*left) - sort_rank(*right);
}

const char *path_clean_relative(struct arena *arena, const char *path)
{
    if (*path == '/')
        return NULL;
    char *clean = arena_alloc(arena, strlen(path) + 1);
    char *end = clean;
    while (*path) {
        size_t length = strcspn(path, "/");
        if (length == 2 && path[0] == '.' && path[1] == '.')
            return NULL;
        if (length != 1 || path[0] != '.') {
            if (end != clean)
                *end++ = '/';
            end = mempcpy(end, path, length);
        }
        path += length + strspn(path + length, "/");
    }
    return clean;
}

int path_make_dirs(int dir, const char *path, mode_t mode)
{
    char partial[PATH_MAX];
    if (snprintf(partial, sizeof partial, "%s", path) >= (int)sizeof partial) {
        errno = ENAMETOOLONG;
        return -1;
    }
    for (char *slash = strchr(partial + (*partial == '/'), '/'); slash;
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdirat(dir, partial, mode) < 0 && errno != EEXIST)
            return -1;
        *slash = '/';
    }
    return mkdirat(dir, partial, mode) < 0 && errno != EEXIST ? -1 : 0;
}
