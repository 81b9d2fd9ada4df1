#include "runtime/checkpoint/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <time.h>

#include "base/fs/path.h"
#include "base/fs/version.h"
#include "base/text.h"
#include "runtime/checkpoint/capture_content.h"
#include "runtime/checkpoint/hidden.h"
#include "runtime/checkpoint/preload.h"
#include "runtime/checkpoint/upper.h"
#include "runtime/files/upload_temp.h"

enum {
    MAX_LISTED_PATH_BYTES = 256 * 1024 * 1024,
    SETTLING_NS = 20 * 1000 * 1000, /* twice the longest tick of the clock that dates files */
    SETTLING_WHOLE_S = 2
};

struct tree_capture {
    struct capture_options options;
    struct manifest *out;
    size_t next;         /* in the base */
    json_t *first_names; /* of files that have several: the entry's index, by inode */
    size_t path_bytes;
    bool notes_access;        /* the file system keeps access times */
    bool dates_changes;       /* every write to a file moves its change time */
    const char *opaque_xattr; /* for an upper folder */
    struct timespec began;
    struct preload preload;
    struct content_store content;
};

static const struct manifest_entry *find_in_base(struct tree_capture *capture, const char *path)
{
    return manifest_seek(capture->options.base, &capture->next, path);
}

static void add_entry(struct tree_capture *capture, struct manifest_entry entry)
{
    entry.path = arena_strdup(&capture->out->arena, entry.path);
    capture->path_bytes += strlen(entry.path);
    manifest_push(capture->out, &entry);
}

/* Adds the base's entries, from the next one on, that are at or beneath `path`. */
static void keep_from_base(struct tree_capture *capture, const char *path, bool is_verified)
{
    const struct manifest *base = capture->options.base;
    for (; capture->next < base->entries.count; capture->next++) {
        struct manifest_entry entry = base->entries.items[capture->next];
        if (!path_is_within(entry.path, path))
            return;
        if (!is_verified) {
            entry.stamp.kind = STAMP_NONE;
            entry.link_group = 0;
        }
        add_entry(capture, entry);
    }
}

/* It takes the place of a folder's entry, which is added before the folder is entered. */
static void add_left_out(struct tree_capture *capture, const char *path, enum left_out why)
{
    struct manifest *out = capture->out;
    if (out->entries.count > 0 && text_equal(out->entries.items[out->entries.count - 1].path, path))
        out->entries.count--;
    if (why != NOT_LEFT_OUT)
        add_entry(capture, (struct manifest_entry){path, S_IFSOCK | why, .sha256 = "-"});
}

/* NOT_LEFT_OUT for "changing": what has vanished needs no entry. */
static enum left_out left_out_named(const char *reason)
{
    enum left_out why = LEFT_OUT_COUNT - 1;
    while (why != NOT_LEFT_OUT && !text_equal(reason, left_out_names[why]))
        why--;
    return why;
}

static void skip(void *context, const char *path, const char *reason)
{
    struct tree_capture *capture = context;
    const struct manifest *out = capture->out;
    if (capture->options.project) {
        add_left_out(capture, path, left_out_named(reason));
        return;
    }
    skips_add(capture->options.skips, "path", path, reason);
    if (!(text_equal(reason, "unreadable") || text_equal(reason, "changing")) ||
        !find_in_base(capture, path))
        return;
    /* A folder is added before it is entered. */
    if (out->entries.count > 0 && text_equal(out->entries.items[out->entries.count - 1].path, path))
        capture->next++;
    keep_from_base(capture, path, false);
}

/*
 * Overlayfs copies a file up before any write or shared mapping, and every folder above it too. A
 * copy has a new change time. The inode tells apart what a renamed folder has brought to this path;
 * overlayfs may set its high bits.
 */
