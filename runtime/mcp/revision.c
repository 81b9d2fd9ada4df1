#include "runtime/mcp/revision.h"

#include <string.h>

#include "audit/format/record.h"
#include "base/memory.h"
#include "base/text.h"

#define STATELESS_REVISION "2026-07-28"
#define META "io.modelcontextprotocol/"

/* Newest first. 2025-03-26 is left out: it alone requires batches. */
static const char *const with_handshake[] = {"2025-11-25", "2025-06-18", "2024-11-05"};

const char *revision_for_handshake(const char *asked)
{
    for (size_t i = 0; i < COUNT_OF(with_handshake); i++)
        if (strcmp(with_handshake[i], asked) <= 0)
            return with_handshake[i];
    return with_handshake[0];
}

json_t *revisions_supported(void)
{
    json_t *list = json_pack("[s]", STATELESS_REVISION);
    for (size_t i = 0; i < COUNT_OF(with_handshake); i++)
        json_array_append_new(list, json_string(with_handshake[i]));
    return list;
}

json_t *revision_server_info(void)
{
    return json_pack("{s:s, s:s}", "name", "sealcell", "version", SEALCELL_VERSION);
}

int revision_check_request(struct rpc *rpc, const struct rpc_message *message)
{
    const json_t *meta = json_object_get(message->params, "_meta");
    const char *asked = record_name(meta, META "protocolVersion");
    if (!json_object_get(meta, META "protocolVersion") ||
        (asked && text_equal(revision_for_handshake(asked), asked)))
        return 0;
    if (!asked)
        rpc_fail(rpc, message->id, RPC_INVALID_PARAMS,
                 "_meta: " META "protocolVersion must be a string");
    else if (!text_equal(asked, STATELESS_REVISION))
        rpc_send_error(rpc, message->id,
                       json_pack("{s:i, s:s, s:{s:o, s:s}}", "code", RPC_UNSUPPORTED_VERSION,
                                 "message", "unsupported protocol version", "data", "supported",
                                 revisions_supported(), "requested", asked));
    else if (!json_is_object(json_object_get(meta, META "clientCapabilities")))
        rpc_fail(rpc, message->id, RPC_INVALID_PARAMS,
                 "_meta: " META "clientCapabilities must be an object");
    else
        return 1;
    return -1;
}

void revision_answer(struct rpc *rpc, json_t *id, bool is_stateless, json_t *result)
{
    if (is_stateless)
        json_object_update_new(result,
                               json_pack("{s:s, s:{s:o}}", "resultType", "complete", "_meta",
                                         META "serverInfo", revision_server_info()));
    rpc_answer(rpc, id, result);
}
