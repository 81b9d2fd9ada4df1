/*
 * The folder and the index are both in walk order, so one pass over the two finds what was added,
 * changed and removed. The exclusive lock is taken only at the first difference. The index is
 * removed then and written again at the end, so a tree that was left half changed has none.
 */
#include "runtime/files/input_sync.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "runtime/files/input_copy.h"
#include "runtime/files/input_index.h"

enum {
    BYTES_PER_ENTRY = 4096, /* an estimate, for its inode, its name and its last block */
    NS_PER_SECOND = 1000000000
};

struct sync {
    struct input_walk walk; /* first, so that the visitor can find the rest */
    struct input_snapshot *snapshot;
    struct input_index index;
    int root;
    uint64_t began_ns;
    uint64_t changes;
    uint64_t room; /* the bytes that it may still write */
    bool is_in_use;
};

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

static struct index_entry describe(const struct stat *status)
{
    return (struct index_entry){.size = S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0,
                                .modified_ns = nanoseconds(status->st_mtim),
                                .mode = status->st_mode};
}

static bool looks_the_same(const struct index_entry *known, const struct index_entry *now)
{
    return known && !known->is_hard_link && known->mode == now->mode && known->size == now->size &&
           known->modified_ns == now->modified_ns;
}

static uint64_t disk_bytes_of(const struct stat *status)
{
    return BYTES_PER_ENTRY + MIN((uint64_t)status->st_size, (uint64_t)status->st_blocks * 512);
}

/* Comes before each change to the tree. The audit log shares the disk, so half of it stays free. */
static int begin_change(struct sync *sync, uint64_t bytes)
{
    int lock = sync->snapshot->lock;
    struct statfs disk;
    if (sync->changes == 0) {
        sync->is_in_use = flock(lock, LOCK_EX | LOCK_NB) < 0;
        if (sync->is_in_use || fstatfs(lock, &disk) < 0 ||
            (unlinkat(lock, INPUT_INDEX_FILE, 0) < 0 && errno != ENOENT))
            return -1;
        sync->room = disk.f_bavail * (uint64_t)disk.f_bsize / 2;
    }
    sync->changes++;
    if (bytes > sync->room) {
        errno = ENOSPC;
        return -1;
    }
    sync->room -= bytes;
    return 0;
}

/* Removes the next known entry, which lies in `dir`, with everything in it. */
static int remove_known(struct sync *sync, const struct index_entry *known, int dir)
{
    if (begin_change(sync, 0) < 0)
        return -1;
    for (const struct index_entry *next;
         (next = input_index_peek(&sync->index)) && path_is_within(next->path, known->path);)
        input_index_advance(&sync->index);
    if (!S_ISDIR(known->mode))
        return unlinkat(dir, path_basename(known->path), 0);
    return tree_remove(path_join(&sync->walk.arena, sync->snapshot->tree, known->path),
                       &(struct error){0});
}

/* Removes the known entries that come before this one, and finds its own, if it has one. */
static int find_known(struct sync *sync, int dir, const struct index_entry **out)
{
    while ((*out = input_index_peek(&sync->index)) && !text_equal((*out)->path, sync->walk.path)) {
        if (path_compare((*out)->path, sync->walk.path) > 0) {
            *out = NULL;
            break;
        }
        if (remove_known(sync, *out, dir) < 0)
            return -1;
    }
    return 0;
}

static int make_room(struct sync *sync, const struct input_entry *entry,
                     const struct index_entry *known, uint64_t bytes)
{
    return known && remove_known(sync, known, entry->destination) < 0 ? -1
                                                                      : begin_change(sync, bytes);
}

/*
 * Whether every change to the file from now on will give it another change time.
 *
 * A write through a shared mapping sets the times only when it faults, and a page that is already
 * dirty does not fault. Starting writeback write-protects those pages. That holds only for the file
 * systems below; tmpfs, for one, never sets a time for such a write. A read lease would also find
 * writers, but it makes their open(2) block or fail.
 */
