/*
 * Checking a manifest's stamps on other CPUs, while a walk goes through the same tree. The threads
 * work from the end of the list, and stop where they meet the walk. The walk then needs no stat(2)
 * for the files that they found unchanged.
 */
#pragma once

#include <pthread.h>

#include "runtime/checkpoint/manifest.h"

enum {
    MAX_PRELOAD_THREADS = 4
};

/* A zeroed one knows nothing. */
struct preload {
    const struct manifest *manifest;
    int root;
    _Atomic bool *is_unchanged; /* for each entry */
    _Atomic size_t blocks_taken, walked;
    pthread_t threads[MAX_PRELOAD_THREADS];
    size_t thread_count;
};

/* It does nothing for a small tree, or with only one CPU. */
void preload_begin(struct preload *preload, const struct manifest *manifest, int root);
void preload_end(struct preload *preload);

/* The walk has reached this entry. If it is known to be unchanged, sets what its stamp covers. */
bool preload_status(struct preload *preload, const struct manifest_entry *entry, struct stat *out);
