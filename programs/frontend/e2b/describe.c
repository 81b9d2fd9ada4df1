/* A cell's description, in E2B's terms. */
#include "base/text.h"
#include "programs/frontend/e2b/sandboxes.h"

bool e2b_is_sandbox(const json_t *cell)
{
    return json_is_true(json_object_get(cell, "workspace_is_home"));
}

static json_t *describe_identity(const struct tenant *tenant, const json_t *cell)
{
    const char *policy = json_get_string(cell, "policy_name");
    bool is_base = text_equal(policy, json_get_string(tenant_policy(tenant, NULL), "name")) &&
                   !tenant_policy(tenant, E2B_DEFAULT_TEMPLATE);
    const char *template = is_base ? E2B_DEFAULT_TEMPLATE : policy ? policy : "";
    return json_pack("{s:s, s:s, s:s, s:s, s:s}", "sandboxID", json_get_string(cell, "cell_id"),
                     "templateID", template, "alias", template, "clientID", "sealcell",
                     "envdVersion", E2B_ENVD_VERSION);
}

json_t *e2b_describe_access(struct http_conn *http_conn, const json_t *cell)
{
    struct http_exchange *now = &http_conn->now;
    const char *id = json_get_string(cell, "cell_id");
    json_t *sandbox = describe_identity(now->tenant, cell);
    json_object_set_new(sandbox, "envdAccessToken",
                        json_string(e2b_secret(&now->arena, now->tenant, id, E2B_ACCESS_TOKEN)));
    return sandbox;
}
