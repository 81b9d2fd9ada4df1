#include "runtime/mcp/methods.h"

#include "base/memory.h"
#include "base/text.h"
#include "compiler/network/destination.h"
#include "runtime/mcp/revision.h"

static json_t *describe_files(const char *project)
{
    if (!project)
        return json_string(
            "whose files are apart from the user's. Commands start in its workspace.");
    return json_sprintf(
        "whose workspace is the user's own folder %s: a change there is real at once. Commands "
        "start in it. Its secrets are hidden. Files that the user's tools would run or obey, such "
        "as git hooks and editor settings, are read-only, and new ones are moved away.",
        project);
}

static json_t *describe_server(const struct mcp_settings *settings)
{
    bool has_network =
        network_allows_any(&settings->policy->network) && !settings->request.forgoes_network;
    AUTO_JSON *files = describe_files(settings->request.project);
    json_t *instructions = json_sprintf(
        "These tools work in a Linux sandbox, %s %s The operator has fixed its policy, and no call "
        "can change that: if something that you need is denied, tell the user what the result "
        "says.",
        json_string_value(files),
        has_network ? "It can reach only the hosts that the policy allows." : "It has no network.");
    return json_pack("{s:{s:{}}, s:o}", "capabilities", "tools", "instructions", instructions);
}

/* Asking again costs little, and the next server may have another policy. */
static json_t *with_cache_hints(json_t *result)
{
    json_object_update_new(result, json_pack("{s:i, s:s}", "ttlMs", 0, "cacheScope", "private"));
    return result;
}

static void initialize(struct mcp_client *client, const struct rpc_message *message,
                       bool is_stateless)
{
    const char *asked = json_get_string(message->params, "protocolVersion");
    if (!asked) {
        rpc_fail(client->rpc, message->id, RPC_INVALID_PARAMS, "protocolVersion must be a string");
        return;
    }
    json_t *result = describe_server(&client->runner->settings);
    json_object_set_new(result, "protocolVersion", json_string(revision_for_handshake(asked)));
    json_object_set_new(result, "serverInfo", revision_server_info());
    client->is_initialized = true;
    revision_answer(client->rpc, message->id, is_stateless, result);
}

static void discover(struct mcp_client *client, const struct rpc_message *message,
                     bool is_stateless)
{
    json_t *result = with_cache_hints(describe_server(&client->runner->settings));
    json_object_set_new(result, "supportedVersions", revisions_supported());
    revision_answer(client->rpc, message->id, is_stateless, result);
}

static void ping(struct mcp_client *client, const struct rpc_message *message, bool is_stateless)
{
    revision_answer(client->rpc, message->id, is_stateless, json_object());
}

static void list_tools(struct mcp_client *client, const struct rpc_message *message,
                       bool is_stateless)
{
    json_t *result = tools_describe();
    revision_answer(client->rpc, message->id, is_stateless,
                    is_stateless ? with_cache_hints(result) : result);
}

static void call_tool(struct mcp_client *client, const struct rpc_message *message,
                      bool is_stateless)
{
    calls_add(&client->runner->queue, message, is_stateless);
    runner_advance(client->runner);
}

static const struct method {
    const char *name;
    void (*serve)(struct mcp_client *client, const struct rpc_message *message, bool is_stateless);
    bool needs_revision; /* from the handshake, or in the request */
} methods[] = {
    {"initialize", initialize},          {"ping", ping},
    {"server/discover", discover, true}, {"tools/list", list_tools, true},
    {"tools/call", call_tool, true},
};

static void serve_request(struct mcp_client *client, const struct rpc_message *message)
{
    const struct method *method = NULL;
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        method = text_equal(methods[i].name, message->method) ? &methods[i] : method;
    int is_stateless = revision_check_request(client->rpc, message);
    if (is_stateless < 0)
        return;
    if (!method)
        rpc_fail(client->rpc, message->id, RPC_UNKNOWN_METHOD, "unknown method '%.100s'",
                 message->method);
    else if (method->needs_revision && !is_stateless && !client->is_initialized)
        rpc_fail(client->rpc, message->id, RPC_INVALID_PARAMS,
                 "send 'initialize' first, or name the revision 2026-07-28 in _meta");
    else
        method->serve(client, message, is_stateless);
}

void methods_serve(void *context, const struct rpc_message *message)
{
    struct mcp_client *client = context;
    if (message->id)
        serve_request(client, message);
    else if (text_equal(message->method, "notifications/cancelled"))
        runner_cancel(client->runner, json_object_get(message->params, "requestId"));
}
