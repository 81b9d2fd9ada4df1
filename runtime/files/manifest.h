/* The list of a checkpoint's files: made from a tree, stored as objects, and made a tree again. */
#pragma once

#include "runtime/files/objects.h"
#include "runtime/files/walk.h"

struct manifest_entry {
    const char *path;
    mode_t mode; /* of a file, link or folder; no special bits */
    struct timespec modified;
    char sha256[SHA256_HEX_SIZE]; /* of the content or the link's text; "-" for a folder */
};

/* In the order of path_compare. A zeroed one is empty. */
struct manifest {
    struct arena arena;
    LIST(struct manifest_entry) entries;
};

#define AUTO_MANIFEST __attribute__((cleanup(manifest_free)))
void manifest_free(struct manifest *manifest);

/* Adds a tree to the objects. `summary` gets `tree`, `sha256`, `files` and `bytes`. */
int manifest_capture(struct objects *objects, int root, uint64_t max_bytes, json_t *summary,
                     struct skips *skips, struct error *err);
/* `tree` is from a summary; NULL is the empty one. Returns -1 and sets errno. */
int manifest_load(struct objects *objects, const char *tree, struct manifest *out);
/* Fills an empty folder. Gives up as soon as `interrupt` (or -1) is readable. */
int manifest_unpack(const struct manifest *manifest, struct objects *objects, int root,
                    int interrupt, struct error *err);
