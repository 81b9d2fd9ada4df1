#include "audit/verify/fleet_keys.h"

#include <string.h>

#include "base/text.h"

#define BLANKS " \t"

static struct trusted_node *find_node(const trusted_node_list *nodes, const char *name)
{
    LIST_EACH (node, *nodes)
        if (text_equal(node->name, name))
            return node;
    return NULL;
}

/* Otherwise one log could stand for two nodes, and hide the loss of the other. */
static int check_is_own(const trusted_node_list *nodes, const struct trusted_node *owner,
                        const char *name, const struct verifier_key *key, struct error *err)
{
    LIST_EACH (node, *nodes) {
        if (node == owner)
            continue;
        LIST_EACH (known, node->keys)
            if (memcmp(known->public_key, key->public_key, sizeof key->public_key) == 0)
                return error_set(err, "%s has the same key as %s; each node needs its own", name,
                                 node->name);
        if (text_equal(node->keys.items[0].name, key->name))
            return error_set(err, "%s has the same origin as %s, %s; each node needs its own", name,
                             node->name, key->name);
    }
    return 0;
}

static int add_key(struct arena *arena, trusted_node_list *nodes, const char *name,
                   const struct verifier_key *key, struct error *err)
{
    struct trusted_node *node = find_node(nodes, name);
    if (check_is_own(nodes, node, name, key, err) < 0)
        return -1;
    if (node && !text_equal(node->keys.items[0].name, key->name))
        return error_set(err,
                         "%s has keys of two logs, %s and %s; list each log under its own name",
                         name, node->keys.items[0].name, key->name);
    if (!node) {
        LIST_PUSH(arena, *nodes, {name});
        node = &nodes->items[nodes->count - 1];
    }
    LIST_PUSH(arena, node->keys, *key);
    return 0;
}

/* No message repeats a line that has no valid key: it could be a signing key, given by mistake. */
static int take_line(struct arena *arena, char *line, trusted_node_list *nodes, struct error *err)
{
    char *rest = NULL;
    const char *name = strtok_r(line, BLANKS, &rest);
    const char *key_text = strtok_r(NULL, BLANKS, &rest);
    const char *extra = strtok_r(NULL, BLANKS, &rest);
    struct verifier_key key;
    if (!key_text || (extra && *extra != '#'))
        return error_set(err, "expected a node's name, a space and its public key");
    if (verifier_key_parse(key_text, &key, err) < 0)
        return -1;
    if (strchr(name, '/') || strlen(name) > MAX_NODE_NAME_LENGTH)
        return error_set(err, "a node's name has at most %d bytes, and no '/'",
                         MAX_NODE_NAME_LENGTH);
    return add_key(arena, nodes, name, &key, err);
}

int fleet_keys_parse(struct arena *arena, const char *text, trusted_node_list *out,
                     struct error *err)
{
    char *rest = arena_strdup(arena, text);
    size_t keys = 0;
    *out = (trusted_node_list){0};
    for (size_t number = 1; rest; number++) {
        char *line = strsep(&rest, "\r\n");
        line += strspn(line, BLANKS);
        if (!*line || *line == '#')
            continue;
        if (++keys > MAX_FLEET_KEYS)
            return error_set(err, "it has more than the cap of %d keys", MAX_FLEET_KEYS);
        if (take_line(arena, line, out, err) < 0)
            return error_context(err, "line %zu", number);
    }
    return keys > 0 ? 0 : error_set(err, "it lists no key; write a line 'NODE KEY' for each node");
}
