#include "runtime/files/input.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"

struct staging {
    struct input_walk walk; /* first, so that the visitor can find the rest */
    const struct workspace *workspace;
    bool changes_owner;
};

/* Files are made as the task's user: a tmpfs in its user namespace can hold no other owner. */
static void act_as_task(const struct staging *staging, bool as_task)
{
    if (!staging->changes_owner)
        return;
    int saved = errno;
    setfsgid(as_task ? staging->workspace->gid : getegid());
    setfsuid(as_task ? staging->workspace->uid : geteuid());
    errno = saved;
}

#define AS_TASK(staging, call)                                                                     \
    __extension__({                                                                                \
        act_as_task(staging, true);                                                                \
        int result_ = (call);                                                                      \
        act_as_task(staging, false);                                                               \
        result_;                                                                                   \
    })

/* Build tools go by the times, and the owner can always read what is theirs. */
static int copy_attributes(int to, const struct stat *status)
{
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    mode_t mode = (status->st_mode & 0777) | (S_ISDIR(status->st_mode) ? 0700 : 0400);
    return fchmod(to, mode) < 0 ? -1 : futimens(to, times);
}

static int create_file(int dir, const char *name, mode_t mode)
{
    return openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

static int make_subdir(int dir, const char *name)
{
    return mkdirat(dir, name, 0755) < 0 && errno != EEXIST ? -1 : fd_open_dir(dir, name);
}

static int copy_file(struct staging *staging, int from, const struct input_entry *entry)
{
    char sha256[SHA256_HEX_SIZE];
    AUTO_FD int to = AS_TASK(staging, create_file(entry->destination, entry->name, 0600));
    if (to < 0 || input_walk_read(&staging->walk, from, to, sha256) < 0)
        return -1;
    input_walk_add(&staging->walk, entry->status.st_mode, sha256);
    return AS_TASK(staging, copy_attributes(to, &entry->status));
}

static int copy_entry(struct input_walk *walk, struct input_entry *entry)
{
    struct staging *staging = (struct staging *)walk;
    if (input_walk_leaves_out(walk, &entry->status)) {
        walk->skipped++;
        return 0;
    }
    if (S_ISLNK(entry->status.st_mode)) {
        const char *text = input_walk_add_link(walk, entry);
        return text ? AS_TASK(staging, symlinkat(text, entry->destination, entry->name)) : -1;
    }
    AUTO_FD int from = input_walk_open(walk, entry);
    if (from < 0)
        return -1;
    if (S_ISREG(entry->status.st_mode))
        return copy_file(staging, from, entry);
    input_walk_add(walk, S_IFDIR, NULL);
    AUTO_FD int to = AS_TASK(staging, make_subdir(entry->destination, entry->name));
    if (to < 0 || input_walk_members(walk, fd_take(&from), to) < 0)
        return -1;
    return AS_TASK(staging, copy_attributes(to, &entry->status));
}

static int copy_dir(struct staging *staging, const char *path)
{
    int from = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return from < 0 ? -1 : input_walk_members(&staging->walk, from, staging->workspace->dir);
}

/* One name at a time and through no link, since the copied folder may hold links to anywhere. */
static int write_beneath(int workspace, const struct input_file *file)
{
    AUTO_FREE char *names = must_strdup(file->path);
    AUTO_FD int dir = fd_open_dir(workspace, ".");
    char *rest = names;
    const char *name = strsep(&rest, "/");
    for (; rest && dir >= 0; name = strsep(&rest, "/")) {
        AUTO_FD int parent = fd_take(&dir);
        dir = make_subdir(parent, name);
    }
    if (dir < 0 || (unlinkat(dir, name, 0) < 0 && errno != ENOENT))
        return -1;
    AUTO_FD int to = create_file(dir, name, 0600);
    if (to < 0 || fchmod(to, file->executable ? 0755 : 0644) < 0)
        return -1;
    return fd_write_all(to, file->content, file->length);
}

static int write_files(struct staging *staging, const struct inputs *inputs)
{
    LIST_EACH (file, inputs->files) {
        staging->walk.path = file->path;
        if (AS_TASK(staging, write_beneath(staging->workspace->dir, file)) < 0)
            return -1;
        input_walk_add(&staging->walk, file->executable ? S_IXUSR : 0, file->sha256);
        staging->walk.bytes += file->length;
    }
    return 0;
}

static int explain(const struct staging *staging, struct error *err)
{
    if (errno == ELOOP)
        error_set(err, "the input nests deeper than the cap of %d folders", MAX_INPUT_DEPTH);
    else
        error_errno(err, "cannot copy the input '%.600s'", staging->walk.path);
    if (err->errnum == ENOSPC)
        error_remedy(
            err, "the input is more than the task's 'disk' or 'files' limit, or the disk is full");
    return error_classify(err, ERROR_INVALID_INPUT);
}

bool inputs_exist(const struct inputs *inputs)
{
    return inputs->dir || inputs->archive || inputs->files.count > 0;
}

int inputs_check(const struct inputs *inputs, const string_list *withheld, struct error *err)
{
    char resolved[PATH_MAX];
    if (!inputs->dir)
        return 0;
    AUTO_FD int dir = open(inputs->dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0 || !realpath(inputs->dir, resolved)) {
        error_errno(err, "--input %s", inputs->dir);
        return error_classify(err, ERROR_INVALID_INPUT);
    }
    LIST_EACH (path, *withheld)
        if (path_is_within(resolved, *path))
            return error_coded(err, ERROR_INVALID_INPUT, "--input %s: tasks are denied %s",
                               inputs->dir, *path);
    return 0;
}

int inputs_stage(const struct inputs *inputs, const string_list *withheld,
                 const struct input_survey *survey, const struct workspace *workspace,
                 int interrupt, json_t **summary, struct error *err)
{
    struct staging staging = {{copy_entry, interrupt}, workspace, workspace->uid != geteuid()};
    input_walk_begin(&staging.walk, withheld);
    if (workspace->shares_input) {
        staging.walk.digest = survey->digest;
        staging.walk.files = survey->files;
        staging.walk.bytes = survey->bytes;
    }
    int result = 0;
    if ((inputs->dir && !workspace->shares_input && copy_dir(&staging, inputs->dir) < 0) ||
        write_files(&staging, inputs) < 0) {
        result = explain(&staging, err);
    } else {
        *summary = input_walk_summary(&staging.walk);
        json_object_set_new(*summary, "copy_on_write", json_boolean(workspace->shares_input));
    }
    input_walk_free(&staging.walk);
    return result;
}
