#include "programs/executor/watched_dirs.h"

#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    WATCHED_EVENTS = IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO |
                     IN_DELETE_SELF | IN_MOVE_SELF | IN_EXCL_UNLINK,
    GROWTH_STEP = 256
};

static int inotify = -1;
static struct watched_dirs *in_use; /* the sets that are not empty */

int watched_dirs_inotify(void)
{
    return inotify;
}

/* The index of the first folder whose `wd` is not lower. */
static size_t position_of(const struct watched_dirs *dirs, int wd)
{
    size_t low = 0, high = dirs->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (dirs->items[middle].wd < wd)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const char *watched_dirs_find(const struct watched_dirs *dirs, int wd)
{
    size_t at = position_of(dirs, wd);
    return at < dirs->count && dirs->items[at].wd == wd ? dirs->items[at].path : NULL;
}

static void insert(struct watched_dirs *dirs, int wd, const char *path)
{
    size_t at = position_of(dirs, wd);
    if (dirs->count == 0) {
        dirs->next_in_use = in_use;
        in_use = dirs;
    }
    if (dirs->count % GROWTH_STEP == 0)
        dirs->items = must_resize(dirs->items, dirs->count + GROWTH_STEP, sizeof *dirs->items);
    memmove(dirs->items + at + 1, dirs->items + at, (dirs->count++ - at) * sizeof *dirs->items);
    dirs->items[at] = (struct watched_dir){wd, must_strdup(path)};
}

static int add_to_kernel(const struct workspace_root *root, int dir)
{
    if (inotify < 0 && (inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0)
        return fail_with(errno == EMFILE ? ERRNO_NO_INOTIFY : errno);
    int wd = visit_dir(dir) < 0 ? -1 : inotify_add_watch(inotify, ".", WATCHED_EVENTS);
    visit_end(root);
    if (wd < 0 && !in_use)
        fd_close(&inotify);
    return wd < 0 && errno == ENOSPC ? fail_with(ERRNO_NO_INOTIFY) : wd;
}

int watched_dirs_add(struct watched_dirs *dirs, const struct workspace_root *root, int dir,
                     const char *path)
{
    size_t total = 0;
    for (const struct watched_dirs *each = in_use; each; each = each->next_in_use)
        total += each->count;
    if (total >= MAX_WATCHED_DIRS)
        return fail_with(ERRNO_TOO_MANY_DIRS);
    int wd = add_to_kernel(root, dir);
    if (wd < 0)
        return -1;
    if (!watched_dirs_find(dirs, wd)) {
        insert(dirs, wd, path);
        return 1;
    }
    /* It may have been moved here, by a rename whose event has not been read yet. */
    char **known = &dirs->items[position_of(dirs, wd)].path;
    if (!**known || strcmp(*known, path) == 0)
        return 0;
    free(*known);
    *known = must_strdup(path);
    return 1;
}

static void set_count(struct watched_dirs *dirs, size_t count)
{
    bool is_emptied = dirs->count > 0 && count == 0;
    dirs->count = count;
    if (!is_emptied)
        return;
    for (struct watched_dirs **link = &in_use; *link; link = &(*link)->next_in_use) {
        if (*link == dirs) {
            *link = dirs->next_in_use;
            break;
        }
    }
    free(dirs->items);
    dirs->items = NULL;
    if (!in_use)
        fd_close(&inotify);
}

void watched_dirs_forget(struct watched_dirs *dirs, int wd)
{
    size_t at = position_of(dirs, wd);
    if (!watched_dirs_find(dirs, wd))
        return;
    free(dirs->items[at].path);
    memmove(dirs->items + at, dirs->items + at + 1, (dirs->count - at - 1) * sizeof *dirs->items);
    set_count(dirs, dirs->count - 1);
}

static bool is_shared(const struct watched_dirs *dirs, int wd)
{
    for (const struct watched_dirs *other = in_use; other; other = other->next_in_use)
        if (other != dirs && watched_dirs_find(other, wd))
            return true;
    return false;
}

void watched_dirs_remove(struct watched_dirs *dirs, const char *tree)
{
    size_t kept = 0;
    for (size_t i = 0; i < dirs->count; i++) {
        const struct watched_dir dir = dirs->items[i];
        if (*tree && !path_is_within(dir.path, tree)) {
            dirs->items[kept++] = dir;
            continue;
        }
        if (!is_shared(dirs, dir.wd))
            inotify_rm_watch(inotify, dir.wd);
        free(dir.path);
    }
    set_count(dirs, kept);
}
