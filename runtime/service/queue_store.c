/*
 * A restored task runs in its old order under the current policies, or is refused if they forbid
 * it. An entry whose tenant is missing waits for a later start, until it is older than
 * `keep_results`.
 */
#include "runtime/service/queue_store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "audit/store/log.h"
#include "base/clock.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/room.h"
#include "base/text.h"
#include "runtime/ipc/ipc_msg.h"
#include "runtime/state/registry.h"

#define QUEUE_DIR "queue-1"

enum {
    LOCK_TIMEOUT_MS = 60 * 1000,
    SMALL_REQUEST = 64 * 1024,
    /* For the log. Output may take all but the first, so small requests get some of that. */
    ROOM_TO_LEAVE = 16 * 1024 * 1024,
    LEAST_ROOM_TO_LEAVE = 4 * 1024 * 1024
};

struct queue_entry {
    const char *name, *queued_at;
};

struct queue_adoption {
    struct queue_store *queue;
    struct arena *arena;
    const struct service_config *config;
    const char *state_dir;
    const char *dir;       /* the path of the folder that is being adopted */
    struct audit_log *log; /* opened for the first entry */
    LIST(struct queue_entry) entries;
};

/* NULL unless the entry's first line is sound. */
static const char *read_queued_at(struct arena *arena, int dir, const char *name, const char *task)
{
    AUTO_BUFFER struct buffer text = {0};
    if (file_read(dir, name, MAX_IPC_MSG_SIZE, &text, &(struct error){0}) < 0)
        return NULL;
    size_t line = strcspn(buffer_text(&text), "\n");
    AUTO_JSON *header = json_loadb(buffer_text(&text), line, 0, NULL);
    const json_t *assignment = json_object_get(header, "assignment");
    const char *queued_at = json_get_string(header, "queued_at");
    bool is_sound = queued_at && buffer_text(&text)[line] == '\n' &&
                    text_equal(json_get_string(assignment, "task_id"), task) &&
                    json_get_string(assignment, "policy");
    return is_sound ? arena_strdup(arena, queued_at) : NULL;
}

/* Returns whether the log has the task, or -1. */
static int has_begun(struct queue_adoption *adoption, const char *tenant, const char *task,
                     struct error *err)
{
    AUTO_JSON *records = NULL;
    if (!adoption->log && audit_log_open(adoption->state_dir, &adoption->log, err) < 0)
        return -1;
    if (audit_log_task_records(adoption->log, tenant, task, &records, err) < 0)
        return err->code == ERROR_ARCHIVED_TASK ? 1 : -1;
    return json_array_size(records) > 0;
}

static bool drop_if_old(const char *path, const struct service_config *config)
{
    struct stat status;
    int64_t keep_ms = json_get_integer(config->settings, "keep_results");
    return lstat(path, &status) == 0 && (time(NULL) - status.st_mtime) * 1000 > keep_ms &&
           unlink(path) == 0;
}

/* It may be another service's, or this start may have the wrong configuration. */
static void leave_until_old(struct queue_adoption *adoption, const char *name, const char *why)
{
    const char *path = path_join(adoption->arena, adoption->dir, name);
    bool is_removed = drop_if_old(path, adoption->config);
    if (!is_removed)
        LIST_PUSH(adoption->arena, adoption->queue->left, path);
    LIST_PUSH(adoption->arena, adoption->queue->notes,
              arena_printf(adoption->arena, "the queued task %s is %s: %s", name,
                           is_removed ? "dropped" : "left for a later start", why));
}

static int adopt_entry(struct queue_adoption *adoption, int dir, const char *name,
                       struct error *err)
{
    const char *tenant, *task;
    /* Any other name is that of a file that was never finished. */
    int is_over = registry_split_name(adoption->arena, name, &tenant, &task)
                      ? has_begun(adoption, tenant, task, err)
                      : 1;
    if (is_over > 0)
        unlinkat(dir, name, 0);
    if (is_over != 0)
        return is_over < 0 ? -1 : 0;
    const char *queued_at = read_queued_at(adoption->arena, dir, name, task);
    if (!queued_at)
        leave_until_old(adoption, name, "its file cannot be read, or is damaged");
    else if (!config_tenant(adoption->config, tenant))
        leave_until_old(adoption, name, "its tenant is not configured");
    else if (renameat(dir, name, adoption->queue->own.fd, name) == 0)
        LIST_PUSH(adoption->arena, adoption->entries, {name, queued_at});
    else if (errno != ENOENT)
        return error_errno(err, "cannot take over the queued task %s", name);
    return 0;
}

static int adopt_dir(struct queue_adoption *adoption, int store, const char *name,
                     struct error *err)
{
    string_list entries;
    AUTO_FD int dir = dir_store_claim(store, name);
    if (dir < 0 && (errno == EWOULDBLOCK || errno == ENOENT || errno == ENOTDIR))
        return 0;
    if (dir < 0 || dir_list(adoption->arena, dir, ".", &entries) < 0)
        return error_errno(err, "cannot read " QUEUE_DIR "/%s in the state folder", name);
    LIST_EACH (entry, entries)
        if (adopt_entry(adoption, dir, *entry, err) < 0)
            return -1;
    unlinkat(store, name, AT_REMOVEDIR);
    return 0;
}

