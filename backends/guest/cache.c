#include "backends/guest/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/guest/guest.h"
#include "backends/linux/host.h"
#include "backends/user_cache.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/fs/dir.h"
#include "base/fs/dir_store.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/text.h"

#define LAYOUT "guest-1"
#define DETAILS "details.json"
#define TEMP_PREFIX "unwanted-"

enum {
    MAX_DETAILS_SIZE = 1024 * 1024,

    /* The mtime of every cached file. A write changes it; a hash would take longer than a boot. */
    SEALED_AT = 86400
};

void cache_protect(struct arena *arena, const struct policy *policy, struct plan_target *target)
{
    const char *path = user_cache_path(arena);
    char resolved[PATH_MAX];
    if (!path || (policy->paths.count == 0 && !target->input && !target->project))
        return;
    /* Only a folder that exists can be hidden by a mount. */
    LIST_EACH (rule, policy->paths)
        if (rule->access == PATH_WRITE)
            path_make_dirs(AT_FDCWD, path, 0700);
    if (realpath(path, resolved))
        LIST_PUSH(arena, target->protected_dirs, arena_strdup(arena, resolved));
    LIST_PUSH(arena, target->trusted_paths, path);
}

static const char *cache_prepare(struct arena *arena, struct error *err)
{
    const char *path = user_cache_path(arena);
    const char *resolved;
    if (!path)
        error_set(err, "there is no cache folder, because HOME is not set");
    else if (path_make_dirs(AT_FDCWD, path, 0700) < 0)
        error_errno(err, "cannot make the cache folder %s", path);
    else if (!(resolved = user_cache_find(arena)))
        error_set(err, "the cache %s is not a folder that only you can write", path);
    else
        return resolved;
    error_remedy(err, "set SEALCELL_CACHE to a folder of yours");
    return NULL;
}

int cache_dir_open(struct arena *arena, const char *name, size_t max_entries, struct cache_dir *out,
                   struct error *err)
{
    const char *cache = cache_prepare(arena, err);
    if (!cache)
        return -1;
    *out = (struct cache_dir){arena, arena_printf(arena, "%s/" LAYOUT "/%s", cache, name),
                              max_entries};
    if (path_make_dirs(AT_FDCWD, out->path, 0700) < 0)
        return error_errno(err, "cannot make %s", out->path);
    return 0;
}

const char *cache_file_identity(struct arena *arena, const char *path)
{
    struct stat status = {0};
    stat(path, &status);
    return arena_printf(arena, "%ju %ju %jd.%ld", (uintmax_t)status.st_dev,
                        (uintmax_t)status.st_ino, (intmax_t)status.st_ctim.tv_sec,
                        status.st_ctim.tv_nsec);
}

const char *cache_key(const struct backend_host *host, const char *monitor, const char *inputs)
{
    const char *all = arena_printf(host->arena, "%s\n%s\n%s", host->boot_id,
                                   cache_file_identity(host->arena, monitor), inputs);
    char *key = arena_alloc(host->arena, SHA256_HEX_SIZE);
    sha256_hex(all, strlen(all), key);
    return key;
}

void cache_entry_close(struct cache_entry *entry)
{
    fd_close(&entry->dir);
    json_decref(entry->details);
    entry->details = NULL;
}

static int refuse_altered(const struct cache_entry *entry, const char *name, struct error *err)
{
    error_set(err, "%s/%s is corrupt", entry->path, name);
    err->errnum = EBADMSG;
    return -1;
}

static int check_seals(struct cache_entry *entry, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if (file_read(entry->dir, DETAILS, MAX_DETAILS_SIZE, &text, err) == 0)
        entry->details = json_loadb(buffer_text(&text), text.length, 0, NULL);
    json_t *sizes = json_object_get(entry->details, "sizes");
    if (!json_is_object(sizes))
        return refuse_altered(entry, DETAILS, err);
    const char *name;
    json_t *size;
    json_object_foreach (sizes, name, size) {
        struct stat status;
        if (fstatat(entry->dir, name, &status, 0) < 0 || status.st_mtime != SEALED_AT ||
            status.st_size != json_integer_value(size))
            return refuse_altered(entry, name, err);
    }
    return 0;
}

