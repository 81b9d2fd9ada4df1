/*
 * A private workspace lasts as long as the process that made it: `sealcell mcp` keeps its files in
 * one from cell to cell. Its name starts with a dot, so no listing has it and no request can make
 * one. It belongs to the default tenant.
 *
 * Its owner pins a folder of the same name in STATE/private-workspaces. A sweep removes each
 * workspace whose folder nobody has pinned.
 */
#pragma once

#include <stdbool.h>

#include "base/fs/dir_store.h"

/* Returns its name, or NULL. A forked child shares `pin`; close that to give the workspace up. */
const char *private_workspace_create(struct arena *arena, const char *state_dir,
                                     struct temp_dir *pin, struct error *err);
bool private_workspaces_have_orphan(const char *state_dir);
/* Unless it `waits`, it leaves a workspace that is still being saved to the next sweep. */
int private_workspaces_sweep(const char *state_dir, bool waits, struct error *err);
