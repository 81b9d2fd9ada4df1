#include "runtime/files/walk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"

struct walk {
    const struct walker *walker;
    struct buffer path;
    size_t entries;
    struct error *err;
};

static int open_member(int dir, const char *name, int flags)
{
    return fd_open_resolving(dir, name, O_RDONLY | flags, 0,
                             RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV | RESOLVE_BENEATH);
}

/* An ordinary user owns the task's files, but must give itself leave to read them. */
static bool unlock(const struct walk_entry *entry, mode_t needed)
{
    mode_t mode = entry->status.st_mode & ALLPERMS;
    return (mode & needed) != needed &&
           fchmodat(entry->dir, entry->name, mode | needed, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Another name for the file, or a later walk, must find the mode that the task left. */
static int lock_again(const struct walk_entry *entry)
{
    return fchmodat(entry->dir, entry->name, entry->status.st_mode & ALLPERMS, AT_SYMLINK_NOFOLLOW);
}

int walk_open_file(const struct walk_entry *entry)
{
    bool was_locked = unlock(entry, S_IRUSR);
    AUTO_FD int file = open_member(entry->dir, entry->name, O_NONBLOCK | O_NOCTTY);
    struct stat status;
    if ((was_locked && lock_again(entry) < 0) || file < 0 || fstat(file, &status) < 0)
        return -1;
    errno = ESTALE;
    return S_ISREG(status.st_mode) ? fd_take(&file) : -1;
}

static int cannot_read(struct walk *walk)
{
    return error_errno(walk->err, "cannot read '%.600s' in the workspace",
                       walk->path.length ? walk->path.data : ".");
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static int list_names(struct walk *walk, int dir, struct arena *arena, string_list *names)
{
    AUTO_FD int fd = open_member(dir, ".", O_DIRECTORY);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing)
        return cannot_read(walk);
    fd_take(&fd);
    int result = 0;
    while (result == 0) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry) {
            result = errno ? cannot_read(walk) : 0;
            break;
        }
        if (path_is_dot_or_dot_dot(entry->d_name))
            continue;
        LIST_PUSH(arena, *names, arena_strdup(arena, entry->d_name));
        if (++walk->entries > MAX_WALKED_ENTRIES)
            result = error_set(walk->err, "the workspace has more than the cap of %d entries",
                               MAX_WALKED_ENTRIES);
    }
    closedir(listing);
    if (names->items)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    return result;
}

static int pass_over(const struct walk *walk, const char *reason)
{
    walk->walker->skip(walk->walker->context, walk->path.data, reason);
    return 0;
}

static int walk_members(struct walk *walk, int dir, unsigned depth);

static int walk_member(struct walk *walk, int dir, const char *name, unsigned depth)
{
    struct walk_entry entry = {dir, name, walk->path.data};
    if (depth > MAX_WALKED_DEPTH || walk->path.length > MAX_WALKED_PATH_LENGTH)
        return pass_over(walk, "too_deep");
    if (fstatat(dir, name, &entry.status, AT_SYMLINK_NOFOLLOW) < 0)
        return cannot_read(walk);
    int result = walk->walker->visit(walk->walker->context, &entry, walk->err);
    if (result != WALK_INSIDE)
        return result;
    bool was_locked = unlock(&entry, S_IRUSR | S_IXUSR);
    AUTO_FD int inside = open_member(dir, name, O_DIRECTORY);
    if (inside >= 0)
        result = walk_members(walk, inside, depth + 1);
    else
        result = errno == EXDEV ? pass_over(walk, "mount") : cannot_read(walk);
    if (was_locked && lock_again(&entry) < 0 && result == 0)
        return cannot_read(walk);
    return result;
}

static int walk_members(struct walk *walk, int dir, unsigned depth)
{
    AUTO_ARENA struct arena arena = {0};
    string_list names = {0};
    size_t length = walk->path.length;
    if (list_names(walk, dir, &arena, &names) < 0)
        return -1;
    LIST_EACH (name, names) {
        buffer_set_length(&walk->path, length);
        buffer_printf(&walk->path, "%s%s", length ? "/" : "", *name);
        if (walk_member(walk, dir, *name, depth) < 0)
            return -1;
    }
    return 0;
}

int walk_tree(int root, const struct walker *walker, struct error *err)
{
    struct walk walk = {walker, .err = err};
    struct stat status;
    if (fstat(root, &status) == 0 && (status.st_mode & S_IRWXU) != S_IRWXU) {
        /* fchmod refuses a descriptor that was opened with O_PATH. */
        AUTO_BUFFER struct buffer link = {0};
        buffer_printf(&link, "/proc/self/fd/%d", root);
        chmod(link.data, S_IRWXU);
    }
    int result = walk_members(&walk, root, 0);
    buffer_free(&walk.path);
    return result;
}

void skips_add(struct skips *skips, const char *key, const char *name, const char *reason)
{
    if (!skips->listed)
        skips->listed = json_array();
    if (skips->secret_scan && text_equal(key, "path") &&
        secret_scan_bytes(skips->secret_scan, name, strlen(name)))
        name = NULL;
    skips->bytes += name ? strlen(name) : 0;
    if ((json_array_size(skips->listed) >= MAX_LISTED_SKIPS || skips->bytes > MAX_LISTED_BYTES) &&
        text_equal(key, "path"))
        skips->unlisted++;
    else
        json_array_append_new(skips->listed,
                              json_pack("{s:o, s:s}", key, json_text(name), "reason", reason));
}

void skips_report(const struct skips *skips, const char *prefix, json_t *object)
{
    AUTO_BUFFER struct buffer key = {0};
    buffer_printf(&key, "%sskipped", prefix);
    json_object_set_new(object, key.data,
                        skips->listed ? json_incref(skips->listed) : json_array());
    buffer_puts(&key, "_unlisted");
    if (skips->unlisted > 0)
        json_object_set_new(object, key.data, json_integer((json_int_t)skips->unlisted));
}
