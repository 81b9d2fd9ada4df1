#include "runtime/workspace/store.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/text.h"
#include "compiler/policy/snapshot_read.h"

#define TRASH_PREFIX ".scrap-"

enum {
    FORMAT_VERSION = 2,
    MAX_NAME_LENGTH = 128,
    MAX_RECORD_FILE_SIZE = 64 * 1024,
    DIRS_ABOVE_WORKSPACE = 3 /* TENANT, workspaces and STATE */
};

static int make_dir(int parent, const char *name)
{
    return mkdirat(parent, name, 0700) < 0 && errno != EEXIST ? -1 : fd_open_dir(parent, name);
}

int workspace_store_fail(const struct workspace_store *store, struct error *err)
{
    bool is_damaged = errno == EBADMSG;
    error_errno(err, "cannot use %s/%s", store->workspaces.path, store->name ? store->name : "");
    return error_classify(err, is_damaged ? ERROR_WORKSPACE_DAMAGED : ERROR_STATE_UNAVAILABLE);
}

json_t *workspace_time_after(uint64_t milliseconds)
{
    if (milliseconds == KEEP_FOREVER)
        return json_null();
    char text[TIMESTAMP_SIZE];
    clock_format_seconds(time(NULL) + (time_t)(milliseconds / 1000), text);
    return json_string(text);
}

bool workspace_time_has_passed(const char *when)
{
    AUTO_JSON *now = workspace_time_after(0);
    return when && strcmp(when, json_string_value(now)) <= 0;
}

json_t *workspace_read_json(int file)
{
    AUTO_BUFFER struct buffer text = {0};
    if (file < 0 || fd_read_all(file, MAX_RECORD_FILE_SIZE, &text) < 0)
        return NULL;
    json_t *value = json_loadb(buffer_text(&text), text.length, 0, NULL);
    errno = EBADMSG;
    return value;
}

int workspace_store_drop_lock(const struct workspace_store *store, const char *name)
{
    struct temp_dir trashed;
    if (dir_store_trash(&store->workspaces, path_join(store->arena, store->name, name),
                        DIR_STORE_NO_SYNC, &trashed) < 0)
        return errno == ENOENT ? 0 : -1;
    /* The lock is gone already. What this cannot delete, a sweep will. */
    dir_store_delete(&store->workspaces, &trashed, &(struct error){0});
    return 0;
}

void workspace_store_close(struct workspace_store *store)
{
    if (store->lock.path)
        workspace_store_drop_lock(store, path_basename(store->lock.path));
    LIST_EACH (pin, store->pins)
        fd_close(pin);
    fd_close(&store->holder_file);
    temp_dir_close(&store->lock);
    dir_store_close(&store->checkpoints);
    dir_store_close(&store->workspaces);
    json_decref(store->record);
    objects_free(&store->objects);
    *store = WORKSPACE_STORE_NONE;
}

int workspace_store_locate(struct workspace_store *store, struct arena *arena,
                           const char *state_dir, const char *tenant, struct error *err)
{
    const char *all = path_join(arena, state_dir, "workspaces");
    store->arena = arena;
    store->state_dir = state_dir;
    store->tenant = tenant;
    store->workspaces.path = path_join(arena, all, tenant);
    AUTO_FD int parent = make_dir(AT_FDCWD, all); /* refuses a link */
    if (parent < 0 ||
        dir_store_open(&store->workspaces, arena, store->workspaces.path, TRASH_PREFIX) < 0)
        return workspace_store_fail(store, err);
    return 0;
}

int workspace_store_locate_project(struct workspace_store *store, struct arena *arena,
                                   const char *state_dir, const char *project, struct error *err)
{
    store->arena = arena;
    store->state_dir = state_dir;
    store->project = project;
    store->workspaces.path = path_join(arena, state_dir, "project-history");
    if (dir_store_open(&store->workspaces, arena, store->workspaces.path, TRASH_PREFIX) < 0)
        return workspace_store_fail(store, err);
    return 0;
}

int workspace_store_locate_like(struct workspace_store *store, struct arena *arena,
                                const struct workspace_store *other, struct error *err)
{
    const char *path = other->workspaces.path;
    store->arena = arena;
    store->state_dir = other->state_dir;
    store->tenant = other->tenant;
    store->is_cells = other->is_cells;
    store->workspaces = (struct dir_store){arena, path, TRASH_PREFIX, fd_open_dir(AT_FDCWD, path)};
    return store->workspaces.fd < 0 ? workspace_store_fail(store, err) : 0;
}

static bool is_valid_name(const char *name)
{
    bool valid = strlen(name) <= MAX_NAME_LENGTH && isalnum((unsigned char)*name);
    for (; *name; name++)
        valid = valid && (isalnum((unsigned char)*name) || strchr("._-", *name));
    return valid;
}

