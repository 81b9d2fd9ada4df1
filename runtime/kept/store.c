#include "runtime/kept/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "runtime/workspace/acts.h"
#include "runtime/workspace/session.h"

#define STATE_FILE "cell.json"
#define USAGE_FILE "usage"
#define TEMP_PREFIX ".scrap-"

enum {
    FORMAT_VERSION = 1,
    MAX_STATE_SIZE = 32 * 1024 * 1024,
    MAX_LISTED_SANDBOXES = 100,
    USAGE_SIZE = 3 * 21, /* three numbers of 20 digits, so it lies within one sector */
    DIRS_ABOVE_CELLS = 2,
    LOCK_TIMEOUT_MS = 2 * 60 * 1000,
    EXIT_TIMEOUT_MS = 1000, /* a killed supervisor may close its socket before its lock */
    LOCK_PAUSE_MS = 10
};

/* The bytes of the usage file that are locked. Every holder has the first. */
enum {
    BYTE_HELD,
    BYTE_RUNNING,
    BYTE_GAP,   /* so that the kernel does not merge a claim with those */
    BYTES_CLAIM /* from here on, as many as are claimed */
};

const char *const kept_part_names[KEPT_PART_COUNT] = {"workspace", "tmp", CELL_LAYER_STORE};

struct kept_cell kept_cell_named(struct arena *arena, const char *state_dir, const char *tenant,
                                 const char *id)
{
    const char *path = arena_printf(arena, "%s/" KEPT_CELLS_DIR "/%s", state_dir, tenant);
    return (struct kept_cell){
        arena,     state_dir,       tenant, id, .cells = {arena, path, TEMP_PREFIX, .fd = -1},
        .dir = -1, .usage_file = -1};
}

static void forget_state(struct kept_cell *cell)
{
    json_t **owned[] = {&cell->settings.request, &cell->sandboxes, &cell->forked_from,
                        &cell->ending, &cell->layer};
    for (size_t i = 0; i < COUNT_OF(owned); i++) {
        json_decref(*owned[i]);
        *owned[i] = NULL;
    }
}

void kept_cell_close(struct kept_cell *cell)
{
    fd_close(&cell->usage_file);
    fd_close(&cell->dir);
    dir_store_close(&cell->cells);
    forget_state(cell);
}

int kept_cell_refuse_unknown(const struct kept_cell *cell, struct error *err)
{
    return error_coded(err, ERROR_NOT_FOUND, "no cell '%s' is open or paused",
                       cell->id ? cell->id : "");
}

