/* Hosts, ports, and the addresses that `at` opens. */
#include <string.h>

#include "compiler/compare/steps.h"
#include "compiler/network/destination.h"

typedef LIST(struct address_range) range_list;

struct bound_rules {
    keyed_list by_endpoint, by_host, by_line;
};

static const char *endpoint_text(struct arena *arena, const char *host, uint16_t port)
{
    return arena_printf(arena, strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, port);
}

static const char *line_key(struct arena *arena, const struct network_rule *rule)
{
    return arena_printf(arena, "%s %u %s", rule->host, rule->port, rule->at ? rule->at : "");
}

/* Returns one of the rules that cover the endpoint, and appends the ranges of them all. */
static const struct network_rule *covering(struct comparison *comparison,
                                           const struct bound_rules *bound, const char *host,
                                           uint16_t port, range_list *ranges)
{
    const struct network_rule *found = NULL;
    string_list patterns = patterns_covering_host(comparison->arena, host);
    LIST_EACH (pattern, patterns) {
        keyed_list rules =
            keyed_find(bound->by_endpoint, endpoint_text(comparison->arena, *pattern, port));
        found = found || !rules.count ? found : rules.items->item;
        for (size_t i = 0; ranges && i < rules.count && spend_steps(comparison, 4); i++) {
            const struct network_rule *rule = rules.items[i].item;
            struct address_range range;
            if (rule->at && address_range_parse(rule->at, &range))
                LIST_PUSH(comparison->arena, *ranges, range);
        }
    }
    return found;
}

/* For a wildcard, a name beneath it that the bound does not single out. NULL if none was found. */
static const char *example_host(struct comparison *comparison, const struct bound_rules *bound,
                                const char *pattern)
{
    if (*pattern != '*')
        return pattern;
    for (size_t i = 0; spend_steps(comparison, 1); i++) {
        const char *host = arena_printf(comparison->arena, "x%.0zu%s", i, pattern + 1);
        if (!keyed_first(bound->by_host, host))
            return strlen(host) < HOST_SIZE ? host : NULL;
    }
    return NULL;
}

static struct address with_bits(struct address address, unsigned from, unsigned to, bool are_set)
{
    for (unsigned bit = from; bit < to; bit++) {
        unsigned mask = 0x80U >> bit % 8;
        unsigned char *byte = &address.bytes[bit / 8];
        *byte = (unsigned char)(are_set ? *byte | mask : *byte & ~mask);
    }
    return address;
}

enum remainder {
    REMAINDER_NONE,
    REMAINDER_UNKNOWN,
    REMAINDER_FOUND
};

/* Only what is not public needs an `at`, and no `at` opens a metadata service. */
static enum remainder sample_range(struct address_range range, struct address *out)
{
    unsigned bits = address_bits(&range.first);
    struct address first = with_bits(range.first, range.prefix, bits, false);
    const struct address samples[] = {with_bits(first, bits - (range.prefix < bits), bits, true),
                                      first, with_bits(first, range.prefix, bits, true)};
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        *out = samples[i];
        if (address_classify(out) == ADDRESS_NON_PUBLIC)
            return REMAINDER_FOUND;
    }
    return range.prefix == bits ? REMAINDER_NONE : REMAINDER_UNKNOWN;
}

/* Halves the range until each part is inside one of `others`, or clear of them all. */
static enum remainder find_remainder(struct comparison *comparison, struct address_range range,
                                     range_list others, struct address *out)
{
    bool is_split = false;
    if (!spend_steps(comparison, 1 + others.count))
        return REMAINDER_UNKNOWN;
    LIST_EACH (other, others) {
        if (other->prefix <= range.prefix && address_range_holds(other, &range.first))
            return REMAINDER_NONE;
        is_split |= other->prefix > range.prefix && address_range_holds(&range, &other->first);
    }
    if (!is_split)
        return sample_range(range, out);
    enum remainder worst = REMAINDER_NONE;
    for (int half = 0; half < 2 && worst != REMAINDER_FOUND; half++) {
        struct address_range part = {with_bits(range.first, range.prefix, range.prefix + 1, half),
                                     range.prefix + 1};
        enum remainder remainder = find_remainder(comparison, part, others, out);
        worst = remainder > worst ? remainder : worst;
    }
    return worst;
}