static bool will_show_changes(const struct sync *sync, int file, const struct stat *status)
{
    struct statfs disk;
    struct statx extended;
    /* A file stamped in this same tick could change again and keep its stamp. */
    uint64_t tick_ns = status->st_ctim.tv_nsec == 0 ? 2 * (uint64_t)NS_PER_SECOND : 1;
    if (nanoseconds(status->st_ctim) + tick_ns > sync->began_ns || fstatfs(file, &disk) < 0 ||
        statx(file, "", AT_EMPTY_PATH, 0, &extended) < 0 ||
        (extended.stx_attributes & STATX_ATTR_DAX))
        return false;
    uint32_t type = (uint32_t)disk.f_type;
    if (type != EXT4_SUPER_MAGIC && type != XFS_SUPER_MAGIC && type != BTRFS_SUPER_MAGIC)
        return false;
    /* write(2) sets the times first. SEEK_DATA takes the inode's lock, so waits for one under way.
     */
    return (lseek(file, 0, SEEK_DATA) >= 0 || errno == ENXIO) &&
           sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) == 0;
}

static int read_file(struct sync *sync, struct input_entry *entry, const struct index_entry *known,
                     struct index_entry *now)
{
    const struct stat *status = &entry->status;
    AUTO_FD int from = input_walk_open(&sync->walk, entry);
    if (from < 0)
        return -1;
    *now = describe(status);
    if (will_show_changes(sync, from, status)) {
        now->device = status->st_dev;
        now->inode = status->st_ino;
        now->changed_ns = nanoseconds(status->st_ctim);
    }
    if (looks_the_same(known, now)) {
        if (input_walk_read(&sync->walk, from, status, -1, now->sha256) < 0)
            return -1;
        if (text_equal(known->sha256, now->sha256)) {
            input_index_advance(&sync->index);
            return 0;
        }
    }
    if (make_room(sync, entry, known, disk_bytes_of(status)) < 0)
        return -1;
    AUTO_FD int to = input_create_file(entry->destination, entry->name);
    int64_t size = to < 0 ? -1 : input_walk_read(&sync->walk, from, status, to, now->sha256);
    now->size = (uint64_t)size;
    return size < 0 ? -1 : input_copy_attributes(to, status);
}

static int sync_file(struct sync *sync, struct input_entry *entry, const struct index_entry *known,
                     struct index_entry *now)
{
    const struct stat *status = &entry->status;
    if (looks_the_same(known, now) && known->changed_ns != 0 && known->device == status->st_dev &&
        known->inode == status->st_ino && known->changed_ns == nanoseconds(status->st_ctim)) {
        *now = *known;
        input_index_advance(&sync->index);
    } else if (read_file(sync, entry, known, now) < 0) {
        return -1;
    }
    input_walk_add_file(&sync->walk, status, now->sha256, now->size);
    sync->snapshot->disk_bytes += disk_bytes_of(status);
    return 0;
}

static int sync_hard_link(struct sync *sync, const struct input_entry *entry,
                          const struct index_entry *known, const char *first_path)
{
    struct stat first;
    struct stat present;
    if (known && known->is_hard_link &&
        fstatat(sync->root, first_path, &first, AT_SYMLINK_NOFOLLOW) == 0 &&
        fstatat(entry->destination, entry->name, &present, AT_SYMLINK_NOFOLLOW) == 0 &&
        first.st_ino == present.st_ino) {
        input_index_advance(&sync->index);
        return 0;
    }
    if (make_room(sync, entry, known, 0) < 0)
        return -1;
    return input_make_hard_link(sync->root, first_path, entry->destination, entry->name);
}

static int sync_symlink(struct sync *sync, const struct input_entry *entry,
                        const struct index_entry *known, struct index_entry *now)
{
    const char *text = input_walk_add_link(&sync->walk, entry, now->sha256);
    if (!text)
        return -1;
    sync->snapshot->disk_bytes += BYTES_PER_ENTRY;
    if (looks_the_same(known, now) && text_equal(known->sha256, now->sha256)) {
        input_index_advance(&sync->index);
        return 0;
    }
    if (make_room(sync, entry, known, BYTES_PER_ENTRY) < 0)
        return -1;
    return input_make_symlink(text, entry->destination, entry->name, &entry->status);
}

/* Once a folder's members have been visited, removes the known ones that come after them. */
static int remove_the_rest(struct sync *sync, int to)
{
    const char *path = buffer_text(&sync->walk.tree.path);
    for (const struct index_entry *known;
         (known = input_index_peek(&sync->index)) && (!*path || path_is_within(known->path, path));)
        if (remove_known(sync, known, to) < 0)
            return -1;
    return 0;
}

