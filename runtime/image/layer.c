/*
 * The new image has the base's Env and WorkingDir, and does not need the base afterwards. Its
 * digest covers every path, mode, time, content and setting, and its `origin` has `from`, `task_id`
 * and `policy_sha256`. A build fails if a new file, link or name holds one of the task's
 * credentials or placeholders, or if a rewritten trust store has its proxy's certificate.
 */
#include "runtime/image/layer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/version.h"
#include "compiler/plan/etc.h"
#include "runtime/files/unpack_protocol.h"
#include "runtime/image/authority.h"
#include "runtime/image/content.h"

struct copier {
    const struct plan *plan;
    int root;            /* of the new image */
    json_t *planned;     /* each path that the plan made, to the index of its op */
    json_t *first_names; /* each inode with several names, to the one that was copied */
    struct secret_scan secrets;
    int interrupt;
    struct digest digest;
    uint64_t files, bytes, skipped, members;
    struct error *err;
};

/* One folder in each of the three trees. `base` is -1 where the base image has no such folder. */
struct folders {
    int from, base, to;
    const char *path;
    unsigned depth;
    bool is_planned; /* `from` is in the task's root, and not in the base image */
};

struct layer_entry {
    const struct folders *parent;
    const char *name, *path;
    struct stat status, in_base; /* the mode is 0 where there is no such entry */
};

static int copy_members(struct copier *copier, const struct folders *folders);

static int refuse(const struct copier *copier, const char *path)
{
    return error_errno(copier->err, "cannot keep %.300s", path);
}

static int refuse_credential(const struct copier *copier, const char *what, const char *path)
{
    error_set(copier->err, "%s%.300s holds one of the task's credentials, or its placeholder", what,
              path);
    return error_remedy(copier->err, "have the command remove it, or write it to /tmp");
}

static bool holds_credential(const struct copier *copier, const char *text)
{
    return secret_scan_bytes(&copier->secrets, text, strlen(text)) != NULL;
}

static mode_t stored_mode(mode_t mode)
{
    return S_ISDIR(mode) ? (mode & (ACCESSPERMS | S_ISVTX)) | S_IRWXU
                         : (mode & ACCESSPERMS) | S_IRUSR | S_IWUSR;
}

static void digest_text(struct digest *digest, const char *text)
{
    digest_add(digest, text ? text : "", text ? strlen(text) + 1 : 1);
}

