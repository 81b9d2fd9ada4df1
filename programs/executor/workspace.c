/*
 * A path is followed one name at a time, and each link is read as text. So the kernel never follows
 * one of /proc's links to an open descriptor. openat2 would not do: gVisor lacks it, and some
 * seccomp guards deny it.
 */
#include "programs/executor/workspace.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/resolve.h"

enum {
    DIR_FLAGS = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC
};

void location_free(struct location *location)
{
    int saved = errno;
    fd_close(&location->dir);
    arena_free(&location->arena);
    errno = saved;
}

int fail_with(int errnum)
{
    errno = errnum;
    return -1;
}

/*
 * Takes the -1 of a failed open too. A proc file system is known by a link at its top that has no
 * size, which no task can make. fstatfs would tell as well, but a cell's policy need not allow it.
 */
static int unless_proc(int opened)
{
    AUTO_FD int dir = opened;
    struct stat link;
    if (dir >= 0 && fstatat(dir, "thread-self", &link, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISLNK(link.st_mode) && link.st_size == 0)
        return fail_with(ERRNO_IN_PROC);
    return fd_take(&dir);
}

static int enter(struct location *location, int from, const char *name)
{
    int next = unless_proc(openat(from, name, DIR_FLAGS));
    if (next < 0)
        return -1;
    fd_close(&location->dir);
    location->dir = next;
    return 0;
}

static int go_back(void *context, struct path_step *step)
{
    struct location *location = context;
    if (step->kind == PATH_STEP_PARENT)
        return enter(location, location->dir, "..");
    return step->kind == PATH_STEP_ABSOLUTE_LINK ? enter(location, AT_FDCWD, "/") : 0;
}

static int go_down(void *context, struct path_step *step)
{
    struct location *location = context;
    if ((step->rest || (location->flags & LOCATE_LAST_LINK)) &&
        path_step_read_link(step, location->dir, step->name) == 0 && *step->target)
        return 0;
    if (!step->rest) {
        location->name = arena_strdup(&location->arena, step->name);
        return 0;
    }
    if (enter(location, location->dir, step->name) == 0)
        return 0;
    if (errno != ENOENT || !(location->flags & LOCATE_MISSING))
        return -1;
    location->name = path_clean_relative(
        &location->arena, arena_printf(&location->arena, "%s/%s", step->name, step->rest));
    location->has_missing_dirs = location->name != NULL;
    return fail_with(ENOENT);
}

int locate(struct location *location, const struct workspace_root *root, const char *path,
           unsigned flags)
{
    const struct link_resolver resolver = {
        .look_up = go_down, .on_move = go_back, .context = location, .max_links = KERNEL_MAX_LINKS};
    AUTO_BUFFER struct buffer reached = {0};
    *location = (struct location){.dir = -1, .name = ".", .flags = flags};
    if ((flags & LOCATE_HOME) && path_is_within(path, "~")) {
        const char *home = getenv("HOME");
        if (!home || !*home)
            return fail_with(ENOENT);
        path = arena_printf(&location->arena, "%s%s", home, path + 1);
    }
    if (enter(location, root->dir, *path == '/' ? "/" : ".") < 0)
        return -1;
    return resolve_links(&resolver, path, &reached) == 0 || location->has_missing_dirs ? 0 : -1;
}

int location_make_dirs(const struct location *location)
{
    AUTO_ARENA struct arena arena = {0};
    if (!strchr(location->name, '/'))
        return 0;
    return path_make_dirs(location->dir, path_parent(&arena, location->name), ACCESSPERMS);
}

int workspace_open(struct workspace_root *root)
{
    root->dir = open(".", DIR_FLAGS);
    return root->dir < 0 ? -1 : 0;
}

int visit_dir(int dir)
{
    return fchdir(dir);
}

/* If this fails, the workspace cannot be entered; no command can start there either. */
void visit_end(const struct workspace_root *root)
{
    int saved = errno;
    (void)!fchdir(root->dir);
    errno = saved;
}

int open_dir_at(int dir, const char *name)
{
    return unless_proc(fd_open_dir(dir, name));
}

int stat_regular_at(int dir, const char *name, struct stat *status)
{
    if (fstatat(dir, name, status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
        return -1;
    return S_ISREG(status->st_mode) ? 0 : fail_with(S_ISDIR(status->st_mode) ? EISDIR : ENODEV);
}

int open_regular_at(int dir, const char *name, struct stat *status)
{
    /* Before it is opened too, since that would wake a FIFO's writer. */
    if (stat_regular_at(dir, name, status) < 0)
        return -1;
    AUTO_FD int file = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return file < 0 || stat_regular_at(file, "", status) < 0 ? -1 : fd_take(&file);
}

struct dir_entry entry_from_status(const char *name, const struct stat *status)
{
    mode_t mode = status->st_mode;
    return (struct dir_entry){
        .name = name,
        .type = S_ISREG(mode)   ? ENTRY_FILE
                : S_ISDIR(mode) ? ENTRY_DIR
                : S_ISLNK(mode) ? ENTRY_LINK
                                : ENTRY_OTHER,
        .size = S_ISREG(mode) ? MIN((uint64_t)status->st_size, JSON_MAX_INTEGER) : 0,
        .mode = mode & ALLPERMS,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .modified = status->st_mtim,
    };
}

int describe_at(struct arena *arena, int dir, const char *name, struct dir_entry *out)
{
    char target[PATH_MAX];
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    *out = entry_from_status(arena_strdup(arena, name), &status);
    if (out->type != ENTRY_LINK)
        return 0;
    ssize_t length = readlinkat(dir, name, target, sizeof target - 1);
    /* EINVAL means that the link has gone since, and something else has its name. */
    if (length <= 0)
        return fail_with(length == 0 || errno == EINVAL ? ENOENT : errno);
    out->target = arena_strndup(arena, target, (size_t)length);
    return 0;
}
