#include "runtime/files/space_watch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/param.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "compiler/plan/project.h"

enum {
    MIB = 1024 * 1024,
    MAX_RESERVED_BYTES = 1024 * MIB,
    MAX_RESERVED_FILES = 100000,
    /* Faster than a task can write, so that the next sample comes before the reserve is reached. */
    BYTES_PER_MS = 16 * MIB,
    FILES_PER_MS = 1000,
    MIN_INTERVAL_MS = 10,
    MAX_INTERVAL_MS = 1000
};

static uint64_t free_bytes(const struct statvfs *disk)
{
    return (uint64_t)disk->f_bavail * disk->f_frsize;
}

/* A file system that does not count blocks or inodes reports none free, and gets no reserve. */
static int add_folder(struct space_watch *watch, const struct plan *plan, const char *path,
                      struct error *err)
{
    struct statvfs disk;
    if (!path || !(plan_rights_on(plan, path) & RIGHT_WRITE))
        return 0;
    AUTO_FD int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0 || fstatvfs(dir, &disk) < 0)
        return error_errno(err, "cannot measure the free space in %s", path);
    struct watched_space *folder = &watch->folders[watch->count++];
    *folder = (struct watched_space){.path = path, .dir = fd_take(&dir)};
    if (plan->limits[LIMIT_DISK].set)
        folder->reserved_bytes = MIN(free_bytes(&disk) / 2, MAX_RESERVED_BYTES);
    if (plan->limits[LIMIT_FILES].set)
        folder->reserved_files = MIN(disk.f_favail / 2, MAX_RESERVED_FILES);
    watch->due = 0;
    return 0;
}

int space_watch_begin(struct space_watch *watch, const struct plan *plan, struct error *err)
{
    const struct project_git *git = plan->target.project_git;
    *watch = (struct space_watch){.due = NO_DEADLINE};
    if (!plan->limits[LIMIT_DISK].set && !plan->limits[LIMIT_FILES].set)
        return 0;
    if (add_folder(watch, plan, plan->project, err) < 0 ||
        add_folder(watch, plan, git ? git->common : NULL, err) < 0)
        return -1;
    return add_folder(watch, plan, plan->policy->kept_home ? plan->home.path : NULL, err);
}

static const char *explain(struct arena *arena, const struct watched_space *folder,
                           const char *reserve, enum limit_id limit)
{
    return arena_printf(arena,
                        "the task was ended, because the disk that holds %s has less than %s "
                        "free; make room there, or to let a task fill it, add to the policy: "
                        "limits { %s unlimited }",
                        folder->path, reserve, limit_kinds[limit].name);
}

static const char *check_reserves(struct arena *arena, const struct watched_space *folder,
                                  const struct statvfs *disk)
{
    if (free_bytes(disk) < folder->reserved_bytes) {
        uint64_t rounded_up = (folder->reserved_bytes + MIB - 1) / MIB;
        return explain(arena, folder, arena_printf(arena, "%" PRIu64 "MiB", rounded_up),
                       LIMIT_DISK);
    }
    if (disk->f_favail < folder->reserved_files)
        return explain(arena, folder,
                       arena_printf(arena, "%" PRIu64 " inodes", folder->reserved_files),
                       LIMIT_FILES);
    return NULL;
}

const char *space_watch_sample(struct space_watch *watch, struct arena *arena)
{
    uint64_t wait_ms = MAX_INTERVAL_MS;
    if (clock_now_ms() < watch->due)
        return NULL;
    for (size_t i = 0; i < watch->count; i++) {
        const struct watched_space *folder = &watch->folders[i];
        struct statvfs disk;
        /* A file system that does not answer takes no writes either. */
        if (fstatvfs(folder->dir, &disk) < 0)
            continue;
        const char *shortage = check_reserves(arena, folder, &disk);
        if (shortage)
            return shortage;
        if (folder->reserved_bytes > 0)
            wait_ms = MIN(wait_ms, (free_bytes(&disk) - folder->reserved_bytes) / BYTES_PER_MS);
        if (folder->reserved_files > 0)
            wait_ms = MIN(wait_ms, (disk.f_favail - folder->reserved_files) / FILES_PER_MS);
    }
    watch->due = clock_now_ms() + MAX(wait_ms, MIN_INTERVAL_MS);
    return NULL;
}

void space_watch_lower(struct space_watch *watch)
{
    for (size_t i = 0; i < watch->count; i++) {
        struct watched_space *folder = &watch->folders[i];
        struct statvfs disk;
        if (fstatvfs(folder->dir, &disk) < 0)
            continue;
        folder->reserved_bytes = MIN(folder->reserved_bytes, free_bytes(&disk)) / 2;
        folder->reserved_files = MIN(folder->reserved_files, disk.f_favail) / 2;
    }
    watch->is_lowered = true;
}

void space_watch_free(struct space_watch *watch)
{
    while (watch->count > 0)
        fd_close(&watch->folders[--watch->count].dir);
}
