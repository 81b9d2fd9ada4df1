#include "backends/microvm/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/guest/guest.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"

#define LAYOUT "guest-1"
#define DETAILS "details.json"
#define UNWANTED "unwanted-"

enum {
    MAX_DETAILS_SIZE = 1024 * 1024,
    LOCK_RETRY_MS = 50,
    /* Hashing a guest's memory would take longer than booting it, but any write moves this time. */
    SEALED_AT = 86400
};

static const char *cache_path(struct arena *arena)
{
    const char *chosen = getenv("SEALCELL_CACHE");
    const char *cache_home = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    if (chosen && *chosen)
        return path_from_here(arena, chosen);
    if (cache_home && *cache_home == '/')
        return path_join(arena, cache_home, "sealcell");
    return home && *home == '/' ? path_join(arena, home, ".cache/sealcell") : NULL;
}

void cache_protect(struct arena *arena, const struct policy *policy, struct plan_target *target)
{
    const char *path = cache_path(arena);
    char resolved[PATH_MAX];
    if (!path || (policy->paths.count == 0 && !target->input))
        return;
    /* Only a folder that exists can be covered. */
    LIST_EACH (rule, policy->paths)
        if (rule->access == PATH_WRITE)
            path_make_dirs(AT_FDCWD, path, 0700);
    if (realpath(path, resolved))
        LIST_PUSH(arena, target->protected_dirs, arena_strdup(arena, resolved));
    LIST_PUSH(arena, target->trusted_paths, path);
}

static const char *cache_prepare(struct arena *arena, struct error *err)
{
    const char *path = cache_path(arena);
    char resolved[PATH_MAX];
    struct stat status;
    if (!path)
        error_set(err, "there is no cache folder, because HOME is not set");
    else if (path_make_dirs(AT_FDCWD, path, 0700) < 0 || !realpath(path, resolved) ||
             stat(resolved, &status) < 0)
        error_errno(err, "cannot make the cache folder %s", path);
    else if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 022))
        error_set(err, "the cache %s is not a folder that only you can write", path);
    else
        return arena_strdup(arena, resolved);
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
    out->dir = open(out->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* A sweep may have taken it before we held it. */
    if (out->dir < 0 || flock(out->dir, LOCK_SH) < 0 || access(out->path, F_OK) < 0)
        return error_errno(err, "cannot open %s", out->path);
    futimens(out->dir, NULL);
    return check_seals(out, err);
}

int cache_dir_lock(const struct cache_dir *cache_dir, int interrupt, struct error *err)
{
    AUTO_FD int lock = open(cache_dir->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return error_errno(err, "cannot lock %s", cache_dir->path);
        if (fd_wait(interrupt, POLLIN, clock_now_ms() + LOCK_RETRY_MS) > 0)
            return error_set(err, "interrupted while waiting for %s", cache_dir->path);
    }
    return fd_take(&lock);
}

static const char *unwanted_path(const struct cache_dir *cache_dir)
{
    char name[17];
    random_hex(name, sizeof name);
    return arena_printf(cache_dir->arena, "%s/" UNWANTED "%s", cache_dir->path, name);
}

/* It loses its name first, so that a crash leaves no half of it to be found. */
static int discard(const struct cache_dir *cache_dir, const char *path, struct error *err)
{
    const char *unwanted = unwanted_path(cache_dir);
    if (rename(path, unwanted) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "cannot remove %s", path);
    return tree_remove(unwanted, err);
}

struct used_entry {
    const char *path;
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
    LIST(struct used_entry) entries = {0};
    DIR *listing = opendir(cache_dir->path);
    if (!listing)
        return error_errno(err, "cannot list %s", cache_dir->path);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat status;
        const char *path = path_join(cache_dir->arena, cache_dir->path, entry->d_name);
        if (path_is_dot_or_dot_dot(entry->d_name) || lstat(path, &status) < 0 ||
            !S_ISDIR(status.st_mode))
            continue;
        bool is_unwanted = text_starts_with(entry->d_name, UNWANTED);
        LIST_PUSH(cache_dir->arena, entries,
                  {path, is_unwanted ? (struct timespec){0} : status.st_mtim});
    }
    closedir(listing);
    if (entries.count > 1)
        qsort(entries.items, entries.count, sizeof *entries.items, latest_first);
    for (size_t i = 0; i < entries.count; i++) {
        if (i < spared && entries.items[i].used.tv_sec != 0)
            continue;
        AUTO_FD int dir = open(entries.items[i].path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (flock(dir, LOCK_EX | LOCK_NB) == 0 &&
            discard(cache_dir, entries.items[i].path, err) < 0)
            return -1;
    }
    return 0;
}

void cache_recover(struct arena *arena)
{
    static const char *const names[] = {CACHE_DIR_JOBS, CACHE_DIR_TEMPLATES, CACHE_DIR_ROOTS,
                                        CACHE_DIR_PROBES};
    const char *cache = cache_path(arena);
    struct error later;
    struct cache_dir cache_dir;
    if (!cache || access(path_join(arena, cache, LAYOUT), F_OK) < 0)
        return;
    for (size_t i = 0;
         i < COUNT_OF(names) && cache_dir_open(arena, names[i], 0, &cache_dir, &later) == 0; i++) {
        AUTO_FD int dir = open(cache_dir.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (text_equal(names[i], CACHE_DIR_JOBS))
            guest_finish_monitor_jobs(dir);
        else if (flock(dir, LOCK_EX | LOCK_NB) == 0)
            cache_dir_sweep(&cache_dir, SIZE_MAX, &later);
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

static int seal(const char *path, json_t *details)
{
    DIR *listing = opendir(path);
    if (!listing)
        return -1;
    json_t *sizes = json_object();
    json_object_set_new(details, "sizes", sizes);
    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(listing));)
        result = seal_file(dirfd(listing), entry->d_name, sizes);
    AUTO_FD int file = openat(dirfd(listing), DETAILS, O_WRONLY | O_CREAT | O_CLOEXEC, 0400);
    if (result < 0 || file < 0 || json_dumpfd(details, file, JSON_SORT_KEYS) < 0 || fsync(file) < 0)
        result = -1;
    closedir(listing);
    return result;
}

int cache_dir_make(const struct cache_dir *cache_dir, const char *key, cache_dir_maker *make,
                   void *context, struct error *err)
{
    const char *draft = unwanted_path(cache_dir);
    AUTO_JSON *details = json_object();
    if (mkdir(draft, 0700) < 0 || chmod(draft, 0755) < 0)
        return error_errno(err, "cannot make %s", draft);
    int result = make(context, draft, details, err);
    if (result == 0 && (seal(draft, details) < 0 ||
                        rename(draft, path_join(cache_dir->arena, cache_dir->path, key)) < 0))
        result = error_errno(err, "cannot store %s", draft);
    struct error ignored;
    tree_remove(draft, &ignored);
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
    struct error ignored;
    if (err->errnum == EBADMSG && discard(cache_dir, out->path, &ignored) == 0)
        return error_remedy(err, "it has been removed, and the next task makes it again");
    if (err->errnum != ENOENT || cache_dir_sweep(cache_dir, cache_dir->max_entries - 1, err) < 0 ||
        cache_dir_make(cache_dir, key, make, context, err) < 0)
        return -1;
    return cache_dir_find(cache_dir, key, out, err);
}
