#include "runtime/workspace/acts.h"

#include <errno.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "runtime/workspace/lock.h"
#include "runtime/workspace/session.h"

json_t *workspace_summarize(unsigned number, const json_t *record)
{
    return json_pack("{s:I, s:O*, s:O*, s:O*}", "checkpoint", (json_int_t)number, "sha256",
                     json_object_get(record, "sha256"), "files", json_object_get(record, "files"),
                     "bytes", json_object_get(record, "bytes"));
}

/* The name has the newest checkpoint's number, so a later task or undo voids the mark. */
static const char *erased_mark(const struct workspace_store *store)
{
    return arena_printf(store->arena, "erased-at-%u", store->newest);
}

int workspace_mark_erased(const struct workspace_store *store, struct error *err)
{
    AUTO_JSON *mark = json_pack("{s:i}", "v", 1);
    return workspace_store_publish(store, erased_mark(store), mark, DIR_STORE_SYNC, err);
}

static const char *recorded_name(const struct workspace_store *store, const json_t *act)
{
    if (!store->project)
        return store->name;
    bool is_erased = text_equal(json_get_string(act, "action"), "remove") &&
                     faccessat(store->checkpoints.fd, erased_mark(store), F_OK, 0) == 0;
    return is_erased ? "(erased)" : store->project;
}

void workspace_add_act(const struct workspace_store *store, struct store_record *logged,
                       json_t *act)
{
    json_object_update_new(act, json_pack("{s:s, s:s, s:s*}", "kind",
                                          store->project ? "project" : "workspace", "name",
                                          recorded_name(store, act), "tenant_name", store->tenant));
    store_record_add(logged, act);
}

json_t *workspace_restore(struct workspace_store *store, unsigned number, uint64_t keep_ms,
                          struct error *err)
{
    AUTO_STORE_RECORD struct store_record logged = {store->state_dir, store->caller};
    AUTO_MANIFEST struct manifest readable = {0};
    AUTO_JSON *record = workspace_store_read_record(store, number, err);
    if (!record || workspace_store_read_manifest(store, number, &readable, err) < 0)
        return NULL;
    static const char *const not_copied[] = {"task", "recovered", "during_task", "cloned_from"};
    for (size_t i = 0; i < COUNT_OF(not_copied); i++)
        json_object_del(record, not_copied[i]);
    json_object_update_new(record, manifest_summary(&readable));
    json_object_set_new(record, "restored_from", json_integer(number));
    workspace_add_act(store, &logged,
                      json_pack("{s:s, s:s, s:o, s:{s:I}}", "action", "restore", "cause", "command",
                                "restored", workspace_summarize(number, record), "added",
                                "checkpoint", (json_int_t)store->newest + 1));
    if (store_record_begin(&logged, err) < 0)
        return NULL;
    unsigned next = store->newest + 1;
    int result = workspace_store_commit(store, next, record, keep_ms, err);
    return store_record_end(&logged, store->newest == next, result, err) < 0 ? NULL
                                                                             : json_incref(record);
}

/* Takes the reference to `extra`, which may be NULL. */
static int commit_copy(struct workspace_store *source, const struct manifest *manifest,
                       struct workspace_store *clone, unsigned number, json_t *extra,
                       uint64_t keep_ms, struct error *err)
{
    AUTO_JSON *record = extra ? extra : json_object();
    AUTO_MANIFEST struct manifest copy = {0};
    if (workspace_store_save_copy(clone, number, &source->objects, manifest, &copy, err) < 0)
        return -1;
    json_object_update_new(record, manifest_summary(&copy));
    return workspace_store_commit(clone, number, record, keep_ms, err);
}

