/* The Merkle tree of RFC 6962, grown one leaf at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    HASH_SIZE = 32,
    TREE_LEVELS = 64
};

struct hash {
    unsigned char bytes[HASH_SIZE];
};

/* A tree's right edge, which is all that growing it needs. A zeroed tree is empty. */
struct merkle_tree {
    uint64_t size;
    struct hash peaks[TREE_LEVELS]; /* a full subtree of 2^n leaves, where bit n of size is set */
};

/* The full subtrees that end at one leaf: the leaf, then those of 2, 4, 8... leaves. */
struct merkle_subtrees {
    size_t count;
    struct hash roots[TREE_LEVELS];
};

bool hash_equal(const struct hash *left, const struct hash *right);
struct hash merkle_leaf(const void *bytes, size_t length);
struct hash merkle_node(const struct hash *left, const struct hash *right);
void merkle_append(struct merkle_tree *tree, const struct hash *leaf,
                   struct merkle_subtrees *completed);
/* Appends 2^level leaves by their root. The size must be a multiple of that number. */
void merkle_append_subtree(struct merkle_tree *tree, unsigned level, const struct hash *root);
struct hash merkle_root(const struct merkle_tree *tree);
