#include "runtime/files/input_walk.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/extent.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    CHUNK = 128 * 1024,
    ENTRIES_PER_INTERRUPT_CHECK = 64
};

void input_walk_begin(struct input_walk *walk, struct input_rules rules)
{
    walk->chunk = arena_alloc(&walk->arena, CHUNK);
    walk->denied_paths = rules.denied;
    LIST_EACH (path, *rules.denied) {
        struct stat status;
        if (stat(*path, &status) == 0)
            LIST_PUSH(&walk->arena, walk->denied, {status.st_dev, status.st_ino});
    }
    path_filter_begin(&walk->filter, rules.policy, &walk->git);
    walk->linked_by_id = json_object();
    digest_begin(&walk->totals.digest);
    walk_begin(&walk->tree, WALK_SORTED, -1, ".");
    walk->path = "";
}

void input_walk_free(struct input_walk *walk)
{
    json_decref(walk->linked_by_id);
    json_decref(walk->linked_withheld);
    path_filter_free(&walk->filter);
    git_trees_close(&walk->git);
    walk_free(&walk->tree);
    arena_free(&walk->arena);
}

void input_walk_report(const struct input_walk *walk, struct arena *arena, withheld_list *out)
{
    LIST_EACH (withheld, walk->withheld)
        LIST_PUSH(arena, *out, {arena_strdup(arena, withheld->path), withheld->reason});
}

static int check_interrupt(const struct input_walk *walk)
{
    if (fd_wait(walk->interrupt, POLLIN, 0) <= 0)
        return 0;
    errno = ECANCELED;
    return -1;
}

static bool is_denied_on_host(const struct input_walk *walk, const struct stat *status)
{
    LIST_EACH (path, walk->denied_inside)
        if (path_is_within(walk->path, *path))
            return true;
    LIST_EACH (id, walk->denied)
        if (id->device == status->st_dev && id->inode == status->st_ino)
            return true;
    return false;
}

/* The withheld name may come later in the walk, so the first such file starts a search. */
static int judge_by_inode(struct input_walk *walk, const struct stat *status, enum withholding *out)
{
    char key[FILE_KEY_SIZE];
    *out = is_denied_on_host(walk, status) ? WITHHELD_DENIED : GIVEN;
    if (*out != GIVEN || !S_ISREG(status->st_mode) || status->st_nlink < 2)
        return 0;
    if (!walk->linked_withheld &&
        path_filter_survey(&walk->filter, walk->root, walk->linked_withheld = json_object()) < 0)
        return -1;
    if (json_object_get(walk->linked_withheld, path_filter_file_key(status, key)))
        *out = WITHHELD_HARD_LINK;
    return 0;
}

/* The one place that decides what a task is not given. Returns 1 for that, 0, or -1. */
static int leave_out(struct input_walk *walk, const struct stat *status)
{
    enum withholding reason;
    if (!S_ISREG(status->st_mode) && !S_ISLNK(status->st_mode) && !S_ISDIR(status->st_mode))
        return 1;
    if (judge_by_inode(walk, status, &reason) < 0)
        return -1;
    enum withholding by_name =
        reason == WITHHELD_DENIED ? reason : path_filter_judge(&walk->filter, &walk->tree);
    if (by_name == GIVEN && reason == GIVEN)
        return 0;
    LIST_PUSH(&walk->arena, walk->withheld,
              {arena_strdup(&walk->arena, walk->path), by_name == GIVEN ? reason : by_name});
    return 1;
}

static int visit(struct input_walk *walk, int destination)
{
    struct input_entry entry = {walk->tree.dir, walk->tree.name, .destination = destination};
    walk->path = walk->tree.path.data;
    if (walk->totals.files % ENTRIES_PER_INTERRUPT_CHECK == 0 && check_interrupt(walk) < 0)
        return -1;
    if (walk_stat(&walk->tree, &entry.status) < 0)
        return errno == ENOENT ? 0 : -1;
    int left_out = leave_out(walk, &entry.status);
    if (left_out != 0) {
        walk->totals.skipped++;
        return left_out < 0 ? -1 : 0;
    }
    if (walk->visit(walk, &entry) < 0 && !walk->has_vanished)
        return -1;
    walk->has_vanished = false;
    return 0;
}

int input_walk_members(struct input_walk *walk, int dir, int destination)
{
    if (walk->tree.depth > MAX_INPUT_DEPTH) {
        fd_close(&dir);
        errno = ELOOP;
        return -1;
    }
    if (walk_enter(&walk->tree, dir) < 0)
        return -1;
    int more;
    while ((more = walk_next(&walk->tree)) > 0)
        if (visit(walk, destination) < 0)
            return -1;
    return more < 0 ? -1 : walk_leave(&walk->tree);
}

static int walk_root(struct input_walk *walk, int dir, int destination)
{
    walk->root = dir;
    return dir < 0 ? -1 : input_walk_members(walk, fd_open_dir(dir, "."), destination);
}

int input_walk_host_dir(struct input_walk *walk, const char *path, int destination)
{
    LIST_EACH (denied, *walk->denied_paths) {
        const char *rest = path_is_within(*denied, path) ? *denied + strlen(path) : "";
        if (*rest)
            LIST_PUSH(&walk->arena, walk->denied_inside, rest + (*rest == '/'));
    }
    git_trees_open_on_host(&walk->git, path);
    AUTO_FD int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return walk_root(walk, dir, destination);
}

int input_walk_tree(struct input_walk *walk, int dir, int destination)
{
    git_trees_open(&walk->git, dir);
    return walk_root(walk, dir, destination);
}

