#include "runtime/files/workspace_store.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/text.h"
#include "runtime/files/store_record.h"

#define LOCK_PREFIX "hold-"
#define TRASH_PREFIX ".scrap-"

enum {
    FORMAT_VERSION = 1,
    MAX_NAME_LENGTH = 128,
    MAX_RECORD_FILE_SIZE = 64 * 1024,
    TENANT_LOCK_TIMEOUT_MS = 10000,
    DIRS_ABOVE_WORKSPACE = 3 /* TENANT, workspaces and STATE */
};

static int make_dir(int parent, const char *name)
{
    return mkdirat(parent, name, 0700) < 0 && errno != EEXIST ? -1 : fd_open_dir(parent, name);
}

static int unavailable(const struct workspace_store *store, struct error *err)
{
    bool is_damaged = errno == EBADMSG;
    error_errno(err, "cannot use %s/%s", store->workspaces.path, store->name ? store->name : "");
    return error_classify(err, is_damaged ? ERROR_WORKSPACE_DAMAGED : ERROR_STATE_UNAVAILABLE);
}

/* In RFC 3339, which sorts as text. null stands for never. */
static json_t *time_after(uint64_t milliseconds)
{
    if (milliseconds == KEEP_FOREVER)
        return json_null();
    time_t then = time(NULL) + (time_t)(milliseconds / 1000);
    struct tm parts;
    char text[TIMESTAMP_SIZE];
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&then, &parts));
    return json_string(text);
}

static bool has_passed(const char *timestamp)
{
    AUTO_JSON *now = time_after(0);
    return timestamp && strcmp(timestamp, json_string_value(now)) <= 0;
}

static json_t *read_json(int file)
{
    AUTO_BUFFER struct buffer text = {0};
    if (file < 0 || fd_read_all(file, MAX_RECORD_FILE_SIZE, &text) < 0)
        return NULL;
    json_t *value = json_loadb(buffer_text(&text), text.length, 0, NULL);
    errno = EBADMSG;
    return value;
}

static int drop_lock(const struct workspace_store *store, const char *name)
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
    if (store->staged.path)
        drop_lock(store, path_basename(store->staged.path));
    fd_close(&store->holder_file);
    temp_dir_close(&store->staged);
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
        return unavailable(store, err);
    return 0;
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
        return unavailable(store, err);
    LIST_EACH (name, all)
        if (is_valid_name(*name))
            LIST_PUSH(store->arena, *names, *name);
    return 0;
}

static int enter(struct workspace_store *store, const char *name, bool creates, struct error *err)
{
    if (!is_valid_name(name))
        return error_coded(err, ERROR_INVALID_USAGE,
                           "a workspace's name is 1 to %d letters, digits, '.', '_' or '-', and "
                           "starts with a letter or digit",
                           MAX_NAME_LENGTH);
    store->name = name;
    store->checkpoints = (struct dir_store){
        .arena = store->arena,
        .path = path_join(store->arena, store->workspaces.path, name),
        .temp_prefix = LOCK_PREFIX,
        .fd = (creates ? make_dir : fd_open_dir)(store->workspaces.fd, name),
    };
    if (store->checkpoints.fd < 0 && errno == ENOENT)
        return error_coded(err, ERROR_NO_WORKSPACE,
                           "there is no workspace '%s'; 'sealcell workspace ls' lists them", name);
    return store->checkpoints.fd < 0 ? unavailable(store, err) : 0;
}

