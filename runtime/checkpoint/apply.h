/* Making a tree match a manifest. No task may be using the tree. */
#pragma once

#include "runtime/checkpoint/manifest.h"

/*
 * Overlayfs would split a file's names at the first write. So files with several names are left
 * out of a lower layer, and are made in the overlay instead.
 */
enum apply_part {
    APPLY_ALL,
    APPLY_LOWER_LAYER,
    APPLY_HARD_LINKS
};

struct apply_options {
    enum apply_part part;
    const struct manifest *present; /* what the tree holds now; NULL if it is empty */
    int interrupt;                  /* it gives up once this is readable; or -1 */
    bool sets_owner;                /* of what it makes, to these two */
    uid_t uid;
    gid_t gid;
};

/* Stamps the files that it makes. */
int manifest_apply(struct manifest *manifest, struct objects *objects, int root,
                   struct apply_options options, struct error *err);
