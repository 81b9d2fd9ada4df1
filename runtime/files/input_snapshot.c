/*
 * A copy holds nothing that the task is denied. It is kept for later tasks only if it has
 * MIN_KEPT_BYTES, and an unused one goes at the first task or `recover` after EXPIRY_SECONDS. On
 * ext4, XFS and Btrfs, bringing a copy up to date does not read unchanged files.
 *
 * There is no copy if it would take half of the free disk, or if MAX_COPIES_OF_A_FOLDER are in use.
 * The whole input then counts against the task's disk, as it does without root and in a named
 * workspace. Under copy-on-write, only changes and hard-linked files count.
 *
 * The `running` record's input.original says what /input is: "snapshot" for a copy; "live" for the
 * folder itself, if there is nothing to withhold and the task cannot be shown a copy; or "none".
 */
#include "runtime/files/input_snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/dir.h"
#include "base/fs/dir_store.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "runtime/files/input_index.h"
#include "runtime/files/input_sync.h"

#define SNAPSHOTS_DIR "inputs"
#define MAX_KEPT_BYTES (INT64_C(4) << 30)

enum {
    MAX_KEPT_COPIES = 8,
    MAX_COPIES_OF_A_FOLDER = 16,
    MAX_LOCK_ATTEMPTS = 4,
    EXPIRY_SECONDS = 24 * 60 * 60,
    /* A smaller copy is made again so quickly that it is not worth leaving on the disk. */
    MIN_KEPT_BYTES = 4 * 1024 * 1024
};

/* The index goes first, so that what a kill leaves is never taken for a whole copy. */
static void delete_if_unused(const char *path)
{
    AUTO_FD int claim = dir_store_claim(AT_FDCWD, path);
    if (claim >= 0 && (unlinkat(claim, INPUT_INDEX_FILE, 0) == 0 || errno == ENOENT))
        tree_remove(path, &(struct error){0});
}

/* Waits for a task that is updating the copy. The copy may be deleted meanwhile. */
static int pin(struct arena *arena, const char *path, int interrupt)
{
    for (int attempt = 0; attempt < MAX_LOCK_ATTEMPTS; attempt++) {
        AUTO_DIR_STORE struct dir_store copy = DIR_STORE_NONE;
        AUTO_FD int waited = dir_store_open(&copy, arena, path, NULL) < 0
                                 ? -1
                                 : dir_store_lock(&copy, LOCK_SH, NO_DEADLINE, interrupt);
        int pinned = waited < 0 ? -1 : dir_store_pin(AT_FDCWD, path);
        if (pinned >= 0 || errno != ENOENT)
            return pinned;
    }
    return -1;
}

/* Policies that withhold different things would each undo the other's copy. */
static void make_key(const char *dir, const struct policy *policy, char key[SHA256_HEX_SIZE])
{
    struct digest digest;
    digest_begin(&digest);
    digest_add(&digest, dir, strlen(dir) + 1);
    for (size_t i = 0; policy && i < policy->workspace.count; i++) {
        const struct workspace_rule *rule = &policy->workspace.items[i];
        if (rule->access == WORKSPACE_READONLY)
            continue;
        digest_add(&digest, &rule->access, sizeof rule->access);
        digest_add(&digest, rule->pattern, strlen(rule->pattern) + 1);
    }
    digest_end(&digest, key);
}

void input_snapshot_take(struct arena *arena, const char *state_dir, const char *dir,
                         struct input_rules rules, int interrupt, struct input_snapshot *out)
{
    char key[SHA256_HEX_SIZE];
    make_key(dir, rules.policy, key);
    for (int number = 0; number < MAX_COPIES_OF_A_FOLDER; number++) {
        const char *path =
            arena_printf(arena, "%s/" SNAPSHOTS_DIR "/%.32s-%d", state_dir, key, number);
        *out = (struct input_snapshot){path_join(arena, path, SNAPSHOT_TREE),
                                       pin(arena, path, interrupt)};
        if (out->lock < 0)
            break;
        enum input_sync_result result = input_sync(arena, dir, rules, interrupt, out);
        if (result == SYNC_DONE) {
            futimens(out->lock, NULL);
            return;
        }
        fd_close(&out->lock);
        if (result == SYNC_FAILED)
            delete_if_unused(path);
        if (result != SYNC_IN_USE)
            break;
    }
    *out = (struct input_snapshot){0};
}

void input_snapshot_release(struct input_snapshot *snapshot)
{
    AUTO_ARENA struct arena arena = {0};
    if (!snapshot->tree)
        return;
    fd_close(&snapshot->lock);
    if (snapshot->is_single_use || snapshot->disk_bytes < MIN_KEPT_BYTES)
        delete_if_unused(path_parent(&arena, snapshot->tree));
    snapshot->tree = NULL;
}

struct cached_copy {
    const char *path;
    time_t used_at;
    int64_t disk_bytes;
};

static int newest_first(const void *left, const void *right)
{
    time_t a = ((const struct cached_copy *)left)->used_at;
    time_t b = ((const struct cached_copy *)right)->used_at;
    return (a < b) - (a > b);
}

void input_snapshots_trim(const char *state_dir)
{
    AUTO_ARENA struct arena arena = {0};
    const char *store = path_join(&arena, state_dir, SNAPSHOTS_DIR);
    string_list names = {0};
    LIST(struct cached_copy) copies = {0};
    if (dir_list(&arena, AT_FDCWD, store, &names) < 0)
        return;
    LIST_EACH (name, names) {
        const char *path = path_join(&arena, store, *name);
        struct stat status;
        AUTO_FD int dir = fd_open_dir(AT_FDCWD, path);
        if (dir >= 0 && fstat(dir, &status) == 0)
            LIST_PUSH(&arena, copies, {path, status.st_mtime, input_index_disk_bytes(dir)});
    }
    if (copies.count > 1)
        qsort(copies.items, copies.count, sizeof *copies.items, newest_first);
    int64_t room = MAX_KEPT_BYTES;
    int kept = 0;
    LIST_EACH (copy, copies) {
        if (copy->disk_bytes < MIN_KEPT_BYTES || copy->disk_bytes > room ||
            kept == MAX_KEPT_COPIES || time(NULL) - copy->used_at > EXPIRY_SECONDS) {
            delete_if_unused(copy->path);
        } else {
            room -= copy->disk_bytes;
            kept++;
        }
    }
}

void input_snapshots_clear(const char *state_dir)
{
    AUTO_ARENA struct arena arena = {0};
    const char *store = path_join(&arena, state_dir, SNAPSHOTS_DIR);
    string_list names;
    dir_list(&arena, AT_FDCWD, store, &names);
    LIST_EACH (name, names)
        delete_if_unused(path_join(&arena, store, *name));
}