int input_walk_open(struct input_walk *walk, struct input_entry *entry)
{
    mode_t type = entry->status.st_mode & S_IFMT;
    AUTO_FD int fd =
        openat(entry->dir, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    walk->has_vanished = fd < 0 && errno == ENOENT;
    enum withholding reason;
    if (fd < 0 || fstat(fd, &entry->status) < 0 ||
        judge_by_inode(walk, &entry->status, &reason) < 0)
        return -1;
    if ((entry->status.st_mode & S_IFMT) == type && reason == GIVEN)
        return fd_take(&fd);
    errno = ESTALE;
    return -1;
}

/* Reads the next piece into the walk's chunk. A piece is all hole before `data`, or else data. */
static ssize_t read_piece(struct input_walk *walk, int file, const struct stat *status,
                          off_t offset, struct file_extent *data)
{
    bool is_sparse = status->st_blocks * 512 < status->st_size;
    if (is_sparse && offset >= data->end)
        *data = extent_find(file, offset, status->st_size);
    if (offset < data->start) {
        size_t length = (size_t)MIN(data->start - offset, CHUNK);
        memset(walk->chunk, 0, length);
        return (ssize_t)length;
    }
    off_t length = offset < data->end ? MIN(data->end - offset, CHUNK) : CHUNK;
    return pread(file, walk->chunk, (size_t)length, offset);
}

int64_t input_walk_read(struct input_walk *walk, int file, const struct stat *status, int copy,
                        char sha256[SHA256_HEX_SIZE])
{
    struct digest content;
    off_t size = 0;
    struct file_extent data = {0};
    digest_begin(&content);
    for (ssize_t got; (got = read_piece(walk, file, status, size, &data)) != 0;) {
        bool is_hole = size < data.start;
        if (got < 0 || (got == CHUNK && check_interrupt(walk) < 0))
            return -1;
        size += got;
        if (copy >= 0 && (is_hole ? ftruncate(copy, size) < 0 || lseek(copy, size, SEEK_SET) < 0
                                  : fd_write_all(copy, walk->chunk, (size_t)got) < 0))
            return -1;
        digest_add(&content, walk->chunk, (size_t)got);
    }
    digest_end(&content, sha256);
    return size;
}

const char *input_walk_add_link(struct input_walk *walk, const struct input_entry *entry,
                                char sha256[SHA256_HEX_SIZE])
{
    ssize_t length = readlinkat(entry->dir, entry->name, walk->chunk, CHUNK - 1);
    walk->has_vanished = length < 0 && errno == ENOENT;
    if (length < 0)
        return NULL;
    walk->chunk[length] = '\0';
    sha256_hex(walk->chunk, (size_t)length, sha256);
    input_walk_add(walk, S_IFLNK, sha256);
    return walk->chunk;
}

/* The change time tells a file from a later one that was given its inode number. */
static const char *file_key(const struct stat *status, char key[FILE_KEY_SIZE])
{
    snprintf(key, FILE_KEY_SIZE, "%jx %jx %jx %lx", (uintmax_t)status->st_dev,
             (uintmax_t)status->st_ino, (uintmax_t)status->st_ctim.tv_sec,
             (unsigned long)status->st_ctim.tv_nsec);
    return key;
}

void input_walk_add_file(struct input_walk *walk, const struct stat *status, const char *sha256,
                         uint64_t size)
{
    char key[FILE_KEY_SIZE];
    input_walk_add(walk, status->st_mode, sha256);
    walk->totals.bytes += size;
    if (status->st_nlink < 2)
        return;
    json_object_set_new_nocheck(walk->linked_by_id, file_key(status, key),
                                json_integer((json_int_t)walk->linked_files.count));
    LIST_PUSH(&walk->arena, walk->linked_files,
              {arena_strdup(&walk->arena, walk->path), arena_strdup(&walk->arena, sha256), size});
}

const char *input_walk_add_if_hard_link(struct input_walk *walk, const struct stat *status)
{
    char key[FILE_KEY_SIZE];
    const json_t *position = S_ISREG(status->st_mode) && status->st_nlink > 1
                                 ? json_object_get(walk->linked_by_id, file_key(status, key))
                                 : NULL;
    if (!position)
        return NULL;
    const struct linked_file *first = &walk->linked_files.items[json_integer_value(position)];
    input_walk_add(walk, status->st_mode, first->sha256);
    walk->totals.bytes += first->size;
    LIST_PUSH(&walk->arena, walk->hard_links,
              {arena_strdup(&walk->arena, walk->path), first->path});
    return first->path;
}

void input_walk_add(struct input_walk *walk, mode_t mode, const char *sha256)
{
    const char *kind = S_ISDIR(mode) ? "d -" : S_ISLNK(mode) ? "l " : mode & S_IXUSR ? "x " : "f ";
    digest_add(&walk->totals.digest, kind, strlen(kind));
    if (sha256)
        digest_add(&walk->totals.digest, sha256, SHA256_HEX_SIZE - 1);
    digest_add(&walk->totals.digest, " ", 1);
    digest_add(&walk->totals.digest, walk->path, strlen(walk->path) + 1);
    walk->totals.files++;
}

json_t *input_walk_summary(struct input_walk *walk)
{
    char sha256[SHA256_HEX_SIZE];
    digest_end(&walk->totals.digest, sha256);
    return json_pack("{s:s, s:I, s:I, s:I}", "sha256", sha256, "files",
                     (json_int_t)walk->totals.files, "bytes", (json_int_t)walk->totals.bytes,
                     "skipped", (json_int_t)walk->totals.skipped);
}
