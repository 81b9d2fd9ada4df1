/* Which gateway address stands for which name. Addresses are in host byte order. */
#pragma once

#include "base/json.h"
#include "base/memory.h"

struct names {
    json_t *address_by_name;
    struct arena arena;
    string_list by_offset; /* from the start of the gateway range; NULL in the gaps */
};

/* `given` is the set-up's `names`, or NULL. */
int names_load(struct names *names, json_t *given, struct error *err);
/* Gives out the next address if the name has none. 0 past the cap. */
uint32_t names_address_of(struct names *names, const char *name);
const char *names_name_at(const struct names *names, uint32_t address); /* or NULL */
bool is_in_gateway_range(uint32_t address);
