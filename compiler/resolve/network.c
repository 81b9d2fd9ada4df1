/* The rules of a network block, and the one spelling of each host and address range. */
#include <stdlib.h>
#include <string.h>

#include "compiler/network/destination.h"
#include "compiler/network/request_rules.h"
#include "compiler/network/url_path.h"
#include "compiler/resolve/resolver.h"

static const char *address_text(struct arena *arena, const struct address *address)
{
    return address_format(address, arena_alloc(arena, INET6_ADDRSTRLEN));
}

static const char *read_host(struct reader *reader, const char *text, struct span span)
{
    size_t length = strlen(text);
    bool bracketed = *text == '[' && text[length - 1] == ']';
    struct address address;
    if (address_parse(bracketed ? arena_strndup(reader->arena, text + 1, length - 2) : text,
                      &address))
        return address_text(reader->arena, &address);
    length -= length > 0 && text[length - 1] == '.';
    const char *name = lower_case(reader->arena, arena_strndup(reader->arena, text, length));
    const char *fault = text_equal(text, "*") ? NULL : host_pattern_fault(name);
    if (!fault)
        return name;
    diagnostics_error(reader->diags, span, "'%s' is not a host", text);
    diagnostics_help(reader->diags, "%s", fault);
    return NULL;
}

static int read_port(struct reader *reader, const char *text, struct span span, uint16_t *port)
{
    unsigned long number = strtoul(text, NULL, 10);
    if (text[strspn(text, "0123456789")] || number == 0 || number > UINT16_MAX)
        return diagnostics_error(reader->diags, span, "a port is from 1 to 65535, not '%s'", text);
    *port = (uint16_t)number;
    return 0;
}

static const char *read_range(struct reader *reader, const struct atom *string)
{
    struct address_range written;
    if (!address_range_parse(string->text, &written)) {
        diagnostics_error(reader->diags, string->span, "'%s' is not an address range",
                          string->text);
        diagnostics_help(reader->diags, "for example: \"10.20.0.0/16\" or \"fd00::/8\"");
        return NULL;
    }
    struct address first = written.first;
    for (unsigned bit = written.prefix; bit < address_bits(&first); bit++)
        first.bytes[bit / 8] &= (unsigned char)~(0x80U >> bit % 8);
    const char *range =
        arena_printf(reader->arena, "%s/%u", address_text(reader->arena, &first), written.prefix);
    if (memcmp(first.bytes, written.first.bytes, sizeof first.bytes) == 0)
        return range;
    diagnostics_error(reader->diags, string->span, "'%s' has bits set past its prefix",
                      string->text);
    diagnostics_help(reader->diags, "did you mean \"%s\"?", range);
    return NULL;
}

static int check_url_path(struct reader *reader, const struct network_rule *rule)
{
    AUTO_BUFFER struct buffer normal = {0};
    if (has_only(rule->path, "/-._~%!$&'()*+,;=:@") &&
        url_path_normalise(slice_of(rule->path), &normal))
        return 0;
    diagnostics_error(reader->diags, rule->span, "'%s' is not a plain path", rule->path);
    return diagnostics_help(reader->diags, "leave out any query, fragment, '.' or '..', and "
                                           "percent-encode spaces and non-ASCII characters");
}

int read_url(struct reader *reader, const struct atom *url, struct network_rule *rule)
{
    struct slice rest = slice_of(url->text);
    bool is_plain_http = slice_skip(&rest, "http://");
    if (!is_plain_http && !slice_skip(&rest, "https://")) {
        diagnostics_error(reader->diags, url->span, "a URL starts with https:// or http://");
        return diagnostics_help(reader->diags, "for example: allow GET \"https://example.org/*\"");
    }
    const char *path = strchrnul(rest.at, '/');
    char *host = arena_strndup(reader->arena, rest.at, (size_t)(path - rest.at));
    *rule = (struct network_rule){.port = is_plain_http ? HTTP_PORT : HTTPS_PORT,
                                  .span = url->span,
                                  .path = *path ? path : "/",
                                  .is_plain_http = is_plain_http};
    if (strchr(host, '@'))
        return diagnostics_error(reader->diags, url->span, "a URL here cannot hold a user's name");
    if (check_url_path(reader, rule) < 0)
        return -1;
    char *colon = strrchr(host, ':');
    if (colon && !strchr(colon, ']')) {
        *colon = '\0';
        if (read_port(reader, colon + 1, url->span, &rule->port) < 0)
            return -1;
    }
    rule->host = read_host(reader, host, url->span);
    return rule->host ? 0 : -1;
}