int cache_dir_find(const struct cache_dir *cache_dir, const char *key, struct cache_entry *out,
                   struct error *err)
{
    cache_entry_close(out);
    out->path = path_join(cache_dir->arena, cache_dir->path, key);
    out->dir = dir_store_pin(AT_FDCWD, out->path);
    if (out->dir < 0)
        return error_errno(err, "cannot open %s", out->path);
    futimens(out->dir, NULL);
    return check_seals(out, err);
}

/* With the final slash, a cache directory may be a link, such as to one that is shared. */
static int open_store(const struct cache_dir *cache_dir, struct dir_store *store, struct error *err)
{
    const char *path = arena_printf(cache_dir->arena, "%s/", cache_dir->path);
    if (dir_store_open(store, cache_dir->arena, path, TEMP_PREFIX) < 0)
        return error_errno(err, "cannot open %s", cache_dir->path);
    return 0;
}

int cache_dir_lock(const struct cache_dir *cache_dir, int interrupt, struct error *err)
{
    AUTO_DIR_STORE struct dir_store store = DIR_STORE_NONE;
    if (open_store(cache_dir, &store, err) < 0)
        return -1;
    int lock = dir_store_lock(&store, LOCK_EX, NO_DEADLINE, interrupt);
    if (lock < 0 && errno == ECANCELED)
        return error_set(err, "interrupted while waiting for %s", cache_dir->path);
    return lock < 0 ? error_errno(err, "cannot lock %s", cache_dir->path) : lock;
}

static int evict(const struct dir_store *store, const char *key, struct error *err)
{
    struct temp_dir trashed;
    if (dir_store_trash(store, key, DIR_STORE_NO_SYNC, &trashed) < 0)
        return errno == ENOENT ? 0
                               : error_errno(err, "cannot remove %s",
                                             path_join(store->arena, store->path, key));
    return dir_store_delete(store, &trashed, err);
}

struct used_entry {
    const char *key;
    struct timespec used;
};

static int latest_first(const void *left_entry, const void *right_entry)
{
    const struct timespec *left = &((const struct used_entry *)left_entry)->used;
    const struct timespec *right = &((const struct used_entry *)right_entry)->used;
    if (left->tv_sec != right->tv_sec)
        return left->tv_sec < right->tv_sec ? 1 : -1;
    return (int)(right->tv_nsec - left->tv_nsec);
}

int cache_dir_sweep(const struct cache_dir *cache_dir, size_t spared, struct error *err)
{
    AUTO_DIR_STORE struct dir_store store = DIR_STORE_NONE;
    string_list keys = {0};
    LIST(struct used_entry) entries = {0};
    if (open_store(cache_dir, &store, err) < 0 || dir_store_sweep(&store, err) < 0)
        return -1;
    if (dir_list(store.arena, store.fd, ".", &keys) < 0)
        return error_errno(err, "cannot list %s", cache_dir->path);
    LIST_EACH (key, keys) {
        struct stat status;
        if (!text_starts_with(*key, TEMP_PREFIX) &&
            fstatat(store.fd, *key, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode))
            LIST_PUSH(store.arena, entries, {*key, status.st_mtim});
    }
    if (entries.count > 1)
        qsort(entries.items, entries.count, sizeof *entries.items, latest_first);
    for (size_t i = spared; i < entries.count; i++) {
        AUTO_FD int claim = dir_store_claim(store.fd, entries.items[i].key);
        if (claim >= 0 && evict(&store, entries.items[i].key, err) < 0)
            return -1;
    }
    return 0;
}

