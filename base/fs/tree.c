#include "base/fs/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/walk.h"

enum {
    MAX_MEASURED_DEPTH = 128
};

static void enter_to_measure(struct walk *walk, struct tree_size *size)
{
    if (walk->depth >= MAX_MEASURED_DEPTH || walk_enter(walk, walk_open_dir(walk)) < 0)
        size->is_partial = true;
}

static int compare_files(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(uint64_t[2]));
}

/* `linked` is a tsearch(3) tree of the files with several names that have been seen. */
static bool was_seen(void **linked, const struct stat *status)
{
    const uint64_t file[2] = {status->st_dev, status->st_ino};
    if (!linked || S_ISDIR(status->st_mode) || status->st_nlink < 2)
        return false;
    if (tfind(file, linked, compare_files))
        return true;
    if (!tsearch(memcpy(must_alloc(sizeof file), file, sizeof file), linked, compare_files))
        abort();
    return false;
}

static void measure(int dir, uint64_t max_files, void **linked, struct tree_size *size)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, dir, ".");
    enter_to_measure(&walk, size);
    for (int found; size->files <= max_files && (found = walk_next_in_tree(&walk)) != 0;) {
        struct stat status;
        size->is_partial |= found < 0;
        if (found < 0 || walk_stat(&walk, &status) < 0)
            continue;
        size->files++;
        if (!was_seen(linked, &status))
            size->bytes += (uint64_t)status.st_blocks * 512;
        if (S_ISDIR(status.st_mode))
            enter_to_measure(&walk, size);
    }
    size->is_partial |= size->files > max_files;
}

void tree_measure(int dir, uint64_t max_files, struct tree_size *size)
{
    measure(dir, max_files, NULL, size);
}

struct tree_size tree_measure_usage(const int *dirs, size_t count, uint64_t max_files)
{
    struct tree_size size = {0};
    void *linked = NULL;
    for (size_t i = 0; i < count; i++)
        measure(dirs[i], max_files, &linked, &size);
    tdestroy(linked, free);
    return size;
}

/* Removes the current entry if it is an empty directory, and enters it if it has members. */
static int remove_or_enter_dir(struct walk *walk)
{
    if (unlinkat(walk->dir, walk->name, AT_REMOVEDIR) == 0)
        return 0;
    /* A read-only file system refuses before it looks for the name. */
    if (errno == EROFS && faccessat(walk->dir, walk->name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        errno = EROFS;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return -1;
    if (faccessat(walk->dir, walk->name, R_OK | W_OK | X_OK, AT_EACCESS) < 0 &&
        fchmodat(walk->dir, walk->name, 0700, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return walk_enter(walk, walk_open_dir(walk));
}

static int remove_or_enter(struct walk *walk)
{
    if (walk->type != DT_DIR && unlinkat(walk->dir, walk->name, 0) == 0)
        return 0;
    return walk->type == DT_DIR || errno == EISDIR ? remove_or_enter_dir(walk) : -1;
}

/* Keeps the first failure. What is already gone is none. */
static void note_failure(int *result, const char *name, struct error *err)
{
    if (errno != ENOENT && *result == 0)
        *result = error_errno(err, "cannot remove '%s'", name);
}

int tree_remove_at(int parent, const char *name, struct error *err)
{
    int result = 0;
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_ANY_DEPTH, parent, name);
    if (remove_or_enter_dir(&walk) < 0)
        note_failure(&result, walk.name, err);
    while (walk.depth > 0) {
        int found = walk_next(&walk);
        if (found == 0 && walk_leave(&walk) < 0) {
            note_failure(&result, walk.name, err);
            break;
        }
        if (found < 0)
            note_failure(&result, name, err);
        else if ((found ? remove_or_enter(&walk) : unlinkat(walk.dir, walk.name, AT_REMOVEDIR)) < 0)
            note_failure(&result, walk.name, err);
    }
    return result;
}

int tree_remove(const char *path, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_FD int parent = open(path_parent(&arena, path), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (parent >= 0)
        return tree_remove_at(parent, path_basename(path), err);
    int result = 0;
    note_failure(&result, path, err);
    return result;
}
