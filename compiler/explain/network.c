/* What the egress proxy does with a connection or a request, judged by its own functions. */
#include <stdio.h>

#include "compiler/explain/kinds.h"
#include "compiler/network/url_path.h"

#define PROXY "the egress proxy"

static const char *barrier(const struct plan *plan)
{
    if (plan->network.is_on)
        return PROXY;
    return plan->target.namespaces ? "a network namespace with only loopback" : "seccomp";
}

static void cite(struct arena *arena, const struct network_rule *rule, struct answer *answer)
{
    answer->span = rule->span;
    answer->rule = arena_printf(arena, "allow \"%s\" port %u", rule->host, rule->port);
    if (rule->at)
        answer->rule = arena_printf(arena, "%s at \"%s\"", answer->rule, rule->at);
}

/* `address` is NULL for a name that only a resolver could place. */
static const struct network_rule *find_rule(const struct policy *policy, const struct endpoint *to,
                                            const struct address *address)
{
    LIST_EACH (rule, policy->network) {
        network_rule_list alone = {.items = rule, .count = 1};
        if (address ? network_allows_address(&alone, to->host, to->port, address)
                    : network_allows_host(&alone, to->host, to->port))
            return rule;
    }
    return NULL;
}

static const char *describe_reach(struct arena *arena, const struct policy *policy,
                                  const struct endpoint *to)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "only if %s resolves to a public address", to->host);
    LIST_EACH (rule, policy->network)
        if (rule->at && rule->port == to->port && host_pattern_covers(rule->host, to->host))
            buffer_printf(&text, ", or one in %s", rule->at);
    return arena_printf(arena, "%s; it was not looked up", text.data);
}

static bool has_fixed_address(const struct policy *policy, const struct endpoint *to,
                              struct address *out)
{
    if (!text_equal(to->host, "localhost"))
        return address_parse(to->host, out);
    return (address_parse("::1", out) && find_rule(policy, to, out)) ||
           address_parse("127.0.0.1", out);
}

/* The way to the proxy is an IPv4 socket, wherever the connection ends. */
static struct answer unless_sockets_are_denied(struct arena *arena, const struct plan *plan,
                                               struct answer allowed)
{
    const struct query calls[] = {
        {QUERY_SYSCALL, .syscall_number = syscall_by_name("socket")->number,
         .arguments = {AF_INET, SOCK_STREAM}, .argument_count = 3},
        {QUERY_SYSCALL, .syscall_number = syscall_by_name("connect")->number},
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        struct answer answer = answer_syscall(arena, plan, &calls[i]);
        if (answer.verdict == ANSWER_ALLOWED || answer.note)
            continue;
        answer.note = arena_printf(arena, "a network rule allows it, but it takes the syscall %s",
                                   syscall_name_of(calls[i].syscall_number));
        return answer;
    }
    return allowed;
}

struct answer answer_connection(struct arena *arena, const struct plan *plan,
                                const struct endpoint *to)
{
    const struct policy *policy = plan->policy;
    struct address fixed;
    const struct address *address = has_fixed_address(policy, to, &fixed) ? &fixed : NULL;
    const struct network_rule *rule = find_rule(policy, to, address);
    struct answer answer = {rule ? ANSWER_ALLOWED : ANSWER_DENIED, .mechanism = barrier(plan)};
    if (rule) {
        cite(arena, rule, &answer);
        answer.depends_on_dns = !address;
        answer.note = address ? NULL : describe_reach(arena, policy, to);
        return unless_sockets_are_denied(arena, plan, answer);
    }
    AUTO_BUFFER struct buffer line = {0};
    if (network_append_allowing_line(&line, to->host, to->port, address))
        answer.remedy = arena_strdup(arena, line.data);
    if (address && address_classify(address) == ADDRESS_METADATA)
        answer.reason = "it is a cloud's metadata service, which no rule can allow";
    else if (find_rule(policy, to, NULL))
        answer.reason = "the address is not public, and no 'at' names it";
    else
        answer.reason = "no rule allows it";
    if (address && plan->target.namespaces &&
        (text_equal(to->host, "::1") || (address->family == AF_INET && address->bytes[0] == 127)))
        answer.note = "this is about the host's loopback; the task may use its own";
    return answer;
}

static bool is_in_scope(const struct request_rule *rule, const char *method, const char *path)
{
    AUTO_BUFFER struct buffer pattern = {0};
    return path && text_equal(rule->method, method) &&
           url_path_normalise(slice_of(rule->path), &pattern) &&
           url_path_matches(pattern.data, path);
}

static const char *scope_line(struct arena *arena, const struct credential *credential,
                              const struct request_rule *rule)
{
    struct query request = {QUERY_REQUEST, rule->path, .to.port = rule->port,
                            .method = rule->method};
    snprintf(request.to.host, sizeof request.to.host, "%s", rule->host);
    return arena_printf(arena, "credential %s { allow %s \"%s\" }", credential->name, rule->method,
                        query_words(arena, &request).items[2]);
}

/* `path` is NULL where the request is in no scope at all. */
static struct answer refuse_credential(struct arena *arena, const struct credential *credential,
                                       const struct query *query, const char *path)
{
    struct answer answer = {
        ANSWER_DENIED,
        .rule = arena_printf(arena, "credential %s", credential->name),
        .span = credential->span,
        .reason = query->is_plain_http ? "a credential never travels over plain HTTP"
                  : path               ? "the request is outside the credential's scope"
                                       : "servers could read its path in more than one way",
        .mechanism = PROXY,
        .note = "refused if it carries the placeholder; otherwise sent with no credential",
    };
    if (path && request_rule_could_name(slice_of(query->method), path))
        answer.remedy =
            scope_line(arena, credential,
                       &(struct request_rule){query->method, query->to.host, query->to.port, path});
    return answer;
}

struct answer answer_request(struct arena *arena, const struct plan *plan,
                             const struct query *query)
{
    struct answer answer = answer_connection(arena, plan, &query->to);
    if (answer.verdict != ANSWER_ALLOWED)
        return answer;
    AUTO_BUFFER struct buffer normal = {0};
    bool is_judged = !query->is_plain_http && url_path_normalise(slice_of(query->path), &normal);
    const char *path = is_judged ? normal.data : NULL;
    const struct credential *nearest = NULL;
    LIST_EACH (credential, plan->policy->credentials) {
        LIST_EACH (rule, credential->allowed) {
            if (!request_rule_covers(rule, &query->to))
                continue;
            nearest = nearest ? nearest : credential;
            if (!is_in_scope(rule, query->method, path))
                continue;
            answer.rule = scope_line(arena, credential, rule);
            answer.span = rule->span;
            answer.credential = credential->name;
            answer.mechanism = PROXY ", which ends TLS and adds the credential";
            return answer;
        }
    }
    return nearest ? refuse_credential(arena, nearest, query, path) : answer;
}
