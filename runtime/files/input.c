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
#include "runtime/files/input_copy.h"

struct staging {
    struct input_walk walk; /* first, so that the visitor can find the rest */
    const struct workspace *workspace;
    bool changes_owner;
};

void input_act_as_task(const struct workspace *workspace, bool as_task)
{
    int saved = errno;
    setfsgid(as_task ? workspace->gid : getegid());
    setfsuid(as_task ? workspace->uid : geteuid());
    errno = saved;
}

static void act_as_task(const struct staging *staging, bool as_task)
{
    if (staging->changes_owner)
        input_act_as_task(staging->workspace, as_task);
}

#define AS_TASK(staging, call)                                                                     \
    __extension__({                                                                                \
        act_as_task(staging, true);                                                                \
        int result_ = (call);                                                                      \
        act_as_task(staging, false);                                                               \
        result_;                                                                                   \
    })

static int64_t copy_file(struct staging *staging, int from, const struct input_entry *entry,
                         char sha256[SHA256_HEX_SIZE])
{
    AUTO_FD int to = AS_TASK(staging, input_create_file(entry->destination, entry->name));
    int64_t size = to < 0 ? -1 : input_walk_read(&staging->walk, from, &entry->status, to, sha256);
    return size < 0 || AS_TASK(staging, input_copy_attributes(to, &entry->status)) < 0 ? -1 : size;
}

static int copy_entry(struct input_walk *walk, struct input_entry *entry)
{
    struct staging *staging = (struct staging *)walk;
    char sha256[SHA256_HEX_SIZE];
    if (S_ISLNK(entry->status.st_mode)) {
        const char *text = input_walk_add_link(walk, entry, sha256);
        if (!text)
            return -1;
        return AS_TASK(staging,
                       input_make_symlink(text, entry->destination, entry->name, &entry->status));
    }
    const char *first_path = input_walk_add_if_hard_link(walk, &entry->status);
    if (first_path)
        return AS_TASK(staging, input_make_hard_link(staging->workspace->dir, first_path,
                                                     entry->destination, entry->name));
    AUTO_FD int from = input_walk_open(walk, entry);
    if (from < 0)
        return -1;
    if (S_ISREG(entry->status.st_mode)) {
        int64_t size = copy_file(staging, from, entry, sha256);
        if (size < 0)
            return -1;
        input_walk_add_file(walk, &entry->status, sha256, (uint64_t)size);
        return 0;
    }
    input_walk_add(walk, S_IFDIR, NULL);
    AUTO_FD int to = AS_TASK(staging, input_make_dir(entry->destination, entry->name));
    if (to < 0 || input_walk_members(walk, fd_take(&from), to) < 0)
        return -1;
    return AS_TASK(staging, input_copy_attributes(to, &entry->status));
}

static int relink(int root, const struct hard_link *link)
{
    const char *name = path_basename(link->path);
    struct stat parent;
    AUTO_FD int dir = input_open_parent(root, link->path);
    if (dir < 0 || fstat(dir, &parent) < 0 || unlinkat(dir, name, 0) < 0 ||
        input_make_hard_link(root, link->first_path, dir, name) < 0)
        return -1;
    return input_copy_attributes(dir, &parent);
}

/*
 * Overlayfs would split a file's names at the first write. A link that is made in the overlay
 * copies the file up, and is a true one.
 */
static int complete_overlay(struct staging *staging, const struct input_snapshot *snapshot)
{
    staging->walk.totals = snapshot->totals;
    LIST_EACH (link, snapshot->hard_links) {
        staging->walk.path = link->path;
        if (AS_TASK(staging, relink(staging->workspace->dir, link)) < 0)
            return -1;
    }
    return 0;
}

static int stage_dir(struct staging *staging, const char *dir,
                     const struct input_snapshot *snapshot, const struct staging_options *options)
{
    if (!snapshot) {
        int result = input_walk_host_dir(&staging->walk, dir, staging->workspace->dir);
        input_walk_report(&staging->walk, options->arena, options->withheld);
        return result;
    }
    LIST_EACH (withheld, snapshot->withheld)
        LIST_PUSH(options->arena, *options->withheld, *withheld);
    if (staging->workspace->has_lower)
        return complete_overlay(staging, snapshot);
    staging->walk.totals.skipped = snapshot->totals.skipped;
    return input_walk_host_dir(&staging->walk, snapshot->tree, staging->workspace->dir);
}

static int write_beneath(int workspace, const struct input_file *file)
{
    const char *name = path_basename(file->path);
    AUTO_FD int dir = input_open_parent(workspace, file->path);
    if (dir < 0 || (unlinkat(dir, name, 0) < 0 && errno != ENOENT))
        return -1;
    AUTO_FD int to = input_create_file(dir, name);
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
        staging->walk.totals.bytes += file->length;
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

int inputs_stage(const struct inputs *inputs, const struct workspace *workspace,
                 struct staging_options options, json_t **summary, struct error *err)
{
    struct staging staging = {
        {copy_entry, options.interrupt}, workspace, workspace->uid != geteuid()};
    const struct input_snapshot *snapshot =
        options.snapshot && options.snapshot->tree ? options.snapshot : NULL;
    /* A snapshot has been filtered already, where git's index could be found. */
    input_walk_begin(&staging.walk,
                     snapshot ? (struct input_rules){options.rules.denied} : options.rules);
    int result = 0;
    if (inputs->dir && stage_dir(&staging, inputs->dir, snapshot, &options) < 0)
        result = explain(&staging, err);
    else if (inputs->dir && options.after_dir)
        result = options.after_dir(options.context, err);
    if (result == 0 && write_files(&staging, inputs) < 0)
        result = explain(&staging, err);
    if (result == 0) {
        *summary = input_walk_summary(&staging.walk);
        json_object_set_new(*summary, "copy_on_write",
                            json_boolean(snapshot && workspace->has_lower));
    }
    input_walk_free(&staging.walk);
    return result;
}