json_t *workspace_store_read_record(const struct workspace_store *store, unsigned number,
                                    struct error *err)
{
    if (number == 0 || number > store->newest) {
        error_coded(err, ERROR_NO_CHECKPOINT,
                    "workspace '%s' has no checkpoint %u; its newest is %u", store->name, number,
                    store->newest);
        return NULL;
    }
    AUTO_FD int file =
        openat(store->checkpoints.fd, arena_printf(store->arena, "%u/record", number),
               O_RDONLY | O_CLOEXEC);
    AUTO_JSON *record = read_json(file);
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

static int find_newest(struct workspace_store *store, struct error *err)
{
    string_list names = {0};
    if (dir_list(store->arena, store->checkpoints.fd, ".", &names) < 0)
        return unavailable(store, err);
    LIST_EACH (name, names) {
        unsigned long number = strtoul(*name, NULL, 10);
        if (number > store->newest && number < UINT_MAX)
            store->newest = (unsigned)number;
    }
    if (store->newest > 0 &&
        !(store->record = workspace_store_read_record(store, store->newest, err)))
        return -1;
    return 0;
}

int workspace_store_open(struct workspace_store *store, const char *name, struct error *err)
{
    return enter(store, name, false, err) < 0 ? -1 : find_newest(store, err);
}

bool workspace_store_has_expired(const struct workspace_store *store)
{
    return has_passed(json_get_string(store->record, "expires"));
}

/* A record lock, unlike flock, dies with its process even if a child has the descriptor. */
static json_t *read_live_holder(const struct workspace_store *store, const char *name)
{
    struct flock lock = {.l_type = F_WRLCK};
    AUTO_FD int file = openat(store->checkpoints.fd, path_join(store->arena, name, "holder"),
                              O_RDONLY | O_CLOEXEC);
    AUTO_JSON *holder = read_json(file);
    bool is_alive = holder && (fcntl(file, F_GETLK, &lock) < 0 || lock.l_type != F_UNLCK);
    return is_alive && !has_passed(json_get_string(holder, "until")) ? json_incref(holder) : NULL;
}

json_t *workspace_store_live_holder(const struct workspace_store *store)
{
    string_list names = {0};
    dir_list(store->arena, store->checkpoints.fd, ".", &names);
    LIST_EACH (name, names)
        if (text_starts_with(*name, LOCK_PREFIX))
            return read_live_holder(store, *name);
    return NULL;
}

static int fence_others(const struct workspace_store *store, bool forces, struct error *err)
{
    string_list names = {0};
    if (dir_list(store->arena, store->checkpoints.fd, ".", &names) < 0)
        return unavailable(store, err);
    LIST_EACH (name, names) {
        if (!text_starts_with(*name, LOCK_PREFIX))
            continue;
        AUTO_JSON *holder = forces ? NULL : read_live_holder(store, *name);
        const char *task = json_get_string(holder, "task");
        if (holder && !task)
            return error_coded(err, ERROR_WORKSPACE_BUSY,
                               "another command is changing workspace '%s'", store->name);
        if (holder)
            return error_coded(err, ERROR_WORKSPACE_BUSY,
                               "workspace '%s' is in use; wait, or run 'sealcell cancel %s'",
                               store->name, task);
        if (drop_lock(store, *name) < 0)
            return unavailable(store, err);
    }
    return 0;
}

static int make_lock(struct workspace_store *store, const struct workspace_store_claim *claim)
{
    AUTO_JSON *holder =
        json_pack("{s:s?, s:o}", "task", claim->task, "until", time_after(claim->lease_ms));
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, holder);
    if (dir_store_stage(&store->checkpoints, &store->staged) < 0)
        return -1;
    store->holder_file = openat(store->staged.fd, "holder", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (store->holder_file < 0 || fd_write_all(store->holder_file, text.data, text.length) < 0)
        return -1;
    return fcntl(store->holder_file, F_SETLK, &(struct flock){.l_type = F_WRLCK});
}

/* Held only while a workspace's writer changes or a workspace is removed. Returns a descriptor. */
static int lock_tenant(const struct workspace_store *store, struct error *err)
{
    int lock =
        dir_store_lock(&store->workspaces, LOCK_EX, clock_now_ms() + TENANT_LOCK_TIMEOUT_MS, -1);
    if (lock < 0 && errno == ETIMEDOUT)
        return error_coded(err, ERROR_WORKSPACE_BUSY, "another sealcell keeps %s locked",
                           store->workspaces.path);
    return lock < 0 ? unavailable(store, err) : lock;
}

/* The newest number is read last: until it was fenced, the old holder could still commit. */
int workspace_store_lock(struct workspace_store *store, const char *name,
                         const struct workspace_store_claim *claim, struct error *err)
{
    AUTO_FD int tenant_lock = lock_tenant(store, err);
    if (tenant_lock < 0 || enter(store, name, claim->creates, err) < 0 ||
        fence_others(store, claim->forces, err) < 0)
        return -1;
    return make_lock(store, claim) < 0 ? unavailable(store, err) : find_newest(store, err);
}

int workspace_store_drop_dead_locks(const struct workspace_store *store, struct error *err)
{
    AUTO_FD int tenant_lock = lock_tenant(store, err);
    if (tenant_lock < 0)
        return -1;
    return fence_others(store, false, err) == 0 || err->code == ERROR_WORKSPACE_BUSY ? 0 : -1;
}

static int load_objects(struct workspace_store *store)
{
    return store->objects.positions
               ? 0
               : objects_load(&store->objects, store->checkpoints.fd, store->newest);
}

int workspace_store_read_manifest(struct workspace_store *store, unsigned number,
                                  struct manifest *out, struct error *err)
{
    AUTO_JSON *record = number ? workspace_store_read_record(store, number, err) : NULL;
    if (number && !record)
        return -1;
    if (load_objects(store) < 0 ||
        manifest_load(&store->objects, json_get_string(record, "tree"), out) < 0)
        return unavailable(store, err);
    return 0;
}

bool workspace_store_was_fenced(const struct workspace_store *store, struct error *err)
{
    if (!store->staged.path ||
        faccessat(store->checkpoints.fd, path_basename(store->staged.path), F_OK, 0) == 0)
        return false;
    error_coded(err, ERROR_WORKSPACE_FENCED, "workspace '%s' was taken over or removed meanwhile",
                store->name);
    return true;
}

int workspace_store_begin(struct workspace_store *store, struct error *err)
{
    if (load_objects(store) < 0 || objects_begin(&store->objects, store->staged.fd) < 0)
        return unavailable(store, err);
    return 0;
}

int workspace_store_commit(struct workspace_store *store, json_t *record, uint64_t keep_ms,
                           struct error *err)
{
    unsigned number = store->newest + 1;
    if (keep_ms == 0 && !store->record)
        keep_ms = DEFAULT_KEEP_MS;
    else if (keep_ms == 0 && (keep_ms = (uint64_t)json_get_integer(store->record, "keep_ms")) == 0)
        keep_ms = KEEP_FOREVER;
    json_object_update_new(
        record, json_pack("{s:i, s:I, s:s, s:o, s:o, s:o?, s:I}", "v", FORMAT_VERSION, "checkpoint",
                          (json_int_t)number, "owner", store->tenant, "time", time_after(0),
                          "expires", time_after(keep_ms), "keep_ms",
                          keep_ms == KEEP_FOREVER ? NULL : json_integer((json_int_t)keep_ms),
                          "stored_bytes", (json_int_t)store->objects.new_bytes));
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, record);
    /* A first checkpoint is durable only if the new folders above it are. */
    if (objects_sync(&store->objects, store->staged.fd) < 0 ||
        publish_bytes(store->staged.fd, "record", text.data, text.length,
                      (struct publish_options){.sync_file = true}) < 0 ||
        (number == 1 && dir_store_sync_parents(&store->checkpoints, DIRS_ABOVE_WORKSPACE) < 0) ||
        dir_store_commit(&store->checkpoints, &store->staged,
                         arena_printf(store->arena, "%u", number), DIR_STORE_SYNC) < 0)
        return unavailable(store, err);
    unlinkat(store->staged.fd, "holder", 0);
    return 0;
}

