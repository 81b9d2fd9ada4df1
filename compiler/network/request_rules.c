#include "compiler/network/request_rules.h"

#include <stdio.h>

#include "base/text.h"
#include "compiler/network/url_path.h"
#include "compiler/network/url_query.h"

struct slice request_method_as_sent(struct slice method)
{
    return slice_equals(method, WEBSOCKET_METHOD) ? slice_of("GET") : method;
}

static bool is_for(const struct network_rule *rule, const struct endpoint *to)
{
    return !rule->is_denial && network_rule_covers(rule, to->host, to->port);
}

/* One with an `at`, if there is such. */
static const struct network_rule *find_method_rule(const network_rule_list *rules,
                                                   const struct endpoint *to)
{
    const struct network_rule *found = NULL;
    LIST_EACH (rule, *rules)
        if (rule->method && is_for(rule, to) && (!found || (rule->at && !found->at)))
            found = rule;
    return found;
}

static bool range_holds(const char *wide_text, const char *narrow_text)
{
    struct address_range wide, narrow;
    return wide_text && address_range_parse(wide_text, &wide) &&
           address_range_parse(narrow_text, &narrow) && wide.prefix <= narrow.prefix &&
           address_range_holds(&wide, &narrow.first);
}

/* The rule for every port, which a learning run adds, does not lift a method rule. */
static bool allows_all_tcp(const network_rule_list *rules, const struct endpoint *to,
                           const char *range)
{
    LIST_EACH (rule, *rules)
        if (!rule->method && rule->port && is_for(rule, to) &&
            (!range || range_holds(rule->at, range)))
            return true;
    return false;
}

bool network_judges_requests(const network_rule_list *rules, const struct endpoint *to)
{
    LIST_EACH (rule, *rules)
        if (rule->method && is_for(rule, to) && !allows_all_tcp(rules, to, rule->at))
            return !network_denial(rules, to->host, to->port, NULL);
    return false;
}

bool network_allows_only_as_any(const network_rule_list *rules, const char *host, uint16_t port)
{
    struct endpoint to = {.port = port};
    snprintf(to.host, sizeof to.host, "%s", host);
    bool is_covered = false;
    LIST_EACH (rule, *rules) {
        if (rule->method || rule->port == 0 || !is_for(rule, &to))
            continue;
        if (!text_equal(rule->host, "*"))
            return false;
        is_covered = true;
    }
    return is_covered && !network_judges_requests(rules, &to);
}

/* Fills `path` with the normalised one. */
static const char *find_fault(const struct request_facts *request, struct buffer *path)
{
    if (request->is_upgrade)
        return "it would change the protocol";
    if (request->has_override_field || url_query_overrides(request->query))
        return "a header or its query could override its method or path";
    /* Many servers leave such a body unread, and then take it for the next request. */
    if (request->has_body &&
        (slice_equals(request->method, "GET") || slice_equals(request->method, "HEAD")))
        return "a GET or HEAD cannot have a body";
    if (!url_path_normalise(request->path, path))
        return "servers could read its path in more than one way";
    return NULL;
}

const char *request_fault(const struct request_facts *request)
{
    AUTO_BUFFER struct buffer path = {0};
    return find_fault(request, &path);
}

static bool matches(const struct network_rule *rule, const struct request_facts *request,
                    const char *path)
{
    AUTO_BUFFER struct buffer pattern = {0};
    return rule->is_plain_http == request->is_plain_http &&
           slice_equals(request->method, rule->method) &&
           url_path_normalise(slice_of(rule->path), &pattern) &&
           url_path_matches(pattern.data, path);
}

const struct network_rule *network_rule_for_request(const network_rule_list *rules,
                                                    const struct request_facts *request,
                                                    const struct address *address)
{
    const struct endpoint *to = request->to;
    if (network_denial(rules, to->host, to->port, address))
        return NULL;
    AUTO_BUFFER struct buffer path = {0};
    bool can_match = !find_fault(request, &path);
    LIST_EACH (rule, *rules) {
        if (!is_for(rule, to) || (address && !network_rule_reaches(rule, address)) ||
            (request->is_unresolved && text_equal(rule->host, "*")))
            continue;
        if (rule->method ? can_match && matches(rule, request, path.data)
                         : rule->port || !find_method_rule(rules, to))
            return rule;
    }
    return NULL;
}

/* Before the host is looked up, its method rules are the best guide to where it is. */
static struct network_rule rule_for_all_tcp(const network_rule_list *rules,
                                            const struct endpoint *to)
{
    const struct network_rule *sibling = find_method_rule(rules, to);
    return (struct network_rule){to->host, to->port, sibling ? sibling->at : NULL};
}

bool network_append_request_line(struct buffer *out, const network_rule_list *rules,
                                 const struct request_facts *request, const struct address *address)
{
    const struct endpoint *to = request->to;
    if (network_denial(rules, to->host, to->port, address))
        return false;
    struct network_rule rule = rule_for_all_tcp(rules, to);
    AUTO_BUFFER struct buffer path = {0}, method = {0};
    struct slice sent_as = request_method_as_sent(request->method);
    if (!find_fault(request, &path) && request_rule_could_name(sent_as, path.data)) {
        buffer_append(&method, request->method.at, request->method.length);
        rule.method = method.data;
        rule.path = path.data;
        rule.is_plain_http = request->is_plain_http;
    }
    return network_append_line(out, rule, address);
}

bool network_append_connection_line(struct buffer *out, const network_rule_list *rules,
                                    const struct endpoint *to, const struct address *address)
{
    if (network_denial(rules, to->host, to->port, address))
        return false;
    struct network_rule rule = network_judges_requests(rules, to)
                                   ? *find_method_rule(rules, to)
                                   : (struct network_rule){.port = to->port};
    rule.host = to->host;
    return network_append_line(out, rule, address);
}

bool network_append_tunnel_line(struct buffer *out, const network_rule_list *rules,
                                const struct endpoint *to)
{
    return network_append_line(out, rule_for_all_tcp(rules, to), NULL);
}
