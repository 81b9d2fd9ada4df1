#include "runtime/service/quota.h"

#include <inttypes.h>

#include "base/text.h"
#include "runtime/workspace/history.h"

uint64_t quota_of(const struct worker *worker, const char *name)
{
    const json_t *tenant = config_tenant(worker->config, worker->tenant);
    return (uint64_t)json_get_integer(json_object_get(tenant, "quotas"), name);
}

static uint64_t measure(const struct worker *worker, const char *name)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    struct error removed_meanwhile;
    if (workspace_store_locate(&store, worker->arena, worker->state_dir, worker->tenant,
                               &removed_meanwhile) < 0 ||
        workspace_store_enter(&store, name, false, &removed_meanwhile) < 0)
        return 0;
    return history_measure(&store);
}

int quota_check_workspace(const struct worker *worker, const char *name, struct error *err)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    string_list names = {0};
    uint64_t stored = 0;
    if (!name)
        return 0;
    if (workspace_store_locate(&store, worker->arena, worker->state_dir, worker->tenant, err) < 0 ||
        workspace_store_list_names(&store, &names, err) < 0)
        return -1;
    bool is_new = true;
    LIST_EACH (existing, names) {
        is_new &= !text_equal(*existing, name);
        stored += measure(worker, *existing);
    }
    if (is_new && names.count >= quota_of(worker, "workspaces")) {
        error_coded(err, ERROR_WORKSPACE_QUOTA, "the tenant has its quota of %zu workspaces",
                    names.count);
        return error_remedy(err, "DELETE /v1/workspaces/NAME removes a workspace");
    }
    if (stored < quota_of(worker, "workspace_bytes"))
        return 0;
    error_coded(err, ERROR_WORKSPACE_QUOTA,
                "the tenant's checkpoints take %" PRIu64 " bytes, and its quota is %" PRIu64,
                stored, quota_of(worker, "workspace_bytes"));
    return error_remedy(err, "POST /v1/workspaces/NAME/prune?keep=1 removes old checkpoints, and "
                             "GET /v1/workspaces/NAME/export still gives the files");
}
