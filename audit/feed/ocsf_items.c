/* An event for each thing that a record lists: requests, replies, decisions, denials, refusals. */
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "audit/feed/ocsf_event.h"
#include "audit/format/record.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    NETWORK_FAIL = 4,
    NETWORK_REFUSE = 5,
    NETWORK_TRAFFIC = 6
};

/* The sandbox is the near end of its connections. */
static json_t *network_event(const json_t *record, const json_t *item, json_t *event)
{
    AUTO_JSON *process = ocsf_process(record);
    json_t *traffic = json_object();
    ocsf_set(event, "src_endpoint", json_pack("{s:O}", "uid", json_object_get(process, "uid")));
    ocsf_set(traffic, "bytes_out", ocsf_integer(item, "bytes_sent"));
    ocsf_set(traffic, "bytes_in", ocsf_integer(item, "bytes_received"));
    /* A decision's bytes are the totals so far; a request's are its own. */
    if (json_object_size(traffic) > 0)
        json_object_set(event, json_object_get(item, "count") ? "cumulative_traffic" : "traffic",
                        traffic);
    json_decref(traffic);
    return event;
}

static json_t *http_event(const char *method, json_t *request)
{
    static const char *const methods[] = {"Unknown", "Connect", "Delete", "Get",   "Head",
                                          "Options", "Post",    "Put",    "Trace", "Patch"};
    if (!method)
        return ocsf_event(OCSF_HTTP_ACTIVITY, 0, methods[0]);
    bool is_upper_case = !method[strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")];
    for (int i = 1; is_upper_case && i < (int)COUNT_OF(methods); i++) {
        if (strcasecmp(method, methods[i]) == 0) {
            ocsf_set(request, "http_method", json_string(method));
            return ocsf_event(OCSF_HTTP_ACTIVITY, i, methods[i]);
        }
    }
    return ocsf_event(OCSF_HTTP_ACTIVITY, OCSF_OTHER, method);
}

/* A reply to a request of an earlier record has only its number, which joins the two events. */
static json_t *request_event(const json_t *record, const json_t *item)
{
    static const char *const rest[] = {"credentials", "exec", "altered", "truncated", NULL};
    const char *host = record_name(item, "host");
    const json_t *reason = json_object_get(item, "reason");
    json_t *request =
        json_pack("{s:o}", "uid", json_sprintf("%" PRId64, json_get_integer(item, "number")));
    json_t *event = network_event(record, item, http_event(record_name(item, "method"), request));
    json_t *destination = host ? ocsf_destination(host) : NULL;
    json_t *path = ocsf_text(item, "path");
    json_t *status = ocsf_integer(item, "status");
    if (path)
        ocsf_set(request, "url",
                 json_pack("{s:o, s:O*, s:O*}", "path", path, "hostname",
                           json_object_get(destination, "name"), "port",
                           json_object_get(destination, "port")));
    ocsf_set(event, "http_request", request);
    ocsf_set(event, "http_response", status ? json_pack("{s:o}", "code", status) : NULL);
    ocsf_set(event, "dst_endpoint", destination);
    ocsf_set(event, "time", ocsf_time(item, "time"));
    ocsf_set(event, "unmapped", ocsf_unmapped(item, rest));
    /* A reason does not say whether the request had left by then, so this is no decision. */
    if (reason) {
        ocsf_set_status(event, false, reason);
        ocsf_set_severity(event, OCSF_LOW);
    }
    return event;
}

/* Its name ends in the destination; a method and a credential's name may come before that. */
static json_t *decision_event(const json_t *record, const json_t *item)
{
    static const char *const rest[] = {"kind",     "name",       "count", "addresses",
                                       "failures", "allow_with", NULL};
    const char *name = record_name(item, "name");
    const char *space = name ? strrchr(name, ' ') : NULL;
    bool is_allowed = json_is_true(json_object_get(item, "allowed"));
    int64_t failures = json_get_integer(item, "failures");
    bool has_failed = failures > 0 && failures >= json_get_integer(item, "count");
    json_t *event = !is_allowed  ? ocsf_event(OCSF_NETWORK_ACTIVITY, NETWORK_REFUSE, "Refuse")
                    : has_failed ? ocsf_event(OCSF_NETWORK_ACTIVITY, NETWORK_FAIL, "Fail")
                                 : ocsf_event(OCSF_NETWORK_ACTIVITY, NETWORK_TRAFFIC, "Traffic");
    network_event(record, item, event);
    ocsf_set_decision(event, is_allowed);
    ocsf_set_status(
        event, is_allowed && !has_failed,
        json_object_get(is_allowed ? json_object_get(item, "failure") : item, "reason"));
    ocsf_set(event, "dst_endpoint", name ? ocsf_destination(space ? space + 1 : name) : NULL);
    ocsf_set(event, "unmapped", ocsf_unmapped(item, rest));
    return event;
}

static json_t *denial_event(const json_t *record, const json_t *item)
{
    static const char *const rest[] = {"kind", "name", "count", "allow_with", NULL};
    if (json_object_get(item, "allowed") && !text_equal(record_name(item, "kind"), "file"))
        return decision_event(record, item);
    json_t *event = ocsf_event(OCSF_PROCESS_ACTIVITY, OCSF_OTHER, "denial");
    ocsf_set_decision(event, false);
    ocsf_set_status(event, false, json_object_get(item, "name"));
    ocsf_set(event, "process", ocsf_process(record));
    ocsf_set(event, "actor", ocsf_actor(NULL));
    ocsf_set(event, "unmapped", ocsf_unmapped(item, rest));
    return event;
}

static json_t *refusal_event(const json_t *record, const json_t *item)
{
    static const char *const rest[] = {"task_id", "policy", NULL};
    const json_t *caller = json_object_get(item, "caller");
    const char *route = record_name(item, "route");
    json_t *peer = ocsf_peer(caller);
    json_t *event = ocsf_event(OCSF_API_ACTIVITY, OCSF_OTHER, "refused");
    ocsf_set_decision(event, false);
    ocsf_set_status(event, false, json_object_get(record, "code"));
    ocsf_set(event, "api", json_pack("{s:s}", "operation", route ? route : "unknown"));
    ocsf_set(event, "actor", ocsf_actor(caller));
    ocsf_set(event, "src_endpoint", peer ? peer : json_pack("{s:s}", "name", "unix socket"));
    ocsf_set(event, "time", ocsf_time(item, "time"));
    ocsf_set(event, "unmapped", ocsf_unmapped(item, rest));
    return event;
}

json_t *ocsf_listed_events(const json_t *record)
{
    static const struct {
        const char *member;
        json_t *(*event)(const json_t *record, const json_t *item);
    } lists[] = {
        {"requests", request_event}, {"replies", request_event},  {"network", decision_event},
        {"denials", denial_event},   {"examples", refusal_event},
    };
    json_t *events = json_array();
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const json_t *items = json_object_get(record, lists[i].member);
        for (size_t j = 0; j < json_array_size(items); j++)
            json_array_append_new(events, lists[i].event(record, json_array_get(items, j)));
    }
    return events;
}
