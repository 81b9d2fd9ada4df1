/* A cell's description, in E2B's terms. */
#include <string.h>

#include "base/text.h"
#include "programs/frontend/e2b/sandboxes.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:[]"
#define NEVER "9999-12-31T00:00:00Z"

bool e2b_is_paused(const json_t *cell)
{
    return text_equal(json_get_string(cell, "state"), "paused");
}

const json_t *e2b_policy_of(const struct tenant *tenant, const json_t *cell)
{
    const char *name = json_get_string(cell, "policy_name");
    return name ? tenant_policy(tenant, name) : NULL;
}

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

/* The name by which the client reached the service. Only a name can have others beneath it. */
static const char *own_domain(struct http_conn *http_conn)
{
    const char *host = http_conn_field(http_conn, "host");
    if (!host || !*host || host[strspn(host, HOST_CHARACTERS)])
        return "localhost";
    const char *port = strchr(host + strcspn(host, "]") * (*host == '['), ':');
    const struct slice name = {host, port ? (size_t)(port - host) : strlen(host)};
    if (*host != '[' && strspn(host, "0123456789.") < name.length)
        return host;
    bool is_loopback = text_starts_with(host, "127.") || slice_equals(name, "[::1]");
    return arena_printf(&http_conn->now.arena, "%s%s",
                        is_loopback ? "localhost" : "sealcell.invalid", port ? port : "");
}

json_t *e2b_describe_access(struct http_conn *http_conn, const json_t *cell)
{
    struct arena *arena = &http_conn->now.arena;
    const struct tenant *tenant = http_conn->now.tenant;
    const char *id = json_get_string(cell, "cell_id"), *domain = own_domain(http_conn);
    bool is_public = json_is_true(json_object_get(cell, "public_ports"));
    if (is_public)
        domain =
            arena_printf(arena, "%s.%s", e2b_issue_secret(http_conn, id, E2B_HOST_LABEL), domain);
    json_t *sandbox = describe_identity(tenant, cell);
    json_object_update_new(
        sandbox, json_pack("{s:s, s:s, s:s*}", "domain", domain, "envdAccessToken",
                           e2b_issue_secret(http_conn, id, E2B_ACCESS_TOKEN), "trafficAccessToken",
                           is_public ? NULL : e2b_issue_secret(http_conn, id, E2B_TRAFFIC_TOKEN)));
    return sandbox;
}

/* A paused cell has the limits that it would resume with. */
static json_t *describe_size(const struct tenant *tenant, const json_t *cell)
{
    const json_t *limits =
        json_object_get(e2b_is_paused(cell) ? e2b_policy_of(tenant, cell) : cell, "limits");
    json_int_t cpus = (json_get_integer(limits, "cpus_thousandths") + 999) / 1000;
    return json_pack("{s:I, s:I, s:I}", "cpuCount", cpus ? cpus : tenant->frontend->cpu_count,
                     "memoryMB", (json_int_t)json_get_integer(limits, "memory_bytes") >> 20,
                     "diskSizeMB", (json_int_t)json_get_integer(limits, "disk_bytes") >> 20);
}

/* A fork that has not run, or a cell whose supervisor was killed, has no time of its start. */
json_t *e2b_describe_listed(const struct tenant *tenant, const json_t *cell)
{
    const char *paused_at = json_get_string(cell, "paused_at");
    const char *started_at = json_get_string(cell, "started_at");
    const char *ends_at = paused_at ? paused_at : json_get_string(cell, "ends_at");
    json_t *labels = json_object_get(cell, "labels");
    json_t *sandbox = describe_identity(tenant, cell);
    json_object_update_new(sandbox, describe_size(tenant, cell));
    json_object_update_new(
        sandbox, json_pack("{s:s?, s:s, s:s, s:o}", "startedAt",
                           started_at ? started_at : paused_at, "endAt", ends_at ? ends_at : NEVER,
                           "state", e2b_is_paused(cell) ? "paused" : "running", "metadata",
                           labels ? json_incref(labels) : json_object()));
    return sandbox;
}

json_t *e2b_describe_in_full(struct http_conn *http_conn, const json_t *cell)
{
    const char *network = json_get_string(cell, "network_mode");
    json_t *sandbox = e2b_describe_listed(http_conn->now.tenant, cell);
    /* A fork that has never run is not in the log, so another cell could get its id later. */
    if (!e2b_is_paused(cell) || json_get_string(cell, "started_at"))
        json_object_update_new(sandbox, e2b_describe_access(http_conn, cell));
    json_object_update_new(
        sandbox, json_pack("{s:o?, s:{s:O?}, s:{s:O?, s:s}}", "allowInternetAccess",
                           network ? json_boolean(!text_equal(network, "none")) : NULL, "network",
                           "allowPublicTraffic", json_object_get(cell, "public_ports"), "lifecycle",
                           "autoResume", json_object_get(cell, "auto_resume"), "onTimeout",
                           json_is_true(json_object_get(cell, "auto_pause")) ? "pause" : "kill"));
    return sandbox;
}
