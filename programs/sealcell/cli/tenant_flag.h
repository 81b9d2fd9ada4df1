/* --tenant, for the commands that reach what the service holds for its tenants. */
#pragma once

#include "programs/sealcell/cli/command.h"

#define TENANT_OPTION                                                                              \
    {                                                                                              \
        "tenant", "NAME", "whose it is, if the service made it (default: default)"                 \
    }

/* NULL if the name is not a tenant's, and so not safe in a path. */
const char *read_tenant_flag(const struct invocation *invocation, struct error *err);