static int oldest_first(const void *left, const void *right)
{
    return strcmp(((const struct queue_entry *)left)->queued_at,
                  ((const struct queue_entry *)right)->queued_at);
}

static int adopt_all(struct queue_adoption *adoption, struct dir_store *store, struct error *err)
{
    string_list services;
    /* Without it, a service could pass over a folder that another has claimed, and then leaves. */
    AUTO_FD int lock = dir_store_lock(store, LOCK_EX, clock_now_ms() + LOCK_TIMEOUT_MS, -1);
    if (lock < 0 || dir_list(adoption->arena, store->fd, ".", &services) < 0 ||
        dir_store_stage(store, &adoption->queue->own) < 0 || fsync(store->fd) < 0 ||
        dir_store_sync_parents(store, 1) < 0)
        return error_errno(err, "cannot prepare %s", store->path);
    LIST_EACH (service, services) {
        adoption->dir = path_join(adoption->arena, store->path, *service);
        if (adopt_dir(adoption, store->fd, *service, err) < 0)
            return -1;
    }
    return 0;
}

int queue_store_open(struct queue_store *queue, struct arena *arena, const char *state_dir,
                     const struct service_config *config, struct error *err)
{
    struct queue_adoption adoption = {queue, arena, config, state_dir};
    AUTO_DIR_STORE struct dir_store store = DIR_STORE_NONE;
    int result =
        dir_store_open(&store, arena, path_join(arena, state_dir, QUEUE_DIR), "service-") < 0
            ? error_errno(err, "cannot open %s", store.path)
            : adopt_all(&adoption, &store, err);
    audit_log_close(adoption.log);
    if (result < 0)
        return error_classify(err, ERROR_STATE_UNAVAILABLE);
    if (adoption.entries.count > 0)
        qsort(adoption.entries.items, adoption.entries.count, sizeof(struct queue_entry),
              oldest_first);
    LIST_EACH (entry, adoption.entries)
        LIST_PUSH(arena, queue->adopted, entry->name);
    return 0;
}

int queue_store_restore(const struct queue_store *queue, int control, struct error *err)
{
    LIST_EACH (name, queue->adopted) {
        AUTO_BUFFER struct buffer text = {0};
        buffer_printf(&text, "%.*s\n", (int)strcspn(*name, ":"), *name);
        if (file_read(queue->own.fd, *name, MAX_IPC_MSG_SIZE, &text, err) < 0)
            return -1;
        if (ipc_msg_send(control, IPC_MSG_ASSIGNMENT, text.data, text.length, NULL) < 0)
            return error_errno(err, "cannot restore the queued task %s", *name);
    }
    return 0;
}

string_list queue_store_sweep(const struct queue_store *queue, struct arena *arena,
                              const struct service_config *config)
{
    string_list dropped = {0};
    LIST_EACH (path, queue->left)
        if (drop_if_old(*path, config))
            LIST_PUSH(arena, dropped, path_basename(*path));
    return dropped;
}

void queue_store_unpin(struct queue_store *queue)
{
    fd_close(&queue->own.fd);
}

void queue_store_remove_if_empty(const struct queue_store *queue)
{
    if (queue->own.path)
        rmdir(queue->own.path);
}

int queue_store_add(const char *dir, const char *name, const json_t *header, const char *request,
                    size_t length, struct error *err)
{
    static const struct publish_options options = {
        .temp_name = "new-XXXXXXXX", .sync_file = true, .sync_dir = true, .start_unnamed = true};
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, header);
    buffer_putc(&text, '\n');
    buffer_append(&text, request, length);
    size_t left = length <= SMALL_REQUEST ? LEAST_ROOM_TO_LEAVE : ROOM_TO_LEAVE;
    AUTO_FD int fd = fd_open_dir(AT_FDCWD, dir);
    if (fd >= 0 && fd_check_room(fd, length + left) == 0 &&
        publish_bytes(fd, name, text.data, text.length, options) == 0)
        return 0;
    error_errno(err, "cannot store the task in the queue");
    unlinkat(fd, name, 0); /* if only the last sync failed */
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

int queue_store_remove(const char *dir, const char *name, struct error *err)
{
    AUTO_FD int fd = fd_open_dir(AT_FDCWD, dir);
    if (fd >= 0 && unlinkat(fd, name, 0) == 0 && fsync(fd) == 0)
        return 1;
    if (errno == ENOENT)
        return 0;
    error_errno(err, "cannot remove the task from the stored queue");
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

int queue_store_forget(const char *state_dir, const char *name, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *path = path_join(&arena, state_dir, QUEUE_DIR);
    string_list services;
    if (dir_list(&arena, AT_FDCWD, path, &services) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "cannot read %s", path);
    LIST_EACH (service, services)
        if (queue_store_remove(path_join(&arena, path, *service), name, err) < 0)
            return -1;
    return 0;
}