/* Counts an entry that is in place, and adds it to the image's digest. */
static int finish_entry(struct copier *copier, const struct layer_entry *entry, const char *content)
{
    const struct stat *status = &entry->status;
    char attributes[64];
    snprintf(attributes, sizeof attributes, "%o %lld.%09ld",
             (status->st_mode & S_IFMT) | stored_mode(status->st_mode),
             (long long)status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    digest_text(&copier->digest, entry->path);
    digest_text(&copier->digest, attributes);
    digest_text(&copier->digest, content);
    copier->files++;
    return 0;
}

static int set_time(const struct layer_entry *entry)
{
    const struct timespec times[] = {entry->status.st_mtim, entry->status.st_mtim};
    return utimensat(entry->parent->to, entry->name, times, AT_SYMLINK_NOFOLLOW);
}

/* Without root, we own the task's files but may have to add mode bits. It is no link. */
static int open_unlocked(const struct layer_entry *entry)
{
    const int dir = entry->parent->from;
    const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    const mode_t mode = entry->status.st_mode, needed = S_IRUSR | (S_ISDIR(mode) ? S_IXUSR : 0);
    if ((mode & needed) != needed && fchmodat(dir, entry->name, stored_mode(mode), 0) < 0)
        return -1;
    return openat(dir, entry->name, flags);
}

/*
 * An overlay shows the lower file's own ctime until that is copied up, and no task can set one. But
 * a renamed folder can bring another file of the base here, which may have been made in the same
 * tick.
 */
static bool looks_unchanged(const struct layer_entry *entry)
{
    const struct stat *now = &entry->status, *before = &entry->in_base;
    return now->st_mode == before->st_mode && now->st_size == before->st_size &&
           is_same_time(now->st_mtim, before->st_mtim) &&
           is_same_time(now->st_ctim, before->st_ctim);
}

static bool link_to_base(const struct copier *copier, const struct layer_entry *entry, int from)
{
    const struct folders *parent = entry->parent;
    AUTO_FD int base = looks_unchanged(entry)
                           ? openat(parent->base, entry->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC)
                           : -1;
    return base >= 0 && content_is_same(from, base, copier->interrupt) &&
           linkat(parent->base, entry->name, parent->to, entry->name, 0) == 0;
}

static int store_content(const struct copier *copier, const struct layer_entry *entry, int from,
                         char sha256[SHA256_HEX_SIZE])
{
    if (link_to_base(copier, entry, from))
        return content_hash(from, copier->interrupt, sha256) < 0 ? refuse(copier, entry->path) : 0;
    AUTO_FD int to =
        openat(entry->parent->to, entry->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int found = to < 0 ? -1 : content_copy(from, to, &copier->secrets, copier->interrupt, sha256);
    if (found > 0)
        return refuse_credential(copier, "", entry->path);
    if (found < 0 || fchmod(to, stored_mode(entry->status.st_mode)) < 0 || set_time(entry) < 0)
        return refuse(copier, entry->path);
    return 0;
}

/* One inode of the layer stays one, so that its names cannot multiply what the disk limit allowed.
 */
static const char *earlier_name(struct copier *copier, const struct layer_entry *entry)
{
    const struct stat *status = &entry->status;
    char inode[96];
    if (status->st_nlink < 2 || looks_unchanged(entry))
        return NULL;
    /* A file that was copied up keeps its number, which its other names in the base still have. */
    snprintf(inode, sizeof inode, "%ju:%ju:%lld.%ld", (uintmax_t)status->st_dev,
             (uintmax_t)status->st_ino, (long long)status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
    const char *first = json_get_string(copier->first_names, inode);
    if (!first)
        json_object_set_new(copier->first_names, inode, json_string_nocheck(entry->path));
    return first;
}

static int add_name(const struct copier *copier, const struct layer_entry *entry, const char *first)
{
    return linkat(copier->root, first + 1, entry->parent->to, entry->name, 0);
}

static int copy_file(struct copier *copier, struct layer_entry *entry)
{
    const mode_t mode = entry->status.st_mode;
    AUTO_FD int from = open_unlocked(entry);
    if (from < 0 || fstat(from, &entry->status) < 0)
        return refuse(copier, entry->path);
    entry->status.st_mode = mode;
    const char *first = earlier_name(copier, entry);
    if (first)
        return add_name(copier, entry, first) < 0 ? refuse(copier, entry->path)
                                                  : finish_entry(copier, entry, first);
    if ((uint64_t)entry->status.st_size > UNPACK_MAX_BYTES - copier->bytes)
        return error_set(copier->err, "with %.300s, it is larger than the cap of %" PRIu64 " bytes",
                         entry->path, UNPACK_MAX_BYTES);
    copier->bytes += (uint64_t)entry->status.st_size;
    char sha256[SHA256_HEX_SIZE];
    return store_content(copier, entry, from, sha256) < 0 ? -1
                                                          : finish_entry(copier, entry, sha256);
}

static int read_link(const struct layer_entry *entry, char target[static PATH_MAX])
{
    ssize_t length = readlinkat(entry->parent->from, entry->name, target, PATH_MAX - 1);
    target[length < 0 ? 0 : length] = '\0';
    return length < 0 ? -1 : 0;
}

static int copy_link(struct copier *copier, const struct layer_entry *entry)
{
    char target[PATH_MAX];
    if (read_link(entry, target) < 0)
        return refuse(copier, entry->path);
    if (!looks_unchanged(entry) && holds_credential(copier, target))
        return refuse_credential(copier, "", entry->path);
    const char *first = earlier_name(copier, entry);
    if (first ? add_name(copier, entry, first) < 0
              : symlinkat(target, entry->parent->to, entry->name) < 0 || set_time(entry) < 0)
        return refuse(copier, entry->path);
    return finish_entry(copier, entry, target);
}

static int fill_dir(struct copier *copier, const struct layer_entry *entry)
{
    const struct folders *parent = entry->parent;
    if (parent->depth >= UNPACK_MAX_DEPTH)
        return error_set(copier->err, "%.300s nests deeper than the cap of %d folders", entry->path,
                         UNPACK_MAX_DEPTH);
    bool is_in_base = S_ISDIR(entry->in_base.st_mode);
    AUTO_FD int from = open_unlocked(entry);
    AUTO_FD int base = is_in_base ? fd_open_dir(parent->base, entry->name) : -1;
    AUTO_FD int to =
        mkdirat(parent->to, entry->name, 0700) < 0 ? -1 : fd_open_dir(parent->to, entry->name);
    if (from < 0 || to < 0 || (is_in_base && base < 0) ||
        fchmod(to, stored_mode(entry->status.st_mode)) < 0)
        return refuse(copier, entry->path);
    const struct folders inner = {
        from, base, to, entry->path, parent->depth + 1, parent->is_planned};
    return copy_members(copier, &inner);
}

static int finish_dir(struct copier *copier, const struct layer_entry *entry)
{
    return set_time(entry) < 0 ? refuse(copier, entry->path) : finish_entry(copier, entry, NULL);
}

static int copy_entry(struct copier *copier, struct layer_entry *entry)
{
    if (S_ISDIR(entry->status.st_mode))
        return fill_dir(copier, entry) < 0 ? -1 : finish_dir(copier, entry);
    if (S_ISLNK(entry->status.st_mode))
        return copy_link(copier, entry);
    if (S_ISREG(entry->status.st_mode))
        return copy_file(copier, entry);
    copier->skipped++;
    return 0;
}

static int copy_from_base(struct copier *copier, const struct layer_entry *entry)
{
    struct folders parent = *entry->parent;
    parent.from = parent.base;
    parent.is_planned = false;
    struct layer_entry stored = {&parent, entry->name, entry->path, entry->in_base, entry->in_base};
    return entry->in_base.st_mode ? copy_entry(copier, &stored) : 0;
}

/* The plan made this folder to hold something of its own. It stays only for the task's files. */
static int copy_planned_dir(struct copier *copier, struct layer_entry *entry)
{
    if (fill_dir(copier, entry) < 0)
        return -1;
    if (unlinkat(entry->parent->to, entry->name, AT_REMOVEDIR) == 0)
        return copy_from_base(copier, entry);
    if (!entry->in_base.st_mode)
        return finish_dir(copier, entry);
    return error_set(copier->err,
                     "the task changed %.300s, which is a link or a file in the base image, and "
                     "was a folder for the task only because a path of the policy's lies in it",
                     entry->path);
}

static bool was_changed_by_task(const struct mount_op *op, const struct layer_entry *entry)
{
    const struct stat *status = &entry->status;
    char target[PATH_MAX];
    if (!op->is_in_layer)
        return false;
    if (op->kind == MOUNT_SYMLINK)
        return read_link(entry, target) < 0 || !text_equal(target, op->source);
    return op->kind == MOUNT_WHITEOUT || !S_ISREG(status->st_mode) ||
           !is_same_time(status->st_mtim, GENERATED_FILE_TIME);
}

static int refuse_authority(struct copier *copier, const struct layer_entry *entry)
{
    AUTO_FD int file = open_unlocked(entry);
    int found = file < 0 ? -1 : trust_store_has_task_authority(file);
    if (found <= 0)
        return found < 0 ? refuse(copier, entry->path) : 0;
    error_set(copier->err, "the task changed %s, which has the certificate of its proxy",
              entry->path);
    return error_remedy(copier->err, "make that change in a build with no credential, or write "
                                     "the file anew, as update-ca-certificates does");
}

static const struct mount_op *find_op(const struct copier *copier, const struct layer_entry *entry)
{
    const json_t *index = json_object_get(copier->planned, entry->path);
    return index && entry->parent->is_planned
               ? &copier->plan->mounts.items[json_integer_value(index)]
               : NULL;
}

static int copy_member(struct copier *copier, struct layer_entry *entry)
{
    const struct mount_op *op = find_op(copier, entry);
    if (!entry->status.st_mode)
        return copy_from_base(copier, entry);
    if (!op)
        return copy_entry(copier, entry);
    if (op->kind == MOUNT_DIR && op->is_in_layer)
        return S_ISDIR(entry->status.st_mode) && !S_ISDIR(entry->in_base.st_mode)
                   ? copy_planned_dir(copier, entry)
                   : copy_entry(copier, entry);
    if (!was_changed_by_task(op, entry))
        return copy_from_base(copier, entry);
    if (op->kind == MOUNT_COVER && S_ISREG(entry->status.st_mode) &&
        refuse_authority(copier, entry) < 0)
        return -1;
    return copy_entry(copier, entry);
}

static int look_up(struct copier *copier, struct layer_entry *entry)
{
    const struct folders *parent = entry->parent;
    if (++copier->members > UNPACK_MAX_MEMBERS)
        return error_set(copier->err, "it has more than the cap of %d files", UNPACK_MAX_MEMBERS);
    if (parent->base >= 0 &&
        fstatat(parent->base, entry->name, &entry->in_base, AT_SYMLINK_NOFOLLOW) < 0 &&
        errno != ENOENT)
        return refuse(copier, parent->path);
    /* Before any message can show the name. */
    if (!entry->in_base.st_mode && holds_credential(copier, entry->path))
        return refuse_credential(copier, "a name in ", parent->path);
    if (strlen(entry->path) > UNPACK_MAX_PATH_LENGTH)
        return error_set(copier->err, "the path %.300s is longer than the cap of %d bytes",
                         entry->path, UNPACK_MAX_PATH_LENGTH);
    if (content_check_interrupt(copier->interrupt) < 0 ||
        (fstatat(parent->from, entry->name, &entry->status, AT_SYMLINK_NOFOLLOW) < 0 &&
         errno != ENOENT))
        return refuse(copier, entry->path);
    return 0;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* The names in order, with those that a `deny` hid from the task, which did not remove them. */
static int list_members(struct arena *arena, const struct copier *copier,
                        const struct folders *folders, string_list *names)
{
    if (dir_list(arena, folders->from, ".", names) < 0)
        return -1;
    LIST_EACH (op, copier->plan->mounts)
        if (op->kind == MOUNT_WHITEOUT && folders->is_planned &&
            text_equal(path_parent(arena, op->target), folders->path) &&
            faccessat(folders->from, path_basename(op->target), F_OK, AT_SYMLINK_NOFOLLOW) < 0)
            LIST_PUSH(arena, *names, path_basename(op->target));
    if (names->count > 0)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    return 0;
}

static int copy_members(struct copier *copier, const struct folders *folders)
{
    AUTO_ARENA struct arena arena = {0};
    string_list names = {0};
    if (list_members(&arena, copier, folders, &names) < 0)
        return refuse(copier, folders->path);
    LIST_EACH (name, names) {
        struct layer_entry entry = {folders, *name, path_join(&arena, folders->path, *name)};
        if (look_up(copier, &entry) < 0 || copy_member(copier, &entry) < 0)
            return -1;
    }
    return 0;
}

static json_t *index_planned_paths(const struct plan *plan)
{
    json_t *planned = json_object();
    LIST_EACH (op, plan->mounts)
        if (!op->is_from_image && !op->target_exists)
            json_object_set_new_nocheck(planned, op->target, json_integer(op - plan->mounts.items));
    return planned;
}

/* The store keeps one folder for each digest, so the digest covers the settings too. */
static void digest_settings(struct digest *digest, const struct image *base)
{
    digest_text(digest, "sealcell image build 1");
    digest_text(digest, base->working_dir);
    LIST_EACH (variable, base->env) {
        digest_text(digest, variable->name);
        digest_text(digest, variable->value);
    }
    digest_text(digest, NULL);
}

static int open_root(int layer)
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", layer);
    return chmod(link, 0755) < 0 ? -1 : fd_open_dir(layer, ".");
}

int layer_keep(struct layer_copy *copy, int layer, const struct plan *plan, struct error *err)
{
    AUTO_JSON *planned = index_planned_paths(plan);
    AUTO_JSON *first_names = json_object();
    struct copier copier = {plan,           copy->to,        planned,   first_names,
                            *copy->secrets, copy->interrupt, .err = err};
    /* Packages bring keys for their own tests. */
    copier.secrets.passes_keys = true;
    AUTO_FD int from = open_root(layer);
    AUTO_FD int base = from < 0 ? -1 : fd_open_dir(AT_FDCWD, plan->target.image->full_root);
    if (base < 0)
        return refuse(&copier, "/");
    digest_begin(&copier.digest);
    digest_settings(&copier.digest, plan->target.image);
    if (copy_members(&copier, &(struct folders){from, base, copy->to, "/", 0, true}) < 0)
        return -1;
    char sha256[SHA256_HEX_SIZE];
    digest_end(&copier.digest, sha256);
    copy->taken =
        json_pack("{s:s, s:I, s:I, s:I}", "sha256", sha256, "files", (json_int_t)copier.files,
                  "bytes", (json_int_t)copier.bytes, "skipped", (json_int_t)copier.skipped);
    return 0;
}