int workspace_store_list_names(const struct workspace_store *store, string_list *names,
                               struct error *err)
{
    string_list all = {0};
    if (dir_list(store->arena, store->workspaces.fd, ".", &all) < 0)
        return workspace_store_fail(store, err);
    LIST_EACH (name, all)
        if (is_valid_name(*name))
            LIST_PUSH(store->arena, *names, *name);
    return 0;
}

int workspace_store_enter(struct workspace_store *store, const char *name, bool creates,
                          struct error *err)
{
    bool is_private = text_starts_with(name, PRIVATE_WORKSPACE_PREFIX);
    creates &= !is_private;
    if (!is_valid_name(is_private ? name + 1 : name))
        return error_coded(err, ERROR_INVALID_USAGE,
                           "a workspace's name is 1 to %d letters, digits, '.', '_' or '-', and "
                           "starts with a letter or digit",
                           MAX_NAME_LENGTH);
    store->name = name;
    dir_store_close(&store->checkpoints);
    store->checkpoints = (struct dir_store){
        .arena = store->arena,
        .path = path_join(store->arena, store->workspaces.path, name),
        .temp_prefix = WORKSPACE_LOCK_PREFIX,
        .fd = (creates ? make_dir : fd_open_dir)(store->workspaces.fd, name),
    };
    if (store->checkpoints.fd >= 0)
        objects_open(&store->objects, store->checkpoints.fd);
    else if (errno == ENOENT)
        return error_coded(err, ERROR_NO_WORKSPACE,
                           "there is no workspace '%s'; 'sealcell workspace ls' lists them", name);
    return store->checkpoints.fd < 0 ? workspace_store_fail(store, err) : 0;
}

static const char *dir_of(const struct workspace_store *store, unsigned number)
{
    return arena_printf(store->arena, "%u", number);
}

static const char *record_path(const struct workspace_store *store, unsigned number)
{
    return arena_printf(store->arena, "%u/record", number);
}

/* One that cannot be looked at counts, so that it is reported and not written over. */
bool workspace_store_has_checkpoint(const struct workspace_store *store, unsigned number)
{
    return faccessat(store->checkpoints.fd, record_path(store, number), F_OK, 0) == 0 ||
           errno != ENOENT;
}

json_t *workspace_store_read_json(const struct workspace_store *store, const char *path)
{
    AUTO_FD int file = openat(store->checkpoints.fd, path, O_RDONLY | O_CLOEXEC);
    return workspace_read_json(file);
}

json_t *workspace_store_read_record(const struct workspace_store *store, unsigned number,
                                    struct error *err)
{
    if (number > store->newest || !workspace_store_has_checkpoint(store, number)) {
        error_coded(err, ERROR_NO_CHECKPOINT,
                    "workspace '%s' has no checkpoint %u%s; its newest is %u", store->name, number,
                    number > 0 && number < store->newest ? ", which was pruned" : "",
                    store->newest);
        return NULL;
    }
    AUTO_JSON *record = workspace_store_read_json(store, record_path(store, number));
    json_object_del(record, SEED_ORIGIN_KEY);
    if (json_get_integer(record, "v") > FORMAT_VERSION)
        error_coded(err, ERROR_UNSUPPORTED, "workspace '%s' was written by a newer sealcell",
                    store->name);
    else if (!json_get_string(record, "tree") || !json_get_string(record, "sha256"))
        error_coded(err, ERROR_WORKSPACE_DAMAGED, "cannot read checkpoint %u of workspace '%s'",
                    number, store->name);
    else
        return json_incref(record);
    return NULL;
}

const char *workspace_store_read_origin(const struct workspace_store *store)
{
    AUTO_JSON *record = workspace_store_read_json(store, record_path(store, 0));
    const char *path = text_from_json(store->arena, json_object_get(record, SEED_ORIGIN_KEY));
    return path && *path == '/' ? path : NULL;
}

static int compare_numbers(const void *left, const void *right)
{
    return (*(const unsigned *)left > *(const unsigned *)right) -
           (*(const unsigned *)left < *(const unsigned *)right);
}

int workspace_store_list_dirs(const struct workspace_store *store, number_list *out,
                              struct error *err)
{
    AUTO_DIR struct dir_reader reader = {0};
    int more = dir_open(&reader, store->checkpoints.fd, ".") < 0 ? -1 : 1;
    while (more > 0 && (more = dir_next(&reader)) > 0) {
        char *end;
        unsigned long number = strtoul(reader.name, &end, 10);
        if (isdigit((unsigned char)*reader.name) && !*end && number < UINT_MAX)
            LIST_PUSH(store->arena, *out, (unsigned)number);
    }
    if (out->count > 0)
        qsort(out->items, out->count, sizeof *out->items, compare_numbers);
    return more < 0 ? workspace_store_fail(store, err) : 0;
}

