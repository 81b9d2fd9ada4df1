#include "runtime/project/history/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/publish.h"
#include "base/text.h"
#include "compiler/policy/limit.h"
#include "runtime/workspace/prune.h"

/* The hash of the manifest's top piece, and then a struct stored_stamp for each entry. */
#define STAMPS_FILE "stamps"

enum {
    ROOM_LEFT_FREE = 512 << 20 /* for the list of files, the audit log and other programs */
};

struct stored_stamp {
    uint64_t inode; /* 0 for no stamp */
    int64_t seconds, nanoseconds;
};

void project_checkpoint_free(struct project_checkpoint *checkpoint)
{
    manifest_free(&checkpoint->manifest);
    json_decref(checkpoint->record);
    checkpoint->record = NULL;
}

static void load_stamps(const struct project_store *store, struct manifest *manifest)
{
    size_t size = SHA256_HEX_SIZE + manifest->entries.count * sizeof(struct stored_stamp);
    AUTO_FREE char *bytes = must_resize(NULL, size, 1);
    AUTO_FD int file = openat(store->files.checkpoints.fd, STAMPS_FILE, O_RDONLY | O_CLOEXEC);
    if (file < 0 || read(file, bytes, size) != (ssize_t)size ||
        memcmp(bytes, manifest->top.sha256, SHA256_HEX_SIZE) != 0)
        return;
    const char *next = bytes + SHA256_HEX_SIZE;
    LIST_EACH (entry, manifest->entries) {
        struct stored_stamp stamp;
        memcpy(&stamp, next, sizeof stamp);
        next += sizeof stamp;
        if (stamp.inode)
            entry->stamp =
                (struct file_stamp){STAMP_STATUS, stamp.inode, {stamp.seconds, stamp.nanoseconds}};
    }
}

static void format_stamps(const struct manifest *manifest, struct buffer *out)
{
    buffer_append(out, manifest->top.sha256, SHA256_HEX_SIZE);
    LIST_EACH (entry, manifest->entries) {
        const struct file_stamp *stamp = &entry->stamp;
        const struct stored_stamp stored = {stamp->kind == STAMP_STATUS ? stamp->inode : 0,
                                            stamp->changed.tv_sec, stamp->changed.tv_nsec};
        buffer_append(out, &stored, sizeof stored);
    }
}

/* The old file goes first, since ext4 writes a file out when it is renamed over another. */
static void save_stamps(const struct project_store *store, const struct manifest *manifest)
{
    AUTO_BUFFER struct buffer bytes = {0};
    int dir = store->files.checkpoints.fd;
    format_stamps(manifest, &bytes);
    unlinkat(dir, STAMPS_FILE, 0);
    publish_bytes(dir, STAMPS_FILE, bytes.data, bytes.length, (struct publish_options){0});
}

int project_checkpoint_load(struct project_store *store, unsigned number,
                            struct project_checkpoint *out, struct error *err)
{
    if (!(out->record = workspace_store_read_record(&store->files, number, err)))
        return -1;
    uint64_t count = (uint64_t)json_get_integer(out->record, "files");
    manifest_reserve(&out->manifest, count <= MAX_WALKED_ENTRIES ? count : 0);
    if (workspace_store_read_manifest(&store->files, number, &out->manifest, err) < 0)
        return -1;
    load_stamps(store, &out->manifest);
    return 0;
}

