#include "backends/microvm/sync/content.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fs/extent.h"
#include "base/fs/fd.h"

enum {
    NS_PER_SECOND = 1000 * 1000 * 1000,
    NS_PER_MS = 1000 * 1000,
    LONGEST_WAIT_MS = 25 /* two ticks at the slowest rate */
};

enum sync_writers sync_writers_of(int root, bool is_idle)
{
    struct statfs status;
    if (is_idle)
        return WRITERS_NONE;
    return fstatfs(root, &status) == 0 && status.f_type == EXT4_SUPER_MAGIC ? WRITERS_SET_TIMES
                                                                            : WRITERS_UNSEEN;
}

/* No change from now on gets an earlier time than this. */
static int64_t file_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

/* A time without a fraction may come from a file system that keeps none. */
static int64_t settles_at(const struct sync_stamp *stamp)
{
    return stamp->changed_ns + (stamp->changed_ns % NS_PER_SECOND ? 1 : NS_PER_SECOND);
}

void sync_settle_all(struct sync_index *index)
{
    int64_t now = file_clock_ns();
    int waited_ms = 0;
    LIST_EACH (file, index->files) {
        int64_t due = settles_at(&(*file)->stamp);
        for (; now < due && waited_ms < LONGEST_WAIT_MS; waited_ms++) {
            nanosleep(&(struct timespec){.tv_nsec = NS_PER_MS}, NULL);
            now = file_clock_ns();
        }
        (*file)->stamp.is_settled = now >= due;
    }
}

/* The lease goes at once, since it would hold up whoever opens the file for writing. */
static bool has_no_writer(int fd)
{
    return fcntl(fd, F_SETLEASE, F_RDLCK) == 0 && fcntl(fd, F_SETLEASE, F_UNLCK) == 0;
}

static int open_to_read(int dir, const char *name)
{
    return member_open(dir, name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
}

static int open_unlocked(int dir, const char *name)
{
    AUTO_FD int locked = member_open(dir, name, O_PATH);
    struct stat status;
    if (locked < 0 || fstat(locked, &status) < 0 || !S_ISREG(status.st_mode) ||
        path_fd_chmod(locked, status.st_mode | S_IRUSR) < 0) {
        errno = EACCES;
        return -1;
    }
    AUTO_FD int fd = open_to_read(dir, name);
    return path_fd_chmod(locked, status.st_mode) < 0 ? -1 : fd_take(&fd);
}

int sync_content_open(int dir, const char *name, enum sync_writers writers,
                      struct sync_stamp *stamp)
{
    AUTO_FD int fd = open_to_read(dir, name);
    if (fd < 0 && errno == EACCES && writers == WRITERS_NONE)
        fd = open_unlocked(dir, name);
    if (fd < 0 && errno != ENXIO) /* which is a socket */
        return -1;
    /* In this order: a writer that comes after the lease sets a time of `now` or later. */
    int64_t now = file_clock_ns();
    bool shows_changes =
        writers == WRITERS_NONE || (writers == WRITERS_SET_TIMES && has_no_writer(fd));
    if (fd >= 0 && sync_stamp_read(fd, "", stamp, NULL) < 0)
        return -1;
    if (fd < 0 || !S_ISREG(stamp->mode)) {
        errno = ENOENT;
        return -1;
    }
    stamp->is_settled = shows_changes && now >= settles_at(stamp);
    return fd_take(&fd);
}

/* Returns where it stopped, which is before `end` if the file has shrunk; or -1. */
static off_t send_range(struct sync_writer *writer, int fd, off_t at, off_t end, uint64_t *bytes)
{
    size_t room = (size_t)MIN(end - at, SYNC_MAX_DATA);
    AUTO_FREE char *data = must_resize(NULL, room, 1);
    while (at < end && !writer->errnum) {
        ssize_t got = pread(fd, data, MIN(room, (size_t)(end - at)), at);
        if (got <= 0)
            return got < 0 ? -1 : at;
        sync_write(writer, (struct sync_record){SYNC_DATA, .number = at, .data = data,
                                                .length = (size_t)got});
        at += got;
        *bytes += (uint64_t)got;
    }
    return at;
}

/* Returns the size to give the file, or -1. What was appended since the stamp is left for later. */
static off_t send_extents(struct sync_writer *writer, int fd, off_t size, uint64_t *bytes)
{
    for (off_t at = 0; at < size;) {
        const struct file_extent data = extent_find(fd, at, size);
        /* The rest is a hole, or the file has shrunk. */
        if (data.start == size) {
            off_t size_now = lseek(fd, 0, SEEK_END);
            return size_now < 0 ? -1 : MAX(at, MIN(size, size_now));
        }
        at = send_range(writer, fd, data.start, data.end, bytes);
        if (at < data.end)
            return at;
    }
    return size;
}

int sync_content_send(struct sync_writer *writer, int fd, const char *name,
                      const struct sync_stamp *stamp, uint64_t *bytes)
{
    sync_write(writer, (struct sync_record){SYNC_FILE, .name = name,
                                            .number = MIN(stamp->size, stamp->allocated)});
    /* A file of one block has no hole that is worth two more calls. */
    bool is_small = stamp->size > 0 && stamp->size <= 4096 && stamp->allocated > 0;
    off_t size = is_small ? send_range(writer, fd, 0, stamp->size, bytes)
                          : send_extents(writer, fd, stamp->size, bytes);
    if (size < 0)
        return -1;
    sync_write(writer, (struct sync_record){SYNC_FILE_END, .mode = stamp->mode,
                                            .modified = stamp->modified, .number = size});
    return 0;
}
