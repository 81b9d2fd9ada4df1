/* Reading the supervisor's set-up and secrets (runtime/egress/proxy_protocol.h). */
#include <errno.h>
#include <sodium.h>
#include <string.h>

#include "programs/proxy/proxy.h"
#include "runtime/egress/proxy_protocol.h"

enum {
    MAX_SETUP_SIZE = 64 * 1024 * 1024
};

static int receive(char *into, size_t length, struct error *err)
{
    while (length) {
        ssize_t count = recv(PROXY_CONTROL_FD, into, length, 0);
        if (count <= 0)
            return error_set(err, "the set-up was cut short");
        into += count;
        length -= (size_t)count;
    }
    return 0;
}

/* Secrets follow the line, so it is looked at in guarded memory before any of it is taken. */
static int read_line(char *guarded, struct buffer *line, struct error *err)
{
    for (const char *end = NULL; !end;) {
        ssize_t seen = recv(PROXY_CONTROL_FD, guarded, MAX_SECRET_SIZE, MSG_PEEK);
        if (seen <= 0 || line->length > MAX_SETUP_SIZE)
            return error_set(err, "the set-up was cut short, or is too long");
        end = memchr(guarded, '\n', (size_t)seen);
        size_t length = end ? (size_t)(end - guarded) + 1 : (size_t)seen;
        if (receive(buffer_reserve(line, length), length, err) < 0)
            return -1;
        buffer_set_length(line, line->length + length);
    }
    return 0;
}

static int read_rules(struct arena *arena, const json_t *list, network_rule_list *out,
                      struct error *err)
{
    size_t index;
    const json_t *entry;
    json_array_foreach (list, index, entry) {
        int64_t port = json_get_integer(entry, "port");
        struct network_rule rule = {
            .host = json_get_string(entry, "host"),
            .port = (uint16_t)port,
            .at = json_get_string(entry, "at"),
            .is_denial = json_is_true(json_object_get(entry, "deny")),
            .method = json_get_string(entry, "method"),
            .path = json_get_string(entry, "path"),
            .is_plain_http = text_equal(json_get_string(entry, "scheme"), "http"),
        };
        if (!rule.host || port < (rule.is_denial ? 0 : 1) || port > UINT16_MAX ||
            !rule.method != !rule.path)
            return error_set(err, "a network rule lacks its host, port, method or path");
        LIST_PUSH(arena, *out, rule);
    }
    return 0;
}

static int read_ceilings(struct proxy *proxy, const json_t *list, struct error *err)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        network_rule_list rules = {0};
        if (read_rules(&proxy->arena, json_array_get(list, i), &rules, err) < 0)
            return -1;
        LIST_PUSH(&proxy->arena, proxy->ceilings, rules);
    }
    return 0;
}

static int hide_from_evidence(struct proxy *proxy, struct slice text, struct error *err)
{
    return secret_scan_add_spellings(&proxy->evidence.secrets, text.at, text.length, err);
}

static int receive_secret(struct proxy *proxy, char *guarded, size_t length, struct error *err)
{
    if (length > MAX_SECRET_SIZE)
        return error_set(err, "a secret is longer than %d bytes", MAX_SECRET_SIZE);
    if (receive(guarded, length, err) < 0)
        return -1;
    return length ? hide_from_evidence(proxy, (struct slice){guarded, length}, err) : 0;
}

int proxy_replace_secret(struct proxy *proxy, size_t credential, size_t length, struct error *err)
{
    char *guarded = guarded_alloc(MAX_SECRET_SIZE);
    int result = receive_secret(proxy, guarded, length, err);
    if (result == 0)
        result = credential_set_refresh(&proxy->credential_set, credential,
                                        (struct slice){guarded, length}, err);
    sodium_free(guarded);
    return result;
}

static int read_credentials(struct proxy *proxy, const json_t *list, char *guarded,
                            struct error *err)
{
    size_t index;
    const json_t *entry;
    json_array_foreach (list, index, entry) {
        struct slice secret = {guarded, (size_t)json_get_integer(entry, "secret_length")};
        if (receive_secret(proxy, guarded, secret.length, err) < 0 ||
            credential_set_add(&proxy->credential_set, &proxy->arena, entry, secret, err) < 0 ||
            hide_from_evidence(proxy, slice_of(json_get_string(entry, "placeholder")), err) < 0)
            return -1;
    }
    return 0;
}

static int read_message(struct proxy *proxy, char *guarded, struct error *err)
{
    AUTO_BUFFER struct buffer line = {0};
    if (read_line(guarded, &line, err) < 0)
        return -1;
    /* Never released: the rules and credentials point into it. */
    json_t *setup = json_loadb(line.data, line.length, 0, NULL);
    if (!json_is_object(setup))
        return error_set(err, "the set-up is not a JSON object");
    if (read_rules(&proxy->arena, json_object_get(setup, "network"), &proxy->rules, err) < 0 ||
        read_ceilings(proxy, json_object_get(setup, "ceilings"), err) < 0 ||
        read_credentials(proxy, json_object_get(setup, "credentials"), guarded, err) < 0 ||
        tape_io_load(&proxy->tape_io, json_object_get(setup, "tape"), err) < 0)
        return -1;
    if (json_is_true(json_object_get(setup, "learns")))
        LIST_PUSH(&proxy->arena, proxy->rules, {.host = "*", .port = 0});
    return names_load(&proxy->names, json_object_get(setup, "names"), err);
}

static struct event_base *new_event_base(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_require_features(config, EV_FEATURE_ET);
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

static string_list hosts_to_intercept(struct proxy *proxy)
{
    string_list hosts = {0};
    LIST_EACH (credential, proxy->credential_set.credentials)
        LIST_EACH (rule, credential->allowed)
            LIST_PUSH(&proxy->arena, hosts, rule->host);
    LIST_EACH (rule, proxy->rules)
        if (rule->method || (!rule->is_denial && proxy->tape_io.mode != TAPE_IO_OFF))
            LIST_PUSH(&proxy->arena, hosts, rule->host);
    return hosts;
}

int proxy_set_up(struct proxy *proxy, json_t *ready, struct error *err)
{
    if (sodium_init() < 0)
        return error_set(err, "cannot initialise libsodium");
    TAILQ_INIT(&proxy->connections);
    proxy->evidence.fd = PROXY_EVIDENCE_FD;
    proxy->name_server = (struct name_server){&proxy->rules, &proxy->names, &proxy->evidence};
    char *guarded = guarded_alloc(MAX_SECRET_SIZE);
    int result = read_message(proxy, guarded, err);
    sodium_free(guarded);
    bool goes_out = proxy->tape_io.mode != TAPE_IO_REPLAYS;
    if (result < 0 ||
        (goes_out && upstream_proxy_load(&proxy->upstream_proxies, &proxy->arena, err) < 0))
        return -1;
    proxy->base = new_event_base();
    if (!proxy->base)
        return error_set(err, "cannot create an event loop");
    if (goes_out && resolver_open(&proxy->resolver, proxy->base, err) < 0)
        return -1;
    return tls_set_up(&proxy->tls, &proxy->arena, hosts_to_intercept(proxy), ready, err);
}
