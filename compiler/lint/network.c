/* Lints of network rules. */
#include <string.h>

#include "compiler/lint/parts.h"
#include "compiler/network/destination.h"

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
    const struct network_rule *cover = cover_under(index, rule->host, rule);
    if (address_parse(rule->host, &(struct address){0}))
        return cover;
    AUTO_ARENA struct arena scratch = {0};
    for (const char *dot = rule->host + 1; !cover && (dot = strchr(dot, '.')); dot++)
        cover = cover_under(index, arena_printf(&scratch, "*%s", dot), rule);
    return cover;
}

static bool is_unreachable(const rule_index *index, const struct network_rule *rule,
                           const struct address *address)
{
    if (address_classify(address) != ADDRESS_NON_PUBLIC)
        return address_classify(address) == ADDRESS_METADATA;
    AUTO_ARENA struct arena scratch = {0};
    rule_index peers = rule_index_find(index, key_of(&scratch, rule->host, rule->port, ""));
    LIST_EACH (entry, peers) {
        const struct network_rule *peer = entry->rule;
        struct address_range range;
        if (peer->at && address_range_parse(peer->at, &range) &&
            address_range_holds(&range, address))
            return false;
    }
    return true;
}

static void report_unreachable(const struct network_rule *rule, const struct address *address,
                               struct diagnostics *diags)
{
    AUTO_BUFFER struct buffer line = {0};
    if (network_append_allowing_line(&line, rule->host, rule->port, address)) {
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
        bool was_judged = rule > policy->network.items && rule[-1].port == rule->port &&
                          text_equal(rule[-1].host, rule->host);
        if (was_judged || text_equal(rule->host, last_reported) ||
            !address_parse(rule->host, &address) || !is_unreachable(index, rule, &address))
            continue;
        last_reported = rule->host;
        report_unreachable(rule, &address, diags);
    }
}

void lint_network(const struct policy *policy, struct diagnostics *diags)
{
    AUTO_ARENA struct arena scratch = {0};
    rule_index index = {0};
    LIST_EACH (rule, policy->network) {
        rule_index_add(&scratch, &index, key_of(&scratch, rule->host, rule->port, ""), rule);
        if (rule->at)
            rule_index_add(&scratch, &index, key_of(&scratch, rule->host, rule->port, rule->at),
                           rule);
    }
    rule_index_sort(&index);
    warn_of_unreachable_addresses(policy, &index, diags);
    LIST_EACH (rule, policy->network) {
        const struct network_rule *cover = cover_of(&index, rule);
        if (!cover)
            continue;
        LINT(diags, "redundant-rule", rule->span, "'%s' port %u adds nothing: %s allows '%s'",
             rule->host, rule->port, span_place(&scratch, cover->span), cover->host);
        diagnostics_help(diags, "rules add up; remove this one, or the wider one to narrow");
    }
}
