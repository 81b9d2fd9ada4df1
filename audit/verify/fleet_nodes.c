/* Which nodes a fleet has: those that are trusted, and those that have left a file. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "audit/format/saved_text.h"
#include "audit/verify/fleet.h"
#include "base/fs/dir.h"
#include "base/text.h"

/* `places` maps a name to its place in the list, and takes bytes that are not UTF-8. */
static struct fleet_node *node_named(struct fleet *fleet, json_t *places, const char *name)
{
    const json_t *place = json_object_get(places, name);
    if (place)
        return &fleet->nodes.items[json_integer_value(place)];
    json_object_set_new_nocheck(places, name, json_integer((json_int_t)fleet->nodes.count));
    LIST_PUSH(&fleet->arena, fleet->nodes, {name});
    return &fleet->nodes.items[fleet->nodes.count - 1];
}

static int add_trusted(struct fleet *fleet, json_t *places, const char *path, struct error *err)
{
    trusted_node_list trusted;
    const char *text = NULL;
    if (saved_text_read(&fleet->arena, path, MAX_KEY_LIST_SIZE, &text, err) < 0)
        return error_context(err, "the list of keys");
    if (fleet_keys_parse(&fleet->arena, text, &trusted, err) < 0)
        return error_context(err, "the list of keys %s", path);
    LIST_EACH (node, trusted)
        node_named(fleet, places, node->name)->keys = node->keys;
    return 0;
}

/* False for a file that is neither an export nor a checkpoint. */
static bool add_file(struct fleet *fleet, json_t *places, const char *file, bool is_earlier)
{
    const char *suffix = strrchr(file, '.');
    bool is_export = text_equal(suffix, EXPORT_SUFFIX);
    if (!suffix || (!is_export && !text_equal(suffix, CHECKPOINT_SUFFIX)))
        return false;
    struct fleet_node *node =
        node_named(fleet, places, arena_strndup(&fleet->arena, file, (size_t)(suffix - file)));
    node->was_there_earlier |= is_earlier;
    node->has_earlier_checkpoint |= is_earlier && !is_export;
    node->has_export |= !is_earlier && is_export;
    node->has_checkpoint |= !is_earlier && !is_export;
    return true;
}

static int add_dir(struct fleet *fleet, json_t *places, bool is_earlier, struct error *err)
{
    const char *path = is_earlier ? fleet->earlier_dir : fleet->dir;
    AUTO_DIR struct dir_reader reader = {0};
    int more = dir_open(&reader, AT_FDCWD, path);
    for (size_t files = 0; more >= 0 && (more = dir_next(&reader)) > 0;)
        if (add_file(fleet, places, reader.name, is_earlier) && ++files > MAX_FLEET_FILES)
            return error_set(err, "%s has more than the cap of %d exports and checkpoints", path,
                             MAX_FLEET_FILES);
    return more < 0 ? error_errno(err, "cannot read the folder %s", path) : 0;
}

static int compare_names(const void *left, const void *right)
{
    return strverscmp(((const struct fleet_node *)left)->name,
                      ((const struct fleet_node *)right)->name);
}

int fleet_find_nodes(struct fleet *fleet, const char *keys_path, struct error *err)
{
    AUTO_JSON *places = json_object();
    if (add_trusted(fleet, places, keys_path, err) < 0 || add_dir(fleet, places, false, err) < 0 ||
        (fleet->earlier_dir && add_dir(fleet, places, true, err) < 0))
        return -1;
    qsort(fleet->nodes.items, fleet->nodes.count, sizeof *fleet->nodes.items, compare_names);
    return 0;
}

void fleet_free(struct fleet *fleet)
{
    LIST_EACH (node, fleet->nodes)
        verdict_free(&node->verdict);
    arena_free(&fleet->arena);
}
