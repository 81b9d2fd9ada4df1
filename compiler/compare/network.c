/*
 * Hosts, ports, requests, denials, and the addresses that `at` opens.
 *
 * The proxy adds two checks of a ceiling that no comparison can make. A search domain cannot
 * complete a name to one that the ceiling denies. Behind an upstream proxy, a name that the ceiling
 * covers only with "*" must resolve on the host.
 */
#include <stdio.h>
#include <string.h>

#include "compiler/compare/steps.h"
#include "compiler/compare/url_pattern.h"
#include "compiler/network/request_rules.h"
#include "compiler/policy/pattern.h"

typedef LIST(struct address_range) range_list;

struct indexes {
    keyed_list by_endpoint, by_host, by_line; /* what the bound allows */
    keyed_list own_denials;                   /* the policy's, by endpoint */
    keyed_list denied_hosts;                  /* the policy's */
};

static const char *endpoint_text(struct arena *arena, const char *host, uint16_t port)
{
    return arena_printf(arena, strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, port);
}

static const char *line_key(struct arena *arena, const struct network_rule *rule)
{
    AUTO_BUFFER struct buffer text = {0};
    network_rule_format(rule, &text);
    return arena_strdup(arena, text.data);
}

/* Whether the policy denies all that the pattern covers. A port of 0 stands for all. */
static bool is_denied(const struct indexes *indexes, const char *host, uint16_t port)
{
    if (indexes->own_denials.count == 0)
        return false;
    AUTO_ARENA struct arena scratch = {0};
    string_list patterns = patterns_covering_host(&scratch, host);
    LIST_EACH (pattern, patterns)
        if (keyed_first(indexes->own_denials, endpoint_text(&scratch, *pattern, port)) ||
            keyed_first(indexes->own_denials, endpoint_text(&scratch, *pattern, 0)))
            return true;
    return false;
}

static bool covers_requests(struct comparison *comparison, const struct network_rule *wide,
                            const struct network_rule *narrow)
{
    if (!wide->method)
        return true;
    AUTO_ARENA struct arena scratch = {0};
    return text_equal(wide->method, narrow->method) &&
           wide->is_plain_http == narrow->is_plain_http &&
           spend_steps(comparison, 4 + strlen(wide->path) * strlen(narrow->path) / 256) &&
           url_pattern_covers(url_pattern_normalised(&scratch, wide->path),
                              url_pattern_normalised(&scratch, narrow->path));
}

/* Returns one of the rules that cover this one but for its `at`, and appends the ranges of all. */
static const struct network_rule *covering(struct comparison *comparison,
                                           const struct indexes *indexes,
                                           const struct network_rule *narrow, range_list *ranges)
{
    const struct network_rule *found = NULL;
    string_list patterns = patterns_covering_host(comparison->arena, narrow->host);
    LIST_EACH (pattern, patterns) {
        keyed_list rules = keyed_find(indexes->by_endpoint,
                                      endpoint_text(comparison->arena, *pattern, narrow->port));
        for (size_t i = 0; i < rules.count && (i == 0 || spend_steps(comparison, 4)); i++) {
            const struct network_rule *rule = rules.items[i].item;
            struct address_range range;
            if (!covers_requests(comparison, rule, narrow))
                continue;
            if (!ranges)
                return rule;
            found = found ? found : rule;
            if (rule->at && address_range_parse(rule->at, &range))
                LIST_PUSH(comparison->arena, *ranges, range);
        }
    }
    return found;
}

static bool is_singled_out(const struct indexes *indexes, const char *host)
{
    return keyed_first(indexes->by_host, host) || keyed_first(indexes->denied_hosts, host);
}

