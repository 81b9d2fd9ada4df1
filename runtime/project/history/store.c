/*
 * A history is STATE/project-history/NAME, where NAME is the first NAME_DIGITS digits of the
 * SHA-256 of the project's path. It adds these to a workspace's format:
 * - `project` is JSON with "v": 1. It has the `path`, the last task's secret `patterns`, and the
 *   folders that are `not_caches`.
 * - `stamps` has inodes and change times. It is a cache, and may be deleted.
 * - Each record has `role`, `task`, and the top folder's `mode`, `uid` and `gid`. An undo's has the
 *   task that it `undoes`, and in `continues` the first checkpoint of an interrupted undo.
 * - In a list of files, a left-out path has a socket's mode, with the reason in the low bits. The
 *   checkpoint's digest covers it.
 */
#include "runtime/project/history/store.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "compiler/policy/limit.h"
#include "runtime/workspace/lock.h"

#define SETTINGS_FILE "project"
#define DEFAULT_MAX_BYTES (UINT64_C(10) << 30)

enum {
    SETTINGS_VERSION = 1,
    NAME_DIGITS = 32,
    MAX_SETTINGS_SIZE = 64 << 20
};

static void forget_steps(struct project_store *store)
{
    LIST_EACH (step, store->steps) {
        json_decref(step->before);
        json_decref(step->after);
    }
    store->steps.count = 0;
}

void project_store_close(struct project_store *store)
{
    forget_steps(store);
    json_decref(store->settings);
    workspace_store_close(&store->files);
    *store = PROJECT_STORE_NONE;
}

static const char *name_of(struct arena *arena, const char *path)
{
    char sha256[SHA256_HEX_SIZE];
    sha256_hex(path, strlen(path), sha256);
    return arena_strndup(arena, sha256, NAME_DIGITS);
}

int project_store_locate(struct project_store *store, struct arena *arena, const char *state_dir,
                         const char *path, struct error *err)
{
    const char *size = getenv(HISTORY_SIZE_VARIABLE);
    store->known_as = path;
    store->max_bytes = DEFAULT_MAX_BYTES;
    if (size && *size && limit_parse(LIMIT_DISK, size, &store->max_bytes, err) < 0) {
        error_context(err, HISTORY_SIZE_VARIABLE);
        return error_classify(err, ERROR_INVALID_USAGE);
    }
    return workspace_store_locate_project(&store->files, arena, state_dir, path, err);
}

bool project_store_is_of_git_folder(const struct project_store *store)
{
    return !text_equal(store->known_as, store->files.project);
}

bool project_store_exists(const char *state_dir, const char *path)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_WORKSPACE_STORE struct workspace_store files = WORKSPACE_STORE_NONE;
    return workspace_store_locate_project(&files, &arena, state_dir, path, &(struct error){0}) ==
               0 &&
           faccessat(files.workspaces.fd, name_of(&arena, path), F_OK, 0) == 0;
}

json_t *project_store_read_settings(const struct workspace_store *files)
{
    AUTO_FD int file = openat(files->checkpoints.fd, SETTINGS_FILE, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};
    if (file < 0 || fd_read_all(file, MAX_SETTINGS_SIZE, &text) < 0)
        return NULL;
    return json_loadb(buffer_text(&text), text.length, 0, NULL);
}

int project_store_save_settings(struct project_store *store, json_t *members, struct error *err)
{
    AUTO_JSON *next = json_pack("{s:i, s:s}", "v", SETTINGS_VERSION, "path", store->files.project);
    json_object_update_missing(next, store->settings);
    json_object_update_new(next, members);
    if (json_equal(next, store->settings))
        return 0;
    json_object_update(store->settings, next);
    return workspace_store_publish(&store->files, SETTINGS_FILE, next, DIR_STORE_SYNC, err);
}

