/*
 * A sandbox's secrets are HMACs of its tenant, its id and their issuer, under a key in the state
 * folder. The issuer is the hash of the API key that asked for them. So nothing is stored for each
 * sandbox, and they outlast a pause and a restart, but not that API key. They open nothing once the
 * sandbox is gone, since the log never lets a tenant reuse the id of one that has run.
 */
#include <sodium.h>
#include <string.h>

#include "base/digest.h"
#include "base/text.h"
#include "programs/frontend/e2b/e2b.h"

#define KEY_PREFIX "e2b_"
#define OWNER_AS_ISSUER "owner" /* who needs no key on the Unix socket */

enum {
    HOST_LABEL_BYTES = 16 /* a label in a host name has at most 63 characters */
};

static const char *derive(struct arena *arena, const struct tenant *tenant, const char *id,
                          const char *issuer, enum e2b_secret kind)
{
    static const char *const purposes[] = {
        [E2B_ACCESS_TOKEN] = "access", [E2B_TRAFFIC_TOKEN] = "traffic", [E2B_HOST_LABEL] = "host"};
    AUTO_BUFFER struct buffer text = {0};
    unsigned char mac[crypto_auth_hmacsha256_BYTES];
    buffer_printf(&text, "%s\n%s\n%s\n%s", purposes[kind], tenant->name, id, issuer);
    crypto_auth_hmacsha256(mac, (const unsigned char *)text.data, text.length,
                           tenant->frontend->sandbox_key);
    size_t size = kind == E2B_HOST_LABEL ? HOST_LABEL_BYTES : sizeof mac;
    return sodium_bin2hex(arena_alloc(arena, 2 * size + 1), 2 * size + 1, mac, size);
}

static string_list issuers_of(struct arena *arena, const struct tenant *tenant)
{
    const json_t *hashes = json_object_get(tenant->settings, "token_sha256");
    string_list issuers = {0};
    if (!tenant->is_configured)
        return issuers;
    for (size_t i = 0; i < json_array_size(hashes); i++)
        LIST_PUSH(arena, issuers, json_string_value(json_array_get(hashes, i)));
    if (json_object_get(tenant->frontend->settings, "owner"))
        LIST_PUSH(arena, issuers, OWNER_AS_ISSUER);
    return issuers;
}

const char *e2b_issue_secret(struct http_conn *http_conn, const char *id, enum e2b_secret kind)
{
    struct http_exchange *now = &http_conn->now;
    char issuer[SHA256_HEX_SIZE] = OWNER_AS_ISSUER;
    if (!http_conn->is_owner)
        sha256_hex(now->token, strlen(now->token), issuer);
    return derive(&now->arena, now->tenant, id, issuer, kind);
}

string_list e2b_list_tokens(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    string_list issuers = issuers_of(&now->arena, now->tenant), tokens = {0};
    LIST_EACH (issuer, issuers)
        for (enum e2b_secret kind = E2B_ACCESS_TOKEN; kind <= E2B_TRAFFIC_TOKEN; kind++)
            LIST_PUSH(&now->arena, tokens,
                      derive(&now->arena, now->tenant, now->name, *issuer, kind));
    return tokens;
}

const char *e2b_token_in_key(const struct frontend *frontend, const char *key)
{
    bool has_prefix = text_starts_with(key, KEY_PREFIX) && !routes_know_token(frontend, key);
    return has_prefix ? key + strlen(KEY_PREFIX) : key;
}

static void accept_secret(struct http_exchange *now, const char *id, const char *issuer,
                          const char *secret)
{
    now->name = arena_strdup(&now->arena, id);
    now->token = arena_strdup(&now->arena, secret);
    now->issuer = text_equal(issuer, OWNER_AS_ISSUER) ? NULL : arena_strdup(&now->arena, issuer);
}

static bool is_same_secret(const char *given, const char *right)
{
    return strlen(given) == strlen(right) && sodium_memcmp(given, right, strlen(right)) == 0;
}

/* Without `given`, the request must be signed with the secret. */
static bool has_secret(struct http_conn *http_conn, const struct tenant *tenant, const char *id,
                       enum e2b_secret kind, const char *given)
{
    AUTO_ARENA struct arena arena = {0};
    string_list issuers = issuers_of(&arena, tenant);
    LIST_EACH (issuer, issuers) {
        const char *right = derive(&arena, tenant, id, *issuer, kind);
        if (given ? is_same_secret(given, right)
                  : http_conn->now.route->is_signed_with(http_conn, right)) {
            accept_secret(&http_conn->now, id, *issuer, right);
            return true;
        }
    }
    return false;
}

struct tenant *e2b_find_holder(struct http_conn *http_conn, const char *id, enum e2b_secret kind,
                               const char *secret)
{
    struct tenant *tenant;
    if (!id || !secret || request_check_task_id(id, &(struct error){0}) < 0)
        return NULL;
    TAILQ_FOREACH (tenant, &http_conn->frontend->tenants, in_frontend)
        if (has_secret(http_conn, tenant, id, kind, secret))
            return tenant;
    return NULL;
}

bool e2b_relies_on_signature(struct http_conn *http_conn)
{
    return http_conn->now.route->is_signed_with && !http_conn_field(http_conn, "x-access-token");
}

/* A signed URL names no sandbox. */
static struct tenant *find_signer(struct http_conn *http_conn)
{
    struct tenant *tenant;
    TAILQ_FOREACH (tenant, &http_conn->frontend->tenants, in_frontend)
        for (const struct cell_handle *cell = NULL; (cell = cells_next(tenant, cell));)
            if (has_secret(http_conn, tenant, cells_id(cell), E2B_ACCESS_TOKEN, NULL))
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
    bool may_be_signed = e2b_relies_on_signature(http_conn);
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