static int copy_seed(struct workspace_store *source, struct workspace_store *clone,
                     uint64_t keep_ms, struct error *err)
{
    AUTO_MANIFEST struct manifest seed = {0};
    /* A first task or a clone that was killed may have left one. */
    if (unlinkat(clone->checkpoints.fd, "0/record", 0) < 0 && errno != ENOENT)
        return workspace_store_fail(clone, err);
    if (!workspace_store_has_checkpoint(source, 0))
        return 0;
    if (workspace_store_read_manifest(source, 0, &seed, err) < 0)
        return -1;
    const char *origin = workspace_store_read_origin(source);
    json_t *extra = origin ? json_pack("{s:o}", SEED_ORIGIN_KEY, json_text(origin)) : NULL;
    return commit_copy(source, &seed, clone, 0, extra, keep_ms, err);
}

static int lock_new(struct workspace_store *clone, struct clone_request request, struct error *err)
{
    const struct workspace_claim claim = {.lease_ms = request.lease_ms, .creates = true};
    if (workspace_lock(clone, request.name, &claim, err) < 0)
        return -1;
    if (clone->record)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "workspace '%s' exists already; name a new one", request.name);
    return 0;
}

int workspace_clone(struct workspace_store *source, struct workspace_store *clone,
                    struct clone_request request, struct error *err)
{
    AUTO_STORE_RECORD struct store_record logged = {clone->state_dir, clone->caller};
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_JSON *record = workspace_store_read_record(source, request.number, err);
    if (!record || workspace_store_read_manifest(source, request.number, &manifest, err) < 0 ||
        lock_new(clone, request, err) < 0)
        return -1;
    uint64_t keep_ms =
        request.keep_ms
            ? request.keep_ms
            : (uint64_t)json_get_integer(source->record ? source->record : record, "keep_ms");
    keep_ms = keep_ms ? keep_ms : KEEP_FOREVER;
    AUTO_JSON *original = workspace_summarize(request.number, record);
    json_object_set_new(original, "name", json_string(source->name));
    workspace_add_act(clone, &logged,
                      json_pack("{s:s, s:s, s:O, s:{s:i}}", "action", "clone", "cause", "command",
                                "cloned", original, "added", "checkpoint", 1));
    if (store_record_begin(&logged, err) < 0)
        return -1;
    int result = copy_seed(source, clone, keep_ms, err);
    if (result == 0)
        result = commit_copy(source, &manifest, clone, 1,
                             json_pack("{s:{s:s, s:I}}", "cloned_from", "name", source->name,
                                       "checkpoint", (json_int_t)request.number),
                             keep_ms, err);
    return store_record_end(&logged, clone->newest == 1, result, err);
}

static int trash(struct workspace_store *store, struct temp_dir *trashed, struct error *err)
{
    AUTO_FD int tenant_lock = workspace_lock_tenant(store, err);
    if (tenant_lock < 0 || workspace_store_was_fenced(store, err))
        return -1;
    if (dir_store_trash(&store->workspaces, store->name, DIR_STORE_SYNC, trashed) < 0)
        return workspace_store_fail(store, err);
    temp_dir_close(&store->lock);
    return 0;
}

int workspace_remove(struct workspace_store *store, enum removal_cause cause, struct error *err)
{
    AUTO_STORE_RECORD struct store_record logged = {store->state_dir, store->caller};
    static const char *const causes[] = {[REMOVED_BY_COMMAND] = "command",
                                         [REMOVED_BY_EXPIRY] = "expired",
                                         [REMOVED_WITH_OWNER] = "server_ended"};
    AUTO_TEMP_DIR struct temp_dir trashed = TEMP_DIR_NONE;
    /* What a killed first task left holds no checkpoint, so nothing is lost with it. */
    if (cause != REMOVED_BY_EXPIRY || store->newest > 0)
        workspace_add_act(store, &logged,
                          json_pack("{s:s, s:s, s:o}", "action", "remove", "cause", causes[cause],
                                    "removed", workspace_summarize(store->newest, store->record)));
    if (store_record_begin(&logged, err) < 0)
        return -1;
    int result = session_discard(store, err) < 0 ? -1 : trash(store, &trashed, err);
    if (store_record_end(&logged, trashed.path != NULL, result, err) < 0)
        return -1;
    return dir_store_delete(&store->workspaces, &trashed, err);
}
