#include "runtime/service/quota.h"

#include <inttypes.h>

#include "base/fs/tree.h"
#include "base/text.h"
#include "runtime/workspace/store.h"

uint64_t quota_of(const struct worker *worker, const char *name)
{
    const json_t *tenant = config_tenant(worker->config, worker->tenant);
    return (uint64_t)json_get_integer(json_object_get(tenant, "quotas"), name);
}

int quota_check_workspace(const struct worker *worker, const char *name, struct error *err)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    string_list names = {0};
    struct tree_size stored = {0};
    if (!name)
        return 0;
    if (workspace_store_locate(&store, worker->arena, worker->state_dir, worker->tenant, err) < 0 ||
        workspace_store_list_names(&store, &names, err) < 0)
        return -1;
    bool is_new = true;
    LIST_EACH (existing, names)
        is_new &= !text_equal(*existing, name);
    tree_measure(store.workspaces.fd, UINT64_MAX, &stored);
    if (is_new && names.count >= quota_of(worker, "workspaces"))
        error_coded(err, ERROR_WORKSPACE_QUOTA, "the tenant has its quota of %zu workspaces",
                    names.count);
    else if (stored.bytes >= quota_of(worker, "workspace_bytes"))
        error_coded(err, ERROR_WORKSPACE_QUOTA,
                    "the tenant's checkpoints take %" PRIu64 " bytes, and its quota is %" PRIu64,
                    stored.bytes, quota_of(worker, "workspace_bytes"));
    else
        return 0;
    return error_remedy(err, "DELETE /v1/workspaces/NAME removes a workspace");
}
