#include "runtime/replay/recording_store.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "runtime/files/store_record.h"

#define STAGING_DIR_PREFIX ".desk-"
#define INPUT_TMP_PREFIX "sealcell-replay-"
#define INPUT_TMP_LINK "annex"
#define OBJECTS "1"

enum {
    TOKEN_SIZE = 17,
    MAX_SUMMARY_SIZE = 4096,
    DIRS_ABOVE_TENANT = 2 /* recordings and STATE */
};

static int unavailable(const struct recording_store *store, struct error *err)
{
    error_errno(err, "cannot use %s", store->recordings.path);
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

/* Only the link in the staging folder says where this one is, so this one must go first. */
static int delete_input_tmp(int staged, struct error *err)
{
    char path[PATH_MAX] = "";
    struct stat status;
    bool is_ours = readlinkat(staged, INPUT_TMP_LINK, path, sizeof path - 1) > 0 &&
                   text_starts_with(path_basename(path), INPUT_TMP_PREFIX) &&
                   lstat(path, &status) == 0 && status.st_uid == geteuid();
    AUTO_FD int claim = is_ours ? dir_store_claim(AT_FDCWD, path) : -1;
    /* If it is in use, this link is a copy, and the replay has its own. */
    return is_ours && (claim >= 0 || errno != EWOULDBLOCK) ? tree_remove(path, err) : 0;
}

void recording_store_close(struct recording_store *store)
{
    if (store->input_tmp >= 0)
        flock(store->input_tmp, LOCK_UN); /* a child may still share the descriptor */
    fd_close(&store->input_tmp);
    dir_store_delete(&store->recordings, &store->staged, &(struct error){0});
    dir_store_close(&store->recordings);
    *store = RECORDING_STORE_NONE;
}

static const char *store_path(struct arena *arena, const char *state_dir, const char *tenant)
{
    return arena_printf(arena, "%s/recordings/%s", state_dir, tenant);
}

int recording_store_open(struct recording_store *store, struct arena *arena, const char *state_dir,
                         const char *tenant, struct error *err)
{
    const char *path = store_path(arena, state_dir, tenant);
    store->state_dir = state_dir;
    store->tenant = tenant;
    if (dir_store_open(&store->recordings, arena, path, STAGING_DIR_PREFIX) < 0)
        return unavailable(store, err);
    store->recordings.before_delete = delete_input_tmp;
    dir_store_sweep(&store->recordings, &(struct error){0});
    return 0;
}

int recording_store_make_staging_dir(struct recording_store *store, struct error *err)
{
    return dir_store_stage(&store->recordings, &store->staged) < 0 ? unavailable(store, err) : 0;
}

int recording_store_make_file(const struct recording_store *store, int flags, struct error *err)
{
    AUTO_FD int file =
        openat(store->staged.fd, "unnamed", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC | flags, 0600);
    if (file < 0 || unlinkat(store->staged.fd, "unnamed", 0) < 0)
        return unavailable(store, err);
    return fd_take(&file);
}

const char *recording_store_make_input_tmp(struct recording_store *store, struct error *err)
{
    const char *chosen = getenv("TMPDIR");
    const char *parent = chosen && *chosen == '/' ? chosen : "/var/tmp";
    char token[TOKEN_SIZE];
    random_hex(token, sizeof token);
    const char *path =
        arena_printf(store->recordings.arena, "%s/" INPUT_TMP_PREFIX "%s", parent, token);
    if (symlinkat(path, store->staged.fd, INPUT_TMP_LINK) == 0 && mkdir(path, 0700) == 0 &&
        (store->input_tmp = dir_store_pin(AT_FDCWD, path)) >= 0)
        return path;
    error_errno(err, "cannot make a folder in %s", parent);
    error_remedy(err, "set TMPDIR to another");
    return NULL;
}

int recording_store_begin(struct recording_store *store, struct objects *objects, struct error *err)
{
    if (recording_store_make_staging_dir(store, err) < 0)
        return -1;
    AUTO_FD int dir =
        mkdirat(store->staged.fd, OBJECTS, 0700) < 0 ? -1 : fd_open_dir(store->staged.fd, OBJECTS);
    objects_open(objects, store->staged.fd);
    if (dir < 0 || objects_begin(objects, dir, PACK_ID(1, 0)) < 0)
        return unavailable(store, err);
    return 0;
}

int recording_store_read_back(const struct recording_store *store)
{
    return openat(store->staged.fd, OBJECTS "/data", O_RDONLY | O_CLOEXEC);
}

int recording_store_commit(struct recording_store *store, const char *task, struct objects *objects,
                           const json_t *summary, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_FD int dir = fd_open_dir(store->staged.fd, OBJECTS);
    json_append_canonical(&text, summary);
    if (dir < 0 || objects_sync(objects) < 0 || objects_write_index(objects, dir) < 0 ||
        fsync(dir) < 0 ||
        publish_bytes(store->staged.fd, "summary", text.data, text.length,
                      (struct publish_options){.sync_file = true}) < 0 ||
        dir_store_sync_parents(&store->recordings, DIRS_ABOVE_TENANT) < 0 ||
        dir_store_commit(&store->recordings, &store->staged, task, DIR_STORE_SYNC) < 0)
        return unavailable(store, err);
    return 0;
}

bool recording_store_has(const struct recording_store *store, const char *task)
{
    return faccessat(store->recordings.fd, task, F_OK, 0) == 0;
}

bool recording_store_exists(const char *state_dir, const char *tenant, const char *task)
{
    AUTO_ARENA struct arena arena = {0};
    return access(path_join(&arena, store_path(&arena, state_dir, tenant), task), F_OK) == 0;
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
    int dir = fd_open_dir(store->recordings.fd, task);
    return dir < 0 ? missing(store, task, err) : dir;
}

json_t *recording_store_describe(const struct recording_store *store, const char *task)
{
    char text[MAX_SUMMARY_SIZE] = "";
    file_read_small(store->recordings.fd, path_join(store->recordings.arena, task, "summary"), text,
                    sizeof text);
    AUTO_JSON *summary = json_loads(text, 0, NULL);
    return json_pack("{s:o, s:s*, s:O*, s:s*}", "task", json_message(task), "time",
                     json_get_string(summary, "time"), "bytes", json_object_get(summary, "bytes"),
                     "sha256", json_get_string(summary, "sha256"));
}

int recording_store_list(const struct recording_store *store, json_t *rows, struct error *err)
{
    string_list names = {0};
    if (dir_list(store->recordings.arena, store->recordings.fd, ".", &names) < 0)
        return unavailable(store, err);
    LIST_EACH (name, names)
        if (**name != '.')
            json_array_append_new(rows, recording_store_describe(store, *name));
    return 0;
}

int recording_store_remove(struct recording_store *store, const char *task, struct error *err)
{
    AUTO_TEMP_DIR struct temp_dir trashed = TEMP_DIR_NONE;
    AUTO_STORE_RECORD struct store_record logged = {store->state_dir};
    AUTO_JSON *listed = recording_store_describe(store, task);
    store_record_add(&logged, json_pack("{s:s, s:s, s:s, s:s, s:s, s:{s:O*, s:O*}}", "kind",
                                        "recording", "action", "remove", "cause", "command", "name",
                                        task, "tenant_name", store->tenant, "removed", "sha256",
                                        json_object_get(listed, "sha256"), "bytes",
                                        json_object_get(listed, "bytes")));
    if (store_record_begin(&logged, err) < 0)
        return -1;
    int result = dir_store_trash(&store->recordings, task, DIR_STORE_SYNC, &trashed) < 0
                     ? missing(store, task, err)
                     : 0;
    if (store_record_end(&logged, trashed.path != NULL, result, err) < 0)
        return -1;
    return dir_store_delete(&store->recordings, &trashed, err);
}
