#include "base/fs/walk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/member.h"

/* A name that has been read but not visited yet. All levels share one stack of these. */
struct walk_name {
    char *name;
    unsigned char type;
};

/* A directory on the way to the current entry. Level 0 is the one that holds the root. */
struct walk_level {
    struct dir_reader reader;
    bool has_unread;
    int fd;
    int reopened;        /* owns `fd` once WALK_ANY_DEPTH has come back here; or -1 */
    char *member;        /* the one being visited */
    size_t first_queued; /* where this level's part of the stack begins */
    size_t path_length;
    dev_t device; /* with `inode`, recognises it from below in WALK_ANY_DEPTH */
    ino_t inode;
};

static void *make_room(void *items, size_t count, size_t *capacity, size_t size)
{
    if (count < *capacity)
        return items;
    *capacity = 2 * *capacity + 16;
    return must_resize(items, *capacity, size);
}

static void close_level(struct walk_level *level)
{
    dir_close(&level->reader);
    fd_close(&level->reopened);
    level->fd = -1;
}

static void free_level(struct walk *walk, struct walk_level *level)
{
    while (walk->queued_count > level->first_queued)
        free(walk->queued[--walk->queued_count].name);
    close_level(level);
    free(level->member);
}

void walk_free(struct walk *walk)
{
    int saved = errno;
    for (size_t count = walk->levels ? walk->depth + 1 : 0; count > 0; count--)
        free_level(walk, &walk->levels[count - 1]);
    free(walk->levels);
    free(walk->queued);
    buffer_free(&walk->path);
    *walk = (struct walk){.dir = -1};
    errno = saved;
}

void walk_begin(struct walk *walk, enum walk_mode mode, int dir, const char *name)
{
    char *root = must_strdup(name);
    *walk = (struct walk){.dir = dir, .name = root, .max_entries = UINT64_MAX, .mode = mode};
    walk->levels = make_room(NULL, 0, &walk->level_capacity, sizeof *walk->levels);
    walk->levels[0] = (struct walk_level){.fd = dir, .reopened = -1, .member = root};
    buffer_reserve(&walk->path, 0);
}

static int read_name(struct walk *walk, struct walk_level *level)
{
    int found = level->has_unread ? dir_next(&level->reader) : 0;
    if (found > 0 && ++walk->entries > walk->max_entries) {
        errno = E2BIG;
        found = -1;
    }
    level->has_unread = found > 0;
    return found;
}

static void queue_name(struct walk *walk, const struct dir_reader *reader)
{
    walk->queued =
        make_room(walk->queued, walk->queued_count, &walk->queued_capacity, sizeof *walk->queued);
    walk->queued[walk->queued_count++] =
        (struct walk_name){must_strdup(reader->name), reader->type};
}

static int queue_unread_names(struct walk *walk, struct walk_level *level)
{
    int found;
    while ((found = read_name(walk, level)) > 0)
        queue_name(walk, &level->reader);
    return found;
}

/* Descending, since names are taken from the top of the stack. */
static int compare_queued(const void *left, const void *right)
{
    return strcmp(((const struct walk_name *)right)->name, ((const struct walk_name *)left)->name);
}

static int queue_sorted_names(struct walk *walk, struct walk_level *level)
{
    if (queue_unread_names(walk, level) < 0)
        return -1;
    if (walk->queued_count > level->first_queued)
        qsort(walk->queued + level->first_queued, walk->queued_count - level->first_queued,
              sizeof *walk->queued, compare_queued);
    return 0;
}

/* Closes a directory, keeping what is needed to find it again and to go on in it. */
static int suspend_level(struct walk *walk, struct walk_level *level)
{
    struct stat status;
    if (fstat(level->fd, &status) < 0 || queue_unread_names(walk, level) < 0)
        return -1;
    level->device = status.st_dev;
    level->inode = status.st_ino;
    close_level(level);
    return 0;
}

/* If `child` has been moved, its ".." is some other directory, which the walk must not touch. */
static int resume_level(struct walk_level *level, int child)
{
    AUTO_FD int fd = openat(child, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (status.st_dev != level->device || status.st_ino != level->inode) {
        errno = ESTALE;
        return -1;
    }
    level->fd = level->reopened = fd_take(&fd);
    return 0;
}

int walk_enter(struct walk *walk, int fd)
{
    struct walk_level level = {
        .has_unread = true, .fd = fd, .reopened = -1, .path_length = walk->path.length};
    if (dir_adopt(&level.reader, fd) < 0)
        return -1;
    int result = walk->mode == WALK_ANY_DEPTH ? suspend_level(walk, &walk->levels[walk->depth]) : 0;
    level.first_queued = walk->queued_count;
    if (result < 0 || (walk->mode == WALK_SORTED && queue_sorted_names(walk, &level) < 0)) {
        free_level(walk, &level);
        return -1;
    }
    walk->depth++;
    walk->levels = make_room(walk->levels, walk->depth, &walk->level_capacity, sizeof level);
    walk->levels[walk->depth] = level;
    return 0;
}

static void move_to(struct walk *walk, struct walk_level *level, struct walk_name member)
{
    free(level->member);
    walk->name = level->member = member.name;
    walk->type = member.type;
    walk->dir = level->fd;
    buffer_puts(&walk->path, level->path_length ? "/" : "");
    buffer_puts(&walk->path, member.name);
}

int walk_next(struct walk *walk)
{
    struct walk_level *level = &walk->levels[walk->depth];
    const struct dir_reader *reader = &level->reader;
    int found;
    buffer_set_length(&walk->path, level->path_length);
    /* Entering a subdirectory would queue every unread name, so subdirectories go last. */
    while ((found = read_name(walk, level)) > 0 && walk->mode == WALK_ANY_DEPTH &&
           reader->type == DT_DIR)
        queue_name(walk, reader);
    if (found > 0)
        move_to(walk, level, (struct walk_name){must_strdup(reader->name), reader->type});
    if (found != 0 || walk->queued_count == level->first_queued)
        return found;
    move_to(walk, level, walk->queued[--walk->queued_count]);
    return 1;
}

int walk_leave(struct walk *walk)
{
    struct walk_level *left = &walk->levels[walk->depth];
    struct walk_level *parent = &walk->levels[--walk->depth];
    int result = walk->mode == WALK_ANY_DEPTH ? resume_level(parent, left->fd) : 0;
    buffer_set_length(&walk->path, left->path_length);
    free_level(walk, left);
    walk->dir = parent->fd;
    walk->name = parent->member;
    walk->type = DT_DIR;
    return result;
}

int walk_next_in_tree(struct walk *walk)
{
    int found;
    while ((found = walk_next(walk)) == 0 && walk->depth > 0)
        if (walk_leave(walk) < 0)
            return -1;
    return found;
}

int walk_stat(const struct walk *walk, struct stat *status)
{
    return fstatat(walk->dir, walk->name, status, AT_SYMLINK_NOFOLLOW);
}

int walk_open_dir(const struct walk *walk)
{
    return member_open(walk->dir, walk->name, O_RDONLY | O_DIRECTORY);
}
