#include "backends/microvm/sync/cursor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/fs/fd.h"
#include "base/memory.h"

enum {
    FD_PATH_SIZE = 32
};

struct cursor_level {
    dev_t device;
    ino_t inode;
    mode_t locked_mode; /* to be restored; or 0 */
};

static const char *path_of(int fd, char path[FD_PATH_SIZE])
{
    snprintf(path, FD_PATH_SIZE, "/proc/self/fd/%d", fd);
    return path;
}

/* Such a jail also denies the setgid bit, and a folder is better kept without it than lost. */
int path_fd_chmod(int fd, mode_t mode)
{
    char path[FD_PATH_SIZE];
    if (chmod(path_of(fd, path), mode & ALLPERMS) == 0)
        return 0;
    return errno == EPERM && (mode & S_ISGID) ? chmod(path, mode & (ACCESSPERMS | S_ISVTX)) : -1;
}

int path_fd_set_modified(int fd, struct timespec modified)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, modified};
    return utimensat(AT_FDCWD, path_of(fd, (char[FD_PATH_SIZE]){0}), times, 0);
}

/* Takes over `fd`. If a folder cannot be unlocked, whatever needs that reports the failure. */
static int arrive(struct dir_cursor *cursor, int opened, size_t depth)
{
    AUTO_FD int fd = opened;
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (depth == cursor->capacity) {
        cursor->capacity = 2 * cursor->capacity + 16;
        cursor->levels = must_resize(cursor->levels, cursor->capacity, sizeof *cursor->levels);
    }
    cursor->levels[depth] = (struct cursor_level){status.st_dev, status.st_ino};
    mode_t needed = cursor->unlocking == UNLOCK_FOR_GOOD ? S_IRWXU : S_IRUSR | S_IXUSR;
    if (cursor->unlocking != UNLOCK_NEVER && (status.st_mode & needed) != needed &&
        path_fd_chmod(fd, status.st_mode | needed) == 0 && cursor->unlocking == UNLOCK_WHILE_INSIDE)
        cursor->levels[depth].locked_mode = status.st_mode;
    fd_close(&cursor->fd);
    cursor->fd = fd_take(&fd);
    cursor->depth = depth;
    return 0;
}

static void lock_again(const struct dir_cursor *cursor)
{
    if (cursor->levels[cursor->depth].locked_mode)
        path_fd_chmod(cursor->fd, cursor->levels[cursor->depth].locked_mode);
}

int cursor_open(struct dir_cursor *cursor, int root, enum cursor_unlocking unlocking)
{
    *cursor = (struct dir_cursor){.fd = -1, .unlocking = unlocking};
    return arrive(cursor, fcntl(root, F_DUPFD_CLOEXEC, 0), 0);
}

void cursor_close(struct dir_cursor *cursor)
{
    if (!cursor->levels)
        return;
    while (cursor->unlocking == UNLOCK_WHILE_INSIDE && cursor_leave(cursor) == 0)
        ;
    lock_again(cursor);
    fd_close(&cursor->fd);
    free(cursor->levels);
    *cursor = (struct dir_cursor){.fd = -1};
}

int cursor_enter(struct dir_cursor *cursor, const char *name)
{
    return arrive(cursor, member_open(cursor->fd, name, O_PATH | O_DIRECTORY), cursor->depth + 1);
}

static bool is_level(const struct stat *status, const struct cursor_level *level)
{
    return status->st_dev == level->device && status->st_ino == level->inode;
}

int cursor_leave(struct dir_cursor *cursor)
{
    if (cursor->depth == 0) {
        errno = ESTALE;
        return -1;
    }
    AUTO_FD int parent = openat(cursor->fd, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (parent < 0 || fstat(parent, &status) < 0)
        return -1;
    if (!is_level(&status, &cursor->levels[cursor->depth - 1])) {
        errno = ESTALE;
        return -1;
    }
    lock_again(cursor);
    fd_close(&cursor->fd);
    cursor->fd = fd_take(&parent);
    cursor->depth--;
    return 0;
}