#define HTTP_METHODS "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"

static int check_method(struct reader *reader, const struct atom *word, const void *choices)
{
    return match_choice(reader, word, "an HTTP method", choices) < 0 ? -1 : 0;
}

static const struct atom *take_methods_from(struct reader *reader, const char *const *choices)
{
    const struct atom *methods = take_list(reader, ATOM_WORD, "an HTTP method");
    return for_each_item(reader, methods, check_method, choices) < 0 ? NULL : methods;
}

static const struct atom *take_methods_or_websocket(struct reader *reader)
{
    return take_methods_from(reader, (const char *const[]){HTTP_METHODS, WEBSOCKET_METHOD, NULL});
}

const struct atom *take_methods(struct reader *reader)
{
    return take_methods_from(reader, (const char *const[]){HTTP_METHODS, NULL});
}

/* A line is the product of three lists. Each step fills in one part of the rule. */
struct partial_rule {
    struct network_rule rule;
    const struct atom *ports, *methods, *ranges;
};

static int put_rule(struct reader *reader, const struct network_rule *rule)
{
    const char *port = rule->port ? arena_printf(reader->arena, "%05u", rule->port) : NULL;
    const char *request = rule->method ? arena_printf(reader->arena, "%d %s %s",
                                                      rule->is_plain_http, rule->path, rule->method)
                                       : NULL;
    return entry_put(reader, (struct entry){ENTRY_NETWORK,
                                            verb_and_string(reader, rule->host),
                                            {port, rule->at, request},
                                            .span = rule->span,
                                            .network = *rule});
}

static int put_range(struct reader *reader, const struct atom *string, const void *shared)
{
    struct network_rule rule = ((const struct partial_rule *)shared)->rule;
    rule.at = read_range(reader, string);
    return rule.at ? put_rule(reader, &rule) : -1;
}

static int put_ranges(struct reader *reader, const struct partial_rule *partial)
{
    return partial->ranges ? for_each_item(reader, partial->ranges, put_range, partial)
                           : put_rule(reader, &partial->rule);
}

static int check_reach(struct reader *reader, const struct partial_rule *partial)
{
    if (!partial->ranges || !text_equal(partial->rule.host, "*"))
        return 0;
    diagnostics_error(reader->diags, partial->rule.span,
                      "'*' stands for public hosts, so it takes no 'at'");
    return diagnostics_help(reader->diags, "name the hosts that are in that range");
}

static int put_method(struct reader *reader, const struct atom *word, const void *shared)
{
    struct partial_rule partial = *(const struct partial_rule *)shared;
    partial.rule.method = upper_case(reader->arena, word->text);
    return put_ranges(reader, &partial);
}

static int put_url(struct reader *reader, const struct atom *url, const void *shared)
{
    struct partial_rule partial = *(const struct partial_rule *)shared;
    if (read_url(reader, url, &partial.rule) < 0 || check_reach(reader, &partial) < 0)
        return -1;
    return for_each_item(reader, partial.methods, put_method, &partial);
}

static int put_port(struct reader *reader, const struct atom *number, const void *shared)
{
    struct partial_rule partial = *(const struct partial_rule *)shared;
    if (read_port(reader, number->text, number->span, &partial.rule.port) < 0)
        return -1;
    return put_ranges(reader, &partial);
}

