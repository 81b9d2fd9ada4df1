#include "compiler/decompile/print.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/network/destination.h"
#include "compiler/policy/text.h"
#include "compiler/policy/workspace_rules.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@-"

struct rule_printer {
    struct arena *arena;
    const char *block;
    printed_rule_list rules;
};

PRINTF(2) static void put(struct rule_printer *printer, const char *format, ...)
{
    AUTO_BUFFER struct buffer text = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&text, format, args);
    va_end(args);
    LIST_PUSH(printer->arena, printer->rules,
              {printer->block, arena_strdup(printer->arena, buffer_text(&text))});
}

static void put_flag(struct rule_printer *printer, struct policy_flag flag, const char *text)
{
    if (flag.set)
        put(printer, "%s", text);
}

/* Words have no quotes, so one from a forged snapshot could otherwise start another statement. */
static const char *word(const char *text)
{
    return text && !text[strspn(text, WORD_CHARACTERS)] ? text : "?";
}

static const char *quoted(const struct rule_printer *printer, const char *text)
{
    AUTO_BUFFER struct buffer literal = {0};
    policy_append_string(&literal, text ? text : "");
    return arena_strdup(printer->arena, literal.data);
}

static const char *quoted_list(const struct rule_printer *printer, string_list texts)
{
    AUTO_BUFFER struct buffer list = {0};
    LIST_EACH (text, texts)
        buffer_printf(&list, "%s%s", list.length > 0 ? ", " : "", quoted(printer, *text));
    return arena_strdup(printer->arena, buffer_text(&list));
}

static void put_quantity(struct rule_printer *printer, const char *name, enum limit_id unit_of,
                         struct limit quantity, const char *suffix)
{
    char text[LIMIT_TEXT_SIZE];
    if (quantity.set)
        put(printer, "%s %s%s", name, limit_format(unit_of, quantity.value, text), suffix);
}

static void put_patterns(struct rule_printer *printer, const char *verb, artifact_rule_list rules)
{
    LIST_EACH (rule, rules)
        put(printer, "%s %s", verb, quoted(printer, rule->pattern));
}

static void put_settings(struct rule_printer *printer, const struct policy *policy)
{
    printer->block = "";
    if (policy->threat != THREAT_UNSTATED)
        put(printer, "threat %s", threat_name(policy->threat));
    put(printer, "isolation %s", isolation_name(policy->isolation));
    put_flag(printer, policy->accept_weaker_isolation, "accept weaker isolation");
    put_flag(printer, policy->accept_weaker_limits, "accept weaker limits");
    put_flag(printer, policy->accept_emulation, "accept emulation");
    if (policy->image)
        put(printer, "image %s", quoted(printer, policy->image));
    put_flag(printer, policy->writable_image, "writable image");
    put_flag(printer, policy->appears_as_root, "user root");
    LIST_EACH (ceiling, policy->within)
        put(printer, "# within sha256:%s", word(ceiling->sha256));
    printer->block = "audit";
    put_flag(printer, policy->digest_command, "command digest");
    printer->block = "terminal";
    put_flag(printer, policy->allows_clipboard, "allow clipboard");
}

static const char *quoted_url(const struct rule_printer *printer, bool is_plain_http,
                              struct request_rule rule)
{
    AUTO_BUFFER struct buffer url = {0};
    const char *host = rule.host ? rule.host : "";
    bool is_ipv6 = strchr(host, ':');
    buffer_printf(&url, "%s://%s%s%s", is_plain_http ? "http" : "https", is_ipv6 ? "[" : "", host,
                  is_ipv6 ? "]" : "");
    if (rule.port != (is_plain_http ? HTTP_PORT : HTTPS_PORT))
        buffer_printf(&url, ":%u", rule.port);
    buffer_puts(&url, rule.path ? rule.path : "");
    return quoted(printer, url.data);
}

static void put_network_rule(struct rule_printer *printer, const struct network_rule *rule)
{
    struct arena *arena = printer->arena;
    const char *at = rule->at ? arena_printf(arena, " at %s", quoted(printer, rule->at)) : "";
    struct request_rule request = {.host = rule->host, .port = rule->port, .path = rule->path};
    if (rule->method)
        put(printer, "allow %s %s%s", word(rule->method),
            quoted_url(printer, rule->is_plain_http, request), at);
    else
        put(printer, "%s %s%s%s", rule->is_denial ? "deny" : "allow", quoted(printer, rule->host),
            rule->port ? arena_printf(arena, " port %u", rule->port) : "", at);
}

