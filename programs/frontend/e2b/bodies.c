/* The bodies of the control plane's requests. What sealcell cannot do is refused, by its name. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "programs/frontend/e2b/sandboxes.h"

#define ALL_TRAFFIC "0.0.0.0/0"

enum {
    MAX_CONTROL_BODY_SIZE = 1024 * 1024
};

/* The SDKs send some options that their user never set, with such a value. */
static bool asks_for_nothing(const json_t *value)
{
    return !value || json_is_null(value) || json_is_false(value) ||
           (json_is_object(value) && json_object_size(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0);
}

static int check_members(const json_t *object, const char *const *supported, struct error *err)
{
    const char *name;
    const json_t *value;
    if (object && !json_is_null(object) && !json_is_object(object))
        return error_set(err, "must be an object");
    json_object_foreach ((json_t *)object, name, value) {
        const char *const *known = supported;
        while (*known && !text_equal(*known, name))
            known++;
        if (!*known && !asks_for_nothing(value))
            return error_coded(err, ERROR_UNSUPPORTED, "sealcell does not support '%.60s'", name);
    }
    return 0;
}

json_t *e2b_read_body(const struct http_conn *http_conn, const char *const *fields,
                      struct error *err)
{
    const struct buffer *text = &http_conn->now.body;
    json_error_t fault;
    if (text->length > MAX_CONTROL_BODY_SIZE) {
        error_coded(err, ERROR_TOO_LARGE, "the request's body is over the cap of %d bytes",
                    MAX_CONTROL_BODY_SIZE);
        return NULL;
    }
    AUTO_JSON *body = text->length == 0
                          ? json_object()
                          : json_loadb(text->data, text->length, JSON_REJECT_DUPLICATES, &fault);
    if (!json_is_object(body)) {
        error_set(err, "the body must be a JSON object%s%s", body ? "" : ": ",
                  body ? "" : fault.text);
        return NULL;
    }
    return check_members(body, fields, err) < 0 ? NULL : json_incref(body);
}

static int64_t longest_timeout(const struct http_conn *http_conn)
{
    return tenant_quota(http_conn->now.tenant, "cell_idle") / 1000;
}

int e2b_read_timeout(const struct http_conn *http_conn, const json_t *body, const json_t *policy,
                     int64_t *out, struct error *err)
{
    const json_t *given = json_object_get(body, "timeout");
    int64_t wall = json_get_integer(json_object_get(policy, "limits"), "wall_ms") / 1000;
    *out = !given || json_is_null(given) ? E2B_DEFAULT_TIMEOUT : json_integer_value(given);
    if (policy && *out == E2B_DEFAULT_TIMEOUT)
        *out = MAX(1, MIN(MIN(*out, longest_timeout(http_conn)), wall ? wall : *out));
    if (*out < 1)
        return error_set(err, "timeout: must be a whole number of seconds, 1 or more");
    if (*out > longest_timeout(http_conn))
        return error_coded(err, ERROR_WIDENS_POLICY,
                           "timeout: the tenant's quota 'cell_idle' allows at most %jd seconds",
                           (intmax_t)longest_timeout(http_conn));
    if (wall && *out > wall)
        return error_coded(err, ERROR_WIDENS_POLICY,
                           "timeout: the policy's wall allows at most %jd seconds", (intmax_t)wall);
    return 0;
}

int e2b_read_flag(const json_t *object, const char *name, bool *flag, struct error *err)
{
    const json_t *value = json_object_get(object, name);
    if (json_is_boolean(value))
        *flag = json_is_true(value);
    else if (value && !json_is_null(value))
        return error_set(err, "%s: must be true or false", name);
    return 0;
}

/* From 2.52, E2B's SDKs say nothing of memory unless their user did. */
static bool asks_for_memory_by_default(struct http_conn *http_conn)
{
    const char *agent = http_conn_field(http_conn, "user-agent");
    const char *name_end = agent && text_starts_with(agent, "e2b-") ? strstr(agent, "-sdk/") : NULL;
    if (!name_end)
        return false;
    char *rest;
    unsigned long major = strtoul(name_end + strlen("-sdk/"), &rest, 10);
    return *rest == '.' && (major < 2 || (major == 2 && strtoul(rest + 1, NULL, 10) < 52));
}

int e2b_check_memory(struct http_conn *http_conn, const json_t *body, const char *name,
                     struct error *err)
{
    bool keeps_memory = false;
    if (e2b_read_flag(body, name, &keeps_memory, err) < 0)
        return -1;
    if (!keeps_memory || asks_for_memory_by_default(http_conn))
        return 0;
    return error_coded(err, ERROR_UNSUPPORTED,
                       "sealcell does not support '%s', since a pause keeps only files; leave "
                       "keep_memory out, or set it to false",
                       name);
}

struct network_wishes {
    bool has_internet, has_public_ports;
};

static int read_network(const json_t *body, struct network_wishes *out, struct error *err)
{
    static const char *const fields[] = {"allowPublicTraffic", "denyOut", NULL};
    const json_t *network = json_object_get(body, "network");
    const json_t *denied = json_object_get(network, "denyOut");
    *out = (struct network_wishes){true, true};
    if (e2b_read_flag(body, "allow_internet_access", &out->has_internet, err) < 0)
        return -1;
    if (check_members(network, fields, err) < 0 ||
        e2b_read_flag(network, "allowPublicTraffic", &out->has_public_ports, err) < 0)
        return error_context(err, "network");
    if (asks_for_nothing(denied))
        return 0;
    out->has_internet = false;
    for (size_t i = 0; i < json_array_size(denied); i++)
        if (text_equal(json_string_value(json_array_get(denied, i)), ALL_TRAFFIC))
            return 0;
    return error_coded(err, ERROR_UNSUPPORTED,
                       "network: sealcell does not support 'denyOut' but for " ALL_TRAFFIC
                       "; the template's policy says what a sandbox can reach");
}

struct lifecycle_wishes {
    bool auto_pause, auto_resume;
};

/* Every sandbox is secure. */
static int read_lifecycle(const json_t *body, struct lifecycle_wishes *out, struct error *err)
{
    const json_t *auto_resume = json_object_get(body, "autoResume");
    bool unused;
    *out = (struct lifecycle_wishes){0};
    if (check_members(auto_resume, (const char *const[]){"enabled", NULL}, err) < 0 ||
        e2b_read_flag(auto_resume, "enabled", &out->auto_resume, err) < 0)
        return error_context(err, "autoResume");
    if (e2b_read_flag(body, "secure", &unused, err) < 0)
        return -1;
    return e2b_read_flag(body, "autoPause", &out->auto_pause, err);
}

/* They are checked here too, so that a message has the name that the client used. */
static int check_texts(json_t *body, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    json_t *metadata = json_object_get(body, "metadata"), *env = json_object_get(body, "envVars");
    if (metadata && !json_is_null(metadata) &&
        labels_add_json(&arena, &(label_list){0}, metadata, err) < 0)
        return error_context(err, "metadata");
    if (env && !json_is_null(env) && env_from_json(&arena, env, &(env_rule_list){0}, err) < 0)
        return error_context(err, "envVars");
    return 0;
}

static const json_t *find_template(const struct tenant *tenant, const json_t *body,
                                   struct error *err)
{
    const json_t *given = json_object_get(body, "templateID");
    const char *name = given ? json_string_value(given) : E2B_DEFAULT_TEMPLATE;
    const json_t *policy = name ? tenant_policy(tenant, name) : NULL;
    if (!policy && text_equal(name, E2B_DEFAULT_TEMPLATE))
        policy = tenant_policy(tenant, NULL);
    if (!name)
        error_set(err, "templateID: must be a string");
    else if (!policy)
        error_coded(err, ERROR_UNKNOWN_POLICY,
                    "the template '%.100s' was not found; a template is one of the tenant's "
                    "policies, and '" E2B_DEFAULT_TEMPLATE "' is its default",
                    name);
    return policy;
}

/* The timeout is the cell's wall. Its idle limit is never the shorter, since E2B has none. */
int e2b_translate_creation(struct http_conn *http_conn, struct error *err)
{
    static const char *const fields[] = {
        "templateID", "timeout",   "metadata",        "envVars",    "allow_internet_access",
        "secure",     "autoPause", "autoPauseMemory", "autoResume", "network",
        NULL};
    struct http_exchange *now = &http_conn->now;
    AUTO_JSON *body = e2b_read_body(http_conn, fields, err);
    const json_t *policy = body ? find_template(now->tenant, body, err) : NULL;
    struct network_wishes network;
    struct lifecycle_wishes lifecycle;
    int64_t timeout;
    if (!policy || e2b_read_timeout(http_conn, body, policy, &timeout, err) < 0 ||
        read_network(body, &network, err) < 0 || read_lifecycle(body, &lifecycle, err) < 0 ||
        check_texts(body, err) < 0)
        return -1;
    if (lifecycle.auto_pause && e2b_check_memory(http_conn, body, "autoPauseMemory", err) < 0)
        return -1;
    AUTO_JSON *request = json_pack(
        "{s:b, s:b, s:b, s:b, s:{s:I}, s:I, s:{s:s}, s:O*, s:O*}", "workspace_is_home", true,
        "public_ports", network.has_public_ports, "auto_pause", lifecycle.auto_pause, "auto_resume",
        lifecycle.auto_resume, "limits", "wall_time_seconds", (json_int_t)timeout, "idle_seconds",
        (json_int_t)longest_timeout(http_conn), "network_policy", "mode",
        network.has_internet ? "policy" : "none", "labels", json_object_get(body, "metadata"),
        "env", json_object_get(body, "envVars"));
    buffer_free(&now->body);
    json_append_canonical(&now->body, request);
    return json_object_set(now->parameters, "policy", json_object_get(policy, "name"));
}
