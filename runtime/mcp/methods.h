/* What the server does with each request and notification. */
#pragma once

#include "runtime/mcp/runner.h"

struct mcp_client {
    struct rpc *rpc;
    struct call_runner *runner;
    bool is_initialized;
};

/* An rpc_handler, whose context is a struct mcp_client. */
void methods_serve(void *context, const struct rpc_message *message);
