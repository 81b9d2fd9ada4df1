/*
 * Unpacked copies of kept cells' workspaces, in STATE/cells/TENANT/.lower/ID. Each is the lower
 * layer of any number of overlays: the cell's own later sandboxes, and its forks. So a copy never
 * changes. A sandbox whose checkpoint differs a little gets the difference in its overlay, and one
 * that differs more gets a new copy.
 *
 * A lower layer counts against no limit, so a workspace can grow by a whole disk with each resume.
 * Its checkpoint need not show that, since equal chunks are stored once. So what a copy has beyond
 * the policy's limits counts against the tenant's quota.
 *
 * They are only a cache. None is synced, and each is made again after a reboot.
 */
#pragma once

#include "runtime/kept/store.h"
#include "runtime/workspace/task_folder.h"

/*
 * Sets the loaded folder's `lower`, `lower_dir` and `in_lower`, unless no copy can be made. It
 * fails only where the quota has no room for one.
 */
int kept_lower_attach(const struct kept_cell *cell, const struct plan *plan,
                      struct task_folder *folder, struct error *err);
/* Of the tenant's copies that no sandbox uses, removes those that are old or whose cell has gone.
 */
void kept_lower_sweep(const struct kept_cell *cell);
