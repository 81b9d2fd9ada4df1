/* Hosts' names, and what a policy's network rules say of a destination. */
#include "compiler/network/destination.h"

#include <arpa/inet.h>
#include <string.h>

enum {
    MAX_HOST_LENGTH = HOST_SIZE - 1,
    MAX_LABEL_LENGTH = 63
};

const char *host_pattern_fault(const char *pattern)
{
    if (strlen(pattern) > MAX_HOST_LENGTH)
        return "a host's name has at most 253 characters";
    if (strpbrk(pattern, ":/"))
        return "write the host alone, with no scheme, port or path";
    for (const char *label = text_starts_with(pattern, "*.") ? pattern + 2 : pattern;; label++) {
        const char *start = label;
        label += strspn(label, "abcdefghijklmnopqrstuvwxyz0123456789-_");
        if (*label == '*')
            return "a wildcard stands for the first labels, as in \"*.example.org\"";
        if (*label & 0x80)
            return "write an international name in its xn-- form";
        if ((*label && *label != '.') || label == start || label - start > MAX_LABEL_LENGTH)
            return "each part between dots has 1 to 63 letters, digits or hyphens";
        /* Resolvers read "127.1" and "0x7f000001" as addresses. */
        if (!*label)
            return *start >= '0' && *start <= '9' ? "write an address as four decimal numbers"
                                                  : NULL;
    }
}

/* As resolvers read it: one to four numbers, each decimal, octal or hexadecimal. */
static bool parse_any_spelling(const char *text, struct address *out)
{
    if (address_parse(text, out))
        return true;
    struct sockaddr_in numeric = {.sin_family = AF_INET};
    /* inet_aton ignores whatever follows a space. */
    return !text[strspn(text, "0123456789abcdefx.")] && inet_aton(text, &numeric.sin_addr) &&
           address_from_socket((const struct sockaddr *)&numeric, out);
}

bool host_normalise(const char *text, size_t length, char out[HOST_SIZE])
{
    bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
    if (bracketed) {
        text++;
        length -= 2;
    } else if (length > 0 && text[length - 1] == '.') {
        length--;
    }
    if (length == 0 || length > MAX_HOST_LENGTH || memchr(text, '\0', length))
        return false;
    for (size_t i = 0; i < length; i++)
        out[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
    out[length] = '\0';
    if (bracketed && !strchr(out, ':'))
        return false;
    struct address address;
    if (parse_any_spelling(out, &address))
        return address_format(&address, out) != NULL;
    return *out != '*' && !host_pattern_fault(out);
}

bool host_pattern_covers(const char *pattern, const char *host)
{
    if (*pattern != '*')
        return text_equal(pattern, host);
    const char *suffix = pattern + 1;
    size_t length = strlen(host);
    return length > strlen(suffix) && text_equal(host + length - strlen(suffix), suffix) &&
           !address_parse(host, &(struct address){0});
}

bool network_allows_any(const network_rule_list *rules)
{
    LIST_EACH (rule, *rules)
        if (!rule->is_denial)
            return true;
    return false;
}

bool network_rule_covers(const struct network_rule *rule, const char *host, uint16_t port)
{
    return (port == 0 || rule->port == 0 || port == rule->port) &&
           host_pattern_covers(rule->host, host);
}

bool network_rule_reaches(const struct network_rule *rule, const struct address *address)
{
    enum address_class class = address_classify(address);
    struct address_range range;
    return class == ADDRESS_PUBLIC ||
           (class == ADDRESS_NON_PUBLIC && rule->at && address_range_parse(rule->at, &range) &&
            address_range_holds(&range, address));
}

const struct network_rule *network_denial(const network_rule_list *rules, const char *host,
                                          uint16_t port, const struct address *address)
{
    char text[INET6_ADDRSTRLEN];
    const char *literal = address ? address_format(address, text) : NULL;
    LIST_EACH (rule, *rules)
        if (rule->is_denial && (network_rule_covers(rule, host, port) ||
                                (literal && network_rule_covers(rule, literal, port))))
            return rule;
    return NULL;
}

static bool denies_every_port(const network_rule_list *rules, const char *host)
{
    LIST_EACH (rule, *rules)
        if (rule->is_denial && rule->port == 0 && host_pattern_covers(rule->host, host))
            return true;
    return false;
}

bool network_allows_host(const network_rule_list *rules, const char *host, uint16_t port)
{
    if (port ? network_denial(rules, host, port, NULL) != NULL : denies_every_port(rules, host))
        return false;
    LIST_EACH (rule, *rules)
        if (!rule->is_denial && network_rule_covers(rule, host, port) &&
            (port || rule->port == 0 || !network_denial(rules, host, rule->port, NULL)))
            return true;
    return false;
}

bool network_allows_address(const network_rule_list *rules, const char *host, uint16_t port,
                            const struct address *address)
{
    if (network_denial(rules, host, port, address))
        return false;
    LIST_EACH (rule, *rules)
        if (network_rule_covers(rule, host, port) && network_rule_reaches(rule, address))
            return true;
    return false;
}

void url_append(struct buffer *out, bool is_plain_http, const char *host, uint16_t port,
                const char *path)
{
    buffer_printf(out, strchr(host, ':') ? "%s://[%s]" : "%s://%s",
                  is_plain_http ? "http" : "https", host);
    if (port != (is_plain_http ? HTTP_PORT : HTTPS_PORT))
        buffer_printf(out, ":%u", port);
    buffer_puts(out, path);
}

void network_rule_format(const struct network_rule *rule, struct buffer *out)
{
    if (rule->method) {
        buffer_printf(out, "allow %s \"", rule->method);
        url_append(out, rule->is_plain_http, rule->host, rule->port, rule->path);
        buffer_putc(out, '"');
    } else {
        buffer_printf(out, "%s \"%s\"", rule->is_denial ? "deny" : "allow", rule->host);
        if (rule->port)
            buffer_printf(out, " port %u", rule->port);
    }
    if (rule->at)
        buffer_printf(out, " at \"%s\"", rule->at);
}

bool network_append_line(struct buffer *out, struct network_rule rule,
                         const struct address *address)
{
    struct address literal;
    if (address_parse(rule.host, &literal))
        address = &literal;
    else if (*rule.host == '*' || host_pattern_fault(rule.host))
        return false;
    enum address_class class = address ? address_classify(address) : ADDRESS_PUBLIC;
    if (class == ADDRESS_METADATA)
        return false;
    char text[INET6_ADDRSTRLEN];
    AUTO_BUFFER struct buffer range = {0};
    if (class == ADDRESS_NON_PUBLIC) {
        buffer_printf(&range, "%s/%u", address_format(address, text), address_bits(address));
        rule.at = range.data;
    }
    buffer_puts(out, "network { ");
    network_rule_format(&rule, out);
    buffer_puts(out, " }");
    return true;
}

bool network_append_allowing_line(struct buffer *out, const char *host, uint16_t port,
                                  const struct address *address)
{
    return network_append_line(out, (struct network_rule){host, port ? port : HTTPS_PORT}, address);
}
