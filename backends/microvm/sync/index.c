#include "backends/microvm/sync/index.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/text.h"

enum {
    MAX_SCANS = 3,
    MAX_FILTERED_DEPTH = 32, /* since a path costs as much as it is deep */
    MAX_NAMES_IN_A_MESSAGE = 6
};

#define COMPARE(left, right) (((left) > (right)) - ((left) < (right)))

static int64_t nanoseconds(struct statx_timestamp time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

int sync_stamp_read(int dir, const char *name, struct sync_stamp *stamp, bool *is_mount)
{
    struct statx status;
    /* A mount's server must not be asked: it may be gone. */
    if (statx(dir, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
              STATX_BASIC_STATS | STATX_BTIME, &status) < 0)
        return -1;
    *stamp = (struct sync_stamp){
        .device = makedev(status.stx_dev_major, status.stx_dev_minor),
        .inode = status.stx_ino,
        .born_ns = status.stx_mask & STATX_BTIME ? nanoseconds(status.stx_btime) : 0,
        .changed_ns = nanoseconds(status.stx_ctime),
        .modified = {status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec},
        .size = (int64_t)status.stx_size,
        .allocated = (int64_t)status.stx_blocks * 512,
        .mode = status.stx_mode,
    };
    if (is_mount)
        *is_mount = status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    return 0;
}

int sync_stamp_compare_identity(const struct sync_stamp *left, const struct sync_stamp *right)
{
    if (left->inode != right->inode)
        return COMPARE(left->inode, right->inode);
    if (left->device != right->device)
        return COMPARE(left->device, right->device);
    return COMPARE(left->born_ns, right->born_ns);
}

void sync_index_free(struct sync_index *index)
{
    arena_free(&index->arena);
    *index = (struct sync_index){0};
}

static int compare_with_name(const void *name, const void *entry)
{
    return strcmp(name, ((const struct sync_entry *)entry)->name);
}

struct sync_entry *sync_index_find_member(const struct sync_entry *folder, const char *name)
{
    if (folder->member_count == 0)
        return NULL;
    return bsearch(name, folder->members, folder->member_count, sizeof *folder, compare_with_name);
}

size_t sync_index_find_file(const struct sync_index *index, const struct sync_stamp *stamp)
{
    size_t low = 0, high = index->files.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (sync_stamp_compare_identity(&index->files.items[middle]->stamp, stamp) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int sync_entry_error(const struct sync_entry *entry, const char *verb, struct error *err)
{
    int errnum = errno;
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer shown = {0};
    const char *path = entry->name;
    for (int count = 1; entry->depth > 1 && count <= MAX_NAMES_IN_A_MESSAGE; count++) {
        entry = entry->parent;
        path = arena_printf(&arena, "%s/%s", count < MAX_NAMES_IN_A_MESSAGE ? entry->name : "...",
                            path);
    }
    text_append_printable(&shown, path, strlen(path));
    errno = errnum;
    return error_errno(err, "cannot %s '%s'", verb, buffer_text(&shown));
}

int sync_travel(struct sync_entry **at, struct sync_entry *goal, sync_step *step, void *context)
{
    for (struct sync_entry *above_goal = goal; *at != above_goal;) {
        if (above_goal->depth > (*at)->depth) {
            above_goal->parent->onward = above_goal;
            above_goal = above_goal->parent;
        } else if (step(context, NULL) < 0) {
            return -1;
        } else {
            *at = (*at)->parent;
        }
    }
    for (; *at != goal; *at = (*at)->onward)
        if (step(context, (*at)->onward) < 0)
            return -1;
    return 0;
}

void sync_locator_close(struct sync_locator *locator)
{
    cursor_close(&locator->cursor);
    locator->at = NULL;
}

static int step_on_disk(void *cursor, struct sync_entry *member)
{
    return member ? cursor_enter(cursor, member->name) : cursor_leave(cursor);
}

static int locate_from_here(struct sync_locator *locator, const struct sync_index *index,
                            struct sync_entry *folder)
{
    if (!locator->at) {
        if (cursor_open(&locator->cursor, locator->root,
                        locator->may_unlock ? UNLOCK_WHILE_INSIDE : UNLOCK_NEVER) < 0)
            return -1;
        locator->at = index->root;
    }
    if (sync_travel(&locator->at, folder, step_on_disk, &locator->cursor) < 0)
        return -1;
    return locator->cursor.fd;
}

int sync_locate(struct sync_locator *locator, const struct sync_index *index,
                struct sync_entry *folder)
{
    int fd = locate_from_here(locator, index, folder);
    if (fd >= 0 || !sync_has_vanished(errno))
        return fd;
    /* The folder that the cursor is in may have been moved or removed. */
    sync_locator_close(locator);
    return locate_from_here(locator, index, folder);
}

bool sync_has_vanished(int errnum)
{
    return errnum == ENOENT || errnum == ENOTDIR || errnum == ELOOP || errnum == ESTALE ||
           errnum == EXDEV;
}

static int read_link_text(struct arena *arena, int dir, struct sync_entry *entry)
{
    char text[PATH_MAX];
    ssize_t length = readlinkat(dir, entry->name, text, sizeof text - 1);
    if (length < 0) {
        errno = errno == EINVAL ? ENOENT : errno;
        return -1;
    }
    entry->link_text = arena_strndup(arena, text, (size_t)length);
    return 0;
}

static int describe(struct arena *arena, int dir, struct sync_entry *entry)
{
    if (sync_stamp_read(dir, entry->name, &entry->stamp, &entry->is_mount) == 0)
        return S_ISLNK(entry->stamp.mode) ? read_link_text(arena, dir, entry) : 0;
    /* FUSE tells other users nothing, not even that it is a mount. */
    int errnum = errno;
    AUTO_FD int fd = member_open(dir, entry->name, O_PATH);
    entry->is_mount = fd < 0 && errno == EXDEV;
    entry->stamp.mode = S_IFDIR | S_IRWXU;
    errno = errnum;
    return entry->is_mount ? 0 : -1;
}

/* A large tree takes longer to scan than the other end would wait in silence. */
static void count_scanned(struct sync_scan *scan)
{
    if (++scan->count % SYNC_SCAN_STEP == 0 && scan->progress)
        sync_write(scan->progress, (struct sync_record){SYNC_SCANNED});
}

static int read_members(struct arena *arena, struct sync_scan *scan, int dir,
                        struct sync_entry *folder, const string_list *names, struct error *err)
{
    folder->members = arena_alloc(arena, names->count * sizeof *folder->members);
    for (size_t i = 0; i < names->count; i++) {
        /* A listing can repeat a name that was removed and made again. */
        if (i > 0 && text_equal(names->items[i], names->items[i - 1]))
            continue;
        struct sync_entry entry = {.name = arena_strdup(arena, names->items[i]),
                                   .parent = folder,
                                   .depth = folder->depth + 1};
        count_scanned(scan);
        if (describe(arena, dir, &entry) < 0) {
            if (!sync_has_vanished(errno))
                return sync_entry_error(&entry, "examine", err);
        } else if (entry.is_mount || !(S_ISCHR(entry.stamp.mode) || S_ISBLK(entry.stamp.mode))) {
            folder->members[folder->member_count++] = entry;
        }
    }
    return 0;
}

/* Returns 1, 0 if the folder has vanished, or -1. */
static int scan_folder(struct sync_index *index, struct sync_scan *scan,
                       struct sync_locator *locator, struct sync_entry *folder, struct error *err)
{
    AUTO_ARENA struct arena scratch = {0};
    string_list names;
    int dir = sync_locate(locator, index, folder);
    if (dir < 0 || dir_list(&scratch, dir, ".", &names) < 0)
        return sync_has_vanished(errno) ? 0 : sync_entry_error(folder, "list", err);
    return read_members(&index->arena, scan, dir, folder, &names, err) < 0 ? -1 : 1;
}

static void apply_filter(struct sync_entry *folder, struct sync_filter filter)
{
    AUTO_ARENA struct arena arena = {0};
    bool is_filtered = filter.wants && folder->depth < MAX_FILTERED_DEPTH;
    const char *prefix = "";
    for (const struct sync_entry *above = folder; is_filtered && above->parent;
         above = above->parent)
        prefix = arena_printf(&arena, "%s/%s", above->name, prefix);
    EACH_MEMBER (member, folder)
        member->is_left_alone =
            member->is_mount ||
            (is_filtered &&
             !filter.wants(filter.context, arena_printf(&arena, "%s%s", prefix, member->name),
                           S_ISDIR(member->stamp.mode)));
}

/* Returns how many folders vanished, or -1. */
static int scan_tree(struct sync_index *index, struct sync_scan *scan, struct error *err)
{
    AUTO_SYNC_LOCATOR struct sync_locator locator = {scan->root, scan->may_unlock};
    AUTO_ARENA struct arena scratch = {0};
    sync_entry_list pending = {0};
    int vanished = 0;
    index->root = arena_alloc(&index->arena, sizeof *index->root);
    index->root->name = ".";
    if (sync_stamp_read(scan->root, "", &index->root->stamp, NULL) < 0)
        return sync_entry_error(index->root, "examine", err);
    LIST_PUSH(&scratch, pending, index->root);
    for (size_t count = 1; count > 0;) {
        struct sync_entry *folder = pending.items[--count];
        int found = scan_folder(index, scan, &locator, folder, err);
        if (found < 0)
            return -1;
        vanished += !found;
        apply_filter(folder, scan->filter);
        LIST_PUSH(&index->arena, index->folders, folder);
        EACH_MEMBER (member, folder) {
            if (S_ISREG(member->stamp.mode) && !member->is_left_alone)
                LIST_PUSH(&index->arena, index->files, member);
            if (!S_ISDIR(member->stamp.mode) || member->is_left_alone)
                continue;
            if (count == pending.count)
                LIST_PUSH(&scratch, pending, NULL);
            pending.items[count++] = member;
        }
    }
    return vanished;
}

static int compare_files(const void *left, const void *right)
{
    return sync_stamp_compare_identity(&(*(struct sync_entry *const *)left)->stamp,
                                       &(*(struct sync_entry *const *)right)->stamp);
}

void sync_index_sort_files(struct sync_index *index)
{
    struct sync_entry **files = index->files.items;
    if (files)
        qsort(files, index->files.count, sizeof(struct sync_entry *), compare_files);
    for (size_t i = 0; files && i < index->files.count; i++) {
        bool is_repeated = i > 0 && compare_files(&files[i - 1], &files[i]) == 0;
        files[i]->original = is_repeated ? files[i - 1]->original : files[i];
    }
}

/* A folder that vanished may have been renamed, and then its files would pass for removed. */
int sync_index_scan(struct sync_index *index, struct sync_scan scan, struct error *err)
{
    int vanished = 1;
    for (int scans = 0; vanished > 0 && scans < MAX_SCANS; scans++) {
        sync_index_free(index);
        vanished = scan_tree(index, &scan, err);
    }
    sync_index_sort_files(index);
    return vanished < 0 ? -1 : 0;
}