static int sync_dir(struct sync *sync, struct input_entry *entry, const struct index_entry *known)
{
    AUTO_FD int from = input_walk_open(&sync->walk, entry);
    if (from < 0)
        return -1;
    const struct index_entry now = describe(&entry->status);
    uint64_t changes_before = sync->changes;
    bool is_there = known && S_ISDIR(known->mode);
    if (is_there)
        input_index_advance(&sync->index);
    else if (make_room(sync, entry, known, BYTES_PER_ENTRY) < 0)
        return -1;
    input_walk_add(&sync->walk, S_IFDIR, NULL);
    input_index_add(&sync->index, &now, sync->walk.path);
    sync->snapshot->disk_bytes += BYTES_PER_ENTRY;
    AUTO_FD int to = (is_there ? fd_open_dir : input_make_dir)(entry->destination, entry->name);
    if (to < 0 || input_walk_members(&sync->walk, fd_take(&from), to) < 0 ||
        remove_the_rest(sync, to) < 0)
        return -1;
    if (sync->changes == changes_before && looks_the_same(known, &now))
        return 0;
    return begin_change(sync, 0) < 0 ? -1 : input_copy_attributes(to, &entry->status);
}

static int sync_entry(struct input_walk *walk, struct input_entry *entry)
{
    struct sync *sync = (struct sync *)walk;
    const struct index_entry *known;
    if (find_known(sync, entry->destination, &known) < 0)
        return -1;
    if (S_ISDIR(entry->status.st_mode))
        return sync_dir(sync, entry, known);
    struct index_entry now = describe(&entry->status);
    const char *first_path = input_walk_add_if_hard_link(walk, &entry->status);
    now.is_hard_link = first_path != NULL;
    int result = first_path          ? sync_hard_link(sync, entry, known, first_path)
                 : S_ISLNK(now.mode) ? sync_symlink(sync, entry, known, &now)
                                     : sync_file(sync, entry, known, &now);
    if (result == 0)
        input_index_add(&sync->index, &now, walk->path);
    return result;
}

static int open_tree_or_start_anew(struct sync *sync)
{
    int lock = sync->snapshot->lock;
    if (sync->index.known.length == 0 &&
        (begin_change(sync, 0) < 0 || tree_remove(sync->snapshot->tree, &(struct error){0}) < 0 ||
         mkdirat(lock, SNAPSHOT_TREE, 0700) < 0 || fchmodat(lock, SNAPSHOT_TREE, 0755, 0) < 0))
        return -1;
    return fd_open_dir(lock, SNAPSHOT_TREE);
}

static enum input_sync_result run(struct sync *sync, const char *dir)
{
    struct input_snapshot *snapshot = sync->snapshot;
    AUTO_FD int root = sync->root = open_tree_or_start_anew(sync);
    if (root < 0 || input_walk_host_dir(&sync->walk, dir, root) < 0 ||
        remove_the_rest(sync, root) < 0)
        return sync->is_in_use                            ? SYNC_IN_USE
               : errno == ECANCELED && sync->changes == 0 ? SYNC_CANCELLED
                                                          : SYNC_FAILED;
    if (input_index_save(&sync->index, snapshot->lock, snapshot->disk_bytes) < 0 ||
        flock(snapshot->lock, LOCK_SH | LOCK_NB) < 0)
        return SYNC_FAILED;
    return SYNC_DONE;
}

enum input_sync_result input_sync(struct arena *arena, const char *dir, struct input_rules rules,
                                  int interrupt, struct input_snapshot *snapshot)
{
    struct timespec now;
    /* The clock that stamps files. */
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    struct sync sync = {{sync_entry, interrupt}, snapshot, .began_ns = nanoseconds(now)};
    input_walk_begin(&sync.walk, rules);
    input_index_load(&sync.index, snapshot->lock);
    enum input_sync_result result = run(&sync, dir);
    snapshot->totals = sync.walk.totals;
    input_walk_report(&sync.walk, arena, &snapshot->withheld);
    LIST_EACH (link, sync.walk.hard_links)
        LIST_PUSH(arena, snapshot->hard_links,
                  {arena_strdup(arena, link->path), arena_strdup(arena, link->first_path)});
    input_index_free(&sync.index);
    input_walk_free(&sync.walk);
    return result;
}
