/*
 * Every task takes a snapshot, so it is written as text, without building values first. That leaves
 * one duty to this file: each object's members must be written in the order of their names.
 */
#include "compiler/policy/snapshot.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/policy/text.h"
#include "compiler/policy/workspace_rules.h"

enum {
    /* A snapshot has the lowest format that can hold it, so that a policy keeps its digest. */
    SNAPSHOT_FORMAT = 1,
    SNAPSHOT_FORMAT_WITH_RELEASES = 2,
    SNAPSHOT_FORMAT_WITH_PATTERNS = 3, /* or with read-only paths, or the clipboard */
    SNAPSHOT_FORMAT_WITH_NETWORK_RULES = 4,
    SNAPSHOT_FORMAT_WITH_PROJECTS = 5,
    SNAPSHOT_FORMAT_WITH_LAYERS = 6, /* or with `user root` */
    LANGUAGE_VERSION = 1
};

/* Starts a member, or an array's element where `key` is NULL. */
static void start(struct buffer *out, const char *key, const char *opening)
{
    if (!strchr("[{", out->data[out->length - 1]))
        buffer_putc(out, ',');
    if (key) {
        buffer_putc(out, '"');
        buffer_puts(out, key);
        buffer_puts(out, "\":");
    }
    buffer_puts(out, opening);
}

static void put_value(struct buffer *out, const char *key, json_t *taken)
{
    start(out, key, "");
    json_append_canonical(out, taken);
    json_decref(taken);
}

static void put_text(struct buffer *out, const char *key, const char *text)
{
    if (!text || !utf8_is_valid(text, strlen(text))) {
        put_value(out, key, json_text(text));
        return;
    }
    start(out, key, "\"");
    json_append_escaped(out, text, strlen(text));
    buffer_putc(out, '"');
}

static void put_number(struct buffer *out, const char *key, uint64_t number)
{
    start(out, key, "");
    buffer_printf(out, "%" PRIu64, number);
}

static void put_hex(struct buffer *out, const char *key, uint64_t number)
{
    start(out, key, "");
    buffer_printf(out, "\"0x%" PRIx64 "\"", number);
}

/* What a policy does not use is left out, so that a new kind of rule changes no old digest. */
#define PUT_LIST(out, key, list, put_item)                                                         \
    do {                                                                                           \
        if ((list).count == 0)                                                                     \
            break;                                                                                 \
        start(out, key, "[");                                                                      \
        LIST_EACH (item, list)                                                                     \
            put_item(out, item);                                                                   \
        buffer_putc(out, ']');                                                                     \
    } while (0)

static void put_condition(struct buffer *out, const char *key, const struct condition *condition);

static void put_operands(struct buffer *out, const struct condition *joint)
{
    const struct condition *sides[] = {joint->left, joint->right};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        if (sides[i]->kind == joint->kind)
            put_operands(out, sides[i]);
        else
            put_condition(out, NULL, sides[i]);
    }
}

static void put_condition(struct buffer *out, const char *key, const struct condition *condition)
{
    start(out, key, "{");
    if (condition->kind == CONDITION_COMPARE) {
        put_number(out, "arg", condition->argument);
        if (condition->mask != UINT64_MAX)
            put_hex(out, "mask", condition->mask);
        put_text(out, "op", comparison_symbols[condition->comparison]);
        put_hex(out, "value", condition->value);
    } else {
        start(out, condition->kind == CONDITION_AND ? "and" : "or", "[");
        put_operands(out, condition);
        buffer_putc(out, ']');
    }
    buffer_putc(out, '}');
}

static void put_syscall(struct buffer *out, const struct syscall_rule *rule)
{
    start(out, NULL, "{");
    put_text(out, "action", syscall_action_names[rule->action]);
    if (rule->action == SYSCALL_DENY)
        put_number(out, "errno", (uint64_t)rule->errno_value);
    if (rule->condition)
        put_condition(out, "if", rule->condition);
    put_text(out, "name", rule->name);
    buffer_putc(out, '}');
}

