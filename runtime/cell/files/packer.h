/*
 * Makes a tar of the members that an executor sends. Even if the executor lies, the tar is well
 * formed, and no member leaves its folder, is named twice or lies beneath a link.
 */
#pragma once

#include "runtime/cell/protocol/executor.h"

/* A zeroed one is at the start. */
struct packer {
    struct buffer tar; /* the caller takes from it */
    struct buffer last_path;
    bool last_was_dir;
    uint64_t size, left; /* of the latest member */
};

/* Takes a DATA, or the DONE. Returns false if it is malformed or out of turn. */
bool packer_take(struct packer *packer, const struct reply *reply);
void packer_free(struct packer *packer);
