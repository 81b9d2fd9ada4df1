/*
 * Keeps what a task left in its writable layer as the tree of a new image.
 *
 * It reads the task's root as the task saw it, so the kernel resolves whiteouts and renamed
 * folders. Files that did not change are hard links to the base image's. Wherever the plan put
 * something of its own, such as a mount point or a generated file, the new image has what the base
 * had. As in an import, set-id bits, devices, pipes, sockets and extended attributes are left out.
 */
#pragma once

#include "base/secret_scan.h"
#include "compiler/plan/plan.h"

struct layer_copy {
    int to;                            /* an empty folder on the base image's file system */
    const struct secret_scan *secrets; /* the copy fails if the task wrote one of these */
    int interrupt;                     /* it also fails once this is readable */
    int cancel_signal;                 /* for the caller: what it then read there */
    json_t *taken; /* once it is filled, {sha256, files, bytes, skipped}; the caller owns it */
};

/* `layer` is what the backend's take_layer gave. Every process of the task must be dead. */
int layer_keep(struct layer_copy *copy, int layer, const struct plan *plan, struct error *err);
