/* The routes under /v1/workspaces. Each finds names only among the caller's own workspaces. */
#include <errno.h>
#include <fcntl.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "runtime/service/fetch.h"
#include "runtime/service/quota.h"
#include "runtime/workspace/acts.h"
#include "runtime/workspace/history.h"
#include "runtime/workspace/lock.h"
#include "runtime/workspace/patch.h"
#include "runtime/workspace/prune.h"
#include "runtime/workspace/tar.h"

enum {
    WRITER_LEASE_MS = 10 * 60 * 1000,
    ROOM_FOR_THE_LOG = 16 * 1024 * 1024 /* that a copy of a checkpoint's files leaves free */
};

static int locate(const struct fetch *fetch, struct workspace_store *store)
{
    const struct worker *worker = fetch->worker;
    int result =
        workspace_store_locate(store, worker->arena, worker->state_dir, worker->tenant, fetch->err);
    store->caller = json_object_get(worker->assignment, "caller");
    return result;
}

static int list_workspaces(const struct fetch *fetch)
{
    AUTO_WORKSPACE_STORE struct workspace_store all = WORKSPACE_STORE_NONE;
    string_list names = {0};
    if (locate(fetch, &all) < 0 || workspace_store_list_names(&all, &names, fetch->err) < 0)
        return -1;
    json_t *listed = json_array();
    LIST_EACH (name, names) {
        AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
        if (locate(fetch, &store) == 0 && workspace_store_open(&store, *name, fetch->err) == 0)
            json_array_append_new(listed,
                                  json_pack("{s:s, s:I, s:I, s:s?}", "name", *name, "checkpoint",
                                            (json_int_t)store.newest, "bytes",
                                            (json_int_t)json_get_integer(store.record, "bytes"),
                                            "expires", json_get_string(store.record, "expires")));
    }
    return fetch_answer_with_json(fetch, json_pack("{s:o}", "workspaces", listed));
}

const char *fetch_parameter(const struct fetch *fetch, const char *name)
{
    return json_get_string(json_object_get(fetch->worker->assignment, "parameters"), name);
}

static int read_number(const struct fetch *fetch, const char *name, unsigned *number)
{
    return history_parse_number(fetch_parameter(fetch, name), "a checkpoint's number", number,
                                fetch->err);
}

/* `owned` may be the NULL of a failure. */
static int answer(const struct fetch *fetch, json_t *owned)
{
    return owned ? fetch_answer_with_json(fetch, owned) : -1;
}

static int list_checkpoints(const struct fetch *fetch, struct workspace_store *store)
{
    return answer(fetch, history_list(store, fetch->err));
}

static int diff(const struct fetch *fetch, struct workspace_store *store)
{
    const char *ignored = fetch_parameter(fetch, "include_ignored");
    struct patch_request request = {PATCH_FROM_PREVIOUS, store->newest,
                                    text_equal(ignored, "true")};
    if (ignored && !request.includes_ignored && !text_equal(ignored, "false"))
        return error_coded(fetch->err, ERROR_INVALID_USAGE,
                           "include_ignored: must be true or false");
    if (read_number(fetch, "from", &request.from) < 0 || read_number(fetch, "to", &request.to) < 0)
        return -1;
    store->objects.room_to_leave = ROOM_FOR_THE_LOG;
    json_t *patch = patch_make_json(store, request, fetch->err);
    if (!patch && fetch->err->errnum == ENOSPC)
        fetch->err->code = ERROR_STATE_UNAVAILABLE;
    return answer(fetch, patch);
}

static int read_manifest(const struct fetch *fetch, struct workspace_store *store,
                         struct manifest *out)
{
    unsigned number = store->newest;
    if (read_number(fetch, "checkpoint", &number) < 0)
        return -1;
    return workspace_store_read_manifest(store, number, out, fetch->err);
}

/* A file on the store's disk that has no name, so it goes once the reply has been sent. */
static int make_reply_file(const struct fetch *fetch, struct workspace_store *store)
{
    struct temp_dir scratch;
    store->objects.room_to_leave = ROOM_FOR_THE_LOG;
    if (workspace_store_make_scratch(store, &scratch, fetch->err) < 0)
        return -1;
    int file = openat(scratch.fd, "reply", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0)
        workspace_store_fail(store, fetch->err);
    dir_store_delete(&store->workspaces, &scratch, &(struct error){0});
    return file;
}