static void put_path(struct buffer *out, const struct path_rule *rule)
{
    start(out, NULL, "{");
    put_text(out, "access", path_access_name(rule->access));
    put_value(out, "optional", json_boolean(rule->optional));
    put_text(out, "path", rule->path);
    buffer_putc(out, '}');
}

static void put_workspace_rule(struct buffer *out, const struct workspace_rule *rule)
{
    start(out, NULL, "{");
    put_text(out, "pattern", rule->pattern);
    put_text(out, "rule", workspace_access_names[rule->access]);
    buffer_putc(out, '}');
}

static void put_command(struct buffer *out, const struct command_rule *rule)
{
    start(out, NULL, "{");
    put_text(out, "action", rule->allow ? "allow" : "deny");
    put_text(out, "program", rule->program);
    buffer_putc(out, '}');
}

static void put_env(struct buffer *out, const struct env_rule *rule)
{
    start(out, NULL, "{");
    put_text(out, "name", rule->name);
    put_text(out, "value", rule->value);
    buffer_putc(out, '}');
}

static void put_network(struct buffer *out, const struct network_rule *rule)
{
    start(out, NULL, "{");
    put_text(out, "at", rule->at);
    if (rule->is_denial)
        put_value(out, "deny", json_true());
    put_text(out, "host", rule->host);
    if (rule->method) {
        put_text(out, "method", rule->method);
        put_text(out, "path", rule->path);
    }
    if (rule->port)
        put_number(out, "port", rule->port);
    if (rule->method)
        put_text(out, "scheme", rule->is_plain_http ? "http" : "https");
    buffer_putc(out, '}');
}

static void put_listen(struct buffer *out, const struct listen_rule *rule)
{
    put_number(out, NULL, rule->port);
}

static void put_request(struct buffer *out, const struct request_rule *rule)
{
    start(out, NULL, "{");
    put_text(out, "host", rule->host);
    put_text(out, "method", rule->method);
    put_text(out, "path", rule->path);
    put_number(out, "port", rule->port);
    buffer_putc(out, '}');
}

static void put_word(struct buffer *out, const char *const *word)
{
    put_text(out, NULL, *word);
}

static void put_header(struct buffer *out, const struct credential_header *header)
{
    start(out, "header", "{");
    if (header->basic_user)
        put_text(out, "basic_user", header->basic_user);
    put_text(out, "name", header->name);
    put_text(out, "value", header->value);
    buffer_putc(out, '}');
}

static void put_credential(struct buffer *out, const struct credential *credential)
{
    start(out, NULL, "{");
    PUT_LIST(out, "allow", credential->allowed, put_request);
    start(out, "from", "{");
    PUT_LIST(out, credential->source.kind, credential->source.words, put_word);
    buffer_putc(out, '}');
    put_header(out, &credential->header);
    put_text(out, "name", credential->name);
    if (credential->has_stable_placeholder)
        put_text(out, "placeholder", "stable");
    if (credential->refresh.set)
        put_number(out, "refresh_ms", credential->refresh.value);
    if (credential->requests.set)
        put_number(out, "requests", credential->requests.value);
    PUT_LIST(out, "revoke", credential->revoke, put_word);
    if (credential->size.set)
        put_number(out, "size", credential->size.value);
    buffer_putc(out, '}');
}

static void put_artifact(struct buffer *out, const struct artifact_rule *rule)
{
    put_text(out, NULL, rule->pattern);
}

static void put_ceiling(struct buffer *out, const struct ceiling *ceiling)
{
    put_text(out, NULL, ceiling->sha256);
}