static bool comes_from_lower(int lower, const struct walk_entry *found)
{
    struct stat original;
    return fstatat(lower, found->path, &original, AT_SYMLINK_NOFOLLOW) == 0 &&
           (uint32_t)original.st_ino == (uint32_t)found->status.st_ino &&
           is_same_time(original.st_ctim, found->status.st_ctim);
}

/* A write through a mapping may change no time, but mapping a file counts as an access. */
static bool is_unchanged(const struct tree_capture *capture, const struct manifest_entry *old,
                         const struct walk_entry *found)
{
    const struct stat *status = &found->status;
    if (!old || (old->mode & S_IFMT) != (status->st_mode & S_IFMT))
        return false;
    if (old->stamp.kind == STAMP_LOWER)
        return capture->options.lower && comes_from_lower(*capture->options.lower, found);
    return manifest_stamp_fits(old, status) &&
           (capture->options.project
                ? capture->dates_changes
                : capture->notes_access && is_same_time(old->stamp.accessed, status->st_atim));
}

/* On tmpfs a write through a mapping moves no time, and FAT has no change time. */
static bool dates_changes(int root)
{
    struct statfs system;
    return fstatfs(root, &system) == 0 && system.f_type != TMPFS_MAGIC &&
           system.f_type != RAMFS_MAGIC && system.f_type != MSDOS_SUPER_MAGIC &&
           system.f_type != EXFAT_SUPER_MAGIC;
}

/* A file that changed just now can change again, and get the same time. */
static bool has_settled(const struct tree_capture *capture, struct timespec changed)
{
    int64_t seconds = capture->began.tv_sec - changed.tv_sec;
    return seconds > SETTLING_WHOLE_S ||
           (seconds >= 0 && changed.tv_nsec != 0 &&
            seconds * 1000000000 + capture->began.tv_nsec - changed.tv_nsec > SETTLING_NS);
}

/* Under relatime, the next access shows only while the last is no later than the last change. */
static struct file_stamp new_stamp(const struct tree_capture *capture, const struct stat *status)
{
    const struct timespec accessed = status->st_atim, changed = status->st_ctim;
    if (capture->options.project)
        return has_settled(capture, changed) ? file_stamp_of(status) : (struct file_stamp){0};
    bool shows_access = accessed.tv_sec < changed.tv_sec ||
                        (accessed.tv_sec == changed.tv_sec && accessed.tv_nsec <= changed.tv_nsec);
    return shows_access && !capture->options.is_live ? file_stamp_of(status)
                                                     : (struct file_stamp){0};
}

/* From the first name, so that it stays the same from one checkpoint to the next. */
static uint64_t link_group_of(const char *path)
{
    char sha256[SHA256_HEX_SIZE];
    sha256_hex(path, strlen(path), sha256);
    sha256[16] = '\0';
    return strtoull(sha256, NULL, 16) | 1;
}

static int capture_file(struct tree_capture *capture, const struct walk_entry *found,
                        const struct manifest_entry *unchanged, struct manifest_entry entry)
{
    const struct stat *status = &found->status;
    char inode[40] = "";
    if (status->st_nlink > 1)
        snprintf(inode, sizeof inode, "%jx:%jx", (uintmax_t)status->st_dev,
                 (uintmax_t)status->st_ino);
    const json_t *first = *inode ? json_object_get(capture->first_names, inode) : NULL;
    if (first) {
        entry = capture->out->entries.items[json_integer_value(first)];
        entry.path = found->path;
        add_entry(capture, entry);
        return 0;
    }
    int result = unchanged ? 0 : content_store_file(&capture->content, found, &entry);
    if (result != 0)
        return result;
    if (unchanged)
        entry = *unchanged;
    else
        entry.stamp = new_stamp(capture, status);
    entry.link_group = *inode ? link_group_of(entry.path) : 0;
    if (*inode)
        json_object_set_new(capture->first_names, inode,
                            json_integer((json_int_t)capture->out->entries.count));
    add_entry(capture, entry);
    return 0;
}

