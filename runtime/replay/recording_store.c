#include "runtime/replay/recording_store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"

#define STAGING_DIR_PREFIX ".desk-"
#define INPUT_TMP_PREFIX "sealcell-replay-"
#define OBJECTS "1"

enum {
    TOKEN_SIZE = 17,
    MAX_SUMMARY_SIZE = 4096
};

static int unavailable(const struct recording_store *store, struct error *err)
{
    error_errno(err, "cannot use %s", store->path);
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

static const char *random_path(struct arena *arena, const char *dir, const char *prefix)
{
    char token[TOKEN_SIZE];
    random_hex(token, sizeof token);
    return arena_printf(arena, "%s/%s%s", dir, prefix, token);
}

static int list_names(const struct recording_store *store, string_list *names)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandirat(store->dir, ".", &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        LIST_PUSH(store->arena, *names, arena_strdup(store->arena, entries[i]->d_name));
        free(entries[i]);
    }
    return count < 0 ? -1 : 0;
}

/* A desk stays while its annex does, since nothing else says where that is. */
static int clear_staging_dir(int staging_dir, const char *path, struct error *err)
{
    char input_tmp[PATH_MAX] = "";
    struct stat status;
    if (readlinkat(staging_dir, "annex", input_tmp, sizeof input_tmp - 1) > 0 &&
        text_starts_with(path_basename(input_tmp), INPUT_TMP_PREFIX) &&
        lstat(input_tmp, &status) == 0 && status.st_uid == geteuid() &&
        tree_remove(input_tmp, err) < 0)
        return -1;
    return tree_remove(path, err);
}

void recording_store_close(struct recording_store *store)
{
    if (store->staging_dir_path)
        clear_staging_dir(store->staging_dir, store->staging_dir_path, &(struct error){0});
    fd_close(&store->staging_dir);
    fd_close(&store->dir);
    *store = RECORDING_STORE_NONE;
}

/* The rack's own lock keeps this from a desk that is made but not yet locked. */
static void sweep(const struct recording_store *store)
{
    string_list names = {0};
    if (flock(store->dir, LOCK_EX | LOCK_NB) < 0)
        return;
    list_names(store, &names);
    flock(store->dir, LOCK_UN);
    LIST_EACH (name, names) {
        AUTO_FD int staging_dir =
            text_starts_with(*name, STAGING_DIR_PREFIX) ? fd_open_dir(store->dir, *name) : -1;
        if (staging_dir >= 0 && flock(staging_dir, LOCK_EX | LOCK_NB) == 0)
            clear_staging_dir(staging_dir, path_join(store->arena, store->path, *name),
                              &(struct error){0});
    }
}

int recording_store_open(struct recording_store *store, struct arena *arena, const char *state_dir,
                         const char *tenant, struct error *err)
{
    store->arena = arena;
    store->path = arena_printf(arena, "%s/recordings/%s", state_dir, tenant);
    if (path_make_dirs(AT_FDCWD, store->path, 0700) < 0 ||
        (store->dir = fd_open_dir(AT_FDCWD, store->path)) < 0)
        return unavailable(store, err);
    sweep(store);
    return 0;
}

int recording_store_make_staging_dir(struct recording_store *store, struct error *err)
{
    const char *path = random_path(store->arena, store->path, STAGING_DIR_PREFIX);
    AUTO_FD int guard = fd_open_dir(store->dir, ".");
    if (guard < 0 || flock(guard, LOCK_SH) < 0 || mkdir(path, 0700) < 0)
        return unavailable(store, err);
    store->staging_dir_path = path;
    store->staging_dir = fd_open_dir(AT_FDCWD, path);
    return store->staging_dir < 0 || flock(store->staging_dir, LOCK_EX) < 0
               ? unavailable(store, err)
               : 0;
}

int recording_store_make_file(const struct recording_store *store, int flags, struct error *err)
{
    AUTO_FD int file =
        openat(store->staging_dir, "unnamed", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC | flags, 0600);
    if (file < 0 || unlinkat(store->staging_dir, "unnamed", 0) < 0)
        return unavailable(store, err);
    return fd_take(&file);
}