int workspace_store_list_checkpoints(const struct workspace_store *store, number_list *out,
                                     struct error *err)
{
    number_list dirs = {0};
    if (workspace_store_list_dirs(store, &dirs, err) < 0)
        return -1;
    LIST_EACH (number, dirs)
        if (workspace_store_has_checkpoint(store, *number))
            LIST_PUSH(store->arena, *out, *number);
    return 0;
}

int workspace_store_find_newest(struct workspace_store *store, struct error *err)
{
    AUTO_ARENA struct arena scratch = {0};
    struct workspace_store looking = *store; /* a saver does this for days */
    number_list dirs = {0};
    looking.arena = &scratch;
    if (workspace_store_list_dirs(&looking, &dirs, err) < 0)
        return -1;
    while (dirs.count > 0 && !workspace_store_has_checkpoint(&looking, dirs.items[dirs.count - 1]))
        dirs.count--;
    looking.newest = store->newest = dirs.count > 0 ? dirs.items[dirs.count - 1] : 0;
    json_decref(store->record);
    store->record =
        store->newest ? workspace_store_read_record(&looking, store->newest, err) : NULL;
    return store->newest && !store->record ? -1 : 0;
}

int workspace_store_open(struct workspace_store *store, const char *name, struct error *err)
{
    return workspace_store_enter(store, name, false, err) < 0
               ? -1
               : workspace_store_find_newest(store, err);
}

bool workspace_store_has_expired(const struct workspace_store *store)
{
    return workspace_time_has_passed(json_get_string(store->record, "expires"));
}

int workspace_store_find_tree(struct workspace_store *store, const json_t *record,
                              struct object *out)
{
    const char *place = json_get_string(record, "tree_at");
    /* A manifest of format 1 can be a later checkpoint's too, by a restore. */
    unsigned indexed = (unsigned)json_get_integer(record, place ? "indexes" : "checkpoint");
    if (objects_load_indexes(&store->objects, indexed) < 0)
        return -1;
    if (place)
        return object_parse(place, out) ? 0 : -1;
    const struct object *top = objects_find(&store->objects, json_get_string(record, "tree"));
    if (top)
        *out = *top;
    return top ? 0 : -1;
}

int workspace_store_read_manifest(struct workspace_store *store, unsigned number,
                                  struct manifest *out, struct error *err)
{
    struct object top;
    if (number == 0 && !workspace_store_has_checkpoint(store, 0))
        return 0;
    int pin = store->lock.path ? -1 : dir_store_pin(store->checkpoints.fd, dir_of(store, number));
    if (pin >= 0)
        LIST_PUSH(store->arena, store->pins, pin);
    AUTO_JSON *record = workspace_store_read_record(store, number, err);
    if (!record)
        return -1;
    if (workspace_store_find_tree(store, record, &top) < 0 ||
        manifest_load(&store->objects, &top, out) < 0)
        return workspace_store_fail(store, err);
    return 0;
}

bool workspace_store_was_fenced(const struct workspace_store *store, struct error *err)
{
    if (!store->lock.path ||
        faccessat(store->checkpoints.fd, path_basename(store->lock.path), F_OK, 0) == 0)
        return false;
    error_coded(err, ERROR_WORKSPACE_FENCED, "workspace '%s' was taken over or removed meanwhile",
                store->name);
    return true;
}

/* Returns the checkpoint's folder. Each save has a pack of its own, which no other writer knows. */
static int begin_pack(struct workspace_store *store, unsigned number)
{
    AUTO_FD int dir = make_dir(store->checkpoints.fd, dir_of(store, number));
    /* An index also lists what has been pruned. */
    objects_forget_all(&store->objects);
    if (dir < 0 || objects_begin(&store->objects, dir,
                                 PACK_ID(number, 1 + randombytes_uniform(UINT32_MAX))) < 0)
        return -1;
    return fd_take(&dir);
}

/* A first checkpoint is durable only if the new folders above it are. */
static int sync_dirs(const struct workspace_store *store, int dir)
{
    if (fsync(dir) < 0 || fsync(store->checkpoints.fd) < 0)
        return -1;
    unsigned levels = store->project ? DIRS_ABOVE_WORKSPACE - 1 : DIRS_ABOVE_WORKSPACE;
    return store->newest == 0 ? dir_store_sync_parents(&store->checkpoints, levels) : 0;
}