static bool fits(const struct tree_capture *capture, const struct stat *status)
{
    uint64_t bytes = (uint64_t)MIN(status->st_size, status->st_blocks * 512);
    return !capture->options.project || !capture->options.max_stored || !S_ISREG(status->st_mode) ||
           bytes == 0 || capture->content.objects->new_bytes + bytes <= capture->options.max_stored;
}

static int capture_whiteout(struct tree_capture *capture, const char *path, struct error *err)
{
    const struct capture_options *options = &capture->options;
    struct manifest_entry entry = {.path = path, .mode = S_IFCHR, .sha256 = "-"};
    /* Hidden entries need the folders above them, so such a folder is only emptied. */
    if (options->hidden && hidden_displaces(options->hidden, options->hidden_paths, path, false))
        entry.mode = S_IFDIR | UPPER_OPAQUE | 0755;
    else if (content_store_whole(&capture->content, "", 0, &entry) < 0)
        return error_errno(err, "cannot store '%.500s'", path);
    if (!json_object_get(options->hidden_paths, path))
        add_entry(capture, entry);
    return WALK_ON;
}

static int capture_upper_dir(struct tree_capture *capture, const struct walk_entry *found,
                             struct manifest_entry entry)
{
    int is_opaque = upper_is_opaque(found, capture->opaque_xattr, capture->options.is_live);
    if (is_opaque < 0) {
        skip(capture, found->path, errno == ENOENT ? "changing" : "unreadable");
        return WALK_ON;
    }
    entry.mode |= is_opaque ? UPPER_OPAQUE : 0;
    add_entry(capture, entry);
    return WALK_INSIDE;
}

static int visit(void *context, const struct walk_entry *found, struct error *err)
{
    struct tree_capture *capture = context;
    const struct capture_project *project = capture->options.project;
    mode_t mode = found->status.st_mode;
    enum left_out why = project ? project->judge(project->context, found) : NOT_LEFT_OUT;
    if (why != NOT_LEFT_OUT) {
        add_left_out(capture, found->path, why);
        if (why == LEFT_OUT_SECRET_NAME)
            capture->out->entries.items[capture->out->entries.count - 1].modified =
                found->status.st_mtim;
        return WALK_ON;
    }
    if (capture->options.is_upper && upper_is_whiteout(&found->status) &&
        capture->path_bytes <= MAX_LISTED_PATH_BYTES)
        return capture_whiteout(capture, found->path, err);
    if (!S_ISREG(mode) && !S_ISLNK(mode) && !S_ISDIR(mode)) {
        skip(capture, found->path, "special_file");
        return WALK_ON;
    }
    /* In a project, that name would let a task hide a change. */
    if (!project && is_upload_temp(found->name)) {
        skip(capture, found->path, "unfinished_upload");
        return WALK_ON;
    }
    if (capture->path_bytes > MAX_LISTED_PATH_BYTES) {
        skip(capture, found->path, "too_many");
        return WALK_ON;
    }
    if (capture->options.hidden &&
        hidden_displaces(capture->options.hidden, capture->options.hidden_paths, found->path,
                         S_ISDIR(mode))) {
        skip(capture, found->path, "denied");
        return WALK_ON;
    }
    const struct manifest_entry *old = find_in_base(capture, found->path);
    const struct manifest_entry *unchanged = is_unchanged(capture, old, found) ? old : NULL;
    /* An exported file must not be setuid. */
    mode &= S_IFMT | ACCESSPERMS | (S_ISDIR(mode) ? S_ISGID | S_ISVTX : 0);
    const struct manifest_entry entry = {found->path, mode, found->status.st_mtim, .sha256 = "-"};
    if (S_ISDIR(mode) && capture->options.is_upper)
        return capture_upper_dir(capture, found, entry);
    if (S_ISDIR(mode)) {
        if (unchanged)
            keep_from_base(capture, found->path, true);
        else
            add_entry(capture, entry);
        return unchanged ? WALK_ON : WALK_INSIDE;
    }
    if (!unchanged && !fits(capture, &found->status)) {
        skip(capture, found->path, "too_large");
        return WALK_ON;
    }
    if (project && !unchanged && old && S_ISREG(old->mode) && !old->is_chunked)
        objects_know(capture->content.objects, &old->stored);
    errno = 0;
    int result = capture_file(capture, found, unchanged, entry);
    if (result == CONTENT_UNREADABLE)
        skip(capture, found->path, errno == ENOENT ? "changing" : "unreadable");
    if (content_is_past_cap(&capture->content))
        return error_set(err, "with '%.500s' the files are past the cap of %" PRIu64 " bytes",
                         found->path, capture->options.max_stored);
    if (result < 0 ||
        content_must_stop(&capture->content,
                          CAPTURE_PAGE + (unchanged ? 0 : (uint64_t)found->status.st_size)))
        return error_errno(err, "cannot store '%.500s'", found->path);
    return WALK_ON;
}

