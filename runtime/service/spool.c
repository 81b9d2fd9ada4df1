#include "runtime/service/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/dir_store.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "runtime/state/registry.h"

#define SPOOL_DIR "spool-1"

enum {
    MAX_WITHOUT_RESULT = 20000 /* twice the longest queue; most are for tasks that never began */
};

const char *const spool_streams[2] = {"stdout", "stderr"};

const char *spool_path(struct arena *arena, const char *state_dir, const char *tenant,
                       const char *task)
{
    return arena_printf(arena, "%s/" SPOOL_DIR "/%s/%s", state_dir, tenant, task);
}

static int make_and_pin(const char *path, bool *is_new)
{
    int dir = -1;
    /* A sweep may remove an old folder before it is pinned, but not the new one that follows. */
    for (int tries = 0; tries < 2 && dir < 0; tries++) {
        *is_new = mkdir(path, 0700) == 0;
        if (!*is_new && errno == ENOENT)
            path_make_dirs(AT_FDCWD, path, 0700);
        dir = dir_store_pin(AT_FDCWD, path);
    }
    return dir;
}

int spool_lock(const char *path)
{
    bool is_new;
    return make_and_pin(path, &is_new);
}

int spool_mark_queued(const char *path, struct error *err)
{
    AUTO_FD int dir = spool_lock(path);
    AUTO_FD int mark = dir < 0 ? -1 : spool_create_file(dir, SPOOL_QUEUED);
    if (mark >= 0)
        return 0;
    error_errno(err, "cannot note that the task is queued");
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

int spool_make(const char *path)
{
    bool is_new;
    int dir = make_and_pin(path, &is_new);
    if (dir < 0)
        return -1;
    const char *const files[] = {SPOOL_RESULT, SPOOL_DIGEST, spool_streams[0], spool_streams[1]};
    for (size_t i = 0; i < COUNT_OF(files) && !is_new; i++)
        unlinkat(dir, files[i], 0);
    return dir;
}

int spool_create_file(int dir, const char *name)
{
    return openat(dir, name, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
}

int spool_open_file(const char *path, const char *name)
{
    struct stat status;
    AUTO_FD int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int file = dir < 0 ? -1
                               : fd_open_resolving(dir, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC, 0,
                                                   RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS);
    if (file < 0 || fstat(file, &status) < 0)
        return -1;
    errno = ENOENT;
    return S_ISREG(status.st_mode) ? fd_take(&file) : -1;
}

struct stored {
    const char *name;
    int64_t changed_ms;
};

typedef LIST(struct stored) stored_list;

static int64_t in_milliseconds(struct timespec time)
{
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static stored_list list_stored(struct arena *arena, const char *path)
{
    stored_list list = {0};
    AUTO_DIR struct dir_reader dir = {0};
    if (dir_open(&dir, AT_FDCWD, path) < 0)
        return list;
    struct stat status;
    while (dir_next(&dir) > 0)
        if (fstatat(dir.fd, dir.name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            LIST_PUSH(arena, list,
                      {arena_strdup(arena, dir.name), in_milliseconds(status.st_mtim)});
    return list;
}

static int newest_first(const void *left, const void *right)
{
    const struct stored *pair[] = {left, right};
    return (pair[0]->changed_ms < pair[1]->changed_ms) -
           (pair[0]->changed_ms > pair[1]->changed_ms);
}

static uint64_t measure(const char *path)
{
    struct tree_size size = {0};
    AUTO_FD int dir = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    tree_measure(dir, UINT64_MAX, &size);
    return size.bytes;
}

/* A folder that changed since it was listed stays: its task may just have ended. */
static void remove_unless_in_use(const char *path, const struct stored *listed)
{
    struct stat status;
    struct error left_for_next_time;
    AUTO_FD int dir = dir_store_claim(AT_FDCWD, path);
    if (dir >= 0 && fstat(dir, &status) == 0 &&
        in_milliseconds(status.st_mtim) == listed->changed_ms)
        tree_remove(path, &left_for_next_time);
}

/* A tenant that is no longer configured has no quotas, so only age removes its results. */
static void sweep_tenant(const char *state_dir, const char *tenant, int64_t oldest_ms,
                         const json_t *quotas)
{
    AUTO_ARENA struct arena arena = {0};
    struct error left_for_next_time;
    AUTO_FD int ledgers = registry_open(state_dir, &left_for_next_time);
    stored_list list = list_stored(&arena, spool_path(&arena, state_dir, tenant, "."));
    if (ledgers < 0 || list.count == 0)
        return;
    qsort(list.items, list.count, sizeof *list.items, newest_first);
    int64_t room_without_result = MAX_WITHOUT_RESULT;
    int64_t room_with_result = quotas ? json_get_integer(quotas, "results") : INT64_MAX;
    uint64_t max_bytes = quotas ? (uint64_t)json_get_integer(quotas, "result_bytes") : UINT64_MAX;
    uint64_t bytes = 0;
    LIST_EACH (stored, list) {
        const char *path = spool_path(&arena, state_dir, tenant, stored->name);
        if (faccessat(ledgers, registry_name(&arena, tenant, stored->name), F_OK, 0) == 0)
            continue;
        bool has_result = access(path_join(&arena, path, SPOOL_RESULT), F_OK) == 0;
        int64_t *room = has_result ? &room_with_result : &room_without_result;
        /* The result that crosses the byte quota stays, so the newest can always be fetched. */
        if (stored->changed_ms >= oldest_ms && (*room)-- > 0 && bytes <= max_bytes)
            bytes += measure(path);
        else
            remove_unless_in_use(path, stored);
    }
}

void spool_sweep(const char *state_dir, const json_t *settings)
{
    AUTO_ARENA struct arena arena = {0};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t oldest_ms = in_milliseconds(now) - json_get_integer(settings, "keep_results");
    stored_list tenants = list_stored(&arena, path_join(&arena, state_dir, SPOOL_DIR));
    LIST_EACH (tenant, tenants) {
        const json_t *own = json_object_get(json_object_get(settings, "tenants"), tenant->name);
        sweep_tenant(state_dir, tenant->name, oldest_ms, json_object_get(own, "quotas"));
    }
}