static struct excess *add_connection(struct comparison *comparison, const struct bound_rules *bound,
                                     const struct network_rule *rule,
                                     const struct network_rule *nearest)
{
    const char *host = example_host(comparison, bound, rule->host);
    const char *endpoint = endpoint_text(comparison->arena, host ? host : rule->host, rule->port);
    struct excess *excess =
        add_query(comparison, rule->span, nearest ? nearest->span : (struct span){0},
                  (const char *[]){"connect", endpoint, NULL});
    excess->doubt = host ? NULL : "no name beneath the wildcard was found as an example";
    return excess;
}

static void compare_range(struct comparison *comparison, const struct bound_rules *bound,
                          const struct network_rule *rule, struct address_range range)
{
    range_list others = {0};
    const struct network_rule *nearest =
        covering(comparison, bound, rule->host, rule->port, &others);
    struct address address;
    enum remainder remainder = find_remainder(comparison, range, others, &address);
    if (remainder == REMAINDER_NONE)
        return;
    struct excess *excess = add_connection(comparison, bound, rule, nearest);
    if (remainder == REMAINDER_UNKNOWN)
        excess->doubt =
            comparison->steps_left ? "the range may hold only public addresses" : OUT_OF_STEPS;
    if (address_parse(rule->host, &(struct address){0}))
        return;
    char text[INET6_ADDRSTRLEN];
    const char *at = remainder == REMAINDER_FOUND ? address_format(&address, text) : rule->at;
    excess->what = arena_printf(comparison->arena, "%s at %s", excess->what, at);
    excess->query.count = 0;
}

static void compare_rule(struct comparison *comparison, const struct bound_rules *bound,
                         const struct network_rule *rule)
{
    struct address literal;
    struct address_range range;
    bool has_range = rule->at && address_range_parse(rule->at, &range);
    if (address_parse(rule->host, &literal)) {
        if (address_classify(&literal) != ADDRESS_PUBLIC) {
            if (has_range && address_range_holds(&range, &literal))
                compare_range(comparison, bound, rule,
                              (struct address_range){literal, address_bits(&literal)});
            return;
        }
        has_range = false;
    }
    if (!covering(comparison, bound, rule->host, rule->port, NULL))
        add_connection(comparison, bound, rule, keyed_first(bound->by_host, rule->host));
    else if (has_range)
        compare_range(comparison, bound, rule, range);
}

/* Both lists are sorted. */
static void compare_listens(struct comparison *comparison)
{
    const struct policy *bound = comparison->bound;
    size_t next = 0;
    LIST_EACH (rule, comparison->policy->listens) {
        while (next < bound->listens.count && bound->listens.items[next].port < rule->port)
            next++;
        if (next == bound->listens.count || bound->listens.items[next].port != rule->port)
            add_query(comparison, rule->span, (struct span){0},
                      (const char *[]){"listen", arena_printf(comparison->arena, "%u", rule->port),
                                       NULL});
    }
}

void compare_network(struct comparison *comparison)
{
    struct arena *arena = comparison->arena;
    struct bound_rules bound = {0};
    LIST_EACH (rule, comparison->bound->network) {
        LIST_PUSH(arena, bound.by_endpoint, {endpoint_text(arena, rule->host, rule->port), rule});
        LIST_PUSH(arena, bound.by_host, {rule->host, rule});
        LIST_PUSH(arena, bound.by_line, {line_key(arena, rule), rule});
    }
    keyed_sort(&bound.by_endpoint);
    keyed_sort(&bound.by_host);
    keyed_sort(&bound.by_line);
    LIST_EACH (rule, comparison->policy->network)
        if (!keyed_first(bound.by_line, line_key(arena, rule)))
            compare_rule(comparison, &bound, rule);
    compare_listens(comparison);
}