void cache_recover(struct arena *arena)
{
    static const char *const names[] = {CACHE_DIR_JOBS, CACHE_DIR_TEMPLATES, CACHE_DIR_ROOTS,
                                        CACHE_DIR_PROBES};
    const char *cache = user_cache_path(arena);
    struct error later;
    struct cache_dir cache_dir;
    if (!cache || access(path_join(arena, cache, LAYOUT), F_OK) < 0)
        return;
    for (size_t i = 0;
         i < COUNT_OF(names) && cache_dir_open(arena, names[i], 0, &cache_dir, &later) == 0; i++) {
        AUTO_DIR_STORE struct dir_store store = DIR_STORE_NONE;
        if (open_store(&cache_dir, &store, &later) < 0)
            continue;
        if (text_equal(names[i], CACHE_DIR_JOBS))
            guest_finish_monitor_jobs(store.fd);
        else
            dir_store_sweep(&store, &later);
    }
}

/* A monitor reads these under a uid of its own; the cache's own mode keeps other users out. */
static int seal_file(int dir, const char *name, json_t *sizes)
{
    const struct timespec times[] = {{SEALED_AT}, {SEALED_AT}};
    struct stat status;
    AUTO_FD int file = openat(dir, name, O_RDONLY | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) < 0)
        return -1;
    if (!S_ISREG(status.st_mode))
        return 0;
    json_object_set_new(sizes, name, json_integer(status.st_size));
    return fchmod(file, 0444) < 0 || futimens(file, times) < 0 ? -1 : fsync(file);
}

/* Records each file's size and fixes its time, for check_seals. */
static int seal(struct arena *arena, int dir, json_t *details)
{
    string_list names = {0};
    json_t *sizes = json_object();
    json_object_set_new(details, "sizes", sizes);
    if (dir_list(arena, dir, ".", &names) < 0)
        return -1;
    LIST_EACH (name, names)
        if (seal_file(dir, *name, sizes) < 0)
            return -1;
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    if (publish_begin(&file, dir, DETAILS,
                      (struct publish_options){.mode = 0400, .sync_file = true}) < 0 ||
        json_dumpfd(details, file.fd, JSON_SORT_KEYS) < 0)
        return -1;
    return publish_commit(&file);
}

int cache_dir_make(const struct cache_dir *cache_dir, const char *key, cache_dir_maker *make,
                   void *context, struct error *err)
{
    AUTO_DIR_STORE struct dir_store store = DIR_STORE_NONE;
    AUTO_TEMP_DIR struct temp_dir staged = TEMP_DIR_NONE;
    AUTO_JSON *details = json_object();
    if (open_store(cache_dir, &store, err) < 0)
        return -1;
    if (dir_store_stage(&store, &staged) < 0 || fchmod(staged.fd, 0755) < 0)
        return error_errno(err, "cannot make a folder in %s", cache_dir->path);
    int result = make(context, staged.path, details, err);
    if (result == 0 && (seal(store.arena, staged.fd, details) < 0 ||
                        dir_store_commit(&store, &staged, key, DIR_STORE_NO_SYNC) < 0))
        result = error_errno(err, "cannot store %s", staged.path);
    dir_store_delete(&store, &staged, &(struct error){0});
    return result;
}

int cache_dir_obtain(const struct cache_dir *cache_dir, const char *key, cache_dir_maker *make,
                     void *context, int interrupt, struct cache_entry *out, struct error *err)
{
    if (cache_dir_find(cache_dir, key, out, err) == 0)
        return 0;
    cache_entry_close(out);
    AUTO_FD int lock = cache_dir_lock(cache_dir, interrupt, err);
    if (lock < 0)
        return -1;
    if (cache_dir_find(cache_dir, key, out, err) == 0)
        return 0;
    AUTO_DIR_STORE struct dir_store store = DIR_STORE_NONE;
    struct error ignored;
    if (err->errnum == EBADMSG && open_store(cache_dir, &store, &ignored) == 0 &&
        evict(&store, key, &ignored) == 0)
        return error_remedy(err, "it has been removed, and the next task makes it again");
    if (err->errnum != ENOENT || cache_dir_sweep(cache_dir, cache_dir->max_entries - 1, err) < 0 ||
        cache_dir_make(cache_dir, key, make, context, err) < 0)
        return -1;
    return cache_dir_find(cache_dir, key, out, err);
}
