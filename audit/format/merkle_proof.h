/* RFC 6962 proofs: that a leaf is in a tree, and that a tree extends an older one. */
#pragma once

#include "audit/format/merkle.h"
#include "base/json.h"

struct merkle_proof {
    size_t count;
    struct hash hashes[TREE_LEVELS + 1]; /* from the leaves upwards */
};

struct tree_head {
    uint64_t size;
    struct hash root;
};

/* A stored tree. `subtree` reads the root of the 2^level leaves that end with leaf `last`. */
struct stored_tree {
    uint64_t size;
    int (*subtree)(void *context, uint64_t last, unsigned level, struct hash *out,
                   struct error *err);
    void *context;
};

/* Each reads at most two stored hashes for each level of the tree. */
int merkle_prove_inclusion(const struct stored_tree *tree, uint64_t index, struct merkle_proof *out,
                           struct error *err);
int merkle_prove_consistency(const struct stored_tree *tree, uint64_t old_size,
                             struct merkle_proof *out, struct error *err);

bool merkle_verify_inclusion(const struct merkle_proof *proof, uint64_t index,
                             const struct hash *leaf, const struct tree_head *tree);
/* False for an empty older tree: the RFC defines no proof from it. */
bool merkle_verify_consistency(const struct merkle_proof *proof, const struct tree_head *older,
                               const struct tree_head *newer);

/* In JSON a hash is base64, and a proof is an array of them. */
json_t *merkle_proof_to_json(const struct merkle_proof *proof);
bool merkle_proof_from_json(const json_t *array, struct merkle_proof *out);
bool hash_from_json(const json_t *text, struct hash *out);