int kept_cell_fail(const struct kept_cell *cell, struct error *err)
{
    error_errno(err, "cannot use %s/%s", cell->cells.path, cell->id ? cell->id : "");
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

int kept_cell_open_store(struct kept_cell *cell, bool creates, struct error *err)
{
    struct dir_store *cells = &cell->cells;
    if (cells->fd >= 0 || (cells->fd = fd_open_dir(AT_FDCWD, cells->path)) >= 0)
        return 0;
    if (errno == ENOENT && !creates)
        return kept_cell_refuse_unknown(cell, err);
    if (dir_store_open(cells, cell->arena, cells->path, TEMP_PREFIX) < 0 ||
        dir_store_sync_parents(cells, DIRS_ABOVE_CELLS) < 0)
        return kept_cell_fail(cell, err);
    return 0;
}

/* Where it cannot be read, all the time counts as used. The cell can still be forked. */
static void read_usage(struct kept_cell *cell)
{
    char text[USAGE_SIZE + 1] = "";
    char *rest = text;
    ssize_t length = pread(cell->usage_file, text, USAGE_SIZE, 0);
    cell->used.wall_ms = strtoull(rest, &rest, 10);
    cell->used.cpu_ms = strtoull(rest, &rest, 10);
    cell->active_at = (time_t)strtoll(rest, &rest, 10);
    if (length == USAGE_SIZE && rest == text + USAGE_SIZE - 1)
        return;
    cell->used = (struct kept_usage){JSON_MAX_INTEGER, JSON_MAX_INTEGER};
    cell->active_at = time(NULL);
}

static int write_usage(struct kept_cell *cell, struct kept_usage used, enum dir_store_sync sync)
{
    char text[USAGE_SIZE + 1];
    cell->active_at = time(NULL);
    snprintf(text, sizeof text, "%020" PRIu64 " %020" PRIu64 " %020" PRIu64 "\n", used.wall_ms,
             used.cpu_ms, (uint64_t)cell->active_at);
    if (pwrite(cell->usage_file, text, USAGE_SIZE, 0) != USAGE_SIZE)
        return -1;
    return sync == DIR_STORE_SYNC ? fdatasync(cell->usage_file) : 0;
}

void kept_cell_write_usage(struct kept_cell *cell, struct kept_usage used, enum dir_store_sync sync)
{
    write_usage(cell, used, sync);
}

static const char *copy_text(const struct kept_cell *cell, const json_t *state, const char *key)
{
    const char *text = json_get_string(state, key);
    return text ? arena_strdup(cell->arena, text) : NULL;
}

/* Its files may be sound, so it stays until its owner has exported or removed them. */
static json_t *stand_in_for_damaged(void)
{
    return json_pack("{s:b, s:{}, s:{s:s, s:{s:s, s:s}}}", "is_kept", true, "request", "ending",
                     "cause", "crashed", "error", "code", error_code_name(ERROR_WORKSPACE_DAMAGED),
                     "message", "the cell's settings are damaged, and only its files are left");
}

static int read_state(struct kept_cell *cell, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_FD int file = openat(cell->dir, STATE_FILE, O_RDONLY | O_CLOEXEC);
    if (file < 0 || fd_read_all(file, MAX_STATE_SIZE, &text) < 0)
        return errno == ENOENT ? kept_cell_refuse_unknown(cell, err) : kept_cell_fail(cell, err);
    AUTO_JSON *state = json_loadb(buffer_text(&text), text.length, 0, NULL);
    if (json_get_integer(state, "v") > FORMAT_VERSION)
        return error_coded(err, ERROR_UNSUPPORTED, "cell '%s' was kept by a newer sealcell",
                           cell->id);
    if (!json_is_object(json_object_get(state, "request"))) {
        json_decref(state);
        state = stand_in_for_damaged();
    }
    forget_state(cell);
    cell->settings.policy = copy_text(cell, state, "policy");
    cell->settings.request = json_incref(json_object_get(state, "request"));
    cell->workspace = copy_text(cell, state, "workspace");
    cell->saw_all_under = copy_text(cell, state, "saw_all_under");
    cell->is_kept = !json_is_false(json_object_get(state, "is_kept"));
    cell->has_outside_content = !json_is_false(json_object_get(state, "outside_content"));
    cell->expiry_ms = (uint64_t)json_get_integer(state, "expiry_ms");
    cell->sandbox_count = (uint64_t)json_get_integer(state, "sandbox_count");
    cell->sandboxes = json_incref(json_object_get(state, "sandboxes"));
    cell->forked_from = json_incref(json_object_get(state, "forked_from"));
    cell->ending = json_incref(json_object_get(state, "ending"));
    cell->layer = json_incref(json_object_get(state, "layer"));
    read_usage(cell);
    return 0;
}

int kept_cell_write(const struct kept_cell *cell, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_JSON *state = json_pack(
        "{s:i, s:s*, s:O, s:s*, s:b, s:I, s:I, s:O*, s:O*, s:O*}", "v", FORMAT_VERSION, "policy",
        cell->settings.policy, "request", cell->settings.request, "workspace", cell->workspace,
        "is_kept", cell->is_kept, "expiry_ms", (json_int_t)cell->expiry_ms, "sandbox_count",
        (json_int_t)cell->sandbox_count, "sandboxes", cell->sandboxes, "forked_from",
        cell->forked_from, "ending", cell->ending);
    json_object_set_new(state, "saw_all_under", json_string(cell->saw_all_under));
    json_object_set_new(state, "outside_content", json_boolean(cell->has_outside_content));
    json_object_set(state, "layer", cell->layer);
    const struct publish_options options = {STATE_FILE ".new", .sync_file = true, .sync_dir = true};
    json_append_canonical(&text, state);
    return publish_bytes(cell->dir, STATE_FILE, text.data, text.length, options) < 0
               ? kept_cell_fail(cell, err)
               : 0;
}

static int open_files(struct kept_cell *cell, struct error *err)
{
    if (kept_cell_open_store(cell, false, err) < 0)
        return -1;
    fd_close(&cell->dir);
    fd_close(&cell->usage_file);
    if ((cell->dir = fd_open_dir(cell->cells.fd, cell->id)) >= 0 &&
        (cell->usage_file = openat(cell->dir, USAGE_FILE, O_RDWR | O_CLOEXEC)) >= 0)
        return 0;
    return errno == ENOENT ? kept_cell_refuse_unknown(cell, err) : kept_cell_fail(cell, err);
}

int kept_cell_open(struct kept_cell *cell, struct error *err)
{
    return open_files(cell, err) < 0 ? -1 : read_state(cell, err);
}

/* The lock is the open file's, so a process may look at other cells, or at its own again. */
static int try_lock(const struct kept_cell *cell, enum kept_role role)
{
    const struct flock lock = {
        .l_type = F_WRLCK, .l_start = BYTE_HELD, .l_len = role == KEPT_TO_RUN ? 2 : 1};
    return fcntl(cell->usage_file, F_OFD_SETLK, &lock);
}

bool kept_cell_is_running(const struct kept_cell *cell)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = BYTE_RUNNING, .l_len = 1};
    return fcntl(cell->usage_file, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

/* A lock needs no room on the disk, and goes with a supervisor that is killed. */
int kept_cell_set_claim(const struct kept_cell *cell, uint64_t bytes)
{
    const struct flock lock = {
        .l_type = bytes ? F_WRLCK : F_UNLCK, .l_start = BYTES_CLAIM, .l_len = (off_t)bytes};
    return fcntl(cell->usage_file, F_OFD_SETLK, &lock);
}

uint64_t kept_cell_read_claim(const struct kept_cell *all, const char *id)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = BYTES_CLAIM, .l_len = 1};
    AUTO_FD int file =
        openat(all->cells.fd, path_join(all->arena, id, USAGE_FILE), O_RDONLY | O_CLOEXEC);
    bool is_held = file >= 0 && fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    return is_held ? (uint64_t)lock.l_len : 0;
}

