#include "base/fs/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    MAX_MEASURED_DEPTH = 128
};

static int open_subfolder(int dir, const char *name)
{
    return fd_open_resolving(dir, name, O_RDONLY | O_DIRECTORY, 0,
                             RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

static DIR *list_subfolder(int dir, const char *name)
{
    AUTO_FD int fd = open_subfolder(dir, name);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (listing)
        fd_take(&fd);
    return listing;
}

static void measure(int parent, const char *name, unsigned depth, uint64_t max_files,
                    struct tree_size *size)
{
    DIR *listing = depth < MAX_MEASURED_DEPTH ? list_subfolder(parent, name) : NULL;
    size->is_partial |= !listing;
    if (!listing)
        return;
    for (const struct dirent *entry; size->files <= max_files && (entry = readdir(listing));) {
        struct stat status;
        if (path_is_dot_or_dot_dot(entry->d_name) ||
            fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        size->files++;
        size->bytes += (uint64_t)status.st_blocks * 512;
        if (S_ISDIR(status.st_mode))
            measure(dirfd(listing), entry->d_name, depth + 1, max_files, size);
    }
    closedir(listing);
}

void tree_measure(int dir, uint64_t max_files, struct tree_size *size)
{
    measure(dir, ".", 0, max_files, size);
    size->is_partial |= size->files > max_files;
}

struct pending_dir {
    char *name;
    bool was_entered;
    dev_t parent_device; /* once entered */
    ino_t parent_inode;
};

struct removal {
    int dir;
    struct pending_dir *stack;
    size_t count, capacity;
    int result;
    struct error *err;
};

static void push_dir(struct removal *removal, const char *name)
{
    if (removal->count == removal->capacity) {
        removal->capacity = 2 * removal->capacity + 16;
        removal->stack = must_resize(removal->stack, removal->capacity, sizeof *removal->stack);
    }
    removal->stack[removal->count++] = (struct pending_dir){must_strdup(name), false};
}

static void note_failure(struct removal *removal, const char *name)
{
    if (errno != ENOENT && removal->result == 0)
        removal->result = error_errno(removal->err, "cannot remove '%s'", name);
}

/* Enters a folder, unlinks what it can there, and stacks the rest. */
static bool enter(struct removal *removal, const char *name)
{
    if (faccessat(removal->dir, name, R_OK | W_OK | X_OK, AT_EACCESS) < 0 &&
        fchmodat(removal->dir, name, 0700, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    struct stat parent;
    if (fstat(removal->dir, &parent) < 0)
        return false;
    AUTO_FD int dir = open_subfolder(removal->dir, name);
    DIR *listing = dir < 0 ? NULL : list_subfolder(dir, ".");
    if (!listing)
        return false;
    struct pending_dir *top = &removal->stack[removal->count - 1];
    *top = (struct pending_dir){top->name, true, parent.st_dev, parent.st_ino};
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (path_is_dot_or_dot_dot(entry->d_name))
            continue;
        if (entry->d_type != DT_DIR && unlinkat(dir, entry->d_name, 0) == 0)
            continue;
        if (entry->d_type == DT_DIR || errno == EISDIR)
            push_dir(removal, entry->d_name);
        else
            note_failure(removal, entry->d_name);
    }
    closedir(listing);
    fd_close(&removal->dir);
    removal->dir = fd_take(&dir);
    return true;
}

/* If the folder has been moved, ".." leads somewhere else, where nothing may be removed. */
static bool leave(struct removal *removal, const struct pending_dir *left)
{
    AUTO_FD int parent = openat(removal->dir, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    fd_close(&removal->dir);
    if (parent < 0 || fstat(parent, &status) < 0)
        return false;
    if (status.st_dev == left->parent_device && status.st_ino == left->parent_inode)
        removal->dir = fd_take(&parent);
    errno = ESTALE;
    return removal->dir >= 0;
}

int tree_remove(const char *path, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct removal removal = {.err = err};
    removal.dir = open(path_parent(&arena, path), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (removal.dir < 0)
        note_failure(&removal, path);
    else
        push_dir(&removal, path_basename(path));

    while (removal.count > 0) {
        struct pending_dir top = removal.stack[removal.count - 1];
        if ((top.was_entered && !leave(&removal, &top)) ||
            unlinkat(removal.dir, top.name, AT_REMOVEDIR) < 0) {
            bool has_members = errno == ENOTEMPTY || errno == EEXIST;
            if (has_members && !top.was_entered && enter(&removal, top.name))
                continue;
            note_failure(&removal, top.name);
        }
        free(top.name);
        removal.count--;
    }
    fd_close(&removal.dir);
    free(removal.stack);
    return removal.result;
}
