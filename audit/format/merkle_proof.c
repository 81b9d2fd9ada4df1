#include "audit/format/merkle_proof.h"

#include <inttypes.h>
#include <sodium.h>

#include "base/memory.h"
#include "base/text.h"

struct leaf_range {
    uint64_t start, end; /* of leaves; `end` is the first that is outside */
};

/* A path from the root down to one node. Making a proof and checking it follow the same path. */
struct descent {
    struct leaf_range node;
    size_t depth;
    struct leaf_range siblings[TREE_LEVELS]; /* from the root downwards */
};

static void step_towards(struct descent *way, uint64_t leaf)
{
    struct leaf_range *node = &way->node;
    int level = TREE_LEVELS - 1 - __builtin_clzll(node->end - node->start - 1);
    uint64_t split = node->start + (UINT64_C(1) << level);
    if (leaf < split) {
        way->siblings[way->depth++] = (struct leaf_range){split, node->end};
        node->end = split;
    } else {
        way->siblings[way->depth++] = (struct leaf_range){node->start, split};
        node->start = split;
    }
}

static struct descent descend_to_leaf(uint64_t size, uint64_t index)
{
    struct descent way = {.node = {0, size}};
    while (way.node.end - way.node.start > 1)
        step_towards(&way, index);
    return way;
}

/* Stops at the highest node that ends where the older tree does, and so is in both. */
static struct descent descend_to_old_edge(uint64_t size, uint64_t old_size)
{
    struct descent way = {.node = {0, size}};
    while (way.node.end != old_size)
        step_towards(&way, old_size - 1);
    return way;
}

/* Only a node on the tree's right edge is not full, and takes more than one read. */
static int add_node(const struct stored_tree *tree, struct leaf_range node,
                    struct merkle_proof *proof, struct error *err)
{
    struct merkle_tree part = {.size = node.end - node.start};
    for (uint64_t rest = part.size; rest > 0; rest &= rest - 1) {
        unsigned level = (unsigned)__builtin_ctzll(rest);
        if (tree->subtree(tree->context, node.start + rest - 1, level, &part.peaks[level], err) < 0)
            return -1;
    }
    proof->hashes[proof->count++] = merkle_root(&part);
    return 0;
}

static int add_siblings(const struct stored_tree *tree, const struct descent *way,
                        struct merkle_proof *proof, struct error *err)
{
    for (size_t i = way->depth; i-- > 0;)
        if (add_node(tree, way->siblings[i], proof, err) < 0)
            return -1;
    return 0;
}

int merkle_prove_inclusion(const struct stored_tree *tree, uint64_t index, struct merkle_proof *out,
                           struct error *err)
{
    out->count = 0;
    if (index >= tree->size)
        return error_set(err, "record %" PRIu64 " is not among the %" PRIu64 " that are signed",
                         index, tree->size);
    struct descent way = descend_to_leaf(tree->size, index);
    return add_siblings(tree, &way, out, err);
}

int merkle_prove_consistency(const struct stored_tree *tree, uint64_t old_size,
                             struct merkle_proof *out, struct error *err)
{
    out->count = 0;
    if (old_size == 0 || old_size > tree->size)
        return error_set(err, "no proof leads from %" PRIu64 " records to %" PRIu64, old_size,
                         tree->size);
    struct descent way = descend_to_old_edge(tree->size, old_size);
    /* A node that starts at 0 is the older root, which the verifier has. */
    if (way.node.start > 0 && add_node(tree, way.node, out, err) < 0)
        return -1;
    return add_siblings(tree, &way, out, err);
}

/* The root above a node. With `left_only`, that of the tree which ends with the node. */
static struct hash climb(const struct descent *way, struct hash node, const struct hash *siblings,
                         bool left_only)
{
    for (size_t i = way->depth; i-- > 0; siblings++) {
        if (way->siblings[i].start < way->node.start)
            node = merkle_node(siblings, &node);
        else if (!left_only)
            node = merkle_node(&node, siblings);
    }
    return node;
}

bool merkle_verify_inclusion(const struct merkle_proof *proof, uint64_t index,
                             const struct hash *leaf, const struct tree_head *tree)
{
    if (index >= tree->size)
        return false;
    struct descent way = descend_to_leaf(tree->size, index);
    if (proof->count != way.depth)
        return false;
    struct hash root = climb(&way, *leaf, proof->hashes, false);
    return hash_equal(&root, &tree->root);
}

bool merkle_verify_consistency(const struct merkle_proof *proof, const struct tree_head *older,
                               const struct tree_head *newer)
{
    if (older->size == 0 || older->size > newer->size)
        return false;
    struct descent way = descend_to_old_edge(newer->size, older->size);
    size_t first_sibling = way.node.start > 0;
    if (proof->count != first_sibling + way.depth)
        return false;
    struct hash shared = first_sibling ? proof->hashes[0] : older->root;
    struct hash old_root = climb(&way, shared, proof->hashes + first_sibling, true);
    struct hash new_root = climb(&way, shared, proof->hashes + first_sibling, false);
    return hash_equal(&old_root, &older->root) && hash_equal(&new_root, &newer->root);
}

json_t *merkle_proof_to_json(const struct merkle_proof *proof)
{
    json_t *array = json_array();
    for (size_t i = 0; i < proof->count; i++)
        json_array_append_new(array, json_base64(&proof->hashes[i], HASH_SIZE));
    return array;
}

bool hash_from_json(const json_t *text, struct hash *out)
{
    size_t length = 0;
    return json_is_string(text) &&
           text_is_ascii(json_string_value(text), json_string_length(text)) &&
           sodium_base642bin(out->bytes, HASH_SIZE, json_string_value(text),
                             json_string_length(text), NULL, &length, NULL,
                             sodium_base64_VARIANT_ORIGINAL) == 0 &&
           length == HASH_SIZE;
}

bool merkle_proof_from_json(const json_t *array, struct merkle_proof *out)
{
    if (!json_is_array(array) || json_array_size(array) > COUNT_OF(out->hashes))
        return false;
    for (out->count = 0; out->count < json_array_size(array); out->count++)
        if (!hash_from_json(json_array_get(array, out->count), &out->hashes[out->count]))
            return false;
    return true;
}
