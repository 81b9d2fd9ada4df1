#include "compiler/network/rule_index.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/network/destination.h"

static int compare_keys(const void *left, const void *right)
{
    return strcmp(((const struct keyed *)left)->key, ((const struct keyed *)right)->key);
}

void keyed_sort(keyed_list *list)
{
    if (list->count > 0)
        qsort(list->items, list->count, sizeof *list->items, compare_keys);
}

/* How many keys sort before `key` in their first `length` bytes, or also tie with it. */
static size_t count_before(keyed_list list, const char *key, size_t length, bool with_ties)
{
    size_t low = 0;
    for (size_t high = list.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strncmp(list.items[middle].key, key, length) < (int)with_ties)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

keyed_list keyed_starting_with(keyed_list list, const char *key, size_t length)
{
    size_t first = count_before(list, key, length, false);
    size_t count = count_before(list, key, length, true) - first;
    return (keyed_list){count ? list.items + first : NULL, count};
}

keyed_list keyed_find(keyed_list list, const char *key)
{
    return keyed_starting_with(list, key, strlen(key) + 1);
}

const void *keyed_first(keyed_list list, const char *key)
{
    size_t first = count_before(list, key, strlen(key) + 1, false);
    return first < list.count && text_equal(list.items[first].key, key) ? list.items[first].item
                                                                        : NULL;
}

string_list patterns_covering_host(struct arena *arena, const char *host)
{
    string_list patterns = {0};
    LIST_PUSH(arena, patterns, host);
    if (text_equal(host, "*") || address_parse(host, &(struct address){0}))
        return patterns;
    for (const char *dot = *host == '*' ? host + 1 : host; (dot = strchr(dot + 1, '.'));)
        LIST_PUSH(arena, patterns, arena_printf(arena, "*%s", dot));
    LIST_PUSH(arena, patterns, "*");
    return patterns;
}
