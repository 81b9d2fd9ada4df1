/* Finding rules without a scan of them all. */
#pragma once

#include "base/memory.h"

/* Rules by a text key. Push, sort, then search. */
struct keyed {
    const char *key;
    const void *item;
};

typedef LIST(struct keyed) keyed_list;

void keyed_sort(keyed_list *list);
/* The run of entries that have the key. */
keyed_list keyed_find(keyed_list list, const char *key);
const void *keyed_first(keyed_list list, const char *key);
/* The run of entries whose keys start with the first `length` bytes of `key`. */
keyed_list keyed_starting_with(keyed_list list, const char *key, size_t length);

/* The host's pattern itself, then each wildcard that covers it. */
string_list patterns_covering_host(struct arena *arena, const char *host);
