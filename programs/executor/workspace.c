#include "programs/executor/workspace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/text.h"

enum {
    MAX_LINKS = 40,
    DIR_FLAGS = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC
};

/*
 * A path is followed one name at a time. openat2 would not do: gVisor lacks it, some seccomp guards
 * deny it, and it refuses an absolute link even if that stays inside.
 */
struct listing_walk {
    struct arena arena;
    const struct workspace_root *root;
    int dir;
    LIST(const char *) behind; /* the names that led to `dir` */
    char *ahead;               /* NULL at the end */
    const char *name;          /* in the end: what the path names in `dir`, which is no link */
};

#define AUTO_WALK __attribute__((cleanup(walk_free)))
static void walk_free(struct listing_walk *walk)
{
    int saved = errno;
    fd_close(&walk->dir);
    arena_free(&walk->arena);
    errno = saved;
}

static int fail_with(int errnum)
{
    errno = errnum;
    return -1;
}

static int enter(struct listing_walk *walk, int from, const char *name)
{
    int next = openat(from, name, DIR_FLAGS);
    fd_close(&walk->dir);
    walk->dir = next;
    return next < 0 ? -1 : 0;
}

/* From the top, since the kernel's ".." would lead out of a folder that has been moved. */
static int go_back_to(struct listing_walk *walk, size_t depth)
{
    walk->behind.count = depth;
    if (enter(walk, walk->root->dir, ".") < 0)
        return -1;
    LIST_EACH (name, walk->behind)
        if (enter(walk, walk->dir, *name) < 0)
            return -1;
    return 0;
}

static int follow_link(struct listing_walk *walk, const char *target)
{
    if (*target == '/' && !path_is_within(target, walk->root->path))
        return fail_with(EXDEV);
    const char *relative = *target == '/' ? target + strlen(walk->root->path) : target;
    walk->ahead = walk->ahead ? arena_printf(&walk->arena, "%s/%s", relative, walk->ahead)
                              : arena_strdup(&walk->arena, relative);
    return *target == '/' ? go_back_to(walk, 0) : 0;
}

static int descend(struct listing_walk *walk, const char *name, bool makes_dirs)
{
    struct stat status;
    if (makes_dirs && fstatat(walk->dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0 &&
        mkdirat(walk->dir, name, 0777) < 0 && errno != EEXIST)
        return -1;
    LIST_PUSH(&walk->arena, walk->behind, name);
    return enter(walk, walk->dir, name);
}

static int walk_to(struct listing_walk *walk, const struct workspace_root *root, const char *path,
                   bool makes_dirs)
{
    *walk = (struct listing_walk){.root = root, .dir = -1, .name = "."};
    walk->ahead = arena_strdup(&walk->arena, path);
    int result = go_back_to(walk, 0);
    for (int links = 0; result == 0 && walk->ahead;) {
        const char *name = strsep(&walk->ahead, "/");
        char target[PATH_MAX] = "";
        if (!*name || text_equal(name, "."))
            continue;
        if (text_equal(name, ".."))
            result =
                walk->behind.count ? go_back_to(walk, walk->behind.count - 1) : fail_with(EXDEV);
        else if (readlinkat(walk->dir, name, target, sizeof target - 1) > 0)
            result = ++links > MAX_LINKS ? fail_with(ELOOP) : follow_link(walk, target);
        else if (walk->ahead)
            result = descend(walk, name, makes_dirs);
        else
            walk->name = name;
    }
    return result;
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
    AUTO_WALK struct listing_walk walk;
    struct stat status;
    /* Before it is opened too, since that would wake a FIFO's writer. */
    if (walk_to(&walk, root, path, false) < 0 || check_regular(walk.dir, walk.name, &status) < 0)
        return -1;
    AUTO_FD int file =
        openat(walk.dir, walk.name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file < 0 || check_regular(file, "", &status) < 0)
        return -1;
    if (status.st_size > MAX_CELL_FILE_SIZE)
        return fail_with(EFBIG);
    return fd_read_all(file, MAX_CELL_FILE_SIZE, out);
}

int workspace_write(const struct workspace_root *root, const struct input_file *file)
{
    AUTO_WALK struct listing_walk walk;
    struct stat old;
    if (walk_to(&walk, root, file->path, true) < 0)
        return -1;
    bool exists = check_regular(walk.dir, walk.name, &old) == 0;
    if (!exists && errno != ENOENT)
        return -1;
    mode_t mode = (exists ? old.st_mode & 0777 : 0644) | (file->executable ? 0111 : 0);
    const struct publish_options options = {.temp_name = ".sealcell-write-XXXXXXXX"};
    AUTO_PENDING_FILE struct pending_file pending = PENDING_FILE_NONE;
    if (publish_begin(&pending, walk.dir, walk.name, options) < 0 ||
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

static int list_entries(DIR *dir, struct arena *arena, struct reply *out)
{
    for (const struct dirent *entry; !out->is_truncated && (errno = 0, entry = readdir(dir));) {
        struct stat status;
        if (path_is_dot_or_dot_dot(entry->d_name))
            continue;
        if (out->entries.count == MAX_LISTED_FILES)
            out->is_truncated = true;
        else if (fstatat(dirfd(dir), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            LIST_PUSH(arena, out->entries, describe(arena_strdup(arena, entry->d_name), &status));
        else if (errno != ENOENT)
            break;
    }
    return errno ? -1 : 0;
}

int workspace_list(const struct workspace_root *root, struct arena *arena, const char *path,
                   struct reply *out)
{
    AUTO_WALK struct listing_walk walk;
    if (walk_to(&walk, root, path, false) < 0)
        return -1;
    AUTO_FD int fd = openat(walk.dir, walk.name, (DIR_FLAGS & ~O_PATH) | O_RDONLY);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir)
        return -1;
    fd_take(&fd);
    int cause = list_entries(dir, arena, out) < 0 ? errno : 0;
    closedir(dir);
    return cause ? fail_with(cause) : 0;
}