static string_list names_of_flags(struct arena *arena, const struct policy *policy)
{
    const struct {
        const char *name;
        bool set;
    } flags[] = {
        {"accept_emulation", policy->accept_emulation.set},
        {"accept_weaker_isolation", policy->accept_weaker_isolation.set},
        {"accept_weaker_limits", policy->accept_weaker_limits.set},
        {"audit_command_digest", policy->digest_command.set},
        {"noexec_tmp", policy->noexec_tmp.set},
        {"noexec_workspace", policy->noexec_workspace.set},
        {"output_kill", policy->output_kills.set},
        {"project_forbid", policy->forbids_project.set},
        {"terminal_clipboard", policy->allows_clipboard.set},
        {"user_root", policy->appears_as_root.set},
        {"writable_image", policy->writable_image.set},
    };
    string_list names = {0};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (flags[i].set)
            LIST_PUSH(arena, names, flags[i].name);
    return names;
}

static unsigned lowest_format(const struct policy *policy)
{
    if (policy->writable_image.set || policy->appears_as_root.set)
        return SNAPSHOT_FORMAT_WITH_LAYERS;
    if (policy->forbids_project.set || policy->project_allows.count)
        return SNAPSHOT_FORMAT_WITH_PROJECTS;
    LIST_EACH (rule, policy->network)
        if (rule->is_denial || rule->method || text_equal(rule->host, "*"))
            return SNAPSHOT_FORMAT_WITH_NETWORK_RULES;
    LIST_EACH (credential, policy->credentials)
        if (credential->refresh.set || credential->has_stable_placeholder)
            return SNAPSHOT_FORMAT_WITH_NETWORK_RULES;
    if (policy->listens.count)
        return SNAPSHOT_FORMAT_WITH_NETWORK_RULES;
    if (policy->workspace.count || policy->readonly_paths.count || policy->allows_clipboard.set)
        return SNAPSHOT_FORMAT_WITH_PATTERNS;
    return policy->artifact_releases.count ? SNAPSHOT_FORMAT_WITH_RELEASES : SNAPSHOT_FORMAT;
}

void policy_take_snapshot(struct arena *arena, struct policy *policy)
{
    AUTO_BUFFER struct buffer text = {0};
    struct buffer *out = &text;
    string_list flags = names_of_flags(arena, policy);
    buffer_putc(out, '{');
    if (policy->artifact_size.set)
        put_number(out, "artifact_bytes", policy->artifact_size.value);
    PUT_LIST(out, "artifact_releases", policy->artifact_releases, put_artifact);
    PUT_LIST(out, "artifacts", policy->artifacts, put_artifact);
    PUT_LIST(out, "commands", policy->commands, put_command);
    PUT_LIST(out, "credentials", policy->credentials, put_credential);
    PUT_LIST(out, "env", policy->env, put_env);
    PUT_LIST(out, "filesystem", policy->paths, put_path);
    PUT_LIST(out, "flags", flags, put_word);
    if (policy->image)
        put_text(out, "image", policy->image);
    put_text(out, "isolation", isolation_name(policy->isolation));
    put_number(out, "language", LANGUAGE_VERSION);
    put_value(out, "limits", limits_to_json(policy->limits));
    PUT_LIST(out, "listen", policy->listens, put_listen);
    PUT_LIST(out, "network", policy->network, put_network);
    PUT_LIST(out, "project_allows", policy->project_allows, put_artifact);
    PUT_LIST(out, "readonly", policy->readonly_paths, put_path);
    PUT_LIST(out, "syscalls", policy->syscalls, put_syscall);
    if (policy->threat != THREAT_UNSTATED)
        put_text(out, "threat", threat_name(policy->threat));
    put_number(out, "v", lowest_format(policy));
    PUT_LIST(out, "within", policy->within, put_ceiling);
    PUT_LIST(out, "workspace", policy->workspace, put_workspace_rule);
    buffer_putc(out, '}');

    policy->snapshot = arena_strndup(arena, text.data, text.length);
    sha256_hex(text.data, text.length, policy->sha256);
}
