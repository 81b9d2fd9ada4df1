#include "programs/proxy/net/names.h"

#include <arpa/inet.h>

#include "compiler/network/gateway.h"
#include "programs/proxy/net/caps.h"

bool is_in_gateway_range(uint32_t address)
{
    return (address & GATEWAY_NETMASK) == GATEWAY_NETWORK;
}

static void extend_to(struct names *names, uint32_t address)
{
    while (names->by_offset.count <= address - GATEWAY_NETWORK)
        LIST_PUSH(&names->arena, names->by_offset, NULL);
}

static void assign(struct names *names, const char *name, uint32_t address)
{
    extend_to(names, address);
    names->by_offset.items[address - GATEWAY_NETWORK] = arena_strdup(&names->arena, name);
    json_object_set_new(names->address_by_name, name, json_integer(address));
}

int names_load(struct names *names, json_t *given, struct error *err)
{
    *names = (struct names){json_object()};
    extend_to(names, GATEWAY_ADDRESS);
    const char *name;
    json_t *text;
    json_object_foreach (given, name, text) {
        struct in_addr parsed = {0};
        if (json_is_string(text))
            inet_pton(AF_INET, json_string_value(text), &parsed);
        uint32_t address = ntohl(parsed.s_addr);
        if (!is_in_gateway_range(address) || address <= GATEWAY_ADDRESS ||
            names_name_at(names, address))
            return error_set(err, "%s was not given a free gateway address", name);
        assign(names, name, address);
    }
    return 0;
}

uint32_t names_address_of(struct names *names, const char *name)
{
    uint32_t address = (uint32_t)json_get_integer(names->address_by_name, name);
    if (address)
        return address;
    address = GATEWAY_NETWORK + (uint32_t)names->by_offset.count;
    if (json_object_size(names->address_by_name) >= MAX_NAMES || !is_in_gateway_range(address + 1))
        return 0;
    assign(names, name, address);
    return address;
}

const char *names_name_at(const struct names *names, uint32_t address)
{
    uint32_t offset = address - GATEWAY_NETWORK;
    return offset < names->by_offset.count ? names->by_offset.items[offset] : NULL;
}
