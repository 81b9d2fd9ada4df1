#include "runtime/workspace/acts.h"

#include "base/fs/fd.h"
#include "runtime/workspace/lock.h"
#include "runtime/workspace/session.h"

json_t *workspace_summarize(unsigned number, const json_t *record)
{
    return json_pack("{s:I, s:O*, s:O*, s:O*}", "checkpoint", (json_int_t)number, "sha256",
                     json_object_get(record, "sha256"), "files", json_object_get(record, "files"),
                     "bytes", json_object_get(record, "bytes"));
}

void workspace_add_act(const struct workspace_store *store, struct store_record *logged, json_t *act)
{
    json_object_update_new(act, json_pack("{s:s, s:s, s:s}", "kind", "workspace", "name",
                                          store->name, "tenant_name", store->tenant));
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
                      "restored", workspace_summarize(number, record), "added", "checkpoint",
                      (json_int_t)store->newest + 1));
    if (store_record_begin(&logged, err) < 0)
        return NULL;
    unsigned next = store->newest + 1;
    int result = workspace_store_commit(store, next, record, keep_ms, err);
    return store_record_end(&logged, store->newest == next, result, err) < 0 ? NULL
                                                                           : json_incref(record);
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

int workspace_remove(struct workspace_store *store, enum removal_cause cause,
                           struct error *err)
{
    AUTO_STORE_RECORD struct store_record logged = {store->state_dir, store->caller};
    AUTO_TEMP_DIR struct temp_dir trashed = TEMP_DIR_NONE;
    /* What a killed first task left holds no checkpoint, so nothing is lost with it. */
    if (cause == REMOVED_BY_COMMAND || store->newest > 0)
        workspace_add_act(store, &logged,
                json_pack("{s:s, s:s, s:o}", "action", "remove", "cause",
                          cause == REMOVED_BY_EXPIRY ? "expired" : "command", "removed",
                          workspace_summarize(store->newest, store->record)));
    if (store_record_begin(&logged, err) < 0)
        return -1;
    int result = session_discard(store, err) < 0 ? -1 : trash(store, &trashed, err);
    if (store_record_end(&logged, trashed.path != NULL, result, err) < 0)
        return -1;
    return dir_store_delete(&store->workspaces, &trashed, err);
}
