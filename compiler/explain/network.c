/* What the egress proxy does with a connection or a request, judged by its own functions. */
#include "compiler/explain/kinds.h"
#include "compiler/network/request_rules.h"
#include "compiler/network/url_path.h"
#include "compiler/network/url_query.h"

#define PROXY "the egress proxy"
#define WITHOUT_CREDENTIAL "sent with no credential; refused if it carries the placeholder"

static const char *barrier(const struct plan *plan)
{
    if (plan->network.is_on)
        return PROXY;
    return plan_has_own_loopback(plan) ? "a network namespace with only loopback" : "seccomp";
}

static void cite(struct arena *arena, const struct network_rule *rule, struct answer *answer)
{
    AUTO_BUFFER struct buffer text = {0};
    network_rule_format(rule, &text);
    answer->span = rule->span;
    answer->rule = arena_strdup(arena, text.data);
}

/* A connection, or one request on it. */
struct network_attempt {
    const struct endpoint *to;
    const struct request_facts *request; /* or NULL */
    const struct address *address;       /* NULL for a name that only a resolver could place */
};

static bool permits(struct network_rule *rule, const struct network_attempt *attempt)
{
    const network_rule_list alone = {.items = rule, .count = 1};
    const struct endpoint *to = attempt->to;
    if (attempt->request)
        return network_rule_for_request(&alone, attempt->request, attempt->address);
    return attempt->address ? network_allows_address(&alone, to->host, to->port, attempt->address)
                            : network_allows_host(&alone, to->host, to->port);
}

/* Leaves denials aside, and prefers a rule for all TCP. */
static const struct network_rule *find_rule(const struct policy *policy,
                                            struct network_attempt attempt)
{
    const struct network_rule *found = NULL;
    LIST_EACH (rule, policy->network)
        if ((!found || (found->method && !rule->method)) && permits(rule, &attempt))
            found = rule;
    return found;
}

static const char *describe_reach(struct arena *arena, const struct policy *policy,
                                  const struct network_attempt *attempt)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *last = NULL;
    buffer_printf(&text, "only if %s resolves to a public address", attempt->to->host);
    LIST_EACH (rule, policy->network) {
        if (!rule->at || text_equal(rule->at, last) || !permits(rule, attempt))
            continue;
        buffer_printf(&text, ", or one in %s", rule->at);
        last = rule->at;
    }
    return arena_printf(arena, "%s; it was not looked up", text.data);
}

