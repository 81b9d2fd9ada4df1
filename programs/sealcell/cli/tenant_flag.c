#include "programs/sealcell/cli/tenant_flag.h"

#include "runtime/request/request.h"
#include "runtime/state/journal.h"

const char *read_tenant_flag(const struct invocation *invocation, struct error *err)
{
    const char *tenant = option_value(invocation, "tenant");
    if (!tenant)
        return DEFAULT_TENANT;
    if (request_check_task_id(tenant, err) == 0)
        return tenant;
    error_coded(err, ERROR_INVALID_USAGE, "--tenant: '%.100s' is not a tenant's name", tenant);
    return NULL;
}