static void put_credential(struct rule_printer *printer, const struct credential *credential)
{
    const struct credential_header *header = &credential->header;
    printer->block = arena_printf(printer->arena, "credential %s", word(credential->name));
    put(printer, "from %s %s", word(credential->source.kind),
        quoted_list(printer, credential->source.words));
    if (header->basic_user)
        put(printer, "basic %s", quoted(printer, header->basic_user));
    else
        put(printer, "header %s %s", quoted(printer, header->name), quoted(printer, header->value));
    LIST_EACH (rule, credential->allowed)
        put(printer, "allow %s %s", word(rule->method), quoted_url(printer, false, *rule));
    put_quantity(printer, "requests", LIMIT_FILES, credential->requests, "");
    put_quantity(printer, "size", LIMIT_OUTPUT, credential->size, "");
    put_quantity(printer, "refresh", LIMIT_WALL, credential->refresh, "");
    if (credential->revoke.count > 0)
        put(printer, "revoke command %s", quoted_list(printer, credential->revoke));
    if (credential->has_stable_placeholder)
        put(printer, "placeholder stable");
}

static void put_network(struct rule_printer *printer, const struct policy *policy)
{
    printer->block = "network";
    LIST_EACH (rule, policy->network)
        put_network_rule(printer, rule);
    LIST_EACH (rule, policy->listens)
        put(printer, "listen %u", rule->port);
    LIST_EACH (credential, policy->credentials)
        put_credential(printer, credential);
}

static void put_path(struct rule_printer *printer, const struct path_rule *rule)
{
    put(printer, "%s %s%s", path_access_name(rule->access), quoted(printer, rule->path),
        rule->optional ? " optional" : "");
}

static void put_files(struct rule_printer *printer, const struct policy *policy)
{
    printer->block = "filesystem";
    LIST_EACH (rule, policy->paths)
        put_path(printer, rule);
    LIST_EACH (rule, policy->readonly_paths)
        put_path(printer, rule);
    put_flag(printer, policy->noexec_workspace, "noexec workspace");
    put_flag(printer, policy->noexec_tmp, "noexec tmp");
    LIST_EACH (rule, policy->workspace)
        put(printer, "%s %s", workspace_access_names[rule->access], quoted(printer, rule->pattern));
    printer->block = "project";
    put_flag(printer, policy->forbids_project, "forbid");
    put_patterns(printer, "allow", policy->project_allows);
    printer->block = "artifacts";
    put_patterns(printer, "allow", policy->artifacts);
    put_patterns(printer, "release", policy->artifact_releases);
    put_quantity(printer, "size", LIMIT_OUTPUT, policy->artifact_size, "");
}

static void put_processes(struct rule_printer *printer, const struct policy *policy)
{
    printer->block = "commands";
    LIST_EACH (rule, policy->commands)
        put(printer, "%s %s", rule->allow ? "allow" : "deny", quoted(printer, rule->program));
    printer->block = "env";
    LIST_EACH (rule, policy->env) {
        if (rule->value)
            put(printer, "set %s %s", quoted(printer, rule->name), quoted(printer, rule->value));
        else
            put(printer, "pass %s", quoted(printer, rule->name));
    }
    printer->block = "limits";
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++)
        put_quantity(printer, limit_kinds[id].name, id, policy->limits[id],
                     id == LIMIT_OUTPUT && policy->output_kills.set ? " kill" : "");
    printer->block = "syscalls";
    LIST_EACH (rule, policy->syscalls) {
        AUTO_BUFFER struct buffer text = {0};
        struct syscall_rule checked = *rule;
        checked.name = word(rule->name);
        syscall_rule_format(&checked, &text);
        put(printer, "%s", text.data);
    }
}

printed_rule_list policy_print_rules(struct arena *arena, const struct policy *policy)
{
    struct rule_printer printer = {.arena = arena};
    put_settings(&printer, policy);
    put_network(&printer, policy);
    put_files(&printer, policy);
    put_processes(&printer, policy);
    return printer.rules;
}

void policy_append_rules(struct buffer *out, printed_rule_list rules)
{
    const char *block = "";
    LIST_EACH (rule, rules) {
        if (!text_equal(rule->block, block))
            buffer_printf(out, "%s\n%s {\n", *block ? "}\n" : "", rule->block);
        block = rule->block;
        buffer_printf(out, "%s%s\n", *block ? "    " : "", rule->text);
    }
    buffer_puts(out, *block ? "}\n" : "");
}
