/* Verifying a fleet: a folder with NODE.jsonl and NODE.checkpoint for each node's own log. */
#pragma once

#include "audit/verify/fleet_keys.h"
#include "audit/verify/verify.h"

#define EXPORT_SUFFIX ".jsonl"
#define CHECKPOINT_SUFFIX ".checkpoint"

enum {
    MAX_FLEET_FILES = 40000 /* exports and checkpoints in one folder */
};

enum node_status {
    NODE_UNCHECKED, /* there was no telling */
    NODE_SOUND,
    NODE_MISSING,
    NODE_ROLLED_BACK,
    NODE_FORKED,
    NODE_DAMAGED,
    NODE_UNKNOWN,
    NODE_STATUS_COUNT
};

struct fleet_node {
    const char *name;
    verifier_key_list keys; /* empty where it is not trusted */
    bool has_export, has_checkpoint, was_there_earlier, has_earlier_checkpoint;
    /* fleet_verify_node fills the rest. */
    enum node_status status;
    struct verdict verdict; /* its `problem` says why the node is not sound, damaged or not */
    uint64_t earlier_size;
};

/* Of the sound nodes. */
struct fleet_totals {
    uint64_t records, archived, tasks, concerns[CONCERN_COUNT];
    size_t without_earlier_checkpoint;
};

struct fleet {
    struct arena arena;
    const char *dir, *earlier_dir; /* the caller sets these; the second may be NULL */
    const struct trust *trust;     /* and this; it may be NULL */
    LIST(struct fleet_node) nodes; /* by name */
    size_t counts[NODE_STATUS_COUNT];
    struct fleet_totals totals;
};

#define AUTO_FLEET __attribute__((cleanup(fleet_free)))
void fleet_free(struct fleet *fleet);

/* Lists every node that the file of keys or either folder names. */
int fleet_find_nodes(struct fleet *fleet, const char *keys_path, struct error *err);
/* Call it once for each node. `visit` is as in a verify_request. */
void fleet_verify_node(struct fleet *fleet, struct fleet_node *node, line_visitor *visit,
                       void *context);

bool fleet_is_sound(const struct fleet *fleet);
/* Whether a node is known to be wrong. A fleet that is neither has one that is unchecked. */
bool fleet_has_failed(const struct fleet *fleet);

const char *node_status_name(enum node_status status);  /* "rolled_back" */
const char *node_status_words(enum node_status status); /* "rolled back" */
