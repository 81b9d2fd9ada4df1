#include "compiler/policy/path_search.h"

#include <stdlib.h>
#include <string.h>

#include "base/fs/path.h"

static int compare_by_path(const void *left, const void *right)
{
    return path_compare(*(const char *const *)left, *(const char *const *)right);
}

void path_list_sort(void *items, size_t count, size_t size)
{
    if (count > 0)
        qsort(items, count, size, compare_by_path);
}

const void *path_list_covering(const void *items, size_t count, size_t size, const char *path)
{
    if (count == 0)
        return NULL;
    AUTO_FREE char *ancestor = must_strdup(path);
    for (;;) {
        const void *found = bsearch(&ancestor, items, count, size, compare_by_path);
        char *slash = strrchr(ancestor, '/');
        if (found || !slash || !ancestor[1])
            return found;
        slash[slash == ancestor] = '\0';
    }
}

static int compare_with_tree(const void *tree, const void *item)
{
    const char *path = *(const char *const *)item;
    return path_is_within(path, tree) ? 0 : path_compare(tree, path);
}

const void *path_list_beneath(const void *items, size_t count, size_t size, const char *path)
{
    return count ? bsearch(path, items, count, size, compare_with_tree) : NULL;
}

const char *caller_home(struct arena *arena)
{
    const char *home = getenv("HOME");
    if (!home || *home != '/')
        return NULL;
    const char *clean = path_clean_relative(arena, home + strspn(home, "/"));
    return clean ? path_join(arena, "/", clean) : NULL;
}

const char *expand_home(struct arena *arena, const char *path)
{
    if (path[0] != '~')
        return path;
    const char *home = caller_home(arena);
    return home ? path_join(arena, home, path + (path[1] ? 2 : 1)) : NULL;
}