const char *recording_store_make_input_tmp(const struct recording_store *store, struct error *err)
{
    const char *chosen = getenv("TMPDIR");
    const char *parent = chosen && *chosen == '/' ? chosen : "/var/tmp";
    const char *path = random_path(store->arena, parent, INPUT_TMP_PREFIX);
    if (symlinkat(path, store->staging_dir, "annex") == 0 && mkdir(path, 0700) == 0)
        return path;
    error_errno(err, "cannot make a folder in %s", parent);
    error_remedy(err, "set TMPDIR to another");
    return NULL;
}

int recording_store_begin(struct recording_store *store, struct objects *objects, struct error *err)
{
    if (recording_store_make_staging_dir(store, err) < 0)
        return -1;
    AUTO_FD int dir = mkdirat(store->staging_dir, OBJECTS, 0700) < 0
                          ? -1
                          : fd_open_dir(store->staging_dir, OBJECTS);
    if (dir < 0 || objects_load(objects, store->staging_dir, 0) < 0 ||
        objects_begin(objects, dir) < 0)
        return unavailable(store, err);
    return 0;
}

int recording_store_read_back(const struct recording_store *store)
{
    return openat(store->staging_dir, OBJECTS "/data", O_RDONLY | O_CLOEXEC);
}

static int sync_dir(int parent, const char *name)
{
    AUTO_FD int dir = fd_open_dir(parent, name);
    return dir < 0 ? -1 : fsync(dir);
}

int recording_store_commit(struct recording_store *store, const char *task, struct objects *objects,
                           const json_t *summary, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_FD int dir = fd_open_dir(store->staging_dir, OBJECTS);
    json_append_canonical(&text, summary);
    if (dir < 0 || objects_sync(objects, dir) < 0 || fsync(dir) < 0 ||
        file_write_synced(store->staging_dir, "summary", &text) < 0 ||
        fsync(store->staging_dir) < 0 || sync_dir(store->dir, "..") < 0 ||
        sync_dir(store->dir, "../..") < 0 ||
        renameat(AT_FDCWD, store->staging_dir_path, store->dir, task) < 0)
        return unavailable(store, err);
    store->staging_dir_path = NULL;
    return fsync(store->dir) < 0 ? unavailable(store, err) : 0;
}

bool recording_store_has(const struct recording_store *store, const char *task)
{
    return faccessat(store->dir, task, F_OK, 0) == 0;
}

static int missing(const struct recording_store *store, const char *task, struct error *err)
{
    if (errno != ENOENT)
        return unavailable(store, err);
    return error_coded(err, ERROR_NO_RECORDING,
                       "there is no recording of task '%s'; 'sealcell run --record' makes one, and "
                       "'sealcell recording ls' lists them",
                       task);
}

int recording_store_find(const struct recording_store *store, const char *task, struct error *err)
{
    int dir = fd_open_dir(store->dir, task);
    return dir < 0 ? missing(store, task, err) : dir;
}

static json_t *describe(const struct recording_store *store, const char *task)
{
    char text[MAX_SUMMARY_SIZE] = "";
    file_read_small(store->dir, path_join(store->arena, task, "summary"), text, sizeof text);
    AUTO_JSON *summary = json_loads(text, 0, NULL);
    return json_pack("{s:o, s:s*, s:O*, s:s*}", "task", json_message(task), "time",
                     json_get_string(summary, "time"), "bytes", json_object_get(summary, "bytes"),
                     "sha256", json_get_string(summary, "sha256"));
}

int recording_store_list(const struct recording_store *store, json_t *rows, struct error *err)
{
    string_list names = {0};
    if (list_names(store, &names) < 0)
        return unavailable(store, err);
    LIST_EACH (name, names)
        if (**name != '.')
            json_array_append_new(rows, describe(store, *name));
    return 0;
}

/* The rename is what counts: should the removal be cut short, a sweep finishes it. */
int recording_store_remove(struct recording_store *store, const char *task, struct error *err)
{
    if (!store->staging_dir_path && recording_store_make_staging_dir(store, err) < 0)
        return -1;
    const char *trash = random_path(store->arena, store->staging_dir_path, "");
    if (renameat(store->dir, task, AT_FDCWD, trash) < 0)
        return missing(store, task, err);
    return fsync(store->dir) < 0 ? unavailable(store, err) : tree_remove(trash, err);
}
