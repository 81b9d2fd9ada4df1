#include "runtime/files/walk.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/walk.h"
#include "base/text.h"
#include "runtime/files/unlock.h"

int walk_open_file(const struct walk_entry *entry)
{
    bool was_locked = entry_unlock(entry, R_OK);
    AUTO_FD int file =
        fd_open_resolving(entry->dir, entry->name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0,
                          RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV | RESOLVE_BENEATH);
    struct stat status;
    if ((was_locked && entry_relock(entry) < 0) || file < 0 || fstat(file, &status) < 0)
        return -1;
    errno = ESTALE;
    return S_ISREG(status.st_mode) ? fd_take(&file) : -1;
}

static int cannot_read(const struct walk *walk, struct error *err)
{
    if (errno == E2BIG)
        return error_set(err, "the workspace has more than the cap of %d entries",
                         MAX_WALKED_ENTRIES);
    return error_errno(err, "cannot read '%.600s' in the workspace",
                       walk->path.length ? walk->path.data : ".");
}

static int skip_entry(const struct walk *walk, const struct walker *walker, const char *reason)
{
    walker->skip(walker->context, walk->path.data, reason);
    return 0;
}

static int fail_to_read(const struct walk *walk, const struct walker *walker, struct error *err)
{
    if (!walker->goes_on || walk->depth == 0 || errno == EMFILE || errno == ENFILE ||
        errno == ENOMEM)
        return cannot_read(walk, err);
    return skip_entry(walk, walker,
                      errno == ENOENT  ? "changing"
                      : errno == E2BIG ? "too_many"
                                       : "unreadable");
}

static int visit_members(struct walk *walk, const struct walker *walker, struct error *err);

static int visit_entry(struct walk *walk, const struct walker *walker, struct error *err)
{
    struct walk_entry entry = {walk->dir, walk->name, walk->path.data};
    size_t dirs_above = walk->depth - 1;
    if (dirs_above > MAX_WALKED_DEPTH || walk->path.length > MAX_WALKED_PATH_LENGTH)
        return skip_entry(walk, walker, "too_deep");
    bool is_known =
        walker->knows_status && walker->knows_status(walker->context, entry.path, &entry.status);
    if (!is_known && walk_stat(walk, &entry.status) < 0)
        return fail_to_read(walk, walker, err);
    int result = walker->visit(walker->context, &entry, err);
    if (result != WALK_INSIDE)
        return result;
    bool was_locked = !walker->is_live && entry_unlock(&entry, R_OK | X_OK);
    result = visit_members(walk, walker, err);
    if (was_locked && entry_relock(&entry) < 0 && result == 0)
        return cannot_read(walk, err);
    return result;
}

static int visit_members(struct walk *walk, const struct walker *walker, struct error *err)
{
    if (walk_enter(walk, walk_open_dir(walk)) < 0)
        return errno == EXDEV ? skip_entry(walk, walker, "mount") : fail_to_read(walk, walker, err);
    int more;
    while ((more = walk_next(walk)) > 0)
        if (visit_entry(walk, walker, err) < 0)
            return -1;
    return more < 0 || walk_leave(walk) < 0 ? cannot_read(walk, err) : 0;
}

int walk_tree(int root, const struct walker *walker, struct error *err)
{
    struct stat status;
    if (!walker->is_live && fstat(root, &status) == 0 && (status.st_mode & S_IRWXU) != S_IRWXU) {
        /* fchmod refuses a descriptor that was opened with O_PATH. */
        AUTO_BUFFER struct buffer link = {0};
        buffer_printf(&link, "/proc/self/fd/%d", root);
        chmod(link.data, S_IRWXU);
    }
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_SORTED, root, ".");
    walk.max_entries = MAX_WALKED_ENTRIES;
    return visit_members(&walk, walker, err);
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
