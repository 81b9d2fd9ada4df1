/*
 * WRITE. Until the content is whole, nothing that has a name changes, and no folder is made.
 *
 * The old and the new content both take room until then. Unfinished archives and moves, and in a
 * guest also writes, have a temporary name that checkpoints skip.
 */
#include <fcntl.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/version.h"
#include "programs/executor/file_jobs.h"
#include "programs/executor/file_watch.h"
#include "runtime/files/upload_temp.h"

enum {
    UPLOAD_WINDOW = 1024 * 1024,
    NEW_FILE_MODE = 0644
};

void upload_open_window(struct active_job *job)
{
    job_reply_credit(job, UPLOAD_WINDOW);
}

void upload_acknowledge(struct active_job *job, size_t *taken, size_t length)
{
    *taken += length;
    if (*taken < UPLOAD_WINDOW / 4)
        return;
    job_reply_credit(job, *taken);
    *taken = 0;
}

struct new_file {
    struct location location;
    struct pending_file pending;
    mode_t mode;
    size_t taken;
    bool is_conditional;
    uint64_t old_size, old_checksum;
};

/* A file without a name is in no checkpoint, and a kill leaves nothing. It is named through /proc.
 */
struct publish_options upload_options(unsigned flags)
{
    struct stat status;
    bool can_link =
        (flags & FILE_MAY_LINK) && fstatat(AT_FDCWD, "/proc/self/fd/0", &status, 0) == 0;
    return (struct publish_options){.temp_name = UPLOAD_TEMP_NAME, .start_unnamed = can_link};
}

static int begin_file(struct new_file *file, const struct workspace_root *root, const char *path,
                      unsigned locate_flags, unsigned flags)
{
    struct location *location = &file->location;
    struct stat old;
    file->pending = PENDING_FILE_NONE;
    if (locate(location, root, path, locate_flags | LOCATE_LAST_LINK | LOCATE_MISSING) < 0)
        return -1;
    bool exists = stat_regular_at(location->dir, location->name, &old) == 0;
    if (!exists && errno != ENOENT)
        return -1;
    file->mode = exists ? old.st_mode & ACCESSPERMS : NEW_FILE_MODE;
    if ((flags & FILE_MAKES_DIRS_FIRST) && location_make_dirs(location) < 0)
        return -1;
    return publish_begin(&file->pending, location->dir,
                         flags & FILE_MAKES_DIRS_FIRST ? location->name
                                                       : path_basename(location->name),
                         upload_options(flags));
}

/* Linux has no conditional rename, so this comes just before the rename, and ends with a stat. */
static int check_condition(const struct new_file *file)
{
    const struct location *location = &file->location;
    struct stat opened, now;
    uint64_t checksum;
    AUTO_FD int old = open_regular_at(location->dir, location->name, &opened);
    if (old < 0 || checksum_file(old, file->old_size, &checksum) < 0)
        return errno == ENOENT || errno == ERRNO_CHANGED ? fail_with(ERRNO_OUTDATED) : -1;
    bool is_same = (uint64_t)opened.st_size == file->old_size && checksum == file->old_checksum &&
                   stat_regular_at(location->dir, location->name, &now) == 0 &&
                   is_same_file_version(&opened, &now);
    return is_same ? 0 : fail_with(ERRNO_OUTDATED);
}

static int commit_file(struct new_file *file)
{
    const struct location *location = &file->location;
    if (fchmod(file->pending.fd, file->mode) < 0 ||
        (!file->is_conditional && location_make_dirs(location) < 0))
        return -1;
    bool is_new = stat_regular_at(location->dir, location->name, &(struct stat){0}) < 0;
    watches_catch_up(NULL);
    if ((file->is_conditional && check_condition(file) < 0) ||
        publish_commit_as(&file->pending, location->name) < 0)
        return -1;
    watches_catch_up(&(struct own_write){path_basename(location->name), is_new});
    return 0;
}

static void new_file_free(struct new_file *file)
{
    publish_abort(&file->pending);
    location_free(&file->location);
}

static int write_whole(const struct workspace_root *root, const struct input_file *input,
                       unsigned flags)
{
    __attribute__((cleanup(new_file_free))) struct new_file file = {0};
    if (begin_file(&file, root, input->path, 0, flags | FILE_MAKES_DIRS_FIRST) < 0 ||
        fd_write_all(file.pending.fd, input->content, input->length) < 0)
        return -1;
    file.mode |= input->executable ? 0111 : 0;
    return commit_file(&file);
}

bool job_write_files(struct active_job *job, const struct executor_job *frame)
{
    for (size_t i = 0; i < frame->files.count; i++) {
        if (write_whole(job->root, &frame->files.items[i], frame->flags) < 0) {
            job_reply_file_error(job, i);
            return false;
        }
    }
    return true;
}

/* The temporary file has gone by the time that the client hears of a failure. */
static void end_write(struct active_job *job, int result)
{
    publish_abort(&((struct new_file *)job->state)->pending);
    job_finish(job, result);
}

static void start_write(struct active_job *job, const struct executor_job *first)
{
    struct new_file *file = job->state;
    if (begin_file(file, job->root, first->path, LOCATE_HOME, first->flags) < 0) {
        end_write(job, -1);
        return;
    }
    if (first->flags & FILE_HAS_MODE)
        file->mode = first->mode;
    file->is_conditional = first->flags & FILE_IS_CONDITIONAL;
    file->old_size = first->old_size;
    file->old_checksum = first->old_checksum;
    upload_open_window(job);
}

static void hear_write(struct active_job *job, const struct executor_job *frame)
{
    struct new_file *file = job->state;
    if (frame->kind == JOB_DATA_END)
        end_write(job, commit_file(file));
    else if (frame->kind != JOB_DATA)
        end_write(job, fail_with(ECANCELED));
    else if (fd_write_all(file->pending.fd, frame->bytes, frame->length) < 0)
        end_write(job, -1);
    else
        upload_acknowledge(job, &file->taken, frame->length);
}

static void release_write(struct active_job *job)
{
    new_file_free(job->state);
}

const struct job_type write_job = {sizeof(struct new_file), start_write, hear_write,
                                   .release = release_write};
