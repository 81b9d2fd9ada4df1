#include "programs/sealcell/run_publish.h"

#include <string.h>

#include "base/slice.h"

static bool parse_port(struct slice text, uint16_t *out)
{
    uint64_t number;
    if (!slice_to_number(text, &number) || number == 0 || number > UINT16_MAX)
        return false;
    *out = (uint16_t)number;
    return true;
}

static bool parse_mapping(const char *text, struct port_mapping *out)
{
    const struct slice ports = {text, strcspn(text, ",")};
    size_t colon = slice_span_until(ports, ":");
    out->is_shared = strcmp(text + ports.length, ",shared") == 0;
    return (out->is_shared || !text[ports.length]) &&
           parse_port((struct slice){text, colon}, &out->host_port) &&
           parse_port(colon < ports.length ? slice_from(ports, colon + 1) : ports, &out->port);
}

int run_publish_apply_flags(const struct invocation *invocation, struct request *request,
                            struct error *err)
{
    string_list values = option_values(invocation, "publish");
    if (values.count > 0 && request->forgoes_network)
        return error_set(err, "--publish: the task's network is turned off");
    if (values.count > MAX_PUBLISHED_PORTS)
        return error_set(err, "--publish: a task can have at most %d ports", MAX_PUBLISHED_PORTS);
    LIST_EACH (value, values) {
        struct port_mapping mapping;
        if (!parse_mapping(*value, &mapping))
            return error_set(err,
                             "--publish takes [HOST_PORT:]PORT[,shared], each from 1 to 65535, not "
                             "'%.80s'; it forwards only TCP, from the host's loopback",
                             *value);
        LIST_EACH (earlier, request->published)
            if (earlier->host_port == mapping.host_port)
                return error_set(err, "--publish: the host's port %u is given twice",
                                 mapping.host_port);
        LIST_PUSH(invocation->arena, request->published, mapping);
    }
    return 0;
}

void run_publish_add_lines(const struct invocation *invocation, string_list *with)
{
    string_list values = option_values(invocation, "publish");
    LIST_EACH (value, values) {
        struct port_mapping mapping;
        if (parse_mapping(*value, &mapping))
            LIST_PUSH(invocation->arena, *with,
                      arena_printf(invocation->arena, "network { listen %u }", mapping.port));
    }
}