/* The store's own messages speak of a workspace, by a name that the user has never seen. */
static int reword(const struct project_store *store, struct error *err)
{
    const char *path = store->files.project;
    if (err->code == ERROR_NO_WORKSPACE)
        return error_coded(err, ERROR_NO_CHECKPOINT,
                           "%s has no history: no task has run there with --project, or it has "
                           "expired",
                           path);
    if (err->code == ERROR_WORKSPACE_DAMAGED)
        return error_coded(
            err, ERROR_WORKSPACE_DAMAGED,
            "the history of %s, in %s, is damaged; 'sealcell project forget' drops it", path,
            store->files.checkpoints.path);
    if (err->code != ERROR_WORKSPACE_BUSY)
        return -1;
    AUTO_JSON *holder = workspace_live_holder(&store->files);
    const char *task = json_get_string(holder, "task");
    if (!task)
        return error_coded(err, ERROR_WORKSPACE_BUSY, "another sealcell is changing %s", path);
    return error_coded(err, ERROR_WORKSPACE_BUSY,
                       "a task is working in %s; wait, run 'sealcell cancel %s', or give a second "
                       "task a folder of its own with 'git worktree add'",
                       path, task);
}

static int load_settings(struct project_store *store, struct error *err)
{
    json_decref(store->settings);
    store->settings = project_store_read_settings(&store->files);
    if (json_get_integer(store->settings, "v") > SETTINGS_VERSION)
        return error_coded(err, ERROR_UNSUPPORTED,
                           "the history of %s was written by a newer sealcell",
                           store->files.project);
    if (!store->settings)
        store->settings = json_object();
    const char *path = json_get_string(store->settings, "path");
    if (store->files.record && !path) {
        err->code = ERROR_WORKSPACE_DAMAGED;
        return reword(store, err);
    }
    if (path && !text_equal(path, store->known_as))
        store->files.project = arena_strdup(store->files.arena, path);
    return 0;
}

int project_store_open(struct project_store *store, struct error *err)
{
    struct workspace_store *files = &store->files;
    if (workspace_store_open(files, name_of(files->arena, store->known_as), err) < 0)
        return reword(store, err);
    return load_settings(store, err);
}

int project_store_lock(struct project_store *store, const char *task, struct error *err)
{
    struct workspace_store *files = &store->files;
    const struct workspace_claim claim = {
        .task = task, .lease_ms = KEEP_FOREVER, .creates = task != NULL, .leaves_session = true};
    if (workspace_lock(files, name_of(files->arena, store->known_as), &claim, err) < 0)
        return reword(store, err);
    return load_settings(store, err);
}

static bool begins_a_step(const json_t *record)
{
    return text_equal(json_get_string(record, "role"), "before");
}

/* Half of a step, which pruning may leave for a while, is passed over. */
int project_store_list_steps(struct project_store *store, struct error *err)
{
    struct workspace_store *files = &store->files;
    number_list numbers = {0};
    forget_steps(store);
    if (workspace_store_list_checkpoints(files, &numbers, err) < 0)
        return -1;
    LIST_EACH (number, numbers) {
        AUTO_JSON *record = workspace_store_read_record(files, *number, err);
        struct project_step *last =
            store->steps.count ? &store->steps.items[store->steps.count - 1] : NULL;
        if (!record && err->code != ERROR_NO_CHECKPOINT)
            return reword(store, err);
        if (last && !last->after && record && !begins_a_step(record) &&
            *number == last->number + 1) {
            last->after = json_incref(record);
        } else if (last && !last->after && *number <= files->newest) {
            json_decref(last->before);
            store->steps.count--;
        }
        if (begins_a_step(record))
            LIST_PUSH(files->arena, store->steps,
                      {*number, json_get_string(record, "task"), json_incref(record)});
    }
    return 0;
}

const struct project_step *project_store_find_step(const struct project_store *store,
                                                   const char *id)
{
    for (size_t i = store->steps.count; i-- > 0;)
        if (text_equal(store->steps.items[i].id, id))
            return &store->steps.items[i];
    return NULL;
}

bool project_store_has_open_step(const struct project_store *store)
{
    return begins_a_step(store->files.record);
}
