#include "runtime/image/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/walk.h"
#include "runtime/files/unpack_protocol.h"

static bool is_private(mode_t mode)
{
    return !(mode & (S_ISDIR(mode) ? S_IXOTH : S_IROTH));
}

static int enter(struct walk *walk)
{
    if (walk->depth <= UNPACK_MAX_DEPTH)
        return walk_enter(walk, walk_open_dir(walk));
    errno = ELOOP;
    return -1;
}

static int find_private(struct walk *walk)
{
    int more = enter(walk);
    while (more >= 0 && (more = walk_next_in_tree(walk)) > 0) {
        struct stat status;
        if (walk_stat(walk, &status) < 0)
            return -1;
        if (is_private(status.st_mode))
            return 1;
        more = S_ISDIR(status.st_mode) ? enter(walk) : 0;
    }
    return more;
}

int image_tree_has_private(int root, struct error *err)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, root, ".");
    int found = find_private(&walk);
    return found < 0 ? error_errno(err, "cannot read '/%.300s'", buffer_text(&walk.path)) : found;
}

static int link_members(struct walk *walk, int to);

static int make_entry(struct walk *walk, const struct stat *status, int to, bool is_hidden)
{
    if (is_hidden)
        return S_ISDIR(status->st_mode) ? mkdirat(to, walk->name, 0)
                                        : mknodat(to, walk->name, S_IFREG, 0);
    AUTO_FD int dir = mkdirat(to, walk->name, 0700) < 0 ? -1 : fd_open_dir(to, walk->name);
    if (dir < 0 || link_members(walk, dir) < 0)
        return -1;
    return fchmod(dir, status->st_mode & ALLPERMS);
}

static int link_entry(struct walk *walk, int to)
{
    struct stat status;
    if (walk_stat(walk, &status) < 0)
        return -1;
    bool is_hidden = is_private(status.st_mode);
    if (!is_hidden && !S_ISDIR(status.st_mode))
        return linkat(walk->dir, walk->name, to, walk->name, 0);
    if (make_entry(walk, &status, to, is_hidden) < 0)
        return -1;
    return utimensat(to, walk->name, (struct timespec[]){status.st_mtim, status.st_mtim},
                     AT_SYMLINK_NOFOLLOW);
}

static int link_members(struct walk *walk, int to)
{
    if (enter(walk) < 0)
        return -1;
    int more;
    while ((more = walk_next(walk)) > 0)
        if (link_entry(walk, to) < 0)
            return -1;
    return more < 0 ? -1 : walk_leave(walk);
}

int image_tree_link_public(int from, int to, struct error *err)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, from, ".");
    if (link_members(&walk, to) < 0)
        return error_errno(err, "cannot link '/%.300s'", buffer_text(&walk.path));
    return 0;
}
