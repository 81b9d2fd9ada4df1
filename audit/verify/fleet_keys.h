/* A fleet's list of trusted keys: a line "NODE KEY" for each. */
#pragma once

#include "audit/format/key.h"
#include "base/memory.h"

enum {
    MAX_KEY_LIST_SIZE = 4 * 1024 * 1024,
    MAX_FLEET_KEYS = 10000,
    MAX_NODE_NAME_LENGTH = 244 /* so that NODE.checkpoint is a file's name */
};

struct trusted_node {
    const char *name;
    verifier_key_list keys; /* at least one, and all of one origin */
};

typedef LIST(struct trusted_node) trusted_node_list;

/* No two of the nodes share a key or an origin, and there is at least one. */
int fleet_keys_parse(struct arena *arena, const char *text, trusted_node_list *out,
                     struct error *err);
