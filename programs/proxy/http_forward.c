#include "programs/proxy/http_forward.h"

#include <stdio.h>

void http_append_field(struct queue *out, struct slice name, struct slice value)
{
    queue_add(out, name);
    queue_puts(out, ": ");
    queue_add(out, value);
    queue_puts(out, "\r\n");
}

static void end_head(struct queue *out, bool is_upgrade, bool keeps_alive, bool is_old)
{
    if (is_upgrade)
        queue_puts(out, "Connection: Upgrade\r\n");
    else if (!keeps_alive)
        queue_puts(out, "Connection: close\r\n");
    else if (is_old)
        queue_puts(out, "Connection: keep-alive\r\n");
    queue_puts(out, "\r\n");
}

static void append_line_and_host(const struct http_head *request,
                                 const struct request_target *target, const struct forwarding *how,
                                 struct queue *out)
{
    char name[ENDPOINT_TEXT_SIZE];
    const struct slice *given = http_field(request, "host");
    struct slice host = given ? *given : slice_of(endpoint_format(how->to, name));
    queue_add(out, request->method);
    queue_puts(out, " ");
    if (how->upstream_proxy_authorization) {
        struct slice authority = slice_of(endpoint_format(how->to, name));
        authority.length -= how->to->port == 80 ? sizeof ":80" - 1 : 0;
        queue_puts(out, "http://");
        queue_add(out, authority);
    }
    if (!how->upstream_proxy_authorization || !slice_equals(target->path, "*"))
        queue_add(out, target->path);
    queue_add(out, target->query);
    queue_puts(out, request->is_old ? " HTTP/1.0\r\n" : " HTTP/1.1\r\n");
    http_append_field(out, slice_of("Host"), host);
}

void http_forward_request(const struct http_head *request, const struct request_target *target,
                          const struct forwarding *how, struct queue *out)
{
    append_line_and_host(request, target, how, out);
    const struct outgoing_field *fields = how->fields->items, *end = fields + how->fields->count;
    /* A server that loses its place in the head then finds no line of the task's before a secret.
     */
    for (const struct outgoing_field *field = fields; field < end; field++)
        if (field->is_secret)
            http_append_field(out, field->name, field->value);
    for (const struct outgoing_field *field = fields; field < end; field++) {
        /* It would make an upstream proxy answer a TRACE itself, echoing its own password. */
        if (!field->is_secret &&
            !(how->upstream_proxy_authorization && slice_is(field->name, "max-forwards")))
            http_append_field(out, field->name, field->value);
    }
    if (how->upstream_proxy_authorization)
        queue_puts(out, how->upstream_proxy_authorization);
    end_head(out, how->is_upgrade, how->keeps_alive, request->is_old);
}

void http_forward_response(const struct http_head *response, bool keeps_alive, bool client_is_old,
                           struct queue *out)
{
    bool is_upgrade = response->status == 101;
    queue_add(out, response->first_line);
    queue_puts(out, "\r\n");
    for (size_t i = 0; i < response->field_count; i++)
        if (!http_is_for_one_hop(response, response->fields[i].name, is_upgrade))
            http_append_field(out, response->fields[i].name, response->fields[i].value);
    end_head(out, is_upgrade, keeps_alive, response->is_old || client_is_old);
}

void http_forward_content(struct slice content, bool is_chunked, struct queue *out)
{
    if (!is_chunked || content.length == 0) {
        queue_add(out, content);
        return;
    }
    char size[24];
    snprintf(size, sizeof size, "%zx\r\n", content.length);
    queue_puts(out, size);
    queue_add(out, content);
    queue_puts(out, "\r\n");
}
