#include "backends/microvm/sync/apply.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "backends/microvm/sync/cursor.h"
#include "base/fs/fd.h"
#include "base/fs/tree.h"
#include "base/ipc/sync_channel.h"

/* Makes what a record describes under `name`, or fails with EEXIST. */
typedef int entry_maker(const struct sync_place *place, const struct sync_record *record,
                        const char *name);

static mode_t permissions(mode_t wanted, bool is_folder)
{
    return wanted & (ACCESSPERMS | S_ISVTX | (is_folder ? S_ISGID : 0));
}

static bool is_full(int errnum)
{
    return errnum == ENOSPC || errnum == EDQUOT;
}

int sync_remove(int dir, const char *name)
{
    struct error err = {0};
    if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -1;
    int result = tree_remove_at(dir, name, &err);
    errno = err.errnum;
    return result;
}

static int set_owner(const struct sync_place *place, const char *name)
{
    const struct sync_receive_options *options = place->options;
    return options->sets_owner
               ? fchownat(place->dir, name, options->uid, options->gid, AT_SYMLINK_NOFOLLOW)
               : 0;
}

/* The type is the entry's own, whatever the record says: chmod would follow a link. */
static int set_attributes_of(int fd, const struct sync_record *record)
{
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    mode_t mode = permissions(record->mode, S_ISDIR(status.st_mode));
    if (!S_ISLNK(status.st_mode) && (status.st_mode & ALLPERMS) != mode &&
        path_fd_chmod(fd, mode) < 0)
        return -1;
    return path_fd_set_modified(fd, record->modified);
}

int sync_set_attributes(const struct sync_place *place, const struct sync_record *record)
{
    AUTO_FD int fd = member_open(place->dir, record->name, O_PATH);
    return set_attributes_of(fd, record);
}

/* The root was not made by a sync, and may belong to someone else. */
int sync_set_root_attributes(int root, const struct sync_record *record)
{
    return set_attributes_of(root, record) < 0 && errno != EPERM ? -1 : 0;
}

static int finish_entry(const struct sync_place *place, const struct sync_record *record)
{
    return set_owner(place, record->name) < 0 ? -1 : sync_set_attributes(place, record);
}

static int rename_over(int from_dir, const char *from, int dir, const char *name)
{
    if (renameat(from_dir, from, dir, name) == 0)
        return 0;
    return errno == EISDIR && sync_remove(dir, name) == 0 ? renameat(from_dir, from, dir, name)
                                                          : -1;
}

static int make_or_replace(const struct sync_place *place, const struct sync_record *record,
                           entry_maker *make)
{
    if (make(place, record, record->name) == 0)
        return 0;
    if (errno != EEXIST)
        return -1;
    uint64_t number = 0;
    char temp[sizeof SYNC_TEMP_PREFIX + 16];
    (void)!getrandom(&number, sizeof number, GRND_NONBLOCK);
    snprintf(temp, sizeof temp, SYNC_TEMP_PREFIX "%016" PRIx64, number);
    if (make(place, record, temp) < 0)
        return -1;
    int result = rename_over(place->dir, temp, place->dir, record->name), errnum = errno;
    /* A rename that succeeds also leaves it, if both names are of one file. */
    unlinkat(place->dir, temp, 0);
    errno = errnum;
    return result;
}

int sync_make_folder(const struct sync_place *place, const struct sync_record *record)
{
    if (mkdirat(place->dir, record->name, S_IRWXU) == 0)
        return set_owner(place, record->name);
    if (errno != EEXIST)
        return -1;
    if (unlinkat(place->dir, record->name, 0) < 0)
        return errno == EISDIR ? 0 : -1;
    return mkdirat(place->dir, record->name, S_IRWXU) < 0 ? -1 : set_owner(place, record->name);
}

static int new_symlink(const struct sync_place *place, const struct sync_record *record,
                       const char *name)
{
    return symlinkat(record->other, place->dir, name);
}

int sync_make_symlink(const struct sync_place *place, const struct sync_record *record)
{
    return make_or_replace(place, record, new_symlink) < 0 ? -1 : finish_entry(place, record);
}

