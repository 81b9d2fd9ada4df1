#include "programs/proxy/method_rules.h"

#include "compiler/network/request_rules.h"
#include "compiler/network/url_query.h"
#include "programs/proxy/connection.h"

/* Many servers let these headers override the method or the path that was checked. */
static bool has_override_field(const struct http_head *request)
{
    static const char *const names[] = {"x-http-method-override", "x-http-method",
                                        "x-method-override", "x-original-url", "x-rewrite-url"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        for (size_t field = 0; field < request->field_count; field++)
            if (http_name_reads_as(request->fields[field].name, names[i]))
                return true;
    return false;
}

bool request_overrides_its_line(const struct http_head *request)
{
    struct slice query = request->target;
    slice_split(&query, '?');
    return has_override_field(request) || url_query_overrides(query);
}

static int refuse(struct proxy *proxy, const struct request_facts *facts,
                  const struct address *address, struct problem *problem)
{
    char endpoint[ENDPOINT_TEXT_SIZE];
    AUTO_BUFFER struct buffer line = {0}, name = {0};
    problem_set(problem, PROBLEM_NO_METHOD_RULE, request_fault(facts));
    if (network_append_request_line(&line, &proxy->rules, facts, address))
        problem_set_remedy(problem, &line);
    buffer_printf(&name, "%.*s %s", (int)facts->method.length, facts->method.at,
                  endpoint_format(facts->to, endpoint));
    evidence_refuse(&proxy->evidence, "request", name.data, problem);
    return -1;
}

int method_rules_check(const struct judged_request *judged, struct connection *connection,
                       const struct dial *dial, const struct http_head *request,
                       struct problem *problem)
{
    struct proxy *proxy = connection->proxy;
    bool is_websocket = judged->is_upgrade && websocket_is_requested(request);
    const struct request_facts facts = {
        .to = &connection->destination,
        .method = is_websocket ? slice_of(WEBSOCKET_METHOD) : request->method,
        .path = judged->target.path,
        .query = judged->target.query,
        .is_plain_http = !connection->is_intercepted,
        /* A request that spells the rules' word as its method must not pass for a WebSocket. */
        .is_upgrade = (judged->is_upgrade && !is_websocket) ||
                      slice_equals(request->method, WEBSOCKET_METHOD),
        .has_body = request->is_chunked || request->content_length,
        .has_override_field = has_override_field(request),
        .is_unresolved = dial && dial->judged.count == 0,
    };
    if (!dial || facts.is_unresolved)
        return network_rule_for_request(&proxy->rules, &facts, NULL)
                   ? 0
                   : refuse(proxy, &facts, NULL, problem);
    for (size_t i = 0; i < dial->judged.count; i++)
        if (!network_rule_for_request(&proxy->rules, &facts, &dial->judged.items[i]))
            return refuse(proxy, &facts, &dial->judged.items[i], problem);
    return 0;
}
