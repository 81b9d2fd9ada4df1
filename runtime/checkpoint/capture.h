/* Storing a tree. It reads only the files that may have changed, and stores only what is new. */
#pragma once

#include "runtime/checkpoint/manifest.h"
#include "runtime/files/walk.h"

/*
 * For a project. Its stamps last from one task to the next, so they rest on the change time, which
 * no process can set. Whatever is not stored gets an entry that says why, in place of a skip. That
 * includes each file that does not fit `max_stored`.
 */
struct capture_project {
    enum left_out (*judge)(void *context, const struct walk_entry *entry); /* in path order */
    void *context;
};

struct capture_options {
    /* What the tree was last known to hold, with its stamps. Its objects are not stored again. */
    const struct manifest *base;
    const struct manifest *also_stored; /* nor are these */
    /* Where the tree is an overlay, its lower layer, which holds the base's STAMP_LOWER entries. */
    const int *lower;
    bool is_live;         /* a task may be changing the tree */
    bool is_upper;        /* it is an overlay's upper folder: see upper.h */
    uint64_t max_stored;  /* bytes; 0 for no cap */
    const int *interrupt; /* once this is readable, the capture fails with ECANCELED */
    struct skips *skips;
    /* What the task was denied, which is stored as it was: see hidden.h. Both, or neither. */
    const struct manifest *hidden;
    const json_t *hidden_paths;
    const struct capture_project *project; /* with this, `skips` may be NULL too */
};

/*
 * Adds to the new pack. Each pointer in the options but `skips` may be NULL. A file that cannot be
 * stored is listed in `skips`; if it only cannot be read, the base's version is kept.
 */
int manifest_capture(struct objects *objects, int root, struct capture_options options,
                     struct manifest *out, struct error *err);
