/* The rules of a network block, and the one spelling of each host and address range. */
#include <stdlib.h>
#include <string.h>

#include "compiler/network/destination.h"
#include "compiler/resolve/resolver.h"

static const char *address_text(struct arena *arena, const struct address *address)
{
    return address_format(address, arena_alloc(arena, INET6_ADDRSTRLEN));
}

const char *read_host(struct reader *reader, const char *text, struct span span)
{
    size_t length = strlen(text);
    bool bracketed = *text == '[' && text[length - 1] == ']';
    struct address address;
    if (address_parse(bracketed ? arena_strndup(reader->arena, text + 1, length - 2) : text,
                      &address))
        return address_text(reader->arena, &address);
    length -= length > 0 && text[length - 1] == '.';
    const char *name = lower_case(reader->arena, arena_strndup(reader->arena, text, length));
    const char *fault = host_pattern_fault(name);
    if (!fault)
        return name;
    diagnostics_error(reader->diags, span, "'%s' is not a host", text);
    diagnostics_help(reader->diags, "%s", fault);
    return NULL;
}

int read_port(struct reader *reader, const char *text, struct span span, uint16_t *port)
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

/* A line is the product of three lists. Each step fills in one part of the rule. */
struct partial_rule {
    struct network_rule rule;
    const struct atom *ports, *ranges;
};

static int put_rule(struct reader *reader, const struct network_rule *rule)
{
    const char *port = rule->port ? arena_printf(reader->arena, "%05u", rule->port) : NULL;
    return entry_put(reader, (struct entry){ENTRY_NETWORK,
                                            verb_and_string(reader, rule->host),
                                            {port, rule->at},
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
    if (!partial.rule.host)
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

/* Each list is checked alone first, so that a bad item is reported once. */
static int read_allow(struct reader *reader)
{
    struct partial_rule partial = {0};
    const struct atom *hosts = take_list(reader, ATOM_STRING, "a host");
    int result = for_each_item(reader, hosts, check_host, NULL);
    if (take_keyword(reader, "port")) {
        partial.ports = take_list(reader, ATOM_NUMBER, "a port");
        result |= for_each_item(reader, partial.ports, check_port, NULL);
    } else if (result == 0 && !reader->removing) {
        return expected(reader, "'port'");
    }
    if (take_keyword(reader, "at")) {
        partial.ranges = take_list(reader, ATOM_STRING, "an address range");
        result |= for_each_item(reader, partial.ranges, check_range, NULL);
    }
    return result < 0 ? -1 : for_each_item(reader, hosts, put_host, &partial);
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
    {"listen", read_listen, "listen 3000", VERB_REMOVABLE},
    {0},
};
const struct block_kind network_block = {"network rule", network_verbs};