static int put_host(struct reader *reader, const struct atom *string, const void *shared)
{
    struct partial_rule partial = *(const struct partial_rule *)shared;
    partial.rule.host = read_host(reader, string->text, string->span);
    partial.rule.span = string->span;
    if (!partial.rule.host || check_reach(reader, &partial) < 0)
        return -1;
    return partial.ports ? for_each_item(reader, partial.ports, put_port, &partial)
                         : put_ranges(reader, &partial);
}

static int check_host(struct reader *reader, const struct atom *string, const void *unused)
{
    (void)unused;
    return read_host(reader, string->text, string->span) ? 0 : -1;
}

static int check_port(struct reader *reader, const struct atom *number, const void *unused)
{
    (void)unused;
    return read_port(reader, number->text, number->span, &(uint16_t){0});
}

static int check_range(struct reader *reader, const struct atom *string, const void *unused)
{
    (void)unused;
    return read_range(reader, string) ? 0 : -1;
}

static int take_ranges(struct reader *reader, struct partial_rule *partial)
{
    if (!take_keyword(reader, "at"))
        return 0;
    partial->ranges = take_list(reader, ATOM_STRING, "an address range");
    return for_each_item(reader, partial->ranges, check_range, NULL);
}

static int read_method_rule(struct reader *reader)
{
    struct partial_rule partial = {.methods = take_methods_or_websocket(reader)};
    const struct atom *urls = partial.methods ? take_list(reader, ATOM_STRING, "a URL") : NULL;
    if (!urls || take_ranges(reader, &partial) < 0)
        return -1;
    return for_each_item(reader, urls, put_url, &partial);
}

/* Each list is checked alone first, so that a bad item is reported once. */
static int read_host_rule(struct reader *reader, bool is_denial)
{
    struct partial_rule partial = {.rule.is_denial = is_denial};
    const struct atom *hosts = take_list(reader, ATOM_STRING, "a host");
    int result = for_each_item(reader, hosts, check_host, NULL);
    if (take_keyword(reader, "port")) {
        partial.ports = take_list(reader, ATOM_NUMBER, "a port");
        result |= for_each_item(reader, partial.ports, check_port, NULL);
    } else if (result == 0 && !reader->removing && !is_denial) {
        return expected(reader, "'port'");
    }
    if (!is_denial)
        result |= take_ranges(reader, &partial);
    return result < 0 ? -1 : for_each_item(reader, hosts, put_host, &partial);
}

/* A word that no string follows is more likely a host without its quotes. */
static int read_allow(struct reader *reader)
{
    const struct atom *first = reader->next;
    bool has_methods =
        first && first->kind == ATOM_WORD && first->next && first->next->kind == ATOM_STRING;
    return has_methods ? read_method_rule(reader) : read_host_rule(reader, false);
}

static int read_deny(struct reader *reader)
{
    return read_host_rule(reader, true);
}

static int put_listen(struct reader *reader, const struct atom *number, const void *unused)
{
    (void)unused;
    struct entry entry = {ENTRY_LISTEN, "listen", .span = number->span,
                          .listen = {.span = number->span}};
    if (read_port(reader, number->text, number->span, &entry.listen.port) < 0)
        return -1;
    entry.details[0] = arena_printf(reader->arena, "%05u", entry.listen.port);
    return entry_put(reader, entry);
}

static int read_listen(struct reader *reader)
{
    return for_each_item(reader, take_list(reader, ATOM_NUMBER, "a port"), put_listen, NULL);
}

static const struct verb network_verbs[] = {
    {"allow", read_allow, "allow \"api.example.org\" port 443", VERB_REMOVABLE},
    {"deny", read_deny, "deny \"*.paste.example\"", VERB_REMOVABLE},
    {"listen", read_listen, "listen 3000", VERB_REMOVABLE},
    {0},
};
const struct block_kind network_block = {"network rule", network_verbs};
