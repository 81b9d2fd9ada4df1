#include "base/fs/publish.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    MAX_RANDOM_DIGITS = 16,
    MAX_ATTEMPTS = 1000
};

/* Gives the file the name `path`, or fails with EEXIST. */
typedef int name_function(struct pending_file *file, const char *path);

static int create_at(struct pending_file *file, const char *path)
{
    file->fd = openat(file->dir, path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, file->options.mode);
    return file->fd < 0 ? -1 : 0;
}

static int link_at(struct pending_file *file, const char *path)
{
    const char *source = arena_printf(&file->arena, "/proc/self/fd/%d", file->fd);
    return linkat(AT_FDCWD, source, file->dir, path, AT_SYMLINK_FOLLOW);
}

/* A task's policy may deny getrandom to the executor. The attempts still get different names. */
static void randomize(char *digits, unsigned attempt)
{
    uint64_t number = 0;
    (void)!getrandom(&number, sizeof number, GRND_NONBLOCK);
    for (number += attempt; *digits; number >>= 4)
        *digits++ = "0123456789abcdef"[number & 0xf];
}

static int take_temp_name(struct pending_file *file, name_function *give_name)
{
    int dir_length = (int)(path_basename(file->path) - file->path);
    char *path =
        arena_printf(&file->arena, "%.*s%s", dir_length, file->path, file->options.temp_name);
    char *digits = path + strlen(path);
    while (digits > path && digits[-1] == 'X' && strlen(digits) < MAX_RANDOM_DIGITS)
        digits--;
    for (unsigned attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        if (*digits)
            randomize(digits, attempt);
        if (give_name(file, path) == 0) {
            file->current_path = path;
            return 0;
        }
        if (errno != EEXIST || (!*digits && unlinkat(file->dir, path, 0) < 0))
            return -1;
    }
    errno = EEXIST;
    return -1;
}

int publish_begin(struct pending_file *file, int dir, const char *path,
                  struct publish_options options)
{
    *file = (struct pending_file){.fd = -1, .options = options, .dir = dir};
    size_t size = strlen(path) + 1;
    file->path = memcpy(arena_alloc(&file->arena, size), path, size);
    file->options.mode = options.mode ? options.mode : 0600;
    if (!options.temp_name) {
        if (create_at(file, path) < 0)
            return -1;
        file->current_path = file->path;
        return 0;
    }
    file->options.temp_name = arena_strdup(&file->arena, options.temp_name);
    if (options.start_unnamed)
        file->fd = openat(dir, path_parent(&file->arena, path), O_RDWR | O_TMPFILE | O_CLOEXEC,
                          file->options.mode);
    return file->fd >= 0 ? 0 : take_temp_name(file, create_at);
}

/* A link cannot replace a file, so a name that is taken is reached through the temporary one. */
static int link_unnamed(struct pending_file *file)
{
    if (link_at(file, file->path) == 0) {
        file->current_path = file->path;
        return 0;
    }
    return errno == EEXIST ? take_temp_name(file, link_at) : -1;
}

static int rename_into_place(const struct pending_file *file)
{
    int dir = file->dir;
    if (!file->options.no_replace)
        return renameat(dir, file->current_path, dir, file->path);
    /* Network file systems lack RENAME_NOREPLACE, and FAT lacks hard links. */
    if (renameat2(dir, file->current_path, dir, file->path, RENAME_NOREPLACE) == 0)
        return 0;
    if (errno != EINVAL || linkat(dir, file->current_path, dir, file->path, 0) < 0)
        return -1;
    unlinkat(dir, file->current_path, 0);
    return 0;
}

int publish_commit(struct pending_file *file)
{
    if ((file->options.sync_file && fsync(file->fd) < 0) ||
        (!file->current_path && link_unnamed(file) < 0))
        return -1;
    /* NFS and a guest's shared folder may report a full disk only at the close. */
    if (close(fd_take(&file->fd)) < 0 ||
        (file->current_path != file->path && rename_into_place(file) < 0))
        return -1;
    file->current_path = NULL;
    return file->options.sync_dir ? file_sync(file->dir, path_parent(&file->arena, file->path)) : 0;
}

int publish_commit_as(struct pending_file *file, const char *path)
{
    file->path = arena_strdup(&file->arena, path);
    return publish_commit(file);
}

void publish_abort(struct pending_file *file)
{
    int saved = errno;
    fd_close(&file->fd);
    if (file->current_path)
        unlinkat(file->dir, file->current_path, 0);
    arena_free(&file->arena);
    *file = PENDING_FILE_NONE;
    errno = saved;
}

int publish_bytes(int dir, const char *path, const void *bytes, size_t length,
                  struct publish_options options)
{
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    if (publish_begin(&file, dir, path, options) < 0 || fd_write_all(file.fd, bytes, length) < 0)
        return -1;
    return publish_commit(&file);
}

int file_sync(int dir, const char *path)
{
    AUTO_FD int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -1 : fsync(fd);
}
