/* The difference between two checkpoints, as git writes it. */
#pragma once

#include "runtime/workspace/store.h"

/*
 * Returns a file, open at its start, that holds the patch. `changes` gets {path, change, in_patch}
 * for each file or link that differs.
 */
int patch_make(struct workspace_store *store, unsigned from, unsigned to, json_t *changes,
               struct error *err);
