#include "programs/unpack/beneath.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/resolve.h"
#include "base/fs/walk.h"

int beneath_open_dir(int root, const char *path, uint64_t *made)
{
    AUTO_FREE char *names = must_strdup(path);
    int dir = fd_open_dir(root, ".");
    for (char *rest = *path ? names : NULL; rest && dir >= 0;) {
        const char *name = strsep(&rest, "/");
        AUTO_FD int parent = dir;
        dir = fd_open_dir(parent, name);
        if (dir < 0 && errno == ENOENT && made && mkdirat(parent, name, 0755) == 0) {
            ++*made;
            dir = fd_open_dir(parent, name);
        }
    }
    return dir;
}

/* A missing name is no error, since a later member of the archive may make it. */
static int read_link_if_any(void *root, struct path_step *step)
{
    if (path_step_read_link(step, *(const int *)root, step->path + 1) == 0)
        return 0;
    return errno == EINVAL || errno == ENOENT || errno == ENOTDIR ? 0 : -1;
}

int beneath_resolve(int root, const char *path, bool is_rooted, struct buffer *out)
{
    /* One link more than the kernel, so that ELOOP here means that it cannot follow the path. */
    const struct link_resolver resolver = {.look_up = read_link_if_any,
                                           .context = &root,
                                           .max_links = KERNEL_MAX_LINKS + 1,
                                           .stays_beneath = !is_rooted};
    AUTO_BUFFER struct buffer reached = {0};
    if (resolve_links(&resolver, path, &reached) < 0)
        return -1;
    buffer_set_length(out, 0);
    buffer_puts(out, reached.data + 1);
    return 0;
}

static int remove_entry(struct walk *walk, const char *top, const json_t *kept);

/* `top` is the path of the walk's root, and `dir` its current entry, opened. */
static int remove_members(struct walk *walk, int dir, const char *top, const json_t *kept)
{
    if (walk_enter(walk, dir) < 0)
        return -1;
    int more;
    while ((more = walk_next(walk)) > 0)
        if (remove_entry(walk, top, kept) < 0)
            return -1;
    return more < 0 ? -1 : walk_leave(walk);
}

static bool is_kept(const struct walk *walk, const char *top, const json_t *kept)
{
    AUTO_ARENA struct arena arena = {0};
    return kept && json_object_get(kept, path_join(&arena, top, walk->path.data));
}

static int remove_entry(struct walk *walk, const char *top, const json_t *kept)
{
    int dir = fd_open_dir(walk->dir, walk->name);
    if (dir < 0 && errno != ENOTDIR)
        return errno == ENOENT ? 0 : -1;
    if (dir >= 0 && remove_members(walk, dir, top, kept) < 0)
        return -1;
    return is_kept(walk, top, kept) ? 0
                                    : unlinkat(walk->dir, walk->name, dir < 0 ? 0 : AT_REMOVEDIR);
}

int beneath_empty(int dir, const char *path, const json_t *kept)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, dir, ".");
    return remove_members(&walk, fd_open_dir(dir, "."), path, kept);
}

int beneath_remove(int dir, const char *path, const json_t *kept)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, dir, path_basename(path));
    return remove_entry(&walk, path, kept);
}
