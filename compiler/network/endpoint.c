#include "compiler/network/endpoint.h"

#include <stdio.h>
#include <string.h>

bool endpoint_parse(struct slice authority, uint16_t default_port, struct endpoint *out)
{
    if (authority.length == 0)
        return false;
    size_t host_length = authority.at[0] == '[' ? slice_span_until(authority, "]") + 1
                                                : slice_span_until(authority, ":");
    if (host_length > authority.length)
        return false;
    struct slice rest = slice_from(authority, host_length);
    uint64_t port = default_port;
    if (rest.length && !(slice_skip(&rest, ":") && slice_to_number(rest, &port)))
        return false;
    out->port = (uint16_t)port;
    return port > 0 && port <= UINT16_MAX && host_normalise(authority.at, host_length, out->host);
}

bool endpoint_equal(const struct endpoint *left, const struct endpoint *right)
{
    return left->port == right->port && strcmp(left->host, right->host) == 0;
}

const char *endpoint_format(const struct endpoint *endpoint, char out[ENDPOINT_TEXT_SIZE])
{
    snprintf(out, ENDPOINT_TEXT_SIZE, strchr(endpoint->host, ':') ? "[%s]:%u" : "%s:%u",
             endpoint->host, endpoint->port);
    return out;
}

bool request_rule_covers(const struct request_rule *rule, const struct endpoint *endpoint)
{
    return rule->port == endpoint->port && host_pattern_covers(rule->host, endpoint->host);
}

bool request_rule_could_name(struct slice method, const char *path)
{
    static const char *const methods[] = {"GET",   "HEAD",   "POST",   "PUT",
                                          "PATCH", "DELETE", "OPTIONS"};
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (slice_equals(method, methods[i]))
            return !strpbrk(path, "*\"<>[]^`{|}");
    return false;
}

bool request_target_parse(struct slice text, bool is_secure, struct request_target *out)
{
    *out = (struct request_target){0};
    if (slice_skip(&text, is_secure ? "https://" : "http://")) {
        out->authority = (struct slice){text.at, slice_span_until(text, "/?")};
        text = slice_from(text, out->authority.length);
        if (!endpoint_parse(out->authority, is_secure ? 443 : 80, &out->endpoint))
            return false;
    } else if (!slice_equals(text, "*") && !(text.length && text.at[0] == '/')) {
        return false;
    }
    size_t path_length = slice_span_until(text, "?");
    out->path = path_length ? (struct slice){text.at, path_length} : slice_of("/");
    out->query = slice_from(text, path_length);
    return true;
}
