/* Lints of network rules. */
#include <string.h>

#include "compiler/lint/parts.h"
#include "compiler/network/destination.h"
#include "compiler/network/rule_index.h"

static const char *key_of(struct arena *arena, const char *host, uint16_t port, const char *at)
{
    return arena_printf(arena, "%s %u %s", host, port, at);
}

static const struct network_rule *other_rule(const rule_index *index, const char *key,
                                             const struct network_rule *rule)
{
    rule_index found = rule_index_find(index, key);
    LIST_EACH (entry, found) {
        const struct network_rule *other = entry->rule;
        if (other != rule && can_blame(rule->span, other->span))
            return other;
    }
    return NULL;
}

/* Any rule allows public addresses; one with an `at` needs a range that holds its own. */
static const struct network_rule *cover_under(const rule_index *index, const char *host,
                                              const struct network_rule *rule)
{
    AUTO_ARENA struct arena scratch = {0};
    const char *any = key_of(&scratch, host, rule->port, "");
    const struct network_rule *other = other_rule(index, any, rule);
    struct address_range range;
    if (!other || !rule->at || !address_range_parse(rule->at, &range))
        return other;
    for (unsigned prefix = range.prefix;; prefix--) {
        char text[INET6_ADDRSTRLEN];
        const char *key =
            arena_printf(&scratch, "%s%s/%u", any, address_format(&range.first, text), prefix);
        if ((other = other_rule(index, key, rule)) || prefix == 0)
            return other;
        range.first.bytes[(prefix - 1) / 8] &= (unsigned char)~(0x80U >> (prefix - 1) % 8);
    }
}

static const struct network_rule *cover_of(const rule_index *index, const struct network_rule *rule)
{
    AUTO_ARENA struct arena scratch = {0};
    string_list patterns = patterns_covering_host(&scratch, rule->host);
    const struct network_rule *cover = NULL;
    for (size_t i = 0; i < patterns.count && !cover; i++)
        cover = cover_under(index, patterns.items[i], rule);
    return cover;
}

static bool is_unreachable(const rule_index *index, const struct network_rule *rule,
                           const struct address *address)
{
    if (address_classify(address) != ADDRESS_NON_PUBLIC)
        return address_classify(address) == ADDRESS_METADATA;
    if (network_rule_reaches(rule, address))
        return false;
    AUTO_ARENA struct arena scratch = {0};
    rule_index peers = rule_index_find(index, key_of(&scratch, rule->host, rule->port, ""));
    LIST_EACH (entry, peers)
        if (network_rule_reaches(entry->rule, address))
            return false;
    return true;
}

static void report_unreachable(const struct network_rule *rule, const struct address *address,
                               struct diagnostics *diags)
{
    AUTO_BUFFER struct buffer line = {0};
    if (network_append_line(&line, *rule, address)) {
        LINT(diags, "unreachable-address", rule->span, "%s is not public, and no 'at' names it",
             rule->host);
        diagnostics_help(diags, "to reach it, write: %s", buffer_text(&line));
    } else {
        LINT(diags, "unreachable-address", rule->span, "%s is a cloud's metadata service",
             rule->host);
        diagnostics_help(diags, "no rule lets a task reach it");
    }
}

static void warn_of_unreachable_addresses(const struct policy *policy, const rule_index *index,
                                          struct diagnostics *diags)
{
    const char *last_reported = NULL;
    LIST_EACH (rule, policy->network) {
        struct address address;
        bool was_judged = rule > policy->network.items && !rule->method &&
                          rule[-1].port == rule->port && text_equal(rule[-1].host, rule->host);
        if (rule->is_denial || was_judged || text_equal(rule->host, last_reported) ||
            !address_parse(rule->host, &address) || !is_unreachable(index, rule, &address))
            continue;
        last_reported = rule->host;
        report_unreachable(rule, &address, diags);
    }
}

/* Warns if a denial leaves nothing of a rule for this host and port. */
static bool warn_if_denied(const rule_index *denials, const struct network_rule *rule,
                           struct diagnostics *diags)
{
    AUTO_ARENA struct arena scratch = {0};
    const struct network_rule every_port = {rule->host, 0, .span = rule->span};
    const struct network_rule one_port = {rule->host, rule->port, .span = rule->span};
    const struct network_rule *denial = cover_of(denials, &every_port);
    if (!denial && !(denial = cover_of(denials, &one_port)))
        return false;
    LINT(diags, "dead-rule", rule->span, "'%s' port %u is never reached: %s denies '%s'",
         rule->host, rule->port, span_place(&scratch, denial->span), denial->host);
    diagnostics_help(diags, "'deny' beats 'allow'; narrow the denial, or remove this rule");
    return true;
}

static void warn_if_covered(const rule_index *index, const struct network_rule *rule,
                            struct diagnostics *diags)
{
    AUTO_ARENA struct arena scratch = {0};
    const struct network_rule *cover = cover_of(index, rule);
    if (!cover)
        return;
    if (rule->method)
        LINT(diags, "redundant-rule", rule->span,
             "this method rule limits nothing: %s allows all requests to '%s'",
             span_place(&scratch, cover->span), cover->host);
    else
        LINT(diags, "redundant-rule", rule->span, "'%s' port %u adds nothing: %s allows '%s'",
             rule->host, rule->port, span_place(&scratch, cover->span), cover->host);
    diagnostics_help(diags, "rules add up; remove this one, or the wider one to narrow");
}

/* The methods of one URL share its place. */
static bool is_same_url(const struct network_rule *left, const struct network_rule *right)
{
    return left->method && left->span.source == right->span.source &&
           left->span.offset == right->span.offset;
}

void lint_network(const struct policy *policy, struct diagnostics *diags)
{
    AUTO_ARENA struct arena scratch = {0};
    rule_index index = {0}, denials = {0};
    LIST_EACH (rule, policy->network) {
        if (rule->method)
            continue;
        rule_index_add(&scratch, rule->is_denial ? &denials : &index,
                       key_of(&scratch, rule->host, rule->port, ""), rule);
        if (rule->at)
            rule_index_add(&scratch, &index, key_of(&scratch, rule->host, rule->port, rule->at),
                           rule);
    }
    rule_index_sort(&index);
    rule_index_sort(&denials);
    warn_of_unreachable_addresses(policy, &index, diags);
    LIST_EACH (rule, policy->network) {
        if (rule->is_denial || (rule > policy->network.items && is_same_url(rule, rule - 1)))
            continue;
        if (!warn_if_denied(&denials, rule, diags))
            warn_if_covered(&index, rule, diags);
    }
    LIST_EACH (credential, policy->credentials)
        LIST_EACH (rule, credential->allowed)
            warn_if_denied(&denials,
                           &(struct network_rule){rule->host, rule->port, NULL, rule->span}, diags);
}
