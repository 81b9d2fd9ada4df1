#include "base/fs/dir_store.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/tree.h"
#include "base/text.h"

enum {
    RANDOM_DIGITS = 16,
    FIRST_RETRY_MS = 2,
    MAX_RETRY_MS = 50,
    MAX_STAGE_ATTEMPTS = 100
};

int dir_store_open(struct dir_store *store, struct arena *arena, const char *path,
                   const char *temp_prefix)
{
    *store = (struct dir_store){.arena = arena, .path = path, .temp_prefix = temp_prefix};
    store->fd = fd_open_dir(AT_FDCWD, path);
    if (store->fd < 0 && errno == ENOENT && path_make_dirs(AT_FDCWD, path, 0700) == 0)
        store->fd = fd_open_dir(AT_FDCWD, path);
    return store->fd < 0 ? -1 : 0;
}

void dir_store_close(struct dir_store *store)
{
    fd_close(&store->fd);
}

int dir_store_sync_parents(const struct dir_store *store, unsigned levels)
{
    for (const char *path = ".."; levels-- > 0; path = path_join(store->arena, path, ".."))
        if (file_sync(store->fd, path) < 0)
            return -1;
    return 0;
}

/* flock has no timeout, so a wait that can end early has to poll. */
int dir_store_lock(const struct dir_store *store, int operation, uint64_t deadline_ms,
                   int interrupt)
{
    AUTO_FD int lock = fd_open_dir(store->fd, ".");
    if (lock < 0)
        return -1;
    if (deadline_ms != NO_DEADLINE || interrupt >= 0)
        operation |= LOCK_NB;
    for (uint64_t pause_ms = FIRST_RETRY_MS; TEMP_FAILURE_RETRY(flock(lock, operation)) < 0;
         pause_ms = MIN(2 * pause_ms, MAX_RETRY_MS)) {
        if (errno != EWOULDBLOCK)
            return -1;
        bool is_late = clock_now_ms() >= deadline_ms;
        if (is_late || fd_wait(interrupt, POLLIN, clock_now_ms() + pause_ms) > 0) {
            errno = is_late ? ETIMEDOUT : ECANCELED;
            return -1;
        }
    }
    return fd_take(&lock);
}

/* The folder may be removed, and another made, between the open and the lock. */
static int open_locked(int parent, const char *name, int operation)
{
    struct stat locked;
    struct stat named;
    AUTO_FD int dir = fd_open_dir(parent, name);
    if (dir < 0 || TEMP_FAILURE_RETRY(flock(dir, operation)) < 0 || fstat(dir, &locked) < 0 ||
        fstatat(parent, name, &named, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (locked.st_dev == named.st_dev && locked.st_ino == named.st_ino)
        return fd_take(&dir);
    errno = ENOENT;
    return -1;
}

int dir_store_pin(int parent, const char *name)
{
    return open_locked(parent, name, LOCK_SH);
}

int dir_store_claim(int parent, const char *name)
{
    return open_locked(parent, name, LOCK_EX | LOCK_NB);
}

static const char *new_temp_path(const struct dir_store *store)
{
    char digits[RANDOM_DIGITS + 1];
    random_hex(digits, sizeof digits);
    return path_join(store->arena, store->path,
                     arena_printf(store->arena, "%s%s", store->temp_prefix, digits));
}

/* A sweep can delete the new folder before it is pinned. Then another is made. */
int dir_store_stage(const struct dir_store *store, struct temp_dir *out)
{
    *out = TEMP_DIR_NONE;
    for (int attempt = 0; attempt < MAX_STAGE_ATTEMPTS; attempt++) {
        const char *path = new_temp_path(store);
        if (mkdirat(store->fd, path_basename(path), 0700) < 0)
            return -1;
        out->fd = dir_store_pin(store->fd, path_basename(path));
        if (out->fd >= 0) {
            out->path = path;
            return 0;
        }
        if (errno != ENOENT)
            break;
    }
    return -1;
}

int dir_store_commit(const struct dir_store *store, struct temp_dir *staged, const char *name,
                     enum dir_store_sync sync)
{
    if (sync == DIR_STORE_SYNC && fsync(staged->fd) < 0)
        return -1;
    if (renameat(store->fd, path_basename(staged->path), store->fd, name) < 0) {
        errno = errno == ENOTEMPTY ? EEXIST : errno;
        return -1;
    }
    staged->path = NULL;
    return sync == DIR_STORE_SYNC ? fsync(store->fd) : 0;
}

/* Its own files go first. They describe the entry, so what a crash leaves cannot pass for whole. */
static int delete_in_place(const struct dir_store *store, const char *name, int dir)
{
    string_list members = {0};
    struct error err = {0};
    if (dir_list(store->arena, dir, ".", &members) < 0)
        return -1;
    int result = store->before_delete ? store->before_delete(dir, &err) : 0;
    for (size_t i = 0; i < members.count && result == 0; i++)
        unlinkat(dir, members.items[i], 0);
    if (result == 0 && tree_remove(path_join(store->arena, store->path, name), &err) == 0)
        return 0;
    errno = err.errnum ? err.errnum : EIO;
    return -1;
}

int dir_store_trash(const struct dir_store *store, const char *name, enum dir_store_sync sync,
                    struct temp_dir *out)
{
    const char *path = new_temp_path(store);
    *out = TEMP_DIR_NONE;
    AUTO_FD int dir = fd_open_dir(store->fd, name);
    /* This fails if the folder is claimed, which keeps a sweep away just as well. */
    if (dir >= 0)
        flock(dir, LOCK_SH | LOCK_NB);
    if (renameat(store->fd, name, store->fd, path_basename(path)) < 0 &&
        (errno != EXDEV || delete_in_place(store, name, dir) < 0))
        return -1;
    *out = (struct temp_dir){.path = path, .fd = fd_take(&dir)};
    return sync == DIR_STORE_SYNC ? fsync(store->fd) : 0;
}

void temp_dir_close(struct temp_dir *dir)
{
    fd_close(&dir->fd);
    dir->path = NULL;
}

int dir_store_delete(const struct dir_store *store, struct temp_dir *dir, struct error *err)
{
    int result = 0;
    if (dir->path && store->before_delete)
        result = store->before_delete(dir->fd, err);
    if (dir->path && result == 0)
        result = tree_remove(dir->path, err);
    temp_dir_close(dir);
    return result;
}

int dir_store_sweep(const struct dir_store *store, struct error *err)
{
    string_list names = {0};
    if (dir_list(store->arena, store->fd, ".", &names) < 0)
        return error_errno(err, "cannot list %s", store->path);
    int result = 0;
    LIST_EACH (name, names) {
        if (!text_starts_with(*name, store->temp_prefix))
            continue;
        struct temp_dir left = {.path = path_join(store->arena, store->path, *name),
                                .fd = dir_store_claim(store->fd, *name)};
        if (left.fd >= 0 && dir_store_delete(store, &left, err) < 0)
            result = -1;
    }
    return result;
}