/* For a wildcard, a name beneath it that no other rule singles out. NULL if none was found. */
static const char *example_host(struct comparison *comparison, const struct indexes *indexes,
                                const char *pattern)
{
    struct arena *arena = comparison->arena;
    if (*pattern != '*')
        return pattern;
    for (size_t i = 0; spend_steps(comparison, 1); i++) {
        const char *host = pattern[1] ? arena_printf(arena, "x%.0zu%s", i, pattern + 1)
                                      : arena_printf(arena, "x.example%.0zu", i);
        if (!is_singled_out(indexes, host) &&
            (pattern[1] || !is_singled_out(indexes, arena_printf(arena, "*%s", host + 1))))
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

/* A path that the method rule allows and the bound does not, or NULL. */
static const char *example_path(struct comparison *comparison, struct network_rule rule,
                                const struct endpoint *to, const struct address *address)
{
    const network_rule_list *bound = &comparison->bound->network;
    for (size_t i = 0; i < URL_FILLING_COUNT && spend_steps(comparison, 4 * bound->count); i++) {
        const char *path = pattern_fill_stars(comparison->arena, rule.path, url_fillings[i]);
        const struct request_facts request = {to, slice_of(rule.method), slice_of(path),
                                              .is_plain_http = rule.is_plain_http};
        if (network_rule_for_request(&(network_rule_list){&rule, 1}, &request, address) &&
            !network_rule_for_request(bound, &request, address))
            return path;
    }
    return NULL;
}

static struct excess *add_request(struct comparison *comparison, const struct network_rule *rule,
                                  const struct endpoint *to, const struct address *address,
                                  struct span bound_span)
{
    const char *path = rule->method ? example_path(comparison, *rule, to, address) : "/";
    AUTO_BUFFER struct buffer url = {0};
    url_append(&url, rule->method ? rule->is_plain_http : to->port == HTTP_PORT, to->host, to->port,
               path ? path : rule->path);
    /* No method rule can name TRACE. */
    struct excess *excess =
        add_query(comparison, rule->span, bound_span,
                  (const char *[]){"request", rule->method ? rule->method : "TRACE",
                                   arena_strdup(comparison->arena, url.data), NULL});
    if (!path)
        excess->doubt = comparison->steps_left ? "no one pattern covers it" : OUT_OF_STEPS;
    return excess;
}

static bool bound_has_method_rule(struct comparison *comparison, const struct indexes *indexes,
                                  const struct endpoint *to)
{
    AUTO_ARENA struct arena scratch = {0};
    string_list patterns = patterns_covering_host(&scratch, to->host);
    LIST_EACH (pattern, patterns) {
        keyed_list rules =
            keyed_find(indexes->by_endpoint, endpoint_text(&scratch, *pattern, to->port));
        for (size_t i = 0; i < rules.count && spend_steps(comparison, 1); i++)
            if (((const struct network_rule *)rules.items[i].item)->method)
                return true;
    }
    return false;
}

/* Adds an example of what the rule allows, at a host that the pattern covers. */
static struct excess *add_example(struct comparison *comparison, const struct indexes *indexes,
                                  const struct network_rule *rule, const char *pattern,
                                  const struct address *address, const struct network_rule *nearest)
{
    struct span bound_span = nearest ? nearest->span : (struct span){0};
    const char *host = example_host(comparison, indexes, pattern);
    struct endpoint to = {.port = rule->port};
    snprintf(to.host, sizeof to.host, "%s", host ? host : pattern);
    struct excess *excess =
        rule->method || bound_has_method_rule(comparison, indexes, &to)
            ? add_request(comparison, rule, &to, address, bound_span)
            : add_query(comparison, rule->span, bound_span,
                        (const char *[]){"connect",
                                         endpoint_text(comparison->arena, to.host, to.port), NULL});
    if (!host)
        excess->doubt = "no name beneath the wildcard was found as an example";
    else if (!comparison->steps_left)
        excess->doubt = OUT_OF_STEPS;
    return excess;
}

/* No query can say where a name resolves. */
static void place_example(struct arena *arena, struct excess *excess, const char *at)
{
    excess->what = arena_printf(arena, "%s at %s", excess->what, at);
    excess->query.count = 0;
}

static void compare_range(struct comparison *comparison, const struct indexes *indexes,
                          const struct network_rule *rule, struct address_range range)
{
    range_list others = {0};
    const struct network_rule *nearest = covering(comparison, indexes, rule, &others);
    struct address address;
    enum remainder remainder = find_remainder(comparison, range, others, &address);
    if (remainder == REMAINDER_NONE)
        return;
    bool is_found = remainder == REMAINDER_FOUND;
    struct excess *excess =
        add_example(comparison, indexes, rule, rule->host, is_found ? &address : NULL, nearest);
    if (!is_found)
        excess->doubt =
            comparison->steps_left ? "the range may hold only public addresses" : OUT_OF_STEPS;
    char text[INET6_ADDRSTRLEN];
    if (!address_parse(rule->host, &(struct address){0}))
        place_example(comparison->arena, excess,
                      is_found ? address_format(&address, text) : rule->at);
}

static void compare_rule(struct comparison *comparison, const struct indexes *indexes,
                         const struct network_rule *rule)
{
    struct address literal;
    struct address_range range;
    bool has_range = rule->at && address_range_parse(rule->at, &range);
    if (address_parse(rule->host, &literal)) {
        if (address_classify(&literal) != ADDRESS_PUBLIC) {
            if (network_rule_reaches(rule, &literal))
                compare_range(comparison, indexes, rule,
                              (struct address_range){literal, address_bits(&literal)});
            return;
        }
        has_range = false;
    }
    if (!covering(comparison, indexes, rule, NULL))
        add_example(comparison, indexes, rule, rule->host, NULL,
                    keyed_first(indexes->by_host, rule->host));
    else if (has_range)
        compare_range(comparison, indexes, rule, range);
}

/* Says whether the rule allows something that the bound's denial forbids. */
static bool compare_with_denial(struct comparison *comparison, const struct indexes *indexes,
                                const struct network_rule *rule, const struct network_rule *denial)
{
    if (denial->port && denial->port != rule->port)
        return false;
    struct address address;
    const char *shared = host_pattern_covers(denial->host, rule->host)   ? rule->host
                         : host_pattern_covers(rule->host, denial->host) ? denial->host
                                                                         : NULL;
    bool is_literal = address_parse(denial->host, &address);
    if (is_literal && !network_rule_reaches(rule, &address))
        return false;
    /* Any name may resolve to a denied address. */
    bool is_by_name = is_literal && !address_parse(rule->host, &(struct address){0});
    if ((!shared && !is_by_name) ||
        is_denied(indexes, is_by_name ? denial->host : shared, rule->port))
        return false;
    struct excess *excess = add_example(comparison, indexes, rule, is_by_name ? rule->host : shared,
                                        is_literal ? &address : NULL, denial);
    if (is_by_name)
        place_example(comparison->arena, excess, denial->host);
    if (comparison->is_ceiling)
        excess->remedy = arena_printf(comparison->arena, "add the ceiling's line: network { %s }",
                                      line_key(comparison->arena, denial));
    return true;
}

/* Each denial that the policy lacks gives at most one example. */
static void compare_denial(struct comparison *comparison, const struct indexes *indexes,
                           const struct network_rule *denial, network_rule_list allowed)
{
    if (is_denied(indexes, denial->host, denial->port))
        return;
    LIST_EACH (rule, allowed) {
        if (!spend_steps(comparison, 4)) {
            add_excess(comparison, rule->span, denial->span, "connections to %s", denial->host)
                ->doubt = OUT_OF_STEPS;
            return;
        }
        if (compare_with_denial(comparison, indexes, rule, denial))
            return;
    }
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

static struct indexes index_rules(const struct comparison *comparison)
{
    struct arena *arena = comparison->arena;
    struct indexes indexes = {0};
    LIST_EACH (rule, comparison->bound->network) {
        if (rule->is_denial)
            continue;
        LIST_PUSH(arena, indexes.by_endpoint, {endpoint_text(arena, rule->host, rule->port), rule});
        LIST_PUSH(arena, indexes.by_host, {rule->host, rule});
        LIST_PUSH(arena, indexes.by_line, {line_key(arena, rule), rule});
    }
    LIST_EACH (rule, comparison->policy->network) {
        if (!rule->is_denial)
            continue;
        LIST_PUSH(arena, indexes.own_denials, {endpoint_text(arena, rule->host, rule->port), rule});
        LIST_PUSH(arena, indexes.denied_hosts, {rule->host, rule});
    }
    keyed_sort(&indexes.by_endpoint);
    keyed_sort(&indexes.by_host);
    keyed_sort(&indexes.by_line);
    keyed_sort(&indexes.own_denials);
    keyed_sort(&indexes.denied_hosts);
    return indexes;
}

/* What the policy allows must be covered by the bound's rules, and clear of the bound's denials. */
void compare_network(struct comparison *comparison)
{
    struct arena *arena = comparison->arena;
    const struct indexes indexes = index_rules(comparison);
    network_rule_list allowed = {0};
    LIST_EACH (rule, comparison->policy->network)
        if (!rule->is_denial && !is_denied(&indexes, rule->host, rule->port))
            LIST_PUSH(arena, allowed, *rule);
    LIST_EACH (rule, allowed)
        if (!keyed_first(indexes.by_line, line_key(arena, rule)))
            compare_rule(comparison, &indexes, rule);
    LIST_EACH (rule, comparison->bound->network)
        if (rule->is_denial)
            compare_denial(comparison, &indexes, rule, allowed);
    compare_listens(comparison);
}
