#include "programs/executor/workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/resolve.h"

enum {
    DIR_FLAGS = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC
};

/*
 * A path is followed one name at a time. openat2 would not do: gVisor lacks it, some seccomp guards
 * deny it, and it refuses an absolute link even if that stays inside.
 */
struct location {
    struct arena arena;
    const struct workspace_root *root;
    bool makes_dirs;
    int dir;
    const char *name; /* once resolved: what the path names in `dir`, which is no link */
};

#define AUTO_LOCATION __attribute__((cleanup(location_free)))
static void location_free(struct location *location)
{
    int saved = errno;
    fd_close(&location->dir);
    arena_free(&location->arena);
    errno = saved;
}

static int fail_with(int errnum)
{
    errno = errnum;
    return -1;
}

static int enter(struct location *location, int from, const char *name)
{
    int next = openat(from, name, DIR_FLAGS);
    fd_close(&location->dir);
    location->dir = next;
    return next < 0 ? -1 : 0;
}

/* Starts again from the root, since the kernel's ".." would lead out of a folder that has moved. */
static int go_back(void *context, struct path_step *step)
{
    struct location *location = context;
    if (step->kind != PATH_STEP_PARENT && step->kind != PATH_STEP_ABSOLUTE_LINK)
        return 0;
    AUTO_FREE char *names = must_strdup(step->path + 1);
    int result = enter(location, location->root->dir, ".");
    for (char *rest = *names ? names : NULL; rest && result == 0;)
        result = enter(location, location->dir, strsep(&rest, "/"));
    return result;
}

static int go_down(void *context, struct path_step *step)
{
    struct location *location = context;
    struct stat status;
    if (path_step_read_link(step, location->dir, step->name) == 0 && *step->target)
        return 0;
    if (!step->rest) {
        location->name = arena_strdup(&location->arena, step->name);
        return 0;
    }
    if (location->makes_dirs &&
        fstatat(location->dir, step->name, &status, AT_SYMLINK_NOFOLLOW) < 0 &&
        mkdirat(location->dir, step->name, 0777) < 0 && errno != EEXIST)
        return -1;
    return enter(location, location->dir, step->name);
}

static int locate(struct location *location, const struct workspace_root *root, const char *path,
                  bool makes_dirs)
{
    const struct link_resolver resolver = {.look_up = go_down,
                                           .on_move = go_back,
                                           .context = location,
                                           .max_links = KERNEL_MAX_LINKS,
                                           .stays_beneath = true,
                                           .root_path = root->path};
    AUTO_BUFFER struct buffer reached = {0};
    *location = (struct location){.root = root, .makes_dirs = makes_dirs, .dir = -1, .name = "."};
    return enter(location, root->dir, ".") < 0 ? -1 : resolve_links(&resolver, path, &reached);
}

int workspace_open(struct workspace_root *root)
{
    root->dir = open(".", DIR_FLAGS);
    return root->dir < 0 || !getcwd(root->path, sizeof root->path) ? -1 : 0;
}

static int check_regular(int dir, const char *name, struct stat *status)
{
    if (fstatat(dir, name, status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
        return -1;
    return S_ISREG(status->st_mode) ? 0 : fail_with(S_ISDIR(status->st_mode) ? EISDIR : ENODEV);
}

int workspace_read(const struct workspace_root *root, const char *path, struct buffer *out)
{
    AUTO_LOCATION struct location location;
    struct stat status;
    /* Before it is opened too, since that would wake a FIFO's writer. */
    if (locate(&location, root, path, false) < 0 ||
        check_regular(location.dir, location.name, &status) < 0)
        return -1;
    AUTO_FD int file = openat(location.dir, location.name,
                              O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file < 0 || check_regular(file, "", &status) < 0)
        return -1;
    if (status.st_size > MAX_CELL_FILE_SIZE)
        return fail_with(EFBIG);
    return fd_read_all(file, MAX_CELL_FILE_SIZE, out);
}

int workspace_write(const struct workspace_root *root, const struct input_file *file)
{
    AUTO_LOCATION struct location location;
    struct stat old;
    if (locate(&location, root, file->path, true) < 0)
        return -1;
    bool exists = check_regular(location.dir, location.name, &old) == 0;
    if (!exists && errno != ENOENT)
        return -1;
    mode_t mode = (exists ? old.st_mode & 0777 : 0644) | (file->executable ? 0111 : 0);
    const struct publish_options options = {.temp_name = ".sealcell-write-XXXXXXXX"};
    AUTO_PENDING_FILE struct pending_file pending = PENDING_FILE_NONE;
    if (publish_begin(&pending, location.dir, location.name, options) < 0 ||
        fd_write_all(pending.fd, file->content, file->length) < 0 || fchmod(pending.fd, mode) < 0)
        return -1;
    return publish_commit(&pending);
}

static struct dir_entry describe(const char *name, const struct stat *status)
{
    if (S_ISREG(status->st_mode))
        return (struct dir_entry){name, ENTRY_FILE,
                                  MIN((uint64_t)status->st_size, JSON_MAX_INTEGER)};
    if (S_ISDIR(status->st_mode))
        return (struct dir_entry){name, ENTRY_DIR};
    return (struct dir_entry){name, S_ISLNK(status->st_mode) ? ENTRY_LINK : ENTRY_OTHER};
}

static int list_entries(struct dir_reader *reader, struct arena *arena, struct reply *out)
{
    int more;
    while ((more = dir_next(reader)) > 0 && out->entries.count < MAX_LISTED_FILES) {
        struct stat status;
        if (fstatat(reader->fd, reader->name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            LIST_PUSH(arena, out->entries, describe(arena_strdup(arena, reader->name), &status));
        else if (errno != ENOENT)
            return -1;
    }
    out->is_truncated = more > 0;
    return more < 0 ? -1 : 0;
}

int workspace_list(const struct workspace_root *root, struct arena *arena, const char *path,
                   struct reply *out)
{
    AUTO_LOCATION struct location location;
    AUTO_DIR struct dir_reader reader = {0};
    if (locate(&location, root, path, false) < 0 ||
        dir_adopt(&reader, fd_open_dir(location.dir, location.name)) < 0)
        return -1;
    return list_entries(&reader, arena, out);
}
