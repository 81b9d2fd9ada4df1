#include "audit/format/merkle.h"

#include <string.h>

#include "base/digest.h"

enum {
    LEAF_PREFIX = 0,
    NODE_PREFIX = 1
};

static struct hash prefixed_hash(unsigned char prefix, const void *bytes, size_t length)
{
    struct hash hash;
    struct digest state;
    digest_begin(&state);
    digest_add(&state, &prefix, 1);
    digest_add(&state, bytes, length);
    digest_end_raw(&state, hash.bytes);
    return hash;
}

static struct hash hash_of_nothing(void)
{
    struct hash hash;
    struct digest state;
    digest_begin(&state);
    digest_end_raw(&state, hash.bytes);
    return hash;
}

bool hash_equal(const struct hash *left, const struct hash *right)
{
    return memcmp(left->bytes, right->bytes, HASH_SIZE) == 0;
}

struct hash merkle_leaf(const void *bytes, size_t length)
{
    return prefixed_hash(LEAF_PREFIX, bytes, length);
}

struct hash merkle_node(const struct hash *left, const struct hash *right)
{
    const struct hash children[] = {*left, *right};
    return prefixed_hash(NODE_PREFIX, children, sizeof children);
}

void merkle_append(struct merkle_tree *tree, const struct hash *leaf,
                   struct merkle_subtrees *completed)
{
    size_t level = 0;
    completed->roots[0] = *leaf;
    for (; tree->size >> level & 1; level++)
        completed->roots[level + 1] = merkle_node(&tree->peaks[level], &completed->roots[level]);
    completed->count = level + 1;
    tree->peaks[level] = completed->roots[level];
    tree->size++;
}

void merkle_append_subtree(struct merkle_tree *tree, unsigned level, const struct hash *root)
{
    uint64_t leaves = UINT64_C(1) << level;
    struct hash peak = *root;
    for (; tree->size >> level & 1; level++)
        peak = merkle_node(&tree->peaks[level], &peak);
    tree->peaks[level] = peak;
    tree->size += leaves;
}

struct hash merkle_root(const struct merkle_tree *tree)
{
    struct hash root;
    if (tree->size == 0) {
        root = hash_of_nothing();
        return root;
    }
    root = tree->peaks[__builtin_ctzll(tree->size)];
    for (uint64_t rest = tree->size; (rest &= rest - 1) != 0;)
        root = merkle_node(&tree->peaks[__builtin_ctzll(rest)], &root);
    return root;
}