int kept_cell_lock(struct kept_cell *cell, enum kept_role role, struct error *err)
{
    uint64_t began = clock_now_ms();
    uint64_t deadline = began + (role == KEPT_IF_FREE ? 0 : LOCK_TIMEOUT_MS);
    if (open_files(cell, err) < 0)
        return -1;
    while (try_lock(cell, role) < 0) {
        if (errno != EAGAIN && errno != EACCES)
            return kept_cell_fail(cell, err);
        if (clock_now_ms() >= began + (role == KEPT_IF_FREE ? 0 : EXIT_TIMEOUT_MS) &&
            kept_cell_is_running(cell))
            return error_coded(err, ERROR_CELL_RUNNING, "cell '%s' is running", cell->id);
        if (clock_now_ms() >= deadline)
            return error_coded(err, ERROR_WORKSPACE_BUSY, "another sealcell is changing cell '%s'",
                               cell->id);
        poll(NULL, 0, LOCK_PAUSE_MS);
    }
    /* The holder before us may have removed it. No id is used twice. */
    if (faccessat(cell->cells.fd, cell->id, F_OK, 0) < 0)
        return kept_cell_refuse_unknown(cell, err);
    return read_state(cell, err);
}

bool kept_cell_has_expired(const struct kept_cell *cell)
{
    return cell->expiry_ms > 0 && time(NULL) > cell->active_at + (time_t)(cell->expiry_ms / 1000);
}

const char *kept_cell_last_sandbox(const struct kept_cell *cell)
{
    return json_string_value(json_array_get(cell->sandboxes, json_array_size(cell->sandboxes) - 1));
}

void kept_cell_add_sandbox(struct kept_cell *cell, const char *task)
{
    if (!cell->sandboxes)
        cell->sandboxes = json_array();
    if (json_array_size(cell->sandboxes) >= MAX_LISTED_SANDBOXES)
        json_array_remove(cell->sandboxes, 0);
    json_array_append_new(cell->sandboxes, json_string(task));
    cell->sandbox_count++;
}

void kept_cell_drop_last_sandbox(struct kept_cell *cell)
{
    json_array_remove(cell->sandboxes, json_array_size(cell->sandboxes) - 1);
    cell->sandbox_count--;
}

