/*
 * The revisions of MCP. Up to 2025-11-25, a client settles on one with `initialize`. From
 * 2026-07-28 there is no handshake: each request names its revision in `_meta`, and is stateless.
 */
#pragma once

#include "runtime/mcp/rpc.h"

/* The newest with a handshake that is not newer than the client's, which knows the older ones. */
const char *revision_for_handshake(const char *asked);
json_t *revisions_supported(void); /* a new array, newest first */
json_t *revision_server_info(void);

/* Returns 1 for a stateless request, 0 for another, or -1 once it has answered with an error. */
int revision_check_request(struct rpc *rpc, const struct rpc_message *message);
/* Takes the reference to `result`, and adds what the request's revision requires of it. */
void revision_answer(struct rpc *rpc, json_t *id, bool is_stateless, json_t *result);