static bool know_status(void *context, const char *path, struct stat *out)
{
    struct tree_capture *capture = context;
    return capture->preload.manifest &&
           preload_status(&capture->preload, find_in_base(capture, path), out);
}

static bool is_same_entry(const struct manifest_entry *left, const struct manifest_entry *right)
{
    return left->mode == right->mode && is_same_time(left->modified, right->modified) &&
           left->link_group == right->link_group && strcmp(left->sha256, right->sha256) == 0 &&
           left->stored.pack == right->stored.pack && left->stored.offset == right->stored.offset &&
           strcmp(left->path, right->path) == 0;
}

/* Where nothing has changed, the base's stored list serves again. */
static bool shares_list(const struct manifest *base, struct manifest *out)
{
    if (base->pieces.count == 0 || base->entries.count != out->entries.count)
        return false;
    for (size_t i = 0; i < out->entries.count; i++)
        if (!is_same_entry(&base->entries.items[i], &out->entries.items[i]))
            return false;
    LIST_EACH (piece, base->pieces)
        LIST_PUSH(&out->arena, out->pieces, *piece);
    out->top = base->top;
    return true;
}

int manifest_capture(struct objects *objects, int root, struct capture_options options,
                     struct manifest *out, struct error *err)
{
    static const struct manifest empty;
    AUTO_JSON *first_names = json_object();
    struct statvfs mount;
    options.base = options.base ? options.base : &empty;
    options.also_stored = options.also_stored ? options.also_stored : &empty;
    struct tree_capture capture = {options, out, .first_names = first_names,
                                   .notes_access =
                                       fstatvfs(root, &mount) == 0 && !(mount.f_flag & ST_NOATIME)};
    capture.content = (struct content_store){.objects = objects, .options = &capture.options};
    capture.dates_changes = options.project && dates_changes(root);
    capture.opaque_xattr = options.is_upper ? upper_opaque_xattr(root) : NULL;
    clock_gettime(CLOCK_REALTIME, &capture.began);
    const struct walker walker = {visit,
                                  skip,
                                  &capture,
                                  .goes_on = true,
                                  .is_live = options.is_live,
                                  .knows_status = know_status};
    manifest_reserve(out, options.base->entries.count);
    if (capture.dates_changes)
        preload_begin(&capture.preload, options.base, root);
    int result = walk_tree(root, &walker, err);
    preload_end(&capture.preload);
    if (result < 0)
        return -1;
    if (options.project && shares_list(options.base, out))
        return 0;
    if (options.hidden)
        hidden_put_back(options.hidden, out);
    LIST_EACH (piece, options.base->pieces)
        objects_know(objects, piece);
    LIST_EACH (piece, options.also_stored->pieces)
        objects_know(objects, piece);
    return manifest_store(objects, out) < 0 ? error_errno(err, "cannot store the list of files")
                                            : 0;
}
