#include "runtime/checkpoint/hidden.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/fs/path.h"

/* The position after an entry and all that lies beneath it. */
static size_t skip_tree(const struct manifest *manifest, size_t top)
{
    size_t next = top + 1;
    while (next < manifest->entries.count &&
           path_is_within(manifest->entries.items[next].path, manifest->entries.items[top].path))
        next++;
    return next;
}

static const char *group_key(const struct manifest_entry *entry, char key[FILE_KEY_SIZE])
{
    snprintf(key, FILE_KEY_SIZE, "%" PRIx64, entry->link_group);
    return key;
}

static json_t *denied_link_groups(const struct manifest *manifest, const struct path_filter *filter)
{
    const struct manifest_entry *entries = manifest->entries.items;
    json_t *groups = json_object();
    char key[FILE_KEY_SIZE];
    for (size_t i = 0, denied_until = 0; i < manifest->entries.count; i++) {
        if (i >= denied_until && path_filter_denies(filter, entries[i].path))
            denied_until = skip_tree(manifest, i);
        if (i < denied_until && entries[i].link_group)
            json_object_set_new(groups, group_key(&entries[i], key), json_true());
    }
    return groups;
}

void hidden_find(struct arena *arena, const struct manifest *manifest, const struct policy *policy,
                 withheld_list *out)
{
    AUTO_PATH_FILTER struct path_filter filter;
    char key[FILE_KEY_SIZE];
    path_filter_begin(&filter, policy, NULL);
    if (filter.tests.count == 0)
        return;
    AUTO_JSON *groups = denied_link_groups(manifest, &filter);
    for (size_t i = 0; i < manifest->entries.count;) {
        const struct manifest_entry *entry = &manifest->entries.items[i];
        bool is_denied = path_filter_denies(&filter, entry->path);
        if (is_denied || (entry->link_group && json_object_get(groups, group_key(entry, key))))
            LIST_PUSH(arena, *out,
                      {arena_strdup(arena, entry->path),
                       is_denied ? WITHHELD_DENIED : WITHHELD_HARD_LINK});
        i = is_denied ? skip_tree(manifest, i) : i + 1;
    }
}

void hidden_drop(struct manifest *manifest, const json_t *paths)
{
    const struct manifest all = {.entries = manifest->entries};
    memset(&manifest->entries, 0, sizeof manifest->entries);
    for (size_t i = 0; i < all.entries.count;) {
        if (json_object_get(paths, all.entries.items[i].path))
            i = skip_tree(&all, i);
        else
            LIST_PUSH(&manifest->arena, manifest->entries, all.entries.items[i++]);
    }
}

void hidden_keep_only(struct manifest *manifest, const json_t *paths)
{
    struct manifest_entry *entries = manifest->entries.items;
    AUTO_FREE bool *stays = must_alloc(manifest->entries.count + 1);
    for (size_t i = 0, hidden_until = 0; i < manifest->entries.count; i++) {
        if (i >= hidden_until && json_object_get(paths, entries[i].path))
            hidden_until = skip_tree(manifest, i);
        stays[i] = i < hidden_until;
    }
    const char *next_kept = NULL;
    for (size_t i = manifest->entries.count; i-- > 0;)
        if ((stays[i] |= next_kept && path_is_within(next_kept, entries[i].path)))
            next_kept = entries[i].path;
    size_t count = 0;
    for (size_t i = 0; i < manifest->entries.count; i++)
        if (stays[i])
            entries[count++] = entries[i];
    manifest->entries.count = count;
}

static int compare_with_entry(const void *path, const void *entry)
{
    return path_compare(path, ((const struct manifest_entry *)entry)->path);
}

bool hidden_displaces(const struct manifest *hidden, const json_t *paths, const char *path,
                      bool is_dir)
{
    if (is_dir || hidden->entries.count == 0)
        return json_object_get(paths, path) != NULL;
    return bsearch(path, hidden->entries.items, hidden->entries.count,
                   sizeof *hidden->entries.items, compare_with_entry) != NULL;
}

void hidden_put_back(const struct manifest *hidden, struct manifest *manifest)
{
    const struct manifest found = {.entries = manifest->entries};
    size_t next = 0;
    memset(&manifest->entries, 0, sizeof manifest->entries);
    LIST_EACH (entry, hidden->entries) {
        int order = 1;
        while (next < found.entries.count &&
               (order = path_compare(found.entries.items[next].path, entry->path)) < 0)
            LIST_PUSH(&manifest->arena, manifest->entries, found.entries.items[next++]);
        if (order == 0)
            continue;
        struct manifest_entry copy = *entry;
        copy.path = arena_strdup(&manifest->arena, entry->path);
        LIST_PUSH(&manifest->arena, manifest->entries, copy);
    }
    while (next < found.entries.count)
        LIST_PUSH(&manifest->arena, manifest->entries, found.entries.items[next++]);
}