/* A damaged checkpoint has no `record`, and so only its number. */
static json_t *summarize(unsigned number, const json_t *record)
{
    return json_pack("{s:I, s:O*, s:O*, s:O*}", "checkpoint", (json_int_t)number, "sha256",
                     json_object_get(record, "sha256"), "files", json_object_get(record, "files"),
                     "bytes", json_object_get(record, "bytes"));
}

/* Takes the reference to `act`. */
static void add_act(const struct workspace_store *store, struct store_record *logged, json_t *act)
{
    json_object_update_new(act, json_pack("{s:s, s:s, s:s}", "kind", "workspace", "name",
                                          store->name, "tenant_name", store->tenant));
    store_record_add(logged, act);
}

json_t *workspace_store_restore(struct workspace_store *store, unsigned number, uint64_t keep_ms,
                                struct error *err)
{
    AUTO_STORE_RECORD struct store_record logged = {store->state_dir, store->caller};
    AUTO_MANIFEST struct manifest readable = {0};
    AUTO_JSON *record = workspace_store_read_record(store, number, err);
    if (!record || workspace_store_read_manifest(store, number, &readable, err) < 0)
        return NULL;
    json_object_del(record, "task");
    json_object_set_new(record, "restored_from", json_integer(number));
    add_act(store, &logged,
            json_pack("{s:s, s:s, s:o, s:{s:I}}", "action", "restore", "cause", "command",
                      "restored", summarize(number, record), "added", "checkpoint",
                      (json_int_t)store->newest + 1));
    if (workspace_store_begin(store, err) < 0 || store_record_begin(&logged, err) < 0)
        return NULL;
    int result = workspace_store_commit(store, record, keep_ms, err);
    return store_record_end(&logged, !store->staged.path, result, err) < 0 ? NULL
                                                                           : json_incref(record);
}

static int trash(struct workspace_store *store, struct temp_dir *trashed, struct error *err)
{
    AUTO_FD int tenant_lock = lock_tenant(store, err);
    if (tenant_lock < 0 || workspace_store_was_fenced(store, err))
        return -1;
    if (dir_store_trash(&store->workspaces, store->name, DIR_STORE_SYNC, trashed) < 0)
        return unavailable(store, err);
    temp_dir_close(&store->staged);
    return 0;
}

int workspace_store_remove(struct workspace_store *store, enum removal_cause cause,
                           struct error *err)
{
    AUTO_STORE_RECORD struct store_record logged = {store->state_dir, store->caller};
    AUTO_TEMP_DIR struct temp_dir trashed = TEMP_DIR_NONE;
    /* What a killed first task left holds no checkpoint, so nothing is lost with it. */
    if (cause == REMOVED_BY_COMMAND || store->newest > 0)
        add_act(store, &logged,
                json_pack("{s:s, s:s, s:o}", "action", "remove", "cause",
                          cause == REMOVED_BY_EXPIRY ? "expired" : "command", "removed",
                          summarize(store->newest, store->record)));
    if (store_record_begin(&logged, err) < 0)
        return -1;
    int result = trash(store, &trashed, err);
    if (store_record_end(&logged, trashed.path != NULL, result, err) < 0)
        return -1;
    return dir_store_delete(&store->workspaces, &trashed, err);
}

int workspace_store_make_scratch(const struct workspace_store *store, struct temp_dir *out,
                                 struct error *err)
{
    return dir_store_stage(&store->workspaces, out) < 0 ? unavailable(store, err) : 0;
}

int workspace_store_sweep(const struct workspace_store *store, struct error *err)
{
    return dir_store_sweep(&store->workspaces, err);
}