static int new_node(const struct sync_place *place, const struct sync_record *record,
                    const char *name)
{
    return mknodat(place->dir, name, S_ISSOCK(record->mode) ? S_IFSOCK : S_IFIFO, 0);
}

int sync_make_node(const struct sync_place *place, const struct sync_record *record)
{
    return make_or_replace(place, record, new_node) < 0 ? -1 : finish_entry(place, record);
}

int sync_make_mount_point(const struct sync_place *place, const struct sync_record *record)
{
    if ((S_ISDIR(record->mode) ? mkdirat(place->dir, record->name, S_IRWXU)
                               : mknodat(place->dir, record->name, S_IFREG, 0)) < 0)
        return errno == EEXIST ? 0 : -1;
    return finish_entry(place, record);
}

/* Folders never move, so a cursor's way up is always the way that it came. */
static int require_regular_source(const struct sync_place *place, const struct sync_record *record)
{
    struct stat status;
    if (fstatat(place->source_dir, record->other, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    errno = EINVAL;
    return S_ISREG(status.st_mode) ? 0 : -1;
}

int sync_move(const struct sync_place *place, const struct sync_record *record)
{
    if (require_regular_source(place, record) < 0 ||
        rename_over(place->source_dir, record->other, place->dir, record->name) < 0)
        return -1;
    /* The rename has done nothing if both names are of one file. */
    return unlinkat(place->source_dir, record->other, 0) < 0 && errno != ENOENT ? -1 : 0;
}

static int new_link(const struct sync_place *place, const struct sync_record *record,
                    const char *name)
{
    return linkat(place->source_dir, record->other, place->dir, name, 0);
}

int sync_link(const struct sync_place *place, const struct sync_record *record)
{
    return require_regular_source(place, record) < 0 ? -1
                                                     : make_or_replace(place, record, new_link);
}

int sync_file_begin(struct incoming_file *file, int dir, const struct sync_record *record)
{
    const struct publish_options options = {SYNC_TEMP_PREFIX "XXXXXXXXXXXXXXXX",
                                            .start_unnamed = true};
    *file = (struct incoming_file){.expected = record->number};
    return publish_begin(&file->pending, dir, record->name, options);
}

/* On a disk that cannot hold both versions, the old one goes, if the new one will then fit. */
static bool drop_old_version(const struct incoming_file *file)
{
    const struct pending_file *pending = &file->pending;
    struct stat old;
    int errnum = errno;
    bool is_dropped = fstatat(pending->dir, pending->path, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
                      old.st_nlink == 1 && old.st_blocks * 512 >= file->expected &&
                      unlinkat(pending->dir, pending->path, 0) == 0;
    errno = errnum;
    return is_dropped;
}

int sync_file_write(struct incoming_file *file, const struct sync_record *record)
{
    for (size_t done = 0; done < record->length;) {
        ssize_t written = pwrite(file->pending.fd, (const char *)record->data + done,
                                 record->length - done, record->number + (off_t)done);
        if (written < 0 && !(is_full(errno) && drop_old_version(file)))
            return -1;
        if (written > 0) {
            done += (size_t)written;
            file->expected -= written;
            file->end = record->number + (off_t)done;
        }
    }
    return 0;
}

/* A file cannot be renamed over a folder, and a failed commit cannot be repeated. */
static int remove_folder_in_the_way(const struct pending_file *pending)
{
    struct stat status;
    bool is_folder = fstatat(pending->dir, pending->path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                     S_ISDIR(status.st_mode);
    return is_folder ? sync_remove(pending->dir, pending->path) : 0;
}

int sync_file_finish(struct incoming_file *file, const struct sync_receive_options *options,
                     const struct sync_record *record)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, record->modified};
    int fd = file->pending.fd;
    if ((file->end != record->number && ftruncate(fd, record->number) < 0) ||
        (options->sets_owner && fchownat(fd, "", options->uid, options->gid, AT_EMPTY_PATH) < 0) ||
        fchmod(fd, permissions(record->mode, false)) < 0 || futimens(fd, times) < 0 ||
        remove_folder_in_the_way(&file->pending) < 0)
        return -1;
    return publish_commit(&file->pending);
}
