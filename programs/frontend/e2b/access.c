/*
 * A sandbox's secrets are HMACs of its tenant and its id, under a key in the state folder. So
 * nothing is stored for each sandbox, and they outlast a pause and a restart. They open nothing
 * once the sandbox is gone, since the log never lets a tenant use an id again.
 */
#include <sodium.h>
#include <string.h>

#include "base/text.h"
#include "programs/frontend/e2b/e2b.h"

#define KEY_PREFIX "e2b_"

enum {
    HOST_LABEL_BYTES = 16 /* a label in a host name has at most 63 characters */
};

const char *e2b_secret(struct arena *arena, const struct tenant *tenant, const char *id,
                       enum e2b_secret kind)
{
    static const char *const purposes[] = {
        [E2B_ACCESS_TOKEN] = "access", [E2B_TRAFFIC_TOKEN] = "traffic", [E2B_HOST_LABEL] = "host"};
    AUTO_BUFFER struct buffer text = {0};
    unsigned char mac[crypto_auth_hmacsha256_BYTES];
    buffer_printf(&text, "%s\n%s\n%s", purposes[kind], tenant->name, id);
    crypto_auth_hmacsha256(mac, (const unsigned char *)text.data, text.length,
                           tenant->frontend->sandbox_key);
    size_t size = kind == E2B_HOST_LABEL ? HOST_LABEL_BYTES : sizeof mac;
    return sodium_bin2hex(arena_alloc(arena, 2 * size + 1), 2 * size + 1, mac, size);
}

const char *e2b_token_in_key(const struct frontend *frontend, const char *key)
{
    bool has_prefix = text_starts_with(key, KEY_PREFIX) && !routes_know_token(frontend, key);
    return has_prefix ? key + strlen(KEY_PREFIX) : key;
}

struct tenant *e2b_find_holder(struct http_conn *http_conn, const char *id, enum e2b_secret kind,
                               const char *secret)
{
    AUTO_ARENA struct arena arena = {0};
    struct tenant *tenant;
    if (!id || !secret || request_check_task_id(id, &(struct error){0}) < 0)
        return NULL;
    TAILQ_FOREACH (tenant, &http_conn->frontend->tenants, in_frontend) {
        const char *right = e2b_secret(&arena, tenant, id, kind);
        if (tenant->is_configured && strlen(secret) == strlen(right) &&
            sodium_memcmp(secret, right, strlen(right)) == 0) {
            http_conn->now.name = id;
            http_conn->now.token = secret;
            return tenant;
        }
    }
    return NULL;
}

static bool has_signed(struct http_conn *http_conn, const struct tenant *tenant, const char *id)
{
    AUTO_ARENA struct arena arena = {0};
    struct http_exchange *now = &http_conn->now;
    const char *token = e2b_secret(&arena, tenant, id, E2B_ACCESS_TOKEN);
    if (!now->route->is_signed_with(http_conn, token))
        return false;
    now->name = arena_strdup(&now->arena, id);
    now->token = arena_strdup(&now->arena, token);
    return true;
}

/* A signed URL names no sandbox. */
static struct tenant *find_signer(struct http_conn *http_conn)
{
    struct tenant *tenant;
    TAILQ_FOREACH (tenant, &http_conn->frontend->tenants, in_frontend)
        for (const struct cell_handle *cell = NULL; (cell = cells_next(tenant, cell));)
            if (tenant->is_configured && has_signed(http_conn, tenant, cells_id(cell)))
                return tenant;
    return NULL;
}

/* These two are E2B's own users. Both get the one user that the policy gives. */
static bool is_known_user(struct slice name)
{
    return name.length == 0 || slice_equals(name, "user") || slice_equals(name, "root");
}

/* A request names a user as `Authorization: Basic`, or in its query. */
static bool names_only_known_users(struct http_conn *http_conn)
{
    const char *authorization = http_conn_field(http_conn, "authorization");
    const char *queried = json_get_string(http_conn->now.parameters, "username");
    struct slice encoded = slice_of(authorization ? authorization : "");
    AUTO_BUFFER struct buffer decoded = {0};
    if (slice_skip(&encoded, "basic ")) {
        AUTO_JSON *bytes = json_pack("{s:s%}", "base64", encoded.at, encoded.length);
        if (!json_bytes_decode(bytes, &decoded))
            return false;
    }
    struct slice pair = {buffer_text(&decoded), decoded.length};
    return is_known_user(slice_split(&pair, ':')) &&
           is_known_user(slice_of(queried ? queried : ""));
}

struct tenant *e2b_identify_sandbox_client(struct http_conn *http_conn)
{
    const char *id = http_conn_field(http_conn, "e2b-sandbox-id");
    const char *token = http_conn_field(http_conn, "x-access-token");
    const char *port = http_conn_field(http_conn, "e2b-sandbox-port");
    if (port && !text_equal(port, "49983")) {
        reply_refusal(http_conn, ERROR_UNSUPPORTED,
                      "sealcell does not support E2b-Sandbox-Port; use the port's host name");
        return NULL;
    }
    bool may_be_signed = !token && http_conn->now.route->is_signed_with;
    struct tenant *tenant = may_be_signed ? find_signer(http_conn)
                                          : e2b_find_holder(http_conn, id, E2B_ACCESS_TOKEN, token);
    if (!tenant && may_be_signed)
        reply_refusal(http_conn, ERROR_UNAUTHORIZED,
                      "the URL's signature is missing, or is not that of a running sandbox");
    else if (!tenant)
        reply_refusal(http_conn, ERROR_UNAUTHORIZED,
                      "send a sandbox's id as E2b-Sandbox-Id, and its token as X-Access-Token");
    else if (!names_only_known_users(http_conn))
        reply_refusal(
            http_conn, ERROR_UNAUTHORIZED,
            "invalid username: a sandbox has one user, which 'user' and 'root' both name");
    else
        return tenant;
    return NULL;
}

struct cell_handle *e2b_find_running(struct http_conn *http_conn)
{
    struct cell_handle *cell = cells_find(http_conn);
    if (!cell)
        reply_refusal(http_conn, ERROR_CELL_ENDED, "the sandbox is not running");
    return cell;
}