int fetch_export(const struct fetch *fetch, struct workspace_store *store)
{
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_FD int file = -1;
    if (read_manifest(fetch, store, &manifest) < 0 || (file = make_reply_file(fetch, store)) < 0)
        return -1;
    if (tar_write(&store->objects, &manifest, file) < 0)
        return workspace_store_fail(store, fetch->err);
    return fetch_answer_with_file(fetch, fd_take(&file));
}

static int read_file(const struct fetch *fetch, struct workspace_store *store)
{
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_BUFFER struct buffer path = {0};
    AUTO_FD int file = -1;
    json_bytes_decode(json_object_get(fetch->worker->assignment, "path"), &path);
    if (read_manifest(fetch, store, &manifest) < 0 || (file = make_reply_file(fetch, store)) < 0)
        return -1;
    LIST_EACH (entry, manifest.entries)
        if (S_ISREG(entry->mode) && text_equal(entry->path, buffer_text(&path)))
            return manifest_copy_content(&store->objects, entry, file) < 0
                       ? workspace_store_fail(store, fetch->err)
                       : fetch_answer_with_file(fetch, fd_take(&file));
    return error_coded(fetch->err, ERROR_NOT_FOUND, "the checkpoint has no such regular file");
}

/*
 * At its quota a tenant may need to roll back before pruning can free anything. But each restore
 * stores a record, so there it may not follow another without a pruning in between.
 */
static bool is_restore_within_quota(const struct fetch *fetch, const struct workspace_store *store)
{
    return !json_object_get(store->record, "restored_from") ||
           !workspace_store_has_checkpoint(store, store->newest - 1) ||
           quota_check_workspace(fetch->worker, store->name, fetch->err) == 0;
}

static int restore(const struct fetch *fetch, struct workspace_store *store)
{
    unsigned number = 0;
    if (!fetch_parameter(fetch, "checkpoint"))
        return error_coded(fetch->err, ERROR_INVALID_USAGE, "add ?checkpoint=N, to say which");
    if (read_number(fetch, "checkpoint", &number) < 0 || !is_restore_within_quota(fetch, store))
        return -1;
    return answer(fetch, workspace_restore(store, number, 0, fetch->err));
}

static int prune(const struct fetch *fetch, struct workspace_store *store)
{
    struct retention retention;
    if (retention_parse(fetch_parameter(fetch, "keep"), fetch_parameter(fetch, "older_than"),
                        &retention, fetch->err) < 0)
        return -1;
    return answer(fetch, workspace_prune_by_command(store, retention, fetch->err));
}

static int remove_workspace(const struct fetch *fetch, struct workspace_store *store)
{
    if (workspace_remove(store, REMOVED_BY_COMMAND, fetch->err) < 0)
        return -1;
    return answer(fetch, json_pack("{s:s}", "removed", fetch->name));
}

static const struct workspace_errand {
    const char *name;
    int (*run)(const struct fetch *fetch, struct workspace_store *store);
    bool writes, leaves_session;
} errands[] = {
    {"list_checkpoints", list_checkpoints},
    {"diff_workspace", diff},
    {"export_workspace", fetch_export},
    {"read_workspace_file", read_file},
    {"restore_workspace", restore, .writes = true},
    {"prune_workspace", prune, .writes = true, .leaves_session = true},
    {"remove_workspace", remove_workspace, .writes = true, .leaves_session = true},
};

static int run_errand(const struct fetch *fetch, const struct workspace_errand *errand)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    const struct workspace_claim claim = {.lease_ms = WRITER_LEASE_MS,
                                          .leaves_session = errand->leaves_session};
    struct error *err = fetch->err;
    if (locate(fetch, &store) < 0)
        return -1;
    int opened = errand->writes ? workspace_lock(&store, fetch->name, &claim, err)
                                : workspace_store_open(&store, fetch->name, err);
    if (opened == 0 && errand->run(fetch, &store) == 0)
        return 0;
    if (err->code == ERROR_NO_WORKSPACE)
        return error_coded(err, ERROR_NOT_FOUND, "there is no workspace '%s'", fetch->name);
    if (err->code == ERROR_NO_CHECKPOINT)
        err->code = ERROR_NOT_FOUND;
    if (err->code == ERROR_INVALID_USAGE)
        err->code = ERROR_INVALID_REQUEST;
    return -1;
}

int fetch_from_workspaces(const struct fetch *fetch, const char *errand)
{
    if (text_equal(errand, "workspaces"))
        return list_workspaces(fetch);
    for (size_t i = 0; i < COUNT_OF(errands); i++)
        if (text_equal(errand, errands[i].name))
            return run_errand(fetch, &errands[i]);
    return error_set(fetch->err, "the kind of fetch is unknown");
}