static int end_pack(struct workspace_store *store, int dir, int result, struct error *err)
{
    struct objects *objects = &store->objects;
    char path[PACK_PATH_SIZE];
    pack_path(objects->new_pack, path);
    bool is_needed = result == 0 && objects->new_bytes > 0;
    if (is_needed && (objects_sync(objects) < 0 || sync_dirs(store, dir) < 0))
        result = workspace_store_fail(store, err);
    if (!is_needed || result < 0)
        unlinkat(store->checkpoints.fd, path, 0);
    fd_close(&objects->new_data);
    objects_forget_all(objects);
    return result;
}

int workspace_store_save(struct workspace_store *store, unsigned number, int root,
                         struct capture_options options, struct manifest *out, struct error *err)
{
    AUTO_FD int dir = begin_pack(store, number);
    if (dir < 0)
        return workspace_store_fail(store, err);
    return end_pack(store, dir, manifest_capture(&store->objects, root, options, out, err), err);
}

int workspace_store_save_copy(struct workspace_store *store, unsigned number,
                              struct objects *source, const struct manifest *manifest,
                              struct manifest *out, struct error *err)
{
    AUTO_FD int dir = begin_pack(store, number);
    if (dir < 0)
        return workspace_store_fail(store, err);
    bool is_copied = manifest_duplicate(source, manifest, &store->objects, out) == 0;
    return end_pack(store, dir, is_copied ? 0 : workspace_store_fail(store, err), err);
}

/* The rename goes by the lock's name, so it fails for a writer that has been fenced out. */
int workspace_store_publish(const struct workspace_store *store, const char *path,
                            const json_t *content, enum dir_store_sync sync, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer text = {0};
    int dir = store->checkpoints.fd;
    const char *draft = path_join(&arena, path_basename(store->lock.path), "draft");
    json_append_canonical(&text, content);
    unlinkat(dir, draft, 0);
    if (publish_bytes(dir, draft, text.data, text.length,
                      (struct publish_options){.sync_file = sync == DIR_STORE_SYNC}) == 0 &&
        renameat(dir, draft, dir, path) == 0 &&
        (sync == DIR_STORE_NO_SYNC || file_sync(dir, path_parent(&arena, path)) == 0))
        return 0;
    workspace_store_fail(store, err);
    workspace_store_was_fenced(store, err);
    return -1;
}

static uint64_t time_to_keep(const struct workspace_store *store, uint64_t keep_ms)
{
    if (keep_ms != 0 || !store->record)
        return keep_ms ? keep_ms : DEFAULT_KEEP_MS;
    keep_ms = (uint64_t)json_get_integer(store->record, "keep_ms");
    return keep_ms ? keep_ms : KEEP_FOREVER;
}

static json_int_t size_of_packs(int dir)
{
    AUTO_DIR struct dir_reader reader = {0};
    struct stat status;
    json_int_t bytes = 0;
    for (int more = dir_open(&reader, dir, ".") + 1; more > 0 && (more = dir_next(&reader)) > 0;)
        if (fstatat(reader.fd, reader.name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            bytes += MIN(status.st_size, status.st_blocks * 512);
    return bytes;
}

int workspace_store_commit(struct workspace_store *store, unsigned number, json_t *record,
                           uint64_t keep_ms, struct error *err)
{
    bool is_new_dir = mkdirat(store->checkpoints.fd, dir_of(store, number), 0700) == 0;
    AUTO_FD int dir = fd_open_dir(store->checkpoints.fd, dir_of(store, number));
    if (dir < 0 ||
        ((is_new_dir || store->objects.new_bytes == 0) && fsync(store->checkpoints.fd) < 0))
        return workspace_store_fail(store, err);
    keep_ms = time_to_keep(store, keep_ms);
    json_object_update_new(
        record,
        json_pack("{s:i, s:I, s:s*, s:o, s:o, s:o?, s:I}", "v", FORMAT_VERSION, "checkpoint",
                  (json_int_t)number, "owner", store->tenant, "time", workspace_time_after(0),
                  "expires", workspace_time_after(keep_ms), "keep_ms",
                  keep_ms == KEEP_FOREVER ? NULL : json_integer((json_int_t)keep_ms),
                  "stored_bytes", size_of_packs(dir)));
    if (store->objects.indexes_loaded > 0)
        json_object_set_new(record, "indexes", json_integer(store->objects.indexes_loaded));
    int result =
        workspace_store_publish(store, record_path(store, number), record, DIR_STORE_SYNC, err);
    return workspace_store_find_newest(store, result < 0 ? &(struct error){0} : err) < 0 ? -1
                                                                                         : result;
}

int workspace_store_make_scratch(const struct workspace_store *store, struct temp_dir *out,
                                 struct error *err)
{
    return dir_store_stage(&store->workspaces, out) < 0 ? workspace_store_fail(store, err) : 0;
}

int workspace_store_sweep(const struct workspace_store *store, struct error *err)
{
    return dir_store_sweep(&store->workspaces, err);
}
