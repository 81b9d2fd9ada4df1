#include "runtime/checkpoint/apply.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "runtime/checkpoint/upper.h"

enum {
    BYTES_BETWEEN_POLLS = 1024 * 1024,
    BYTES_FOR_AN_ENTRY = 4096
};

struct application {
    struct objects *objects;
    int root;
    struct apply_options options;
    struct arena arena;
    const char *path; /* the current entry's, for messages */

    int parent; /* of the current entry */
    struct buffer parent_path;
    json_t *touched_dirs; /* a set of paths */
    json_t *first_names;  /* by link group */
};

static void touch_dir(struct application *application, const char *path)
{
    json_object_set_new_nocheck(application->touched_dirs, path, json_true());
}

/* Opens the folder that holds `path`, through no link or mount, and returns its last name or NULL.
 */
static const char *enter_parent(struct application *application, const char *path)
{
    struct buffer *open = &application->parent_path;
    const char *name = path_basename(path);
    size_t length = name > path ? (size_t)(name - path) - 1 : 0;
    application->path = path;
    if (application->parent >= 0 && open->length == length &&
        memcmp(buffer_text(open), path, length) == 0)
        return name;
    buffer_set_length(open, 0);
    buffer_append(open, path, length);
    touch_dir(application, buffer_text(open));
    fd_close(&application->parent);
    application->parent =
        fd_open_resolving(application->root, length ? open->data : ".", O_PATH | O_DIRECTORY, 0,
                          RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    return application->parent < 0 ? NULL : name;
}

static bool belongs(const struct application *application, const struct manifest_entry *entry)
{
    enum apply_part part = application->options.part;
    /* The caller has removed what a whiteout stands for. */
    if (S_ISCHR(entry->mode))
        return false;
    return part == APPLY_ALL || (part == APPLY_HARD_LINKS) == (entry->link_group != 0);
}

static bool is_same_status(const struct manifest_entry *old, const struct manifest_entry *new)
{
    return old->mode == new->mode && old->modified.tv_sec == new->modified.tv_sec &&
           old->modified.tv_nsec == new->modified.tv_nsec;
}

/* Marks the entries of each side that can stay as they are. */
static void match(struct application *application, const struct manifest *wanted, bool *old_stays,
                  bool *new_exists)
{
    const struct manifest *present = application->options.present;
    for (size_t left = 0, right = 0;
         left < present->entries.count && right < wanted->entries.count;) {
        const struct manifest_entry *old = &present->entries.items[left];
        const struct manifest_entry *new = &wanted->entries.items[right];
        int order = path_compare(old->path, new->path);
        bool are_dirs = S_ISDIR(old->mode) && S_ISDIR(new->mode);
        if (order == 0 && are_dirs && !is_same_status(old, new))
            touch_dir(application, new->path);
        if (order == 0 &&
            (are_dirs ||
             (is_same_status(old, new) &&
              old->link_group == new->link_group &&strcmp(old->sha256, new->sha256) == 0)))
            old_stays[left] = new_exists[right] = true;
        left += order <= 0;
        right += order >= 0;
    }
}

/* Backwards, so that a folder is empty when its turn comes. */
static int remove_the_rest(struct application *application, const bool *stays)
{
    const struct manifest *present = application->options.present;
    for (size_t i = present->entries.count; i-- > 0;) {
        const struct manifest_entry *entry = &present->entries.items[i];
        if (stays[i] || !belongs(application, entry))
            continue;
        const char *name = enter_parent(application, entry->path);
        if (!name ||
            unlinkat(application->parent, name, S_ISDIR(entry->mode) ? AT_REMOVEDIR : 0) < 0)
            return -1;
    }
    fd_close(&application->parent);
    return 0;
}

static int make_symlink(struct application *application, const struct manifest_entry *entry,
                        const char *name)
{
    const struct timespec times[] = {entry->modified, entry->modified};
    AUTO_BUFFER struct buffer text = {0};
    if (manifest_read_content(application->objects, entry, PATH_MAX, &text) < 0 ||
        symlinkat(buffer_text(&text), application->parent, name) < 0)
        return -1;
    return utimensat(application->parent, name, times, AT_SYMLINK_NOFOLLOW);
}

static int make_file(struct application *application, struct manifest_entry *entry,
                     const char *name)
{
    /* An access time in the past, so that the first access changes it. */
    const struct timespec times[] = {{MIN(entry->modified.tv_sec, time(NULL) - 2)},
                                     entry->modified};
    struct stat status;
    AUTO_FD int file = openat(application->parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                              entry->mode & ACCESSPERMS);
    if (file < 0 || manifest_copy_content(application->objects, entry, file) < 0 ||
        futimens(file, times) < 0 || fstat(file, &status) < 0)
        return -1;
    entry->stamp = file_stamp_of(&status);
    /* A default ACL above the tree can narrow the mode. */
    return (status.st_mode ^ entry->mode) & ACCESSPERMS ? fchmod(file, entry->mode & ACCESSPERMS)
                                                        : 0;
}

static int set_owner(const struct application *application, const char *name)
{
    const struct apply_options *options = &application->options;
    return options->sets_owner ? fchownat(application->parent, name, options->uid, options->gid,
                                          AT_SYMLINK_NOFOLLOW)
                               : 0;
}

static int make_entry(struct application *application, struct manifest_entry *entry)
{
    const char *name = enter_parent(application, entry->path);
    if (!name)
        return -1;
    if (S_ISDIR(entry->mode)) {
        touch_dir(application, entry->path);
        return mkdirat(application->parent, name, S_IRWXU) < 0 ? -1 : set_owner(application, name);
    }
    if (entry->link_group) {
        const char *group = arena_printf(&application->arena, "%" PRIx64, entry->link_group);
        const char *first = json_string_value(json_object_get(application->first_names, group));
        if (first)
            return linkat(application->root, first, application->parent, name, 0);
        json_object_set_new(application->first_names, group, json_string_nocheck(entry->path));
    }
    if ((S_ISLNK(entry->mode) ? make_symlink(application, entry, name)
                              : make_file(application, entry, name)) < 0)
        return -1;
    return set_owner(application, name);
}

static int make_missing(struct application *application, struct manifest *wanted,
                        const bool *exists)
{
    uint64_t unpolled = BYTES_BETWEEN_POLLS;
    for (size_t i = 0; i < wanted->entries.count; i++) {
        struct manifest_entry *entry = &wanted->entries.items[i];
        if (exists[i] || !belongs(application, entry))
            continue;
        if ((unpolled += BYTES_FOR_AN_ENTRY + entry->size) >= BYTES_BETWEEN_POLLS) {
            unpolled = 0;
            if (fd_wait(application->options.interrupt, POLLIN, 0) > 0) {
                errno = ECANCELED;
                return -1;
            }
        }
        if (make_entry(application, entry) < 0)
            return -1;
    }
    return 0;
}

/* Backwards, so that a folder's mode shuts us out only once all in it is done. */
static int finish_entries(struct application *application, struct manifest *wanted)
{
    for (size_t i = wanted->entries.count; i-- > 0;) {
        struct manifest_entry *entry = &wanted->entries.items[i];
        const struct timespec times[] = {entry->modified, entry->modified};
        struct stat status;
        /* Each further name has changed the file's change time. */
        if (entry->link_group && S_ISREG(entry->mode) && belongs(application, entry) &&
            fstatat(application->root, entry->path, &status, AT_SYMLINK_NOFOLLOW) == 0)
            entry->stamp = file_stamp_of(&status);
        if (!S_ISDIR(entry->mode) || !json_object_get(application->touched_dirs, entry->path))
            continue;
        application->path = entry->path;
        AUTO_FD int dir = fd_open_resolving(application->root, entry->path, O_RDONLY | O_DIRECTORY,
                                            0, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
        if (dir < 0 || futimens(dir, times) < 0 ||
            fchmod(dir, entry->mode & ALLPERMS & ~(mode_t)UPPER_OPAQUE) < 0)
            return -1;
    }
    return 0;
}

static int explain(const struct application *application, struct error *err)
{
    if (errno == EBADMSG)
        return error_coded(err, ERROR_WORKSPACE_DAMAGED, "the stored copy of '%.500s' is damaged",
                           application->path);
    return error_errno(err, "cannot write '%.500s'", application->path);
}

int manifest_apply(struct manifest *manifest, struct objects *objects, int root,
                   struct apply_options options, struct error *err)
{
    static const struct manifest empty;
    AUTO_JSON *touched_dirs = json_object();
    AUTO_JSON *first_names = json_object();
    options.present = options.present ? options.present : &empty;
    struct application application = {objects,
                                      root,
                                      options,
                                      .path = ".",
                                      .parent = -1,
                                      .touched_dirs = touched_dirs,
                                      .first_names = first_names};
    bool *stays = arena_alloc(&application.arena, options.present->entries.count + 1);
    bool *exists = arena_alloc(&application.arena, manifest->entries.count + 1);
    mode_t callers_umask = umask(0);
    match(&application, manifest, stays, exists);
    bool is_done = remove_the_rest(&application, stays) == 0 &&
                   make_missing(&application, manifest, exists) == 0 &&
                   finish_entries(&application, manifest) == 0;
    int result = is_done ? 0 : explain(&application, err);
    umask(callers_umask);
    fd_close(&application.parent);
    buffer_free(&application.parent_path);
    arena_free(&application.arena);
    return result;
}