static bool has_fixed_address(const struct policy *policy, const struct endpoint *to,
                              const struct request_facts *request, struct address *out)
{
    const network_rule_list *rules = &policy->network;
    if (!text_equal(to->host, "localhost"))
        return address_parse(to->host, out);
    /* The host may have only one of the two, so what either allows is not denied. */
    return (address_parse("::1", out) && network_allows_address(rules, to->host, to->port, out) &&
            (!request || network_rule_for_request(rules, request, out))) ||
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

static const char *why_no_rule(const struct policy *policy, const struct network_attempt *attempt)
{
    const struct endpoint *to = attempt->to;
    if (attempt->address && address_classify(attempt->address) == ADDRESS_METADATA)
        return "it is a cloud's metadata service, which no rule can allow";
    if (find_rule(policy, (struct network_attempt){to, attempt->request}))
        return "the address is not public, and no 'at' names it";
    if (!attempt->request || !network_judges_requests(&policy->network, to))
        return "no rule allows it";
    const char *fault = request_fault(attempt->request);
    return fault ? fault : "its host has only method rules, and none matches it";
}

static struct answer refuse(struct arena *arena, const struct plan *plan,
                            const struct network_attempt *attempt)
{
    const network_rule_list *rules = &plan->policy->network;
    const struct endpoint *to = attempt->to;
    const struct address *address = attempt->address;
    struct answer answer = {ANSWER_DENIED, .reason = why_no_rule(plan->policy, attempt),
                            .mechanism = barrier(plan)};
    AUTO_BUFFER struct buffer line = {0};
    if (attempt->request && network_judges_requests(rules, to)
            ? network_append_request_line(&line, rules, attempt->request, address)
            : network_append_connection_line(&line, rules, to, address))
        answer.remedy = arena_strdup(arena, line.data);
    if (address && plan_has_own_loopback(plan) &&
        (text_equal(to->host, "::1") || (address->family == AF_INET && address->bytes[0] == 127)))
        answer.note = "this is about the host's loopback; the task may use its own";
    return answer;
}

static struct answer answer_attempt(struct arena *arena, const struct plan *plan,
                                    const struct endpoint *to, const struct request_facts *request)
{
    const struct policy *policy = plan->policy;
    struct address fixed;
    const struct network_attempt attempt = {
        to, request, has_fixed_address(policy, to, request, &fixed) ? &fixed : NULL};
    const struct network_rule *denial =
        network_denial(&policy->network, to->host, to->port, attempt.address);
    const struct network_rule *rule = denial ? denial : find_rule(policy, attempt);
    if (!rule)
        return refuse(arena, plan, &attempt);
    struct answer answer = {denial ? ANSWER_DENIED : ANSWER_ALLOWED, .mechanism = barrier(plan)};
    cite(arena, rule, &answer);
    if (denial)
        return answer;
    answer.depends_on_dns = !attempt.address;
    answer.note = attempt.address ? NULL : describe_reach(arena, policy, &attempt);
    if (network_judges_requests(&policy->network, to))
        answer.mechanism = PROXY ", which passes on only the HTTP requests that a rule allows";
    return unless_sockets_are_denied(arena, plan, answer);
}

struct answer answer_connection(struct arena *arena, const struct plan *plan,
                                const struct endpoint *to)
{
    return answer_attempt(arena, plan, to, NULL);
}

static bool is_in_scope(const struct request_rule *rule, const char *method, const char *path)
{
    AUTO_BUFFER struct buffer pattern = {0};
    return path && slice_equals(request_method_as_sent(slice_of(method)), rule->method) &&
           url_path_normalise(slice_of(rule->path), &pattern) &&
           url_path_matches(pattern.data, path);
}

static const char *scope_line(struct arena *arena, const struct credential *credential,
                              const struct request_rule *rule)
{
    AUTO_BUFFER struct buffer url = {0};
    url_append(&url, false, rule->host, rule->port, rule->path);
    return arena_printf(arena, "credential %s { allow %s \"%s\" }", credential->name, rule->method,
                        url.data);
}

/* `path` is NULL where the request is in no scope at all. */
/* Adds to the note how the secret and its placeholder change. */
static const char *note_terms(struct arena *arena, const struct credential *credential,
                              const char *note)
{
    char interval[LIMIT_TEXT_SIZE];
    if (credential->refresh.set)
        note = arena_printf(arena, "%s%sthe secret is fetched again every %s", note ? note : "",
                            note ? "; " : "",
                            limit_format(LIMIT_WALL, credential->refresh.value, interval));
    if (credential->has_stable_placeholder)
        note = arena_printf(arena, "%s%sthe placeholder stays the same for one project",
                            note ? note : "", note ? "; " : "");
    return note;
}

static struct answer refuse_credential(struct arena *arena, const struct credential *credential,
                                       const struct query *query, const char *path)
{
    struct answer answer = {
        ANSWER_DENIED,
        .rule = arena_printf(arena, "credential %s", credential->name),
        .span = credential->span,
        .reason = query->is_plain_http ? "a credential never travels over plain HTTP"
                  : path               ? "the request is outside the credential's scope"
                         : "servers could read its path or method in more than one way",
        .mechanism = PROXY,
        .note = WITHOUT_CREDENTIAL,
    };
    struct slice method = request_method_as_sent(slice_of(query->method));
    if (path && request_rule_could_name(method, path))
        answer.remedy =
            scope_line(arena, credential,
                       &(struct request_rule){arena_strndup(arena, method.at, method.length),
                                              query->to.host, query->to.port, path});
    return answer;
}

struct answer answer_request(struct arena *arena, const struct plan *plan,
                             const struct query *query)
{
    const struct request_facts request = {&query->to, slice_of(query->method),
                                          slice_of(query->path), slice_of(query->url_query),
                                          query->is_plain_http};
    struct answer answer = answer_attempt(arena, plan, &query->to, &request);
    if (answer.verdict != ANSWER_ALLOWED)
        return answer;
    AUTO_BUFFER struct buffer normal = {0};
    bool is_judged = !query->is_plain_http && !url_query_overrides(request.query) &&
                     url_path_normalise(request.path, &normal);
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
            answer.note = note_terms(arena, credential, answer.note);
            return answer;
        }
    }
    if (query->kind == QUERY_CREDENTIAL)
        return nearest ? refuse_credential(arena, nearest, query, path)
                       : (struct answer){ANSWER_DENIED, .reason = "no credential is for that host",
                                         .mechanism = PROXY};
    answer.lacks_credential = nearest;
    if (nearest)
        answer.note = arena_printf(arena, WITHOUT_CREDENTIAL "%s%s", answer.note ? "; " : "",
                                   answer.note ? answer.note : "");
    return answer;
}