int kept_cell_stage(struct kept_cell *cell, enum kept_role role, struct temp_dir *staged,
                    struct error *err)
{
    if (kept_cell_open_store(cell, true, err) < 0)
        return -1;
    if (dir_store_stage(&cell->cells, staged) < 0 || (cell->dir = fd_open_dir(staged->fd, ".")) < 0)
        return kept_cell_fail(cell, err);
    cell->usage_file = openat(cell->dir, USAGE_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (cell->usage_file < 0 || try_lock(cell, role) < 0 ||
        write_usage(cell, cell->used, DIR_STORE_SYNC) < 0)
        return kept_cell_fail(cell, err);
    return kept_cell_write(cell, err);
}

/* The pin goes, since the stores inside lock the same folder. */
int kept_cell_commit(struct kept_cell *cell, struct temp_dir *staged, struct error *err)
{
    int result = dir_store_commit(&cell->cells, staged, cell->id, DIR_STORE_SYNC);
    if (!staged->path)
        temp_dir_close(staged);
    if (result < 0 && errno == EEXIST)
        return error_coded(err, ERROR_DUPLICATE_TASK, "the cell id '%s' is in use", cell->id);
    return result < 0 ? kept_cell_fail(cell, err) : 0;
}

bool kept_cell_owns(const struct kept_cell *cell, enum kept_part part)
{
    return part != KEPT_WORKSPACE || !cell->workspace;
}

const char *kept_cell_locate_part(const struct kept_cell *cell, enum kept_part part,
                                  struct workspace_store *store, struct error *err)
{
    if (!kept_cell_owns(cell, part))
        return workspace_store_locate(store, cell->arena, cell->state_dir, cell->tenant, err) < 0
                   ? NULL
                   : cell->workspace;
    const struct workspace_store own = {.state_dir = cell->state_dir,
                                        .tenant = cell->tenant,
                                        .is_cells = true,
                                        .workspaces.path =
                                            path_join(cell->arena, cell->cells.path, cell->id)};
    return workspace_store_locate_like(store, cell->arena, &own, err) < 0 ? NULL
                                                                          : kept_part_names[part];
}

int kept_cell_open_part(const struct kept_cell *cell, enum kept_part part,
                        struct workspace_store *store, struct error *err)
{
    const char *name = kept_cell_locate_part(cell, part, store, err);
    if (!name)
        return -1;
    if (workspace_store_open(store, name, err) == 0)
        return 0;
    if (err->code != ERROR_NO_WORKSPACE)
        return -1;
    if (kept_cell_owns(cell, part))
        return 0;
    return error_coded(err, ERROR_NOT_KEPT, "the cell's workspace '%s' has been removed", name);
}

json_t *kept_cell_summarize(const struct kept_cell *cell)
{
    json_t *parts = json_object();
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++) {
        AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
        if (kept_cell_owns(cell, part) &&
            kept_cell_open_part(cell, part, &store, &(struct error){0}) == 0 && store.record)
            json_object_set_new(parts, kept_part_names[part],
                                workspace_summarize(store.newest, store.record));
    }
    return parts;
}

void kept_cell_add_act(const struct kept_cell *cell, struct store_record *logged, json_t *act)
{
    json_object_update_new(act, json_pack("{s:s, s:s, s:s}", "kind", "cell", "name", cell->id,
                                          "tenant_name", cell->tenant));
    store_record_add(logged, act);
}

/* A saver may still hold files that it had no room for. Locking its store would need room too. */
static void dismiss_savers(const struct kept_cell *cell)
{
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++) {
        AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
        struct error ignored;
        const char *name = kept_cell_locate_part(cell, part, &store, &ignored);
        if (name && kept_cell_owns(cell, part) &&
            workspace_store_enter(&store, name, false, &ignored) == 0)
            session_discard(&store, &ignored);
    }
}

int kept_cell_remove(struct kept_cell *cell, const char *cause, struct error *err)
{
    AUTO_STORE_RECORD struct store_record logged = {cell->state_dir, cell->caller};
    AUTO_TEMP_DIR struct temp_dir trashed = TEMP_DIR_NONE;
    kept_cell_add_act(cell, &logged,
                      json_pack("{s:s, s:s, s:o}", "action", "remove", "cause", cause, "removed",
                                kept_cell_summarize(cell)));
    if (store_record_begin(&logged, err) < 0)
        return -1;
    dismiss_savers(cell);
    int result = dir_store_trash(&cell->cells, cell->id, DIR_STORE_SYNC, &trashed) < 0
                     ? kept_cell_fail(cell, err)
                     : 0;
    bool has_happened = trashed.path;
    /* First, since the second record may need the room. What is left, a sweep deletes. */
    dir_store_delete(&cell->cells, &trashed, &(struct error){0});
    return store_record_end(&logged, has_happened, result, err);
}
