/*
 * The newest checkpoint as real files, in the workspace's folder `tree`. It is the lower layer of a
 * task's overlay, so the task unpacks nothing. It is only a cache: it is never synced, is made
 * again after a reboot, and may be deleted whenever the workspace has no writer.
 */
#pragma once

#include "runtime/workspace/store.h"

#define TREE_CACHE "tree"

/* For the writer. Makes it match the newest checkpoint's manifest, and returns its path or NULL. */
const char *tree_cache_update(struct workspace_store *store, struct manifest *manifest,
                              struct error *err);
/* Whether there is one that no task has used for a week, or that was left unfinished. */
bool tree_cache_is_stale(const struct workspace_store *store);
int tree_cache_remove(const struct workspace_store *store, struct error *err);
