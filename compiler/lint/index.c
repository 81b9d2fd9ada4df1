#include <stdlib.h>
#include <string.h>

#include "compiler/lint/parts.h"

void rule_index_add(struct arena *arena, rule_index *index, const char *key, const void *rule)
{
    LIST_PUSH(arena, *index, {key, rule, index->count});
}

static int compare_keys(const void *left_entry, const void *right_entry)
{
    const struct keyed_rule *left = left_entry;
    const struct keyed_rule *right = right_entry;
    int order = strcmp(left->key, right->key);
    return order ? order : (left->order > right->order) - (left->order < right->order);
}

void rule_index_sort(rule_index *index)
{
    if (index->items)
        qsort(index->items, index->count, sizeof *index->items, compare_keys);
}

static size_t count_before(const rule_index *index, struct keyed_rule bound)
{
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_keys(&index->items[middle], &bound) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

rule_index rule_index_find(const rule_index *index, const char *key)
{
    size_t first = count_before(index, (struct keyed_rule){key, .order = 0});
    size_t end = count_before(index, (struct keyed_rule){key, .order = SIZE_MAX});
    return (rule_index){first < end ? index->items + first : NULL, end - first};
}

bool rule_index_has_prefix(const rule_index *index, const char *prefix)
{
    size_t first = count_before(index, (struct keyed_rule){prefix, .order = 0});
    return first < index->count && text_starts_with(index->items[first].key, prefix);
}
