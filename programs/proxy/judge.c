#include "programs/proxy/judge.h"

#include "compiler/network/request_rules.h"
#include "programs/proxy/connection.h"
#include "programs/proxy/method_rules.h"

static bool agrees(const struct connection *connection, const struct endpoint *named)
{
    return named->port == connection->destination.port &&
           connection_goes_to(connection, named->host);
}

static int find_destination(struct connection *connection, const struct http_head *request,
                            struct request_target *target, struct problem *problem)
{
    if (!request_target_parse(request->target, connection->is_intercepted, target))
        return problem_set(problem, PROBLEM_MALFORMED_HTTP, "a bad target");
    if (connection->names_destinations) {
        if (!target->authority.length)
            return problem_set(problem, PROBLEM_MALFORMED_HTTP, "a proxy needs a whole URL");
        connection->destination = target->endpoint;
    }
    const struct slice *host = http_field(request, "host");
    struct endpoint named;
    if (host ? !endpoint_parse(*host, connection->destination.port, &named) : !request->is_old)
        return problem_set(problem, PROBLEM_MALFORMED_HTTP, "a missing or bad Host");
    if ((host && !agrees(connection, &named)) ||
        (target->authority.length && !agrees(connection, &target->endpoint)))
        return problem_set(problem, PROBLEM_HOST_MISMATCH, NULL);
    return 0;
}

/* An offer of HTTP/2 or TLS is dropped: the requests that followed could name any host. */
static bool asks_to_upgrade(const struct http_head *request)
{
    if (request->is_old || !http_lists(request, "connection", slice_of("upgrade")))
        return false;
    for (size_t i = 0; i < request->field_count; i++) {
        if (!slice_is(request->fields[i].name, "upgrade"))
            continue;
        for (struct slice rest = request->fields[i].value; rest.length;) {
            struct slice protocol = slice_trim(slice_split(&rest, ','));
            if (slice_skip(&protocol, "h2") || slice_skip(&protocol, "http/") ||
                slice_skip(&protocol, "tls/"))
                return false;
        }
    }
    return http_field(request, "upgrade") != NULL;
}

static int record_refusal(struct connection *connection, const struct problem *problem)
{
    char name[ENDPOINT_TEXT_SIZE];
    evidence_refuse(&connection->proxy->evidence, "connect",
                    endpoint_format(&connection->destination, name), problem);
    return -1;
}

static int open_record(struct judged_request *judged, struct connection *connection,
                       const struct http_head *request, struct problem *problem)
{
    AUTO_ARENA struct arena arena = {0};
    struct request_summary summary = {request->method, &connection->destination,
                                      judged->target.path};
    for (size_t i = 0; i < judged->injections.count; i++)
        LIST_PUSH(&arena, summary.credentials, judged->injections.items[i].credential->name);
    if (request_record_open(&judged->record, &connection->proxy->evidence, &summary) < 0)
        return problem_set(problem, PROBLEM_NO_EVIDENCE, NULL);
    judged->record.bytes_sent = request->length;
    return 0;
}

/* A request that the proxy sends back to the task's own server does not leave. */
static bool meets_method_rules(const struct connection *connection)
{
    const struct proxy *proxy = connection->proxy;
    return network_judges_requests(&proxy->rules, &connection->destination) &&
           !(connection->names_destinations &&
             own_loopback_find(proxy, &connection->destination, &(struct loopback_target){0}));
}

/* A refused request gets a record too, since its denial does not give the path. */
static int check_method_rules(struct judged_request *judged, struct connection *connection,
                              const struct dial *dial, const struct http_head *request,
                              struct problem *problem)
{
    if (!judged->has_only_method_rules ||
        method_rules_check(judged, connection, dial, request, problem) == 0)
        return 0;
    open_record(judged, connection, request, problem);
    judged->record.bytes_sent = 0;
    judged->record.problem = problem->kind;
    return -1;
}