int project_open_root(const char *path)
{
    return fd_open_resolving(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
}

static uint64_t room_for_files(const struct project_store *store)
{
    struct statvfs disk;
    if (fstatvfs(store->files.checkpoints.fd, &disk) < 0 || disk.f_blocks == 0)
        return store->max_bytes;
    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    return MAX(1, MIN(store->max_bytes, free_bytes - MIN(free_bytes / 2, ROOM_LEFT_FREE)));
}

static int capture(struct project_store *store, int root, struct checkpoint_order order,
                   struct manifest *out, struct error *err)
{
    struct workspace_store *files = &store->files;
    AUTO_LEFT_OUT_JUDGE struct left_out_judge judge;
    left_out_begin(&judge, files->project, store->settings, order.left_out);
    const struct capture_project project = {left_out_judge_entry, &judge};
    const struct capture_options options = {.base = &order.newest->manifest,
                                            .also_stored = order.also_stored,
                                            .max_stored = room_for_files(store),
                                            .interrupt = order.interrupt,
                                            .project = &project};
    if (workspace_store_save(files, files->newest + 1, root, options, out, err) < 0)
        return -1;
    if (!order.left_out.hidden)
        return 0;
    return project_store_save_settings(store, json_pack("{s:O}", "not_caches", judge.not_caches),
                                       err);
}

static json_t *summarize(const struct manifest *manifest, const struct project_checkpoint *newest)
{
    if (!newest->record || manifest->top.pack != newest->manifest.top.pack ||
        !text_equal(manifest->top.sha256, newest->manifest.top.sha256))
        return manifest_summary(manifest);
    json_t *summary = project_checkpoint_digest(newest->record);
    json_object_set(summary, "tree", json_object_get(newest->record, "tree"));
    json_object_set(summary, "tree_at", json_object_get(newest->record, "tree_at"));
    return summary;
}

static int take_of_nothing(struct project_store *store, struct project_checkpoint *out,
                           struct error *err)
{
    if (workspace_store_save_copy(&store->files, store->files.newest + 1, NULL,
                                  &(struct manifest){0}, &out->manifest, err) < 0)
        return -1;
    out->record = manifest_summary(&out->manifest);
    return 0;
}

int project_checkpoint_take(struct project_store *store, struct checkpoint_order order,
                            struct project_checkpoint *out, struct error *err)
{
    const char *path = store->files.project;
    AUTO_PROJECT_CHECKPOINT struct project_checkpoint loaded = {0};
    struct stat status;
    AUTO_FD int root = project_open_root(path);
    if (root < 0 && errno == ENOENT)
        return take_of_nothing(store, out, err);
    if (root < 0 || fstat(root, &status) < 0)
        return error_errno(err, "cannot open the folder %s through no link", path);
    /* Without the last checkpoint, all is stored anew. */
    if (!order.newest && store->files.record &&
        project_checkpoint_load(store, store->files.newest, &loaded, &(struct error){0}) < 0)
        project_checkpoint_free(&loaded);
    order.newest = order.newest ? order.newest : &loaded;
    int result = capture(store, root, order, &out->manifest, err);
    /* The walk gives the owner all rights to the top folder. */
    if ((status.st_mode & S_IRWXU) != S_IRWXU)
        (void)!fchmodat(AT_FDCWD, path, status.st_mode & ALLPERMS, AT_SYMLINK_NOFOLLOW);
    if (result < 0)
        return -1;
    out->record = summarize(&out->manifest, order.newest);
    json_object_update_new(
        out->record, json_pack("{s:i, s:I, s:I}", "mode", (int)(status.st_mode & ALLPERMS), "uid",
                               (json_int_t)status.st_uid, "gid", (json_int_t)status.st_gid));
    return 0;
}

void project_checkpoint_discard(const struct project_store *store)
{
    char pack[PACK_PATH_SIZE];
    pack_path(store->files.objects.new_pack, pack);
    unlinkat(store->files.checkpoints.fd, pack, 0);
}

static int refuse_for_size(const struct project_store *store, const struct manifest_entry *entry,
                           struct error *err)
{
    char cap[LIMIT_TEXT_SIZE];
    struct stat status = {0};
    AUTO_FD int root = project_open_root(store->files.project);
    fstatat(root, entry->path, &status, AT_SYMLINK_NOFOLLOW);
    if (store->files.objects.new_bytes + (uint64_t)status.st_size <= store->max_bytes)
        return error_set(err, "the disk that holds %s has no room for '%.500s'",
                         store->files.state_dir, entry->path);
    return error_set(err,
                     "with '%.500s' it is past the cap of %s; raise " HISTORY_SIZE_VARIABLE
                     ", or hide large files with 'deny workspace'",
                     entry->path, limit_format(LIMIT_DISK, store->max_bytes, cap));
}

int project_checkpoint_check_whole(const struct project_store *store,
                                   const struct project_checkpoint *checkpoint, struct error *err)
{
    LIST_EACH (entry, checkpoint->manifest.entries) {
        if (manifest_left_out(entry) == LEFT_OUT_TOO_MANY)
            return error_set(err, "with '%.500s' it is past the cap of %d files", entry->path,
                             MAX_WALKED_ENTRIES);
        if (manifest_left_out(entry) == LEFT_OUT_TOO_LARGE) {
            refuse_for_size(store, entry, err);
            project_checkpoint_discard(store);
            return -1;
        }
    }
    return 0;
}

int project_checkpoint_commit(struct project_store *store, struct project_checkpoint *checkpoint,
                              json_t *fields, struct error *err)
{
    struct workspace_store *files = &store->files;
    json_object_update_new(checkpoint->record, fields);
    if (workspace_store_commit(files, files->newest + 1, checkpoint->record, 0, err) < 0)
        return -1;
    save_stamps(store, &checkpoint->manifest);
    prune_unused_of(files, files->newest, &checkpoint->manifest.top);
    return 0;
}

json_t *project_checkpoint_digest(const json_t *record)
{
    return json_pack("{s:O*, s:O*, s:O*}", "sha256", json_object_get(record, "sha256"), "files",
                     json_object_get(record, "files"), "bytes", json_object_get(record, "bytes"));
}