int judge_request(struct judged_request *judged, struct connection *connection,
                  const struct http_head *request, struct problem *problem)
{
    struct proxy *proxy = connection->proxy;
    judged->injections.credential_set = &proxy->credential_set;
    judged->record.evidence = judged->injections.evidence = &proxy->evidence;
    if (find_destination(connection, request, &judged->target, problem) < 0)
        return record_refusal(connection, problem);
    judged->has_only_method_rules = meets_method_rules(connection);
    judged->is_guarded = connection->may_carry_secret || judged->has_only_method_rules;
    judged->is_upgrade = asks_to_upgrade(request);
    if (check_method_rules(judged, connection, NULL, request, problem) < 0)
        return -1;
    if (connection->is_intercepted)
        return 0;
    return injections_check_plain(&judged->injections, request, &connection->destination, problem);
}

int judge_admit(struct judged_request *judged, struct connection *connection,
                const struct dial *dial, const struct http_head *request, struct problem *problem)
{
    if (check_method_rules(judged, connection, dial, request, problem) < 0)
        return -1;
    /* What follows an upgrade is not judged, and only a WebSocket's frames can be filtered. */
    if (judged->is_guarded && judged->is_upgrade && !websocket_is_requested(request)) {
        problem_set(problem, PROBLEM_UPGRADE, NULL);
        return record_refusal(connection, problem);
    }
    if (connection->may_carry_secret &&
        injections_decide(&judged->injections, request, judged->target.path,
                          &connection->destination, problem) < 0)
        return -1;
    bool is_recorded = judged->injections.count > 0 || judged->has_only_method_rules;
    return is_recorded ? open_record(judged, connection, request, problem) : 0;
}

int judge_charge(struct judged_request *judged, uint64_t sent, uint64_t received,
                 struct problem *problem)
{
    if (injections_charge(&judged->injections, sent, received, problem) < 0) {
        judged->record.problem = problem->kind;
        return -1;
    }
    judged->record.bytes_sent += sent;
    judged->record.bytes_received += received;
    return 0;
}

void judge_close(struct judged_request *judged)
{
    request_record_close(&judged->record);
    injections_clear(&judged->injections);
    *judged = (struct judged_request){0};
}

static bool is_sent_on(const struct judged_request *judged, const struct http_head *request,
                       struct slice name)
{
    return !slice_is(name, "host") && !http_is_for_one_hop(request, name, judged->is_upgrade) &&
           !injections_replace(&judged->injections, name);
}

static void add_field(struct outgoing_fields *out, struct slice name, struct slice value)
{
    out->items[out->count++] = (struct outgoing_field){.name = name, .value = value};
}

static void add_credentials(struct outgoing_fields *out, const struct injections *injections)
{
    size_t first = out->count;
    for (size_t i = 0; i < injections->count; i++) {
        const struct injection *injection = &injections->items[i];
        size_t before = out->secrets.length;
        queue_add(&out->secrets, injection->before);
        queue_add(&out->secrets, injection->filling);
        queue_add(&out->secrets, injection->after);
        out->items[out->count++] =
            (struct outgoing_field){.name = slice_of(injection->header),
                                    .value.length = out->secrets.length - before,
                                    .is_secret = true};
    }
    /* The queue may have moved as it grew. */
    const char *at = queue_view(&out->secrets).at;
    for (size_t i = first; i < out->count; at += out->items[i++].value.length)
        out->items[i].value.at = at;
}

void judged_fields(const struct judged_request *judged, const struct http_head *request,
                   struct outgoing_fields *out)
{
    size_t most = request->field_count + judged->injections.count;
    *out = (struct outgoing_fields){.items = must_resize(NULL, most, sizeof *out->items),
                                    .secrets.is_sensitive = true};
    for (size_t i = 0; i < request->field_count; i++)
        if (is_sent_on(judged, request, request->fields[i].name))
            add_field(out, request->fields[i].name, request->fields[i].value);
    add_credentials(out, &judged->injections);
}

void outgoing_fields_free(struct outgoing_fields *fields)
{
    free(fields->items);
    queue_free(&fields->secrets);
    *fields = (struct outgoing_fields){0};
}
